import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from perdure.components.datasets.layouts import open_scans
from perdure.components.segmentation.scoring import score_predictions
from perdure.core.errors import InputError
from perdure.metrics import (
    Prediction,
    TemporalScores,
    Truth,
    count_overlaps,
    summarize,
    t_map,
    temporal_similarity,
)
from tests.metrics.cases import CLASSES, random_cases
from tests.metrics.reference import one_stage, pooled, reference_t_map


def score(stages, masks, scores=None, **truth):
    """One class. `stages` lists each scan's instance ids, in blocks of 100 vertices."""
    instances = np.repeat(np.concatenate(stages), 100)
    sizes = [100 * len(stage) for stage in stages]
    masks = np.repeat(np.array(masks, bool).reshape(-1, len(instances) // 100), 100, 1)
    scores = np.linspace(0.9, 0.5, len(masks)) if scores is None else np.array(scores)
    prediction = Prediction(masks, scores, np.ones(len(masks), int))
    return t_map([prediction], [Truth(instances, instances > 0, sizes, **truth)], {1: "thing"})


@pytest.mark.parametrize("case", ["one-scan", "two-scans", "three-scans"])
def test_matches_the_reference_cases(shared, case):
    folder = shared / "cases" / "t-map" / case
    scores = score_predictions(folder / "predictions", open_scans(folder), "val")
    report = summarize(scores)
    for name, expected in json.loads((folder / "expected.json").read_text()).items():
        assert report[name] == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("seed", range(30))
def test_equals_the_mask_by_mask_reference(seed):
    predictions, truths = random_cases(seed, 3, stages=1 + seed % 4)
    report = t_map(predictions, truths, CLASSES)
    for name, expected in reference_t_map(predictions, truths, CLASSES).items():
        assert report[name] == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("seed", range(5))
def test_stage_and_pooled_scores_equal_single_scan_scores(seed):
    predictions, truths = random_cases(seed, 3)
    truths = [replace(truth, ambiguous=()) for truth in truths]
    report = t_map(predictions, truths, CLASSES)
    for view, value in [
        (pooled, report["map"]),
        (lambda *pair: one_stage(*pair, 1), report["by_stage"]["1"]["map"]),
    ]:
        views = zip(*map(view, predictions, truths), strict=True)
        assert value == pytest.approx(reference_t_map(*views, CLASSES)["t_map"])


def test_vertex_order_and_huge_ids_do_not_matter():
    [prediction], [truth] = random_cases(0, 1, stages=1)
    order = np.random.default_rng(0).permutation(len(truth.instances))
    big = 2**40
    renamed = Truth(
        truth.instances[order] * big,
        truth.labels[order],
        truth.stage_sizes,
        [[big, 2 * big, 3 * big]],
    )
    shuffled = replace(prediction, masks=prediction.masks[:, order])
    assert t_map([shuffled], [renamed], CLASSES) == t_map([prediction], [truth], CLASSES)


def test_the_worst_stage_decides_and_the_threshold_is_strict():
    report = score([[1, 1], [1, 1]], [[1, 1, 1, 0]])
    assert (report["t_map50"], report["t_map25"], report["map50"]) == (0, 1, 1)


def test_hit_duplicate_hit_gives_scannets_value():
    assert score([[1, 2]], [[1, 0], [1, 0], [0, 1]])["t_map50"] == pytest.approx(0.791667, abs=1e-6)


def test_a_mask_on_void_is_not_counted():
    assert score([[0, 1, 2]], np.eye(3))["t_map"] == 1


def test_twins_may_swap_but_not_merge():
    stages, swapped = [[1, 2], [1, 2]], [[1, 0, 0, 1], [0, 1, 1, 0]]
    assert score(stages, swapped)["t_map"] == 0
    assert score(stages, swapped, ambiguous=[[1, 2]])["t_map"] == 1
    assert score(stages, [[1, 1, 1, 1]], ambiguous=[[1, 2]])["t_map"] == 0


def test_change_types_follow_their_priority():
    stages = [[1, 3, 4, 5, 6, 7], [2, 3, 4, 5, 6, 7]]
    ids = np.concatenate(stages)
    report = score(
        stages,
        [ids == i for i in (1, 3, 5, 7)],
        moved=[1, 3, 4],
        deformed=[2, 3],
        ambiguous=[[5, 6]],
    )
    assert {name: tuple(v.values()) for name, v in report["by_change"].items()} == {
        "removed": (1, 1),
        "added": (0, 1),
        "nonrigid": (1, 1),
        "rigid": (0, 1),
        "ambiguous": (0.5, 2),
        "static": (1, 1),
    }
    assert report["t_mrec"] == (1 + 0 + 0.5 + 1) / 4


def test_listed_additions_and_removals_overrule_visibility():
    report = score([[1, 2], [2, 3]], [], added=[], removed=[2])
    assert [report["by_change"][k]["objects"] for k in ("removed", "added", "static")] == [1, 0, 2]


def test_what_does_not_apply_is_none_and_no_predictions_score_zero():
    assert score([[0, 0]], [[1, 0]])["t_map"] is None
    report = score([[1]], [])
    assert (report["t_map"], report["t_sim"], report["by_change"]["rigid"]["recall"]) == (
        0,
        None,
        None,
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda p: replace(p, masks=p.masks[:, 1:]), "vertices"),
        (lambda p: replace(p, masks=p.masks * 0.7), "Threshold"),
        (lambda p: replace(p, scores=p.scores * np.nan), "finite"),
        (lambda p: replace(p, labels=p.labels[1:]), "one of each"),
    ],
)
def test_bad_predictions_raise(change, message):
    [prediction], [truth] = random_cases(0, 1)
    with pytest.raises(InputError, match=message):
        count_overlaps(change(prediction), truth)


def test_an_instance_with_two_labels_raises():
    truth = Truth(np.array([4, 4]), np.array([1, 2]), [1, 1])
    with pytest.raises(InputError, match="instance 4"):
        count_overlaps(Prediction(np.zeros((0, 2), bool), np.zeros(0), np.zeros(0)), truth)


def test_tables_survive_json():
    pairs = zip(*random_cases(1, 3), strict=True)
    tables = [count_overlaps(p, t, str(i), [0.5, 0.1 * i]) for i, (p, t) in enumerate(pairs)]
    scores = TemporalScores(tables, CLASSES)
    again = TemporalScores.from_json(json.loads(json.dumps(scores.to_json())))
    assert summarize(again) == summarize(scores)
    assert summarize(again)["t_sim"] == pytest.approx(0.3)


def test_similarity_is_the_cosine_of_mean_features():
    features = np.array([[2, 0], [0, 2], [1, 0], [5, 5], [1, 0], [0, 1.0]])
    terms = temporal_similarity(features, [1, 1, 1, 2, 0, 0], [0, 0, 1, 0, 0, 1])
    assert terms == pytest.approx([0.5**0.5])


def test_metrics_and_models_import_without_the_platform():
    code = (
        "import sys, perdure.metrics\n"
        "assert 'torch' not in sys.modules\n"
        "import perdure.models.methods\n"
        "assert not {'mlflow', 'prefect', 'ray', 'dvc'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
