"""Why each object of a sequence was found or missed, at a t-IoU of 0.5."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from perdure.metrics.matching import MIN_VERTICES, resolve_ambiguity
from perdure.metrics.overlaps import Overlaps

Outcome = Literal["found", "class", "identity switch", "merge", "split", "mask", "not detected"]
_HALF = 0.5


@dataclass(frozen=True)
class Verdict:
    outcome: Outcome
    prediction: int | None
    """The one that comes closest."""
    ious: list[float | None]
    """With it, in each stage. None where both are empty."""


def diagnose(table: Overlaps) -> list[Verdict]:
    """A verdict for each trajectory, after twins are rethreaded as they are for t-mAP."""
    table = resolve_ambiguity(table)
    rows = np.flatnonzero(table.predicted_sizes.sum(1) >= MIN_VERTICES)
    shared, predicted = table.shared[rows], table.predicted_sizes[rows]
    union = predicted[:, None] + table.true_sizes - shared
    ious, covers = shared / np.maximum(union, 1), 2 * shared > table.true_sizes
    least = np.where(union > 0, ious, 1).min(2)
    verdicts = []
    for own, sizes in enumerate(table.true_sizes):
        if not shared[:, own].any():
            verdicts.append(Verdict("not detected", None, [0.0 if n else None for n in sizes]))
            continue
        matching, right = (
            least[:, own] > _HALF,
            table.predicted_labels[rows] == table.true_labels[own],
        )
        closeness = shared[:, own].sum(1) / union[:, own].sum(1)
        best = int(np.where(matching, 2 + 2 * right + table.scores[rows], closeness).argmax())
        pieces = 2 * shared[:, own] > predicted
        outcome: Outcome = "mask"
        if matching[best]:
            outcome = "found" if right[best] else "class"
        elif (ious[:, own].max(0) > _HALF)[sizes > 0].all():
            outcome = "identity switch"
        elif (covers[best, own] & (covers[best].sum(0) > 1)).any():
            outcome = "merge"
        elif ((pieces.sum(0) > 1) & (2 * (shared[:, own] * pieces).sum(0) > sizes)).any():
            outcome = "split"
        stages = zip(ious[best, own].tolist(), union[best, own], strict=True)
        verdicts.append(
            Verdict(outcome, int(rows[best]), [iou if n else None for iou, n in stages])
        )
    return verdicts
