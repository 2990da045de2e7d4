"""Matching detections to boxes by Omni3D's protocol, leaving tables from which AP3D follows."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float, Int

from perdure.core.boxes import is_box, rectangle_iou
from perdure.core.jit import compiled
from perdure.metrics.boxes import describe, grouped_ious

THRESHOLDS = np.linspace(0.05, 0.5, 10)
RANGES = {"all": (0, 1e5), "near": (0, 10), "medium": (10, 35), "far": (35, 1e5)}
MAX_DETECTIONS = 100
"""In one image and category."""
FALSE, TRUE, IGNORED = 0, 1, 2
_NEARBY = 0.3


@dataclass(frozen=True)
class Frames:
    scenes: list[str]
    """Frames of one scene are resampled together."""
    clips: Int[np.ndarray, " f"]
    """A clip's frames are consecutive, and in time order."""
    world_from_camera: Float[np.ndarray, "f 4 4"]
    sparse: Bool[np.ndarray, " f"]
    """Whether only some objects are labelled, as in SUN RGB-D and Objectron."""


@dataclass(frozen=True)
class Boxes:
    """True or detected boxes, each in its own frame's camera."""

    frames: Int[np.ndarray, " n"]
    labels: Int[np.ndarray, " n"]
    corners: Float[np.ndarray, "n 8 3"]
    ids: Int[np.ndarray, " n"]
    """An object keeps its id through a clip. -1 is none."""
    depths: Float[np.ndarray, " n"]
    rectangles: Float[np.ndarray, "n 4"]
    """In the image. They matter only in `sparse` frames."""


@dataclass(frozen=True)
class Matches:
    kept: Int[np.ndarray, " k"]
    """The detections that count, by label and then descending score."""
    outcomes: Int[np.ndarray, "ranges thresholds k"]
    partners: Int[np.ndarray, " k"]
    """The true box that each took at the lowest threshold, or -1."""
    required: Bool[np.ndarray, "ranges g"]


def match_boxes(
    frames: Frames, truth: Boxes, ignored: np.ndarray, found: Boxes, scores: np.ndarray
) -> Matches:
    names, dense = np.unique(np.concatenate([truth.labels, found.labels]), return_inverse=True)
    cells = np.concatenate([truth.frames, found.frames]) * len(names) + dense
    true_cells, found_cells = np.split(cells, [len(truth.labels)])
    true_order, order = np.argsort(true_cells, kind="stable"), np.lexsort((-scores, found_cells))
    rank = np.arange(len(order)) - np.searchsorted(found_cells[order], found_cells[order])
    order = order[rank < MAX_DETECTIONS]
    spans = np.stack(
        [
            np.searchsorted(true_cells[true_order], found_cells[order], side)
            for side in ("left", "right")
        ],
        1,
    )
    solids = [
        describe(boxes.corners[rows] * is_box(boxes.corners[rows])[:, None, None])
        for boxes, rows in ((found, order), (truth, true_order))
    ]
    ious = grouped_ious(solids[0], solids[1], spans)
    starts = np.concatenate([[0], np.cumsum(spans[:, 1] - spans[:, 0])])
    excused = np.zeros(len(order), bool)
    for row in np.flatnonzero((spans[:, 1] > spans[:, 0]) & frames.sparse[found.frames[order]]):
        rivals = truth.rectangles[true_order[slice(*spans[row])]]
        nearby = rectangle_iou(found.rectangles[order[row], None], rivals)[0] > _NEARBY
        ious[starts[row] : starts[row + 1]] *= nearby
        excused[row] = not nearby.any()

    def within(depths: np.ndarray) -> np.ndarray:
        return np.array([(depths >= low) & (depths <= high) for low, high in RANGES.values()])

    required = within(truth.depths) & ~ignored
    counted = within(found.depths[order]) & ~excused
    outcomes, partners = _assign(ious, starts, spans, required[:, true_order], counted, THRESHOLDS)
    # Equal scores keep the order of their frames, as in Omni3D.
    ranked = np.lexsort((-scores[order], found.labels[order]))
    return Matches(
        order[ranked], outcomes[..., ranked], np.append(true_order, -1)[partners[ranked]], required
    )


@compiled
def _assign(
    ious: np.ndarray,
    starts: np.ndarray,
    spans: np.ndarray,
    required: np.ndarray,
    counted: np.ndarray,
    thresholds: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    outcomes = np.empty((len(required), len(thresholds), len(spans)), np.uint8)
    partners = np.full(len(spans), -1)
    for part in range(len(required)):
        for level, threshold in enumerate(thresholds):
            taken = np.zeros(required.shape[1], np.bool_)
            for row in range(len(spans)):
                best, most = -1, 0.0
                for box in range(spans[row, 0], spans[row, 1]):
                    iou = ious[starts[row] + box - spans[row, 0]]
                    # Any required box goes before every ignored one.
                    worth = iou + 2 * required[part, box]
                    if not taken[box] and iou >= threshold and worth >= most:
                        best, most = box, worth
                if best >= 0:
                    taken[best] = True
                    outcomes[part, level, row] = TRUE if required[part, best] else IGNORED
                else:
                    outcomes[part, level, row] = FALSE if counted[part, row] else IGNORED
                if part == 0 and level == 0:
                    partners[row] = best
    return outcomes, partners
