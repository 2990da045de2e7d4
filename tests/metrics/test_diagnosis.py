import numpy as np
import pytest

from perdure.metrics import Prediction, TemporalScores, Truth, count_overlaps, t_map
from perdure.metrics.diagnosis import diagnose
from perdure.metrics.matching import resolve_ambiguity
from tests.metrics.cases import CLASSES, random_case

# Two objects of 400 vertices in each of two scans.
TRUTH = Truth(np.tile(np.repeat([1, 2], 400), 2), np.ones(1600, int), [800, 800])


@pytest.mark.parametrize(
    ("outcome", "label", "masks"),
    [
        ("found", 1, [np.r_[:400, 800:1200]]),
        ("class", 2, [np.r_[:400, 800:1200]]),
        ("identity switch", 1, [np.r_[:400, 1200:1600], np.r_[400:1200]]),
        ("merge", 1, [np.r_[:1600]]),
        ("split", 1, [np.r_[:200, 800:1000], np.r_[200:400, 1000:1200]]),
        ("mask", 1, [np.r_[:150, 800:950]]),
        ("not detected", 1, [np.r_[400:800]]),
    ],
)
def test_each_way_to_miss(outcome, label, masks):
    rows = np.array([np.isin(np.arange(1600), mask) for mask in masks])
    prediction = Prediction(rows, np.ones(len(rows)), np.full(len(rows), label))
    assert diagnose(count_overlaps(prediction, TRUTH))[0].outcome == outcome


@pytest.mark.parametrize("seed", range(5))
def test_what_is_found_is_what_the_metric_recalls(seed):

    prediction, truth = random_case(np.random.default_rng(seed))
    table = count_overlaps(prediction, truth)
    report, curves = (
        t_map([prediction], [truth], CLASSES),
        TemporalScores([table], CLASSES).curves(),
    )

    scored = resolve_ambiguity(table).true_sizes.sum(1) >= 100
    found = np.array([verdict.outcome == "found" for verdict in diagnose(table)]) & scored
    for label, name in CLASSES.items():
        recall = curves.get(f"{name}, at t-IoU 0.5", ([], []))[0] or [0]
        hits = recall[-1] * report["by_class"][name]["objects"]
        assert found[table.true_labels == label].sum() == pytest.approx(hits)
