"""Voxel keys, and sums and votes over groups of rows."""

import numpy as np
from jaxtyping import Float, Int

from perdure.core.errors import InputError
from perdure.core.jit import compiled, inlined

AXIS_BITS = 16
"""A key is (item, x, y, z) with this many bits an axis, so sorted keys are in that order."""

# Free cells on both sides, so that adding a kernel offset never carries into another axis.
# A power of two keeps every level of a pyramid aligned with the grid's origin.
MARGIN = 256
MAX_CELLS = 2**AXIS_BITS - 2 * MARGIN
ITEM_SHIFT = 3 * AXIS_BITS
_FIELD, _CELLS_A_KEY = 2**AXIS_BITS - 1, 512


def voxel_keys(
    points: Float[np.ndarray, "n 3"], size: float, origin: Float[np.ndarray, "3"]
) -> Int[np.ndarray, " n"]:
    """The key of each point's cell, in a grid that starts at `origin`, below every point."""
    keys, highest = _voxel_keys(points, size, origin.astype(np.float64))
    if highest >= MAX_CELLS:
        raise InputError(
            f"the points span {highest * size:.0f} m, over the limit of {MAX_CELLS * size:.0f} m "
            f"for cells of {size:g} m. Check the units and remove far outliers."
        )
    return keys


@compiled
def _voxel_keys(points: np.ndarray, size: float, origin: np.ndarray) -> tuple[np.ndarray, float]:
    keys = np.empty(len(points), np.int64)
    highest = 0.0
    for row in range(len(points)):
        key = 0
        for axis in range(3):
            cell = (points[row, axis] - origin[axis]) / size
            highest = max(highest, cell)
            key = (key << AXIS_BITS) | (int(cell) + MARGIN)
        keys[row] = key
    return keys, highest


def group_keys(keys: Int[np.ndarray, " n"]) -> tuple[Int[np.ndarray, " v"], Int[np.ndarray, " n"]]:
    """The distinct keys in order, and the row of each key among them. No key may be negative.

    Where the keys' bounding box is small enough to hold as bits, counting those replaces a sort.
    """
    low, sides = _box(keys)
    if len(keys) and sides.prod(dtype=float) <= _CELLS_A_KEY * len(keys):
        return _rank(keys, low, sides)
    distinct, rows = np.unique(keys, return_inverse=True)
    return distinct, rows


@compiled
def _box(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    low, sides = np.empty(4, np.int64), np.empty(4, np.int64)
    for field in range(4):
        least, most, shift = np.int32(_FIELD), np.int32(0), (3 - field) * AXIS_BITS
        for row in range(len(keys)):
            value = np.int32(keys[row] >> shift & _FIELD)
            least, most = min(least, value), max(most, value)
        low[field], sides[field] = least, most - least + 1
    return low, sides


@inlined
def _ones(word: np.uint64) -> np.int64:
    """LLVM knows this as one instruction."""
    word -= word >> np.uint64(1) & np.uint64(0x5555555555555555)
    word = (word & np.uint64(0x3333333333333333)) + (
        word >> np.uint64(2) & np.uint64(0x3333333333333333)
    )
    word = (word + (word >> np.uint64(4))) & np.uint64(0x0F0F0F0F0F0F0F0F)
    return np.int64(word * np.uint64(0x0101010101010101) >> np.uint64(56))


@compiled
def _rank(keys: np.ndarray, low: np.ndarray, sides: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    words, rows, one = (
        np.zeros(sides.prod() // 64 + 1, np.uint64),
        np.empty_like(keys),
        np.uint64(1),
    )
    (_, x, y, z), first = sides, ((low[0] << 16 | low[1]) << 16 | low[2]) << 16 | low[3]
    for row in range(len(keys)):
        key = keys[row] - first
        cell = (((key >> 48) * x + (key >> 32 & _FIELD)) * y + (key >> 16 & _FIELD)) * z + (
            key & _FIELD
        )
        rows[row] = cell
        words[np.uint64(cell >> 6)] |= one << np.uint64(cell & 63)
    before, count = np.empty(len(words), np.int32), np.int64(0)
    for index in range(len(words)):
        before[index], count = count, count + _ones(words[index])
    distinct = np.empty(count, np.int64)
    for row in range(len(keys)):
        word, lower = np.uint64(rows[row] >> 6), (one << np.uint64(rows[row] & 63)) - one
        rows[row] = before[word] + _ones(words[word] & lower)
        distinct[np.uint64(rows[row])] = keys[row]
    return distinct, rows


def bounds(
    points: Float[np.ndarray, "n 3"],
) -> tuple[Float[np.ndarray, "3"], Float[np.ndarray, "3"]]:
    """The lowest and the highest corner. NumPy is ten times faster along contiguous rows."""
    axes = np.ascontiguousarray(points.T)
    return axes.min(1), axes.max(1)


@compiled
def group_means(
    values: Float[np.ndarray, "n c"], groups: Int[np.ndarray, " n"], count: int
) -> Float[np.ndarray, "count c"]:
    """The mean row of each group, and zeros for an empty one."""
    sums = np.zeros((count, values.shape[1]), np.float64)
    sizes = np.zeros(count, np.int64)
    for row in range(len(values)):
        sizes[groups[row]] += 1
        for column in range(values.shape[1]):
            sums[groups[row], column] += values[row, column]
    means = np.empty(sums.shape, np.float32)
    for group in range(count):
        for column in range(values.shape[1]):
            means[group, column] = sums[group, column] / max(sizes[group], 1)
    return means


def group_majority(
    values: Int[np.ndarray, " n"], groups: Int[np.ndarray, " n"], count: int
) -> Int[np.ndarray, " count"]:
    """The commonest value of each group: the highest one in a tie, and 0 for an empty group."""
    distinct, codes = np.unique(values, return_inverse=True)
    pairs, votes = np.unique(groups.astype(np.int64) * len(distinct) + codes, return_counts=True)
    group, code = np.divmod(pairs, max(len(distinct), 1))
    order = np.lexsort((votes, group))
    winners = order[np.diff(group[order], append=-1) != 0]
    majority = np.zeros(count, np.int64)
    majority[group[winners]] = distinct[code[winners]]
    return majority
