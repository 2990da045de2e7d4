"""How long training waits for its batches, as a share of its time."""

import time

from benchmarks.detection import clips
from benchmarks.models import FOLDER, rooms
from perdure.components import loading, training
from perdure.components.recipe import untrained
from perdure.components.task import task_named
from perdure.core.config import override

STEPS, WARM = 120, 20


def measure(name, dataset, *, ahead):
    task, marks = task_named(name), []
    settings = override(task.preset("small"), [f"train.steps={STEPS}"])
    task.prepare(dataset, settings, FOLDER / "cache", ["train"])

    def load(batches, numbers, workers, *, pinned):
        source = (
            iter(loading.load(batches, numbers, workers, pinned=pinned))
            if ahead
            else map(batches.__getitem__, numbers)
        )
        for _ in numbers:
            start, batch = time.perf_counter(), next(source)
            marks.append((start, time.perf_counter()))
            yield batch

    training.load = load
    training.fit(untrained(task, dataset, settings, FOLDER / "cache", None), settings.train)
    training.load, whole = loading.load, marks[-1][1] - marks[WARM][0]
    return sum(end - start for start, end in marks[WARM:]) / whole, whole / (STEPS - WARM)


def main():
    for name, dataset in (("segmentation", rooms()), ("detection", clips())):
        for ahead in (False, True):
            share, seconds = measure(name, dataset, ahead=ahead)
            way = "a batch ahead" if ahead else "in turn"
            print(f"{name}, {way}: {share:.1%} of {seconds * 1e3:.0f} ms a step", flush=True)
