"""Training and scoring a preset's variants, with the functions that the pipeline's stages call."""

import os
import tempfile
import time
from dataclasses import replace
from functools import cache
from pathlib import Path

from perdure.components.bundle import Bundle, Card, weights_of
from perdure.components.recipe import untrained
from perdure.components.task import task_named
from perdure.components.training import Hooks, fit
from perdure.core.config import override
from perdure.core.files import value_digest
from perdure.metrics import summarize

TASK = task_named("segmentation")
# Datasets and models are kept here, so that one benchmark can use another's.
FOLDER = Path(os.environ.get("PERDURE_BENCHMARK_FOLDER") or tempfile.mkdtemp(prefix="perdure-"))
STEPS = {"small": 1600, "tabletop": 3000}
# Whole backgrounds make steps dearer, and teach only what t-mAP ignores.
_THINNED = "augment.keep_background=0"


def rooms(*overrides):
    folder = FOLDER / "-".join(["rooms", *overrides])
    if not (folder / "dataset.yaml").exists():
        TASK.generate(folder, overrides)
    return TASK.open(folder)


def unseen_rooms(scans=2):
    """Rooms of another seed, on which nothing was tuned."""
    return rooms("seed=11", "train=0", "val=40", f"scans={scans}")


def datasets():
    """For each preset, the data to train on and to score on."""
    if not os.environ.get("PERDURE_BENCHMARK_SKIP_ROOMS"):
        yield "small", rooms(), unseen_rooms()
    if path := os.environ.get("PERDURE_BENCHMARK_DATA"):
        yield "tabletop", TASK.open(Path(path)), TASK.open(Path(path))


def _train(dataset, settings, report=lambda *_: None):
    task = task_named(settings.task)
    task.prepare(dataset, settings, FOLDER / "cache", ["train"])
    training = untrained(task, dataset, settings, FOLDER / "cache", None)
    fit(training, settings.train, Hooks(report))
    return training.model


@cache
def _step_seconds(root, settings):
    """Processor time, which other work on the machine disturbs least."""
    clock = {}
    short = override(settings, ["train.steps=160"])
    _train(TASK.open(root), short, lambda curve: clock.update({curve[-1][0]: time.process_time()}))
    return (clock[160] - clock[60]) / 100


def train_into(folder, dataset, settings):
    classes, document = tuple(dataset.classes.items()), settings.model_dump(mode="json")
    card = Card(run_id="", data_hash="", code={}, classes=classes, settings=document)
    Bundle.write(folder, card, weights_of(_train(dataset, settings)), [])


def trained(preset, dataset, *overrides, like=None):
    """A model with as many steps as fit in the time that the preset `like` takes."""
    settings = override(TASK.preset(preset), [_THINNED, *overrides])
    key = value_digest([str(dataset.root), settings.model_dump(mode="json")])
    folder = FOLDER / f"model-{key[:12]}"
    if not folder.exists():
        costs = [
            _step_seconds(dataset.root, s)
            for s in (override(TASK.preset(like or preset), [_THINNED]), settings)
        ]
        steps = round(STEPS[like or preset] * costs[0] / costs[1])
        train_into(folder, dataset, override(settings, [f"train.steps={steps}"]))
    return Bundle.open(folder)


def score(bundle, dataset, *overrides):
    """`overrides` may change how the model infers."""
    bundle = replace(bundle, settings=override(bundle.settings, overrides))
    return summarize(TASK.score_model(bundle, dataset, "val", FOLDER / "cache"))


def row(name, bundle, report):
    cells = [
        "{:.2f} ({:.2f} to {:.2f})".format(report[metric], *report["intervals"][metric])
        for metric in ("t_map", "t_map50", "t_mrec")
    ]
    first_scan = f"{report['by_stage']['0']['map']:.2f}"
    print(
        "|",
        " | ".join([name, str(bundle.settings.train.steps), *cells, first_scan]),
        "|",
        flush=True,
    )
