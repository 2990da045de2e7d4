"""The effect of a switch on a metric, allowing for both the scenes and the seeds."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from perdure.metrics.bootstrap import Key, Scores, resample, spread_of


@dataclass(frozen=True)
class Effect:
    mean: float | None
    low: float | None
    high: float | None


class Resampled:
    """Several models' metrics under the same resamples of their scenes."""

    def __init__(self, models: Sequence[Scores], keys: Sequence[Key], draws: int) -> None:
        self._scenes = len(models[0].scenes)
        weights, absent = resample(self._scenes, draws, 0), np.full(draws + 1, np.nan)
        self._values = {}
        for model in models:
            measured = model.measure(weights)
            self._values[id(model)] = np.array([measured.get(key, absent) for key in keys])

    def effect(
        self, cells: Sequence[Sequence[tuple[Scores, Scores]]], confidence: float
    ) -> list[Effect]:
        """For each metric, the mean gain over cells, each with a pair of models for each seed."""
        gains = [
            np.array([self._values[id(on)] - self._values[id(off)] for off, on in pairs])
            for pairs in cells
        ]
        return [
            self._effect([cell[:, metric] for cell in gains], confidence)
            for metric in range(gains[0].shape[1])
        ]

    def _effect(self, cells: Sequence[np.ndarray], confidence: float) -> Effect:
        """The two variances add, with Welch and Satterthwaite's degrees of freedom."""
        from scipy.special import stdtrit

        gain = np.mean([cell.mean(0) for cell in cells], 0)
        mean, drawn = float(gain[0]), spread_of(gain, self._scenes)
        if np.isnan(mean) or drawn is None:
            return Effect(None if np.isnan(mean) else mean, None, None)
        parts = [(drawn.var() * self._scenes / (self._scenes - 1), self._scenes - 1)]
        if freedom := sum(len(cell) - 1 for cell in cells):
            pooled = sum(len(cell) * cell[:, 0].var() for cell in cells) / freedom
            parts.append((pooled * sum(1 / len(cell) for cell in cells) / len(cells) ** 2, freedom))
        if not (variance := sum(part for part, _ in parts)):
            return Effect(mean, mean, mean)
        degrees = variance**2 / sum(part**2 / own for part, own in parts)
        margin = float(stdtrit(degrees, (1 + confidence) / 2) * np.sqrt(variance))
        return Effect(mean, mean - margin, mean + margin)
