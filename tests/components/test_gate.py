import numpy as np

from benchmarks.gate import promoted
from perdure.components.gate import judge
from perdure.components.segmentation.settings import SegmentationGate
from perdure.metrics import Prediction, TemporalScores, Truth, count_overlaps, summarize

POLICY = SegmentationGate(draws=500)
LABELS = np.array([1] * 6 + [2] * 2)


def scores(found, labels=LABELS, moved=(), classes=None):
    """Scores of a model that finds exactly the objects marked in `found[scene, object]`."""
    instances = np.tile(np.repeat(np.arange(len(labels)) + 1, 50), 2)
    truth = Truth(instances, labels[instances - 1], [len(instances) // 2] * 2, moved=moved)
    tables = []
    for scene, row in enumerate(np.array(found, bool)):
        masks = instances == np.flatnonzero(row)[:, None] + 1
        prediction = Prediction(masks, np.ones(row.sum()), labels[row])
        tables.append(count_overlaps(prediction, truth, f"{scene:03}"))
    return TemporalScores(tables, classes or {1: "common", 2: "rare"})


def failed(challenger, champion=None, leaks=None, policy=POLICY):
    return [c.name for c in judge(policy, challenger, champion, leaks or {}) if not c.passed]


HALF, ALL, NONE = [[1, 1, 1, 0, 0, 0, 1, 0]] * 10, [[1] * 8] * 10, [[0] * 8] * 10


def test_without_a_champion_only_the_floor_applies():
    assert failed(scores(HALF)) == []
    assert failed(scores(NONE)) == ["floor"]


def test_better_passes_and_equal_or_worse_does_not():
    assert failed(scores(ALL), scores(HALF)) == []
    assert failed(scores(HALF), scores(HALF)) == ["better"]
    assert "better" in failed(scores(HALF), scores(ALL))


def test_a_gain_in_one_scene_of_ten_or_of_one_is_not_enough():
    assert failed(scores(ALL[:1] + HALF[1:]), scores(HALF)) == ["better"]
    assert failed(scores(ALL[:1]), scores(HALF[:1])) == ["better"]


def test_a_better_mean_does_not_excuse_a_lost_class():
    champion, challenger = scores([[0] * 6 + [1, 1]] * 10), scores([[1] * 6 + [1, 0]] * 10)
    [check] = [check for check in judge(POLICY, challenger, champion, {}) if not check.passed]
    assert (check.name, "rare" in check.reason) == ("no_regression", True)


def test_nor_a_lost_change_type():
    champion, challenger = scores(HALF, moved=[1]), scores([[0] + [1] * 7] * 10, moved=[1])
    [check] = [check for check in judge(POLICY, challenger, champion, {}) if not check.passed]
    assert "rigid" in check.reason


def test_a_small_sample_is_allowed_its_noise():
    champion = scores([[0] * 6 + [1, 1]] * 10)
    assert failed(scores([[1] * 6 + [0, 0], *ALL[1:]]), champion) == []


def test_nan_and_missing_metrics_never_pass():
    nothing = scores(HALF, classes={9: "absent"})
    lenient = SegmentationGate(floor=-1)
    assert failed(nothing, policy=lenient) == ["floor"]
    assert "better" in failed(scores(ALL), nothing)
    assert failed(scores(ALL), policy=SegmentationGate(metric="t_sim")) == ["floor"]
    assert "no_regression" in failed(scores(ALL, classes={1: "common"}), scores(HALF))


def test_seen_validation_data_never_passes():
    assert failed(scores(ALL), scores(HALF), {"Version 1": ["a.ply"], "Version 2": []}) == [
        "unseen"
    ]


def test_equal_models_are_rarely_promoted_and_clearly_better_ones_nearly_always():
    rng = np.random.default_rng(0)
    # 5% would give over 23 of 300 once in fifty seeds.
    assert promoted(rng, 8, 0, 300) <= 23 / 300
    assert promoted(rng, 8, 1.5, 30) >= 0.9


def test_a_class_in_one_scene_has_no_interval_but_may_not_be_lost():
    def with_rare(common, rare, scenes):
        tables = scores([common + rare] * scenes).tables
        rest = scores([common] * 10, LABELS[:6]).tables[scenes:]
        return TemporalScores([*tables, *rest], {1: "common", 2: "rare"})

    for scenes in (1, 2):
        champion = with_rare([0] * 6, [1, 1], scenes)
        interval = summarize(champion)["intervals"]["by_class"]["rare"]["t_ap"]
        check = judge(POLICY, with_rare([1] * 6, [0, 0], scenes), champion, {})[-1]
        assert (check.name, check.passed) == ("no_regression", False)
        assert (interval is None) == ("in one scene" in check.reason) == (scenes == 1)
