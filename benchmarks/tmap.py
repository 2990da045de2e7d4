"""t-mAP with all its breakdowns, against the three headline values mask by mask in NumPy."""

from dataclasses import replace
from functools import partial

import numpy as np

from benchmarks.timing import median_seconds
from perdure.metrics import Prediction, TemporalScores, count_overlaps, summarize, t_map
from tests.metrics.cases import random_case
from tests.metrics.reference import reference_t_map


def sequence(rng, points, classes, shuffled=False):
    """Two scans of 30 objects, and 100 masks."""
    options = {"objects": 30, "masks": 100, "mean_size": int(points / 55), "classes": classes}
    prediction, truth = random_case(rng, **options)
    if shuffled:
        first, second = truth.stage_sizes
        order = np.concatenate([rng.permutation(first), first + rng.permutation(second)])
        prediction = Prediction(
            prediction.masks.take(order, 1), prediction.scores, prediction.labels
        )
        truth = replace(truth, instances=truth.instances[order], labels=truth.labels[order])
    return prediction, truth


def main():
    rng = np.random.default_rng(0)
    for points, count, shuffled in [
        (150_000, 3, False),
        (150_000, 18, False),
        (150_000, 18, True),
        (1_500_000, 18, False),
    ]:
        classes = {label: str(label) for label in range(1, count + 1)}
        prediction, truth = sequence(rng, points, classes, shuffled)
        ours, plain = (partial(f, [prediction], [truth], classes) for f in (t_map, reference_t_map))
        assert all(abs(ours()[name] - value) < 1e-9 for name, value in plain().items())
        fast, slow = median_seconds(ours, 21), median_seconds(plain)
        print(
            f"{len(truth.labels):>9,} points, {count:>2} classes, "
            f"{'shuffled' if shuffled else 'in runs '}: {fast * 1e3:5.1f} ms against "
            f"{slow * 1e3:5.1f} ms, {slow / fast:4.1f} times"
        )
    tables = [count_overlaps(*sequence(rng, 15_000, classes), str(i % 47)) for i in range(154)]
    seconds = median_seconds(lambda: summarize(TemporalScores(tables, classes)), 3)
    print(f"2,000 bootstrap draws of every metric over 154 sequences of 47 rooms: {seconds:.2f} s")
