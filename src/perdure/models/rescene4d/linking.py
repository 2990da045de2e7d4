"""Linked inference, a departure from the paper.

A mask decides each superpoint on its own, so a doubt about identity splits an object between two
masks and loses both. Here each scan is first cut into disjoint segments by the queries anchored
in it. Whole segments are then paired, one to one, by how much their sequence-wide masks claim
each other.
"""

import numpy as np
from jaxtyping import Float, Int
from scipy.optimize import linear_sum_assignment

from perdure.core.records import Prediction

_MIN_OBJECTNESS = 0.3
_SAME_OBJECT_IOU = 0.4
_MIN_AFFINITY = 0.15


def link_objects(
    classes: Float[np.ndarray, "q c"],
    masks: Float[np.ndarray, "q s"],
    anchors: Int[np.ndarray, " q"],
    sizes: Float[np.ndarray, " s"],
    stages: Int[np.ndarray, " s"],
) -> Prediction:
    """Disjoint objects from the probabilities of anchored queries."""
    found = [
        _segments(classes, masks, stages[anchors] == stage, sizes * (stages == stage))
        for stage in np.unique(stages)
    ]
    segment_stages = np.repeat(np.arange(len(found)), [len(votes) for votes, _ in found])
    votes, parts = (np.concatenate(column) for column in zip(*found, strict=True))
    classes, masks = votes @ classes, votes @ masks
    areas = parts @ sizes
    claims = masks @ (parts * sizes).T / areas
    affinity = (claims + claims.T) / 2

    objects: list[list[int]] = []
    for stage in range(len(found)):
        new = np.flatnonzero(segment_stages == stage)
        gains = np.array([affinity[np.ix_(old, new)].mean(0) for old in objects])
        gains = np.maximum(gains.reshape(len(objects), len(new)) - _MIN_AFFINITY, 0)
        free = set(new.tolist())
        for row, column in zip(*linear_sum_assignment(gains, maximize=True), strict=True):
            if gains[row, column] > 0:
                objects[row].append(int(new[column]))
                free.remove(new[column])
        objects += [[segment] for segment in sorted(free)]

    # A segment is as sure as its own mask agrees with it.
    same_stage = stages == segment_stages[:, None]
    agreed = (masks * parts) @ sizes
    quality = agreed / (areas + (masks * same_stage) @ sizes - agreed)
    joined = np.zeros((len(objects), len(sizes)), bool)
    scores, labels = np.zeros(len(objects)), np.zeros(len(objects), np.int64)
    for index, members in enumerate(objects):
        joined[index] = parts[members].any(0)
        probabilities = np.average(classes[members], 0, areas[members])
        labels[index] = probabilities.argmax()
        unseen = ~np.isin(stages, segment_stages[members])
        stray = (masks[members].mean(0) * unseen) @ sizes / areas[members].mean()
        identity = affinity[np.ix_(members, members)].mean() / (1 + stray)
        scores[index] = probabilities.max() * quality[members].min() * identity
    return Prediction(joined, scores, labels)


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
