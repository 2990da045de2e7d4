"""Sparse voxel grids, and the neighbour maps that all their layers share."""

from functools import cached_property

import numpy as np
from jaxtyping import Int

from perdure.core.voxels import AXIS_BITS, ITEM_SHIFT, group_keys
from perdure.models.sparse.maps import SHIFTS, Halving, KernelMap, Neighbours

_LOW_BITS = int((1 << SHIFTS).sum())


class Grid:
    """The occupied voxels of a batch, as sorted, distinct keys from `core.voxels`.

    Voxels of different items are never neighbours. Taps run with x slowest and z fastest,
    like a flattened dense kernel.
    """

    def __init__(self, keys: Int[np.ndarray, " v"]) -> None:
        self.keys = keys
        self._neighbours: dict[int, KernelMap] = {}

    def __len__(self) -> int:
        return len(self.keys)

    @property
    def items(self) -> Int[np.ndarray, " v"]:
        return np.asarray(self.keys >> ITEM_SHIFT)

    @property
    def cells(self) -> Int[np.ndarray, "v 3"]:
        return np.asarray((self.keys[:, None] >> SHIFTS) & (2**AXIS_BITS - 1))

    def neighbours(self, kernel_size: int) -> KernelMap:
        """The map of a submanifold convolution with an odd kernel."""
        if kernel_size not in self._neighbours:
            self._neighbours[kernel_size] = Neighbours(self.keys, kernel_size)
        return self._neighbours[kernel_size]

    @cached_property
    def _halved(self) -> tuple["Grid", np.ndarray]:
        item = self.items << ITEM_SHIFT
        keys, parents = group_keys(item | ((self.keys ^ item) & ~_LOW_BITS) >> 1)
        return Grid(keys), parents

    @property
    def coarser(self) -> "Grid":
        """The grid with voxels of twice the side."""
        return self._halved[0]

    @property
    def parents(self) -> Int[np.ndarray, " v"]:
        """Each voxel's row in the coarser grid."""
        return self._halved[1]

    @cached_property
    def down(self) -> KernelMap:
        """The map of a convolution with kernel 2 and stride 2. Its transpose goes back up."""
        return Halving(self.keys, self.parents, len(self.coarser))
