"""t-mAP with all its breakdowns, against NumPy that goes mask by mask within each class."""

from dataclasses import replace
from functools import partial

import numpy as np

from benchmarks.timing import median_seconds
from perdure.metrics import Prediction, TemporalScores, count_overlaps, summarize, t_map
from tests.metrics.cases import random_case
from tests.metrics.reference import one_stage, pooled, reference_t_map


def sequence(rng, points, classes, shuffled=False):
    """Two scans of 30 objects, and 100 masks."""
    options = {"objects": 30, "masks": 100, "mean_size": int(points / 53), "classes": classes}
    prediction, truth = random_case(rng, **options)
    if shuffled:
        first, second = truth.stage_sizes
        order = np.concatenate([rng.permutation(first), first + rng.permutation(second)])
        prediction = Prediction(
            prediction.masks.take(order, 1), prediction.scores, prediction.labels
        )
        truth = replace(truth, instances=truth.instances[order], labels=truth.labels[order])
    return prediction, truth


def with_breakdowns(prediction, truth, classes):
    """t-mAP, pooled mAP and the mAP of each stage, all of which `t_map` gives."""
    pair = prediction, truth
    views = [pair, pooled(*pair), one_stage(*pair, 0), one_stage(*pair, 1)]
    return [reference_t_map([p], [t], classes) for p, t in views]


def main():
    rng = np.random.default_rng(0)
    for points, count, shuffled in [
        (150_000, 3, False),
        (150_000, 18, False),
        (150_000, 18, True),
        (1_500_000, 18, False),
        (1_500_000, 18, True),
    ]:
        classes = {label: str(label) for label in range(1, count + 1)}
        prediction, truth = sequence(rng, points, classes, shuffled)
        ours, headline = (
            partial(f, [prediction], [truth], classes) for f in (t_map, reference_t_map)
        )
        assert all(abs(ours()[name] - value) < 1e-9 for name, value in headline().items())
        fast = median_seconds(ours, 51)
        same = median_seconds(partial(with_breakdowns, prediction, truth, classes))
        alone = median_seconds(headline)
        print(
            f"{len(truth.labels):>9,} points, {count:>2} classes, "
            f"{'shuffled' if shuffled else 'in runs '}: {fast * 1e3:4.1f} ms; the reference "
            f"{same * 1e3:.1f} ms ({same / fast:.1f} times), or {alone * 1e3:.1f} ms for t-mAP "
            f"alone ({alone / fast:.1f} times)"
        )
    tables = [count_overlaps(*sequence(rng, 15_000, classes), str(i % 47)) for i in range(154)]
    seconds = median_seconds(lambda: summarize(TemporalScores(tables, classes)), 3)
    print(f"2,000 bootstrap draws of every metric over 154 sequences of 47 rooms: {seconds:.2f} s")
