"""Intervals and paired comparisons, from resampling whole scenes."""

import math
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any, Protocol

import numpy as np
from jaxtyping import Float

from perdure.core.errors import InputError

Key = tuple[str, ...]
"""The path of a metric in a report, such as `("t_map",)` or `("by_class", "chair", "t_ap")`."""
Curve = tuple[list[float], list[float]]
"""Recall, and precision."""


class Scores(Protocol):
    """What an evaluation of any task leaves: enough to score any resample of its scenes."""

    @property
    def scenes(self) -> list[str]: ...

    def measure(
        self, weights: Float[np.ndarray, "scenes draws"]
    ) -> dict[Key, Float[np.ndarray, " draws"]]:
        """Every metric, with each scene counted `weights` times. NaN where one does not apply."""

    def slices(self) -> dict[Key, int]:
        """The metrics that must not regress, each with the number of objects behind it."""

    def curves(self) -> dict[str, Curve]:
        """A precision-recall curve for each class that has objects, under a name to show."""

    def to_json(self) -> dict[str, Any]: ...


@dataclass(frozen=True)
class Difference:
    """Challenger minus champion, with a one-sided bound in each direction."""

    champion: float
    challenger: float
    low: float
    high: float

    @property
    def gain(self) -> float:
        return self.challenger - self.champion


def resample(scenes: int, draws: int, seed: int) -> Float[np.ndarray, "scenes draws+1"]:
    """The sample itself, then `draws` resamples."""
    resamples = np.random.default_rng(seed).multinomial(scenes, np.ones(scenes) / scenes, draws)
    return np.ascontiguousarray(np.vstack([np.ones(scenes), resamples]).T)


def spread_of(values: Float[np.ndarray, " draws+1"], scenes: int) -> np.ndarray | None:
    """A metric's resampled values, or None if it rests on one scene and so shows no spread.

    One scene is missing from a quarter of the resamples or more, and two from under a seventh.
    """
    drawn: np.ndarray = values[1:][~np.isnan(values[1:])]
    return drawn if scenes > 1 and len(drawn) > 0.8 * (len(values) - 1) else None


def _critical_value(scenes: int, tail: float) -> float:
    """How many bootstrap standard errors leave `tail` outside, given so few scenes.

    The plain bootstrap is too sure of small samples: it divides by n rather than n - 1, and
    takes its own spread as known. Student's t makes up for both.
    """
    from scipy.special import stdtrit

    return float(stdtrit(scenes - 1, 1 - tail) * np.sqrt(scenes / (scenes - 1)))


def _percentiles(draws: np.ndarray, critical: float) -> tuple[float, float]:
    tail = NormalDist().cdf(-critical)
    low, high = np.quantile(draws, [tail, 1 - tail])
    return float(low), float(high)


def summarize(
    scores: Scores, *, draws: int = 2000, confidence: float = 0.95, seed: int = 0
) -> dict[str, Any]:
    """The metrics as nested JSON, and `[low, high]` for each at the same path in `intervals`.

    A metric that does not apply is None, and so is an interval that rests on one scene.
    """
    count = len(scores.scenes)
    report: dict[str, Any] = {}
    intervals: dict[str, Any] = {}
    for key, values in scores.measure(resample(count, draws, seed)).items():
        _put(report, key, None if math.isnan(value := values.item(0)) else value)
        if draws:
            interval = None
            if (drawn := spread_of(values, count)) is not None:
                interval = list(_percentiles(drawn, _critical_value(count, (1 - confidence) / 2)))
            _put(intervals, key, interval)
    for key, size in scores.slices().items():
        _put(report, (*key[:-1], "objects"), size)
    report["scenes"] = count
    return report | {"intervals": intervals} if draws else report


def _put(document: dict[str, Any], key: Key, value: Any) -> None:
    for part in key[:-1]:
        document = document.setdefault(part, {})
    document[key[-1]] = value


def compare(
    champion: Scores,
    challenger: Scores,
    *,
    draws: int = 2000,
    confidence: float = 0.95,
    seed: int = 0,
) -> dict[Key, Difference]:
    """The paired difference in each metric that both have: one resample scores both models.

    Each bound is the wider of the percentile bound and the Student bound, and is infinite
    for a metric that rests on one scene.
    """
    return Paired(champion, challenger, draws, seed).differences(confidence)


class Paired:
    """Two models' metrics on the same resamples, from which bounds of any confidence follow."""

    def __init__(self, champion: Scores, challenger: Scores, draws: int, seed: int = 0) -> None:
        if champion.scenes != challenger.scenes:
            raise InputError(
                "the two models were scored on different scenes. Score both on one set."
            )
        self._count = len(champion.scenes)
        weights = resample(self._count, draws, seed)
        self._old, self._new = champion.measure(weights), challenger.measure(weights)

    def differences(self, confidence: float) -> dict[Key, Difference]:
        old, new, differences = self._old, self._new, {}
        for key in (key for key in old if key in new):
            gains = new[key] - old[key]
            low, high = -np.inf, np.inf
            if (drawn := spread_of(gains, self._count)) is not None:
                critical = _critical_value(self._count, 1 - confidence)
                low, high = _percentiles(drawn, critical)
                margin = critical * drawn.std()
                low, high = min(low, gains[0] - margin), max(high, gains[0] + margin)
            differences[key] = Difference(*map(float, (old[key][0], new[key][0], low, high)))
        return differences
