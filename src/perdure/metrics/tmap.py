"""t-mAP, t-mREC and t-sim with their breakdowns. docs/metrics.md states the rules."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from perdure.core.errors import InputError
from perdure.core.records import Change, Prediction, Truth
from perdure.metrics.bootstrap import Curve, Key, summarize
from perdure.metrics.matching import match, pool_stages, resolve_ambiguity, single_stage
from perdure.metrics.overlaps import Overlaps, count_overlaps
from perdure.metrics.precision import Pool, mean_of_present, ratio

_IN_MEAN_RECALL = [Change.AMBIGUOUS, Change.RIGID, Change.NONRIGID, Change.STATIC]


class TemporalScores:
    """The metrics of a set of sequences, under any weighting of their scenes."""

    def __init__(self, tables: Sequence[Overlaps], classes: Mapping[int, str]) -> None:
        if not tables or not classes:
            raise InputError("there is nothing to score. Give at least one sequence and one class.")
        self.tables, self.classes = tables, classes
        self.scenes = sorted({table.scene for table in tables})
        self._labels = np.array(list(classes), np.int64)
        self._index = {scene: index for index, scene in enumerate(self.scenes)}
        resolved = [resolve_ambiguity(table) for table in tables]
        self._temporal = self._pool(resolved)
        self._pooled = self._pool([pool_stages(table) for table in resolved])
        self._stages = [
            self._pool([single_stage(t, stage) for t in tables if stage < t.shared.shape[2]])
            for stage in range(max(table.shared.shape[2] for table in tables))
        ]

    def _pool(self, tables: Sequence[Overlaps]) -> Pool:
        matches = [match(table, self._labels) for table in tables]
        return Pool(matches, [self._index[table.scene] for table in tables])

    def measure(
        self, weights: Float[np.ndarray, "scenes draws"]
    ) -> dict[Key, Float[np.ndarray, " draws"]]:
        by_class = self._temporal.average_precision(self._labels, weights)
        recall = self._temporal.recall(np.arange(len(Change)), weights)
        values = _at_thresholds((), "t_map", mean_of_present(by_class))
        values["t_mrec",] = mean_of_present(recall[_IN_MEAN_RECALL])
        values["t_sim",] = self._similarity(weights)
        pools: dict[Key, Pool] = {(): self._pooled}
        pools |= {("by_stage", str(stage)): pool for stage, pool in enumerate(self._stages)}
        for prefix, pool in pools.items():
            precision = mean_of_present(pool.average_precision(self._labels, weights))
            values |= _at_thresholds(prefix, "map", precision)
        for name, precision in zip(self.classes.values(), by_class, strict=True):
            values |= _at_thresholds(("by_class", name), "t_ap", precision)
        for change in Change:
            values["by_change", change.name.lower(), "recall"] = recall[change]
        return values

    def _similarity(self, weights: np.ndarray) -> np.ndarray:
        drawn = weights[[self._index[table.scene] for table in self.tables]]
        sums = np.array([table.similarities.sum() for table in self.tables])
        counts = np.array([len(table.similarities) for table in self.tables])
        return ratio(sums @ drawn, counts @ drawn)

    def slices(self) -> dict[Key, int]:
        labels = Counter(self._temporal.true_labels.tolist())
        changes = Counter(self._temporal.changes.tolist())
        sizes: dict[Key, int] = {
            ("by_class", name, "t_ap"): labels[label] for label, name in self.classes.items()
        }
        return sizes | {("by_change", c.name.lower(), "recall"): changes[c] for c in Change}

    def curves(self) -> dict[str, Curve]:
        return {
            f"{name}, at t-IoU 0.5": self._temporal.curve(label)
            for label, name in self.classes.items()
            if label in self._temporal.true_labels
        }

    def to_json(self) -> dict[str, Any]:
        tables = [table.to_json() for table in self.tables]
        return {"classes": list(self.classes.items()), "tables": tables}

    @classmethod
    def from_json(cls, document: dict[str, Any]) -> "TemporalScores":
        tables = [Overlaps.from_json(table) for table in document["tables"]]
        return cls(tables, dict(document["classes"]))


def _at_thresholds(prefix: Key, name: str, values: np.ndarray) -> dict[Key, np.ndarray]:
    return {
        (*prefix, name): np.add.reduce(values[:-1]) / (len(values) - 1),
        (*prefix, f"{name}50"): values[0],
        (*prefix, f"{name}25"): values[-1],
    }


def t_map(
    predictions: Iterable[Prediction],
    truths: Iterable[Truth],
    classes: Mapping[int, str],
    *,
    scenes: Sequence[str] | None = None,
    draws: int = 0,
) -> dict[str, Any]:
    """All the metrics of some sequences, with intervals if `draws` is positive.

    `scenes` names the scene of each sequence. By default each is a scene of its own.
    """
    tables = [
        count_overlaps(prediction, truth, str(index) if scenes is None else scenes[index])
        for index, (prediction, truth) in enumerate(zip(predictions, truths, strict=True))
    ]
    return summarize(TemporalScores(tables, classes), draws=draws)
