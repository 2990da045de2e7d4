"""One pass over a sequence's masks, leaving a table from which every score follows."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from jaxtyping import Float, Int
from numba.cpython.unsafe.numbers import trailing_zeros

from perdure.core.errors import InputError
from perdure.core.jit import compiled
from perdure.core.records import Change, Prediction, Truth

# Up to this id, an instance's row is found by indexing; above it, ids are renumbered first.
_DIRECT_IDS = 2**16


@dataclass(frozen=True)
class Overlaps:
    """Vertex counts for `k` predictions and `g` instances, in id order, over `t` stages."""

    scene: str
    """Sequences of one scene are resampled together."""
    shared: Int[np.ndarray, "k g t"]
    predicted_sizes: Int[np.ndarray, "k t"]
    predicted_labels: Int[np.ndarray, " k"]
    scores: Float[np.ndarray, " k"]
    true_sizes: Int[np.ndarray, "g t"]
    true_labels: Int[np.ndarray, " g"]
    changes: Int[np.ndarray, " g"]
    """The `Change` of each instance."""
    groups: Int[np.ndarray, " g"]
    """The ambiguous group of each instance, or -1."""
    similarities: Float[np.ndarray, " m"]
    """The terms of t-sim, if the model's features were at hand."""
    listed: bool
    """Whether `changes` says what was added and removed. Otherwise `true_sizes` does."""

    def to_json(self) -> dict[str, Any]:
        """The table as plain lists, with `shared` as the positions and values of its non-zeros."""
        document = {f.name: np.asarray(getattr(self, f.name)).tolist() for f in fields(self)[2:]}
        cells = np.flatnonzero(self.shared)
        shared = [self.shared.shape, cells.tolist(), self.shared.ravel()[cells].tolist()]
        return {"scene": self.scene, "shared": shared, **document}

    @classmethod
    def from_json(cls, document: dict[str, Any]) -> "Overlaps":
        (k, g, t), cells, counts = document["shared"]
        shared = np.zeros(k * g * t, np.int64)
        shared[cells] = counts

        def integers(name: str, *shape: int) -> np.ndarray:
            return np.array(document[name], np.int64).reshape(shape)

        return cls(
            document["scene"],
            shared.reshape(k, g, t),
            integers("predicted_sizes", k, t),
            integers("predicted_labels", k),
            np.array(document["scores"], np.float64),
            integers("true_sizes", g, t),
            integers("true_labels", g),
            integers("changes", g),
            integers("groups", g),
            np.array(document["similarities"], np.float64),
            document["listed"],
        )


def count_overlaps(
    prediction: Prediction,
    truth: Truth,
    scene: str = "",
    similarities: Sequence[float] | Float[np.ndarray, " m"] = (),
) -> Overlaps:
    """Reduce a sequence to its table. Arrays may be NumPy or CPU torch."""
    masks, scores, labels = checked_arrays(prediction, int(sum(truth.stage_sizes)))
    instances = np.ascontiguousarray(truth.instances, np.int64)
    true_labels = np.ascontiguousarray(truth.labels, np.int64)
    if not instances.shape == true_labels.shape == masks.shape[1:]:
        raise InputError(
            f"the truth has {instances.shape} instances and {true_labels.shape} labels, but its "
            f"stages hold {masks.shape[1]} vertices. Give one of each for every vertex."
        )
    if instances.min(initial=0) < 0:
        raise InputError("an instance id is negative. Use 0 for vertices in no object.")
    if (highest := instances.max(initial=0)) < _DIRECT_IDS:
        names = np.arange(highest + 1)
    else:
        names = np.union1d(instances, [0])
        instances = np.searchsorted(names, instances)

    stages = len(truth.stage_sizes)
    ends = np.cumsum(truth.stage_sizes, dtype=np.int64)
    cells, ids, classes, sizes, conflict = _index_truth(instances, true_labels, ends, len(names))
    if conflict:
        raise InputError(f"instance {names[conflict]} has more than one label. Give it one class.")
    counts = _count(masks.view(np.uint8), cells, sizes.size).reshape(len(masks), len(ids), stages)
    ids = names[ids[1:]]
    groups = _merge_groups(ids, truth)
    changes = np.where(groups >= 0, Change.AMBIGUOUS, Change.STATIC)
    changes[np.isin(ids, list(truth.moved))] = Change.RIGID
    changes[np.isin(ids, list(truth.deformed))] = Change.NONRIGID
    changes[np.isin(ids, [] if truth.added is None else list(truth.added))] = Change.ADDED
    changes[np.isin(ids, [] if truth.removed is None else list(truth.removed))] = Change.REMOVED
    return Overlaps(
        scene=scene,
        shared=np.ascontiguousarray(counts[:, 1:]),
        predicted_sizes=counts.sum(1),
        predicted_labels=labels,
        scores=scores,
        true_sizes=sizes[1:],
        true_labels=classes[1:],
        changes=changes,
        groups=groups,
        similarities=np.asarray(similarities, np.float64),
        listed=truth.added is not None or truth.removed is not None,
    )


