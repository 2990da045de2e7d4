"""Average precision and recall over pooled matches, for many weightings of the scenes at once."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int

from perdure.core.jit import compiled
from perdure.metrics.bootstrap import Curve
from perdure.metrics.matching import FALSE_POSITIVE, HIT, UNCOUNTED, Matches


class Pool:
    """The matches of many sequences. A scene's weight is how often a resample drew it."""

    def __init__(self, matches: Sequence[Matches], scenes: Sequence[int]) -> None:
        scores = np.concatenate([m.scores for m in matches])
        order = np.argsort(-scores, kind="stable")
        self._scores = scores[order]
        self._labels = np.concatenate([m.predicted_labels for m in matches])[order]
        self._outcomes = np.concatenate([m.outcomes for m in matches])[order]
        self._scenes = np.repeat(scenes, [len(m.scores) for m in matches])[order]
        self._true_scenes = np.repeat(scenes, [len(m.changes) for m in matches])
        self._found = np.concatenate([m.found for m in matches])
        self.true_labels = np.concatenate([m.true_labels for m in matches])
        self.changes = np.concatenate([m.changes for m in matches])

    def average_precision(
        self, classes: Int[np.ndarray, " c"], weights: Float[np.ndarray, "scenes draws"]
    ) -> Float[np.ndarray, "c thresholds draws"]:
        """NaN where a draw holds no object of the class."""
        areas = _areas(self._scores, self._labels, self._outcomes, self._scenes, classes, weights)
        objects = self._total(self.true_labels == classes[:, None], weights)
        return ratio(areas, objects[:, None])

    def recall(
        self, changes: Int[np.ndarray, " c"], weights: Float[np.ndarray, "scenes draws"]
    ) -> Float[np.ndarray, "c draws"]:
        """The mean over the thresholds of t-mAP. NaN where a draw holds no such change."""
        chosen = self.changes == changes[:, None]
        found = chosen * self._found[:, :-1].mean(1)
        return ratio(self._total(found, weights), self._total(chosen, weights))

    def curve(self, label: int) -> Curve:
        """At the lowest threshold of t-mAP."""
        outcomes = self._outcomes[self._labels == label, 0]
        return curve_of(outcomes[outcomes != UNCOUNTED] == HIT, (self.true_labels == label).sum())

    def _total(self, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
        rows, objects = values.nonzero()
        cells = rows * len(weights) + self._true_scenes[objects]
        by_scene = np.bincount(cells, values[rows, objects], len(values) * len(weights))
        total: np.ndarray = by_scene.reshape(len(values), -1) @ weights
        return total


def curve_of(hits: np.ndarray, objects: int) -> Curve:
    """From whether each prediction hit, best first. Long curves are thinned for drawing."""
    rows = np.unique(np.linspace(0, len(hits) - 1, min(len(hits), 300)).astype(int))
    found = hits.cumsum()[rows]
    return (found / objects).tolist(), (found / (rows + 1)).tolist()


def ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    """`above / below`, and NaN where there is nothing below."""
    return np.asarray(above / np.where(below > 0, below, np.nan))


def mean_of_present(values: np.ndarray) -> np.ndarray:
    """The mean over the first axis, leaving NaN out."""
    return ratio(np.nansum(values, 0), (~np.isnan(values)).sum(0))


@compiled
def _areas(
    scores: np.ndarray,
    labels: np.ndarray,
    outcomes: np.ndarray,
    scenes: np.ndarray,
    classes: np.ndarray,
    weights: np.ndarray,
) -> np.ndarray:
    """The trapezoid area under precision against hits, with one point a distinct score."""
    draws = weights.shape[1]
    areas = np.zeros((len(classes), outcomes.shape[1], draws))
    rows = np.empty(len(scores), np.int64)
    for index in range(len(classes)):
        count = 0
        for row in range(len(scores)):
            if labels[row] == classes[index]:
                rows[count] = row
                count += 1
        for level in range(outcomes.shape[1]):
            area = areas[index, level]
            hits, tries = np.zeros(draws), np.zeros(draws)
            new_hits, new_tries = np.zeros(draws), np.zeros(draws)
            for rank in range(count):
                row = rows[rank]
                outcome, weight = outcomes[row, level], weights[scenes[row]]
                closes = rank + 1 == count or scores[rows[rank + 1]] != scores[row]
                opens = rank == 0 or scores[rows[rank - 1]] != scores[row]
                if opens and closes and outcome != HIT:
                    # The commonest case: a lone miss lowers precision and adds no area.
                    if outcome == FALSE_POSITIVE:
                        for draw in range(draws):
                            tries[draw] += weight[draw]
                    continue
                for draw in range(draws):
                    new_hits[draw] += weight[draw] * (outcome == HIT)
                    new_tries[draw] += weight[draw] * (outcome in (HIT, FALSE_POSITIVE))
                for draw in range(draws if closes else 0):
                    before = hits[draw] / tries[draw] if tries[draw] else 1.0
                    hits[draw] += new_hits[draw]
                    tries[draw] += new_tries[draw]
                    after = hits[draw] / tries[draw] if tries[draw] else 1.0
                    area[draw] += new_hits[draw] * (before + after) / 2
                    new_hits[draw] = new_tries[draw] = 0.0
    return areas
