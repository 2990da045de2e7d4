"""Neighbour maps: which input row each tap of a kernel carries to which output row.

A map is built when it is first used, as lists of pairs on the host or as a table on a device.
"""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from jaxtyping import Int
from torch import Tensor

from perdure.core.jit import compiled
from perdure.core.voxels import AXIS_BITS

SHIFTS = np.array([2 * AXIS_BITS, AXIS_BITS, 0])
_Made = TypeVar("_Made")


class Pairs(NamedTuple):
    """Those of tap `k` are `starts[k]:starts[k + 1]`. Within a tap both sides ascend strictly,
    so the map is as good read backwards, and no row is written twice."""

    sources: Int[np.ndarray, " pairs"]
    targets: Int[np.ndarray, " pairs"]
    starts: Int[np.ndarray, " taps+1"]


@dataclass(frozen=True)
class Table:
    sources: Int[Tensor, "taps targets"]
    """The source of each tap of each target in `order`, or -1."""
    order: Int[Tensor, " targets"]
    """Targets with the same taps lie together, so that a tile of them can skip the others."""

    @classmethod
    def of(cls, sources: Tensor) -> "Table":
        present = sources[:62] >= 0
        bits = torch.arange(len(present), device=sources.device)[:, None]
        order = (present.long() << bits).sum(0).argsort(stable=True)
        return cls(sources[:, order].int().contiguous(), order.int())


class KernelMap(ABC):
    def __init__(self, taps: int, source_count: int, target_count: int) -> None:
        self.tap_count, self.source_count, self.target_count = taps, source_count, target_count
        self._made: dict[tuple[str, torch.device], Any] = {}

    @abstractmethod
    def _pairs(self) -> Pairs: ...

    @abstractmethod
    def _table(self, device: torch.device, *, transposed: bool) -> Table: ...

    @cached_property
    def pairs(self) -> Pairs:
        return self._pairs()

    @property
    def transposed(self) -> "KernelMap":
        return _Transposed(self)

    def _once(self, name: str, device: torch.device, make: Callable[[], _Made]) -> _Made:
        if (name, device) not in self._made:
            self._made[name, device] = make()
        made: _Made = self._made[name, device]
        return made

    def table(self, device: torch.device, *, transposed: bool = False) -> Table:
        return self._once(
            f"table {transposed}", device, lambda: self._table(device, transposed=transposed)
        )

    def taps(self, device: torch.device) -> list[tuple[Tensor, Tensor]]:
        """The sources and targets of each tap."""

        def make() -> list[tuple[Tensor, Tensor]]:
            sizes = np.diff(self.pairs.starts).tolist()
            sides = (torch.from_numpy(rows).to(device).split(sizes) for rows in self.pairs[:2])
            return list(zip(*sides, strict=True))

        return self._once("taps", device, make)

    def padded(self, device: torch.device) -> tuple[Tensor, Tensor]:
        """The pairs as `[2, taps, longest]`, padded with -1, and their number in each tap."""

        def make() -> tuple[Tensor, Tensor]:
            counts = np.diff(self.pairs.starts).astype(np.int32)
            table = np.full((2, len(counts), counts.max()), -1, np.int32)
            table[:, np.arange(counts.max()) < counts[:, None]] = self.pairs[:2]
            return torch.from_numpy(table).to(device), torch.from_numpy(counts).to(device)

        return self._once("padded", device, make)


class _Transposed(KernelMap):
    """A view that its original does not hold, so that no cycle keeps a batch's maps alive."""

    def __init__(self, original: KernelMap) -> None:
        super().__init__(original.tap_count, original.target_count, original.source_count)
        self._original = original

    @property
    def transposed(self) -> KernelMap:
        return self._original

    def _pairs(self) -> Pairs:
        sources, targets, starts = self._original.pairs
        return Pairs(targets, sources, starts)

    def _table(self, device: torch.device, *, transposed: bool) -> Table:
        return self._original.table(device, transposed=not transposed)

    def taps(self, device: torch.device) -> list[tuple[Tensor, Tensor]]:
        return [(targets, sources) for sources, targets in self._original.taps(device)]


class Neighbours(KernelMap):
    """Of a submanifold convolution with an odd kernel."""

    def __init__(self, keys: Int[np.ndarray, " v"], kernel_size: int) -> None:
        super().__init__(kernel_size**3, len(keys), len(keys))
        reach = range(-(kernel_size // 2), kernel_size // 2 + 1)
        self._keys = keys
        self._offsets = np.array(list(itertools.product(reach, repeat=3))) @ (1 << SHIFTS)

    def _pairs(self) -> Pairs:
        return Pairs(*_pair_up(self._keys, self._offsets))

    def _table(self, device: torch.device, *, transposed: bool) -> Table:
        if transposed:
            forward = self.table(device)
            return Table(forward.sources.flip(0), forward.order)
        keys, offsets = (torch.from_numpy(a).to(device) for a in (self._keys, self._offsets))
        rows = []
        for some in offsets.split(27):
            wanted = keys + some[:, None]
            found = torch.searchsorted(keys, wanted, out_int32=True).clamp_(max=len(keys) - 1)
            rows.append(found.where(keys[found] == wanted, -1))
        return Table.of(torch.cat(rows))


class Halving(KernelMap):
    """Of a convolution with kernel 2 and stride 2. Its transpose goes back up."""

    def __init__(
        self, keys: Int[np.ndarray, " v"], parents: Int[np.ndarray, " v"], count: int
    ) -> None:
        super().__init__(8, len(keys), count)
        self._parents = parents
        self._taps = (
            (keys >> 2 * AXIS_BITS & 1) << 2 | (keys >> AXIS_BITS & 1) << 1 | keys & 1
        ).astype(np.uint8)

    def _pairs(self) -> Pairs:
        order = np.argsort(self._taps, kind="stable")
        starts = np.concatenate([[0], np.bincount(self._taps, minlength=8).cumsum()])
        return Pairs(order.astype(np.int32), self._parents[order].astype(np.int32), starts)

    def _table(self, device: torch.device, *, transposed: bool) -> Table:
        taps, parents = (torch.from_numpy(a).to(device).long() for a in (self._taps, self._parents))
        rows = torch.arange(len(taps), device=device)
        sources, targets = (parents, rows) if transposed else (rows, parents)
        table = rows.new_full((8, self.source_count if transposed else self.target_count), -1)
        table[taps, targets] = sources
        return Table.of(table)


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
