import numpy as np
import pytest

from perdure.core.errors import InputError
from perdure.metrics import TemporalScores, compare, count_overlaps, summarize, t_map
from tests.metrics.cases import CLASSES, random_cases
from tests.metrics.reference import reference_t_map


def scores_of(predictions, truths):
    pairs = enumerate(zip(predictions, truths, strict=True))
    return TemporalScores([count_overlaps(p, t, f"{i:03}") for i, (p, t) in pairs], CLASSES)


@pytest.mark.parametrize("seed", range(5))
def test_a_weighting_equals_scoring_the_resample_itself(seed):
    predictions, truths = random_cases(seed, 5)
    drawn = np.random.default_rng(seed).integers(5, size=5)
    weights = np.bincount(drawn, minlength=5)[:, None].astype(float)
    measured = scores_of(predictions, truths).measure(weights)
    expected = reference_t_map([predictions[i] for i in drawn], [truths[i] for i in drawn], CLASSES)
    for name, value in expected.items():
        assert measured[name,][0] == pytest.approx(value)


def test_more_sequences_of_the_same_rooms_do_not_narrow_the_interval():
    predictions, truths = random_cases(0, 6)
    rooms = list("abcdef")
    once = t_map(predictions, truths, CLASSES, scenes=rooms, draws=500)
    repeated = t_map(predictions * 5, truths * 5, CLASSES, scenes=rooms * 5, draws=500)
    unrelated = t_map(predictions * 5, truths * 5, CLASSES, draws=500)
    low, high = once["intervals"]["t_map"]
    assert low < once["t_map"] < high
    assert repeated["intervals"]["t_map"] == pytest.approx([low, high])
    assert np.ptp(unrelated["intervals"]["t_map"]) < 0.6 * (high - low)


def test_intervals_cover_the_population_value():
    tables = scores_of(*random_cases(0, 600)).tables
    population = summarize(TemporalScores(tables, CLASSES), draws=0)["t_mrec"]
    samples = [TemporalScores(tables[i : i + 10], CLASSES) for i in range(0, 600, 10)]
    intervals = [summarize(sample, draws=400)["intervals"]["t_mrec"] for sample in samples]
    assert np.mean([low <= population <= high for low, high in intervals]) >= 0.88


def test_one_scene_has_no_interval_and_shows_nothing():
    scores = scores_of(*random_cases(0, 1))
    assert summarize(scores)["intervals"]["t_map"] is None
    assert compare(scores, scores)["t_map",].low == -np.inf


def test_comparison_is_paired():
    scores = scores_of(*random_cases(0, 8))
    difference = compare(scores, scores)["t_map",]
    assert (difference.gain, difference.low, difference.high) == (0, 0, 0)
    with pytest.raises(InputError, match="different scenes"):
        compare(scores, scores_of(*random_cases(0, 7)))
