"""Matching one sequence's predictions to its ground truth, from its table of overlaps."""

from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Bool, Float, Int

from perdure.core.jit import compiled
from perdure.core.records import Change
from perdure.metrics.overlaps import Overlaps

MIN_VERTICES = 100
THRESHOLDS = np.array([*range(50, 95, 5), 25]) / 100
"""The nine thresholds of t-mAP, then 0.25."""

HIT, FALSE_POSITIVE, UNCOUNTED = 1, 0, -1


@dataclass(frozen=True)
class Matches:
    """The fate of each kept prediction and each required object, at every threshold."""

    scores: Float[np.ndarray, " k"]
    predicted_labels: Int[np.ndarray, " k"]
    outcomes: Int[np.ndarray, "k thresholds"]
    true_labels: Int[np.ndarray, " g"]
    changes: Int[np.ndarray, " g"]
    found: Bool[np.ndarray, "g thresholds"]


def threads_of(table: Overlaps) -> Int[np.ndarray, "g t"]:
    """The instance that each trajectory holds in each stage: the paper's Algorithm 1."""
    grouped, stages = table.groups >= 0, table.true_sizes.shape[1]
    threads = np.repeat(np.arange(len(grouped))[:, None], stages, 1)
    kept = table.predicted_sizes.sum(1) >= MIN_VERTICES
    for group, label in set(zip(table.groups[grouped], table.true_labels[grouped], strict=True)):
        members = np.flatnonzero((table.groups == group) & (table.true_labels == label))
        rows = np.flatnonzero(kept & (table.predicted_labels == label))
        overlap = table.shared[np.ix_(rows, members)]
        union = table.predicted_sizes[rows, None] + table.true_sizes[members] - overlap
        weights = overlap / np.maximum(union, 1) * table.scores[rows, None, None]
        threads[members] = members[_thread(weights)]
    return threads


def resolve_ambiguity(table: Overlaps) -> Overlaps:
    """Rethread each ambiguous group's trajectories to follow the predictions."""
    if (table.groups < 0).all():
        return table
    threads, stages = threads_of(table), np.arange(table.true_sizes.shape[1])
    shared, sizes = (
        np.ascontiguousarray(table.shared[:, threads, stages]),
        table.true_sizes[threads, stages],
    )
    changes = table.changes[threads[np.arange(len(threads)), (sizes > 0).argmax(1)]]
    return replace(table, shared=shared, true_sizes=sizes, changes=changes)


def _thread(weights: Float[np.ndarray, "k n t"]) -> Int[np.ndarray, "n t"]:
    """The member that each trajectory holds in each stage."""
    predictions, members, stages = weights.shape
    threads = np.full((members, stages), -1)
    for thread in threads if predictions else ():
        leader = weights.max(1).sum(1).argmax()
        for stage, member in enumerate(weights[leader].argmax(0)):
            if weights[leader, member, stage] > 0:
                thread[stage] = member
                weights[:, member, stage] = weights[leader, :, stage] = 0
    for column in threads.T:
        column[column < 0] = sorted(set(range(members)).difference(column.tolist()))
    return threads


def pool_stages(table: Overlaps) -> Overlaps:
    """The table as if the stages were one scan."""
    return replace(
        table,
        shared=table.shared.sum(2, keepdims=True),
        predicted_sizes=table.predicted_sizes.sum(1, keepdims=True),
        true_sizes=table.true_sizes.sum(1, keepdims=True),
    )


def single_stage(table: Overlaps, stage: int) -> Overlaps:
    """The table of one scan alone."""
    return replace(
        table,
        shared=table.shared[:, :, stage, None].copy(),
        predicted_sizes=table.predicted_sizes[:, stage, None].copy(),
        true_sizes=table.true_sizes[:, stage, None].copy(),
    )


def match(table: Overlaps, classes: Int[np.ndarray, " c"]) -> Matches:
    """Match in descending score. `classes` are the labels that are evaluated."""
    evaluated = (table.true_labels[:, None] == classes).any(1)
    required = evaluated & (table.true_sizes.sum(1) >= MIN_VERTICES)
    order = np.argsort(-table.scores, kind="stable")
    order = order[table.predicted_sizes.sum(1)[order] >= MIN_VERTICES]
    outcomes, found = _match(
        order,
        table.shared,
        table.predicted_sizes,
        table.true_sizes,
        table.predicted_labels[:, None] == table.true_labels,
        evaluated,
        required,
        THRESHOLDS,
    )
    present, changes = table.true_sizes > 0, table.changes.copy()
    if not table.listed:
        changes[(~present[:, :-1] & present[:, 1:]).any(1)] = Change.ADDED
        changes[(present[:, :-1] & ~present[:, 1:]).any(1)] = Change.REMOVED
    return Matches(
        table.scores[order],
        table.predicted_labels[order],
        outcomes,
        table.true_labels[required],
        changes[required],
        found[required],
    )


@compiled
def _match(
    order: np.ndarray,
    shared: np.ndarray,
    predicted_sizes: np.ndarray,
    true_sizes: np.ndarray,
    same_class: np.ndarray,
    evaluated: np.ndarray,
    required: np.ndarray,
    thresholds: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    objects, stages = true_sizes.shape
    outcomes = np.empty((len(order), len(thresholds)), np.int8)
    found = np.zeros((objects, len(thresholds)), np.bool_)
    t_iou = np.empty(objects)
    for rank in range(len(order)):
        row = order[rank]
        size = counted = 0
        for stage in range(stages):
            size += predicted_sizes[row, stage]
        for target in range(objects):
            t_iou[target] = 1.0 if same_class[row, target] and required[target] else 0.0
            for stage in range(stages):
                overlap = shared[row, target, stage]
                union = predicted_sizes[row, stage] + true_sizes[target, stage] - overlap
                if union and t_iou[target]:
                    t_iou[target] = min(t_iou[target], overlap / union)
                if required[target] or (evaluated[target] and not same_class[row, target]):
                    counted += overlap
        for level in range(len(thresholds)):
            best, best_iou, duplicate = -1, thresholds[level], False
            for target in range(objects):
                if found[target, level]:
                    duplicate |= t_iou[target] > thresholds[level]
                elif t_iou[target] > best_iou:
                    best, best_iou = target, t_iou[target]
            if best >= 0:
                found[best, level] = True
                outcomes[rank, level] = HIT
            elif duplicate or (size - counted) / size <= thresholds[level]:
                outcomes[rank, level] = FALSE_POSITIVE
            else:
                outcomes[rank, level] = UNCOUNTED
    return outcomes, found
