"""Sparse voxel grids, and the neighbour maps that all their layers share."""

import itertools
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from jaxtyping import Int

from perdure.core.jit import compiled
from perdure.core.voxels import AXIS_BITS, ITEM_SHIFT

_SHIFTS = np.array([2 * AXIS_BITS, AXIS_BITS, 0])
_LOW_BITS = int((1 << _SHIFTS).sum())


@dataclass(frozen=True)
class KernelMap:
    """Which input row each tap of a kernel carries to which output row.

    The pairs of tap `k` are `starts[k]:starts[k + 1]`. Within a tap both sides ascend strictly,
    so the map is as good read backwards, and no row is written twice.
    """

    sources: Int[np.ndarray, " pairs"]
    targets: Int[np.ndarray, " pairs"]
    starts: Int[np.ndarray, " taps+1"]
    source_count: int
    target_count: int

    @cached_property
    def transposed(self) -> "KernelMap":
        return KernelMap(
            self.targets, self.sources, self.starts, self.target_count, self.source_count
        )

    @cached_property
    def _copies(self) -> dict[torch.device, list[tuple[torch.Tensor, torch.Tensor]]]:
        return {}

    def taps(self, device: torch.device) -> list[tuple[torch.Tensor, torch.Tensor]]:
        """The sources and targets of each tap, copied to `device` once."""
        if device not in self._copies:
            sizes = np.diff(self.starts).tolist()
            sources, targets = (
                torch.from_numpy(rows).to(device).split(sizes)
                for rows in (self.sources, self.targets)
            )
            self._copies[device] = list(zip(sources, targets, strict=True))
        return self._copies[device]

    @cached_property
    def _tables(self) -> dict[torch.device, tuple[torch.Tensor, torch.Tensor]]:
        return {}

    def padded(self, device: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
        """The pairs as `[2, taps, longest]`, padded with -1, and their number in each tap."""
        if device not in self._tables:
            counts = np.diff(self.starts).astype(np.int32)
            table = np.full((2, len(counts), counts.max()), -1, np.int32)
            table[:, np.arange(counts.max()) < counts[:, None]] = self.sources, self.targets
            self._tables[device] = (
                torch.from_numpy(table).to(device),
                torch.from_numpy(counts).to(device),
            )
        return self._tables[device]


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
        return np.asarray((self.keys[:, None] >> _SHIFTS) & (2**AXIS_BITS - 1))

    def neighbours(self, kernel_size: int) -> KernelMap:
        """The map of a submanifold convolution with an odd kernel."""
        if kernel_size not in self._neighbours:
            reach = range(-(kernel_size // 2), kernel_size // 2 + 1)
            offsets = np.array(list(itertools.product(reach, repeat=3))) @ (1 << _SHIFTS)
            sources, targets, starts = _pair_up(self.keys, offsets)
            self._neighbours[kernel_size] = KernelMap(
                sources, targets, starts, len(self), len(self)
            )
        return self._neighbours[kernel_size]

    @cached_property
    def _halved(self) -> tuple["Grid", np.ndarray]:
        item = self.items << ITEM_SHIFT
        keys, parents = np.unique(
            item | ((self.keys ^ item) & ~_LOW_BITS) >> 1, return_inverse=True
        )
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
        keys = self.keys
        taps = ((keys >> 2 * AXIS_BITS & 1) << 2 | (keys >> AXIS_BITS & 1) << 1 | keys & 1).astype(
            np.uint8
        )
        order = np.argsort(taps, kind="stable")
        starts = np.concatenate([[0], np.bincount(taps, minlength=8).cumsum()])
        targets = self.parents[order].astype(np.int32)
        return KernelMap(order.astype(np.int32), targets, starts, len(self), len(self.coarser))


@compiled
def _pair_up(keys: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Merge the sorted keys with their shifted selves, for half the taps; the rest are mirrors."""
    count, taps = len(keys), len(offsets)
    # Room for every pair is reserved, but only the pages that are written cost memory.
    sources = np.empty(count * taps + 1, np.int32)
    targets = np.empty(count * taps + 1, np.int32)
    starts = np.zeros(taps + 1, np.int64)
    end = 0
    for tap in range(taps):
        if tap <= taps // 2:
            source = target = 0
            while source < count and target < count:
                gap = keys[source] - keys[target] - offsets[tap]
                sources[end], targets[end] = source, target
                end += gap == 0
                source += gap <= 0
                target += gap >= 0
        else:
            for pair in range(starts[taps - 1 - tap], starts[taps - tap]):
                sources[end], targets[end] = targets[pair], sources[pair]
                end += 1
        starts[tap + 1] = end
    return sources[:end], targets[:end], starts
