"""Voxel keys, and sums and votes over groups of rows."""

import numpy as np
from jaxtyping import Float, Int

from perdure.core.errors import InputError
from perdure.core.jit import compiled

AXIS_BITS = 16
"""A key is (item, x, y, z) with this many bits an axis, so sorted keys are in that order."""

# Free cells on both sides, so that adding a kernel offset never carries into another axis.
# A power of two keeps every level of a pyramid aligned with the grid's origin.
MARGIN = 256
MAX_CELLS = 2**AXIS_BITS - 2 * MARGIN
ITEM_SHIFT = 3 * AXIS_BITS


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

    NumPy sorts values several times faster than it sorts indices. So where they fit, the bits in
    which the keys differ are packed into one integer with the index.
    """
    packed, shift = _pack(keys)
    if shift < 0:
        distinct, rows = np.unique(keys, return_inverse=True)
        return distinct, rows
    packed.sort()
    return _unpack(keys, packed, shift)


@compiled
def _bits(value: int) -> int:
    count = 0
    while value >> count:
        count += 1
    return count


@compiled
def _pack(keys: np.ndarray) -> tuple[np.ndarray, int]:
    used, mask, shift = 0, (1 << AXIS_BITS) - 1, _bits(len(keys))
    for key in keys:
        used |= key
    z, y, x = _bits(used & mask), _bits(used >> 16 & mask), _bits(used >> 32 & mask)
    packed = np.empty(len(keys), np.int64)
    if _bits(used >> ITEM_SHIFT) + x + y + z + shift > 63:
        return packed, -1
    for row in range(len(keys)):
        key = keys[row]
        short = (
            (key >> ITEM_SHIFT << x | key >> 32 & mask) << y | key >> 16 & mask
        ) << z | key & mask
        packed[row] = short << shift | row
    return packed, shift


@compiled
def _unpack(keys: np.ndarray, packed: np.ndarray, shift: int) -> tuple[np.ndarray, np.ndarray]:
    rows, count, last = np.empty(len(keys), np.int64), 0, -1
    for entry in packed:
        row = entry & (1 << shift) - 1
        count, last = count + (entry >> shift != last), entry >> shift
        # What has been read is overwritten with a row of each group.
        rows[row], packed[count - 1] = count - 1, row
    return keys[packed[:count]], rows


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