def checked_arrays(
    prediction: Prediction, vertices: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    masks = np.ascontiguousarray(prediction.masks)
    scores, labels = np.asarray(prediction.scores), np.asarray(prediction.labels)
    if masks.ndim != 2 or masks.shape[1] != vertices:
        raise InputError(
            f"masks have shape {list(masks.shape)}, but the scans hold {vertices} vertices. "
            f"Give masks as [K, {vertices}], over all the scans joined in order."
        )
    if not scores.shape == labels.shape == masks.shape[:1]:
        raise InputError(
            f"there are {len(masks)} masks, but scores have shape {list(scores.shape)} and "
            f"labels {list(labels.shape)}. Give one of each for every mask."
        )
    if masks.dtype != bool:
        if not np.array_equal(masks, masks != 0):
            raise InputError("masks hold values other than 0 and 1. Threshold them first.")
        masks = masks != 0
    if scores.dtype.kind not in "fiu" or not np.isfinite(scores).all():
        raise InputError("a score is not a finite number. Give every mask a real score.")
    if labels.dtype.kind not in "fiu" or (labels % 1 != 0).any():
        raise InputError("a label is not a whole number. Give the keys of the classes.")
    return masks, scores.astype(np.float64), labels.astype(np.int64)


def _merge_groups(ids: np.ndarray, truth: Truth) -> np.ndarray:
    """A group number for each id. Groups that share a member are one group."""
    groups = np.full(len(ids), -1)
    for number, members in enumerate(truth.ambiguous):
        inside = np.isin(ids, list(members))
        groups[inside | np.isin(groups, groups[inside & (groups >= 0)])] = number
    return groups


@compiled
def _index_truth(
    instances: np.ndarray, labels: np.ndarray, ends: np.ndarray, id_count: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, int]:
    """Each vertex's (instance, stage) cell; each row's id, class and sizes; a two-class id."""
    rows = np.zeros(id_count, np.int32)
    label_of = np.zeros(id_count, np.int64)
    for vertex in range(len(instances)):
        instance = np.uint64(instances[vertex])
        rows[instance], label_of[instance] = 1, labels[vertex]
    rows[0] = 1
    ids = np.empty(id_count, np.int64)
    classes = np.empty(id_count, np.int64)
    count = 0
    for id_ in range(id_count):
        if rows[id_]:
            rows[id_], ids[count], classes[count] = count, id_, label_of[id_]
            count += 1
    cells = np.empty(len(instances), np.uint32)
    sizes = np.zeros((count, len(ends)), np.int64)
    start = conflict = 0
    for stage in range(len(ends)):
        for vertex in range(np.uint64(start), np.uint64(ends[stage])):
            instance = np.uint64(instances[vertex])
            row = np.uint64(rows[instance])
            cells[vertex] = row * np.uint64(len(ends)) + np.uint64(stage)
            sizes[row, stage] += 1
            if labels[vertex] != label_of[instance] and instance:
                conflict = instances[vertex]
        start = ends[stage]
    return cells, ids[:count], classes[:count], sizes, conflict


@compiled
def _count(masks: np.ndarray, cells: np.ndarray, cell_count: int) -> np.ndarray:
    """How many vertices of each mask lie in each cell, taking 64 vertices at a time.

    Most blocks are empty or lie in one cell, and cost one sum. The others are packed into a word,
    whose set bits are visited four at a time, since a branch for each would be mispredicted.
    """
    counts = np.zeros((len(masks), cell_count), np.int64)
    blocks = masks.shape[1] // 64
    mixed = np.zeros(blocks, np.uint32)
    for block in range(blocks):
        own = cells[block * 64 : block * 64 + 64]
        for index in range(64):
            mixed[block] |= own[index] ^ own[0]
    # Multiplying by this leaves the sum of a word's bytes in its top byte.
    add, top = np.uint64(0x0101010101010101), np.uint64(56)
    one, three, seven = np.uint64(1), np.uint64(3), np.uint64(7)
    for row in range(len(masks)):
        words = masks[row, : blocks * 64].view(np.uint64)
        tally = counts[row]
        for block in range(blocks):
            first, bits, total = np.uint64(block * 64), np.uint64(0), np.uint64(0)
            for word in range(8):
                total += words[np.uint64(block * 8 + word)]
            if total and not mixed[block]:
                tally[cells[first]] += np.int64(total * add >> top)
            elif total:
                for word in range(8):
                    bits |= words[np.uint64(block * 8 + word)] << np.uint64(word)
            while bits:
                for _ in range(4):
                    bit = np.uint64(trailing_zeros(bits))
                    vertex = first + ((bit & seven) << three | bit >> three & seven)
                    tally[cells[vertex]] += bits != 0
                    bits &= bits - one
        for last in range(blocks * 64, masks.shape[1]):
            tally[cells[last]] += masks[row, last]
    return counts
