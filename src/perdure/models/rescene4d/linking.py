"""Linked inference, a departure from the paper.

A mask decides each superpoint on its own, so a doubt about identity splits an object between two
masks and loses both. Here each scan is first cut into disjoint segments by the queries anchored
in it, and whole segments are then paired one to one.
"""

from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from scipy.optimize import linear_sum_assignment

from perdure.core.records import Prediction
from perdure.models.rescene4d.pairing import partner_log_probabilities

_MIN_OBJECTNESS = 0.3
_SAME_OBJECT_IOU = 0.4


@dataclass(frozen=True)
class Segments:
    parts: Bool[np.ndarray, "n s"]
    stages: Int[np.ndarray, " n"]
    areas: Float[np.ndarray, " n"]
    classes: Float[np.ndarray, "n c"]
    quality: Float[np.ndarray, " n"]
    """The soft IoU of a segment with its own mask."""


def find_segments(
    classes: Float[np.ndarray, "q c"],
    masks: Float[np.ndarray, "q s"],
    anchors: Int[np.ndarray, " q"],
    sizes: Float[np.ndarray, " s"],
    stages: Int[np.ndarray, " s"],
) -> Segments:
    """Disjoint segments in each scan, from the probabilities of anchored queries."""
    found = [
        _segments(classes, masks, stages[anchors] == stage, sizes * (stages == stage))
        for stage in range(stages.max() + 1)
    ]
    own_stages = np.repeat(np.arange(len(found)), [len(votes) for votes, _ in found])
    votes, parts = (np.concatenate(column) for column in zip(*found, strict=True))
    masks, areas = votes @ masks, parts @ sizes
    agreed = (masks * parts) @ sizes
    quality = agreed / (areas + (masks * (stages == own_stages[:, None])) @ sizes - agreed)
    return Segments(parts, own_stages, areas, votes @ classes, quality)


def link_segments(
    segments: Segments, logits: Float[np.ndarray, "n n"], stage_count: int
) -> Prediction:
    """Objects, grown scan by scan. `logits` come from `PairingHead`."""
    objects: list[list[int]] = []
    for stage in range(stage_count):
        new = np.flatnonzero(segments.stages == stage)
        gains = np.array([logits[old][:, new].mean(0) for old in objects])
        gains = np.maximum(gains.reshape(len(objects), len(new)), 0)
        free = set(new.tolist())
        for row, column in zip(*linear_sum_assignment(gains, maximize=True), strict=True):
            if gains[row, column] > 0:
                objects[row].append(int(new[column]))
                free.remove(new[column])
        objects += [[segment] for segment in sorted(free)]

    tensors = torch.from_numpy(logits[None]), torch.from_numpy(segments.stages[None])
    partners, none = (t[0].numpy() for t in partner_log_probabilities(*tensors, stage_count))
    masks = np.zeros((len(objects), segments.parts.shape[1]), bool)
    scores, labels = np.zeros(len(objects)), np.zeros(len(objects), np.int64)
    for index, members in enumerate(objects):
        masks[index] = segments.parts[members].any(0)
        probabilities = np.average(segments.classes[members], 0, segments.areas[members])
        labels[index] = probabilities.argmax()
        # The log-probability of each member's choice in each stage: its partner there, or none.
        choices, own = none[members], segments.stages[members]
        choices[:, own] = partners[np.ix_(members, members)] * (1 - np.eye(len(members)))
        identity = np.exp(choices.sum(1).mean())
        scores[index] = probabilities.max() * segments.quality[members].min() * identity**0.5
    return Prediction(masks, scores, labels)


def _segments(
    classes: np.ndarray, masks: np.ndarray, anchored_here: np.ndarray, sizes: np.ndarray
) -> tuple[Float[np.ndarray, "n q"], np.ndarray]:
    """One scan's segments: the share of each query in them, and the superpoints they hold."""
    objectness = classes.sum(1)
    inside = (masks > 0.5) & (sizes > 0)
    weighted = inside * sizes
    areas = weighted.sum(1)
    shared = weighted @ inside.T
    iou = shared / np.maximum(areas[:, None] + areas - shared, 1)
    sureness = objectness * (masks * weighted).sum(1) / np.maximum(masks @ sizes, 1e-6)
    free = anchored_here & (objectness > _MIN_OBJECTNESS) & (areas > 0)
    clusters = []
    while free.any():
        # The mask that most others agree with speaks for its object.
        leader = np.where(free, sureness * (iou**2 @ (free * sureness)), -1).argmax()
        members = free & (iou[leader] > _SAME_OBJECT_IOU)
        clusters.append(members * sureness / (members @ sureness))
        free &= ~members
    votes = np.array(clusters, np.float32).reshape(len(clusters), len(masks))

    while len(votes):
        mean = votes @ masks * (sizes > 0)
        parts = (np.arange(len(votes))[:, None] == mean.argmax(0)) & (mean > 0.4)
        # A cluster that loses most of its mask to others was a blend or a piece of them.
        kept = parts @ sizes / np.maximum((mean > 0.4) @ sizes, 1)
        if kept.min() > 0.5:
            return votes, parts
        votes = np.delete(votes, kept.argmin(), 0)
    return votes, np.zeros((0, len(sizes)), bool)
