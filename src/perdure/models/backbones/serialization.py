"""Cutting a grid's voxels into patches along space-filling curves, for Point Transformer V3."""

from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Bool, Int
from torch import Tensor

from perdure.core.curves import hilbert_order, z_order
from perdure.core.voxels import AXIS_BITS, ITEM_SHIFT, MARGIN
from perdure.models.sparse.grid import Grid

CURVES = ("z", "z-trans", "hilbert", "hilbert-trans")


@dataclass(frozen=True)
class Patches:
    rows: Int[Tensor, "patches size"]
    valid: Bool[Tensor, "patches 1 1 size"] | None
    """None where every patch is full."""
    slots: Int[Tensor, " v"]
    """Where in the flattened patches each voxel's result lies."""


class Serializer:
    """The patches of one level. Their sizes follow the items, whatever the order.

    Departure: curves always have the grid's full depth, where the original takes the depth of
    the batch's largest cloud. So an item's order does not depend on what is beside it.
    """

    def __init__(
        self, grid: Grid, level: int, sequences: Int[np.ndarray, " items"], patch_size: int
    ) -> None:
        self._cells, self._bits = grid.cells - (MARGIN >> level), AXIS_BITS - level
        self._items, self._sequences = grid.items, sequences[grid.items]
        self._made: dict[tuple[str, bool], Patches] = {}
        counts = np.bincount(self._items)
        size, starts = min(patch_size, counts.max()), counts.cumsum() - counts
        patches = -(-counts // size)
        item = np.repeat(np.arange(len(counts)), patches)
        own = (np.arange(len(item)) - (patches.cumsum() - patches)[item]) * size
        # An item's last patch is filled up with the voxels before it; a small item is padded.
        first = np.maximum(np.minimum(own, counts[item] - size), 0)
        ranks = first[:, None] + np.arange(size)
        self._valid = ranks < counts[item, None]
        self._ranks = starts[item, None] + ranks * self._valid
        self._slots = np.flatnonzero(self._valid & (ranks >= own[:, None]))

    def patches(self, curve: str, overlaid: bool, device: torch.device) -> Patches:
        """`overlaid` runs the curve through all the scans of a sequence at once."""
        if (curve, overlaid) not in self._made:
            cells = self._cells.take([1, 0, 2], 1) if curve.endswith("trans") else self._cells
            codes = z_order(cells) if curve.startswith("z") else hilbert_order(cells, self._bits)
            groups = self._sequences if overlaid else self._items
            order = np.argsort(codes | groups << ITEM_SHIFT, kind="stable")
            slots = np.empty_like(order)
            slots[order] = self._slots
            valid = torch.from_numpy(self._valid[:, None, None]).to(device)
            self._made[curve, overlaid] = Patches(
                torch.from_numpy(order[self._ranks]).to(device),
                None if self._valid.all() else valid,
                torch.from_numpy(slots).to(device),
            )
        return self._made[curve, overlaid]
