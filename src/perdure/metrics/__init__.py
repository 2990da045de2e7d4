"""Metrics that work alone. Only `TemporalMAP` imports torch."""

from typing import TYPE_CHECKING, Any

from perdure.core.records import Prediction, Truth
from perdure.metrics.ap3d import DetectionScores
from perdure.metrics.bootstrap import Difference, Scores, compare, summarize
from perdure.metrics.boxes import box_iou
from perdure.metrics.overlaps import Overlaps, count_overlaps
from perdure.metrics.similarity import temporal_similarity
from perdure.metrics.tmap import TemporalScores, t_map

if TYPE_CHECKING:
    from perdure.metrics.accumulator import TemporalMAP

__all__ = [
    "DetectionScores",
    "Difference",
    "Overlaps",
    "Prediction",
    "Scores",
    "TemporalMAP",
    "TemporalScores",
    "Truth",
    "box_iou",
    "compare",
    "count_overlaps",
    "summarize",
    "t_map",
    "temporal_similarity",
]


def __getattr__(name: str) -> Any:
    if name == "TemporalMAP":
        from perdure.metrics.accumulator import TemporalMAP

        return TemporalMAP
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
