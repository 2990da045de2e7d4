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
