"""Point Transformer V3. Its modules are named as in Sonata's and Concerto's checkpoints."""

from collections import OrderedDict
from collections.abc import Callable
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float, Int
from torch import Tensor, nn

from perdure.models.backbones.config import PTv3Config
from perdure.models.backbones.interface import Backbone
from perdure.models.backbones.pretrained import load_encoder
from perdure.models.backbones.serialization import CURVES, Patches, Serializer
from perdure.models.sparse.grid import Grid
from perdure.models.sparse.layers import SparseConv

Encoder = Callable[[Tensor, Grid], list[Tensor]]


class _Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.qkv, self.proj = nn.Linear(width, 3 * width), nn.Linear(width, width)

    def forward(self, features: Tensor, patches: Patches) -> Tensor:
        qkv = self.qkv(features).index_select(0, patches.rows.flatten())
        query, key, value = qkv.view(*patches.rows.shape, 3, self.heads, -1).permute(2, 0, 3, 1, 4)
        attended = F.scaled_dot_product_attention(query, key, value, patches.valid)
        rows = attended.transpose(1, 2).reshape(-1, features.shape[1])
        result: Tensor = self.proj(rows.index_select(0, patches.slots))
        return result


class _Block(nn.Module):
    def __init__(self, config: PTv3Config, width: int, heads: int, drop: float) -> None:
        super().__init__()
        self.drop = drop
        conv = SparseConv(width, width, 3, config.engine, bias=True)
        self.cpe = nn.ModuleList([conv, nn.Linear(width, width), nn.LayerNorm(width)])
        self.norm1, self.norm2 = (nn.Sequential(nn.LayerNorm(width)) for _ in range(2))
        self.attn = _Attention(width, heads)
        hidden = width * config.mlp_ratio
        layers = OrderedDict(
            fc1=nn.Linear(width, hidden), act=nn.GELU(), fc2=nn.Linear(hidden, width)
        )
        self.mlp = nn.Sequential(nn.Sequential(layers))

    def forward(self, features: Tensor, grid: Grid, patches: Patches) -> Tensor:
        conv, linear, norm = self.cpe
        features = features + norm(linear(conv(features, grid.neighbours(3))))
        features = features + self._dropped(self.attn(self.norm1(features), patches))
        result: Tensor = features + self._dropped(self.mlp(self.norm2(features)))
        return result

    def _dropped(self, branch: Tensor) -> Tensor:
        if not (self.training and self.drop):
            return branch
        return branch * F.dropout(branch.new_ones(len(branch), 1), self.drop)


class _Down(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.proj, self.norm = nn.Linear(inputs, outputs), nn.Sequential(nn.LayerNorm(outputs))

    def forward(self, features: Tensor, grid: Grid) -> Tensor:
        features = self.proj(features)
        parents = torch.from_numpy(grid.parents).to(features.device)[:, None].expand_as(features)
        pooled = features.new_zeros(len(grid.coarser), features.shape[1])
        return F.gelu(
            self.norm(pooled.scatter_reduce(0, parents, features, "amax", include_self=False))
        )


class _Up(nn.Module):
    def __init__(self, coarse: int, skipped: int, outputs: int) -> None:
        super().__init__()
        self.proj, self.proj_skip = (
            nn.Sequential(nn.Linear(inputs, outputs), nn.LayerNorm(outputs), nn.GELU())
            for inputs in (coarse, skipped)
        )

    def forward(self, coarse: Tensor, skip: Tensor, grid: Grid) -> Tensor:
        parents = torch.from_numpy(grid.parents).to(coarse.device)
        result: Tensor = self.proj_skip(skip) + self.proj(coarse).index_select(0, parents)
        return result


class PointTransformer(Backbone):
    def __init__(self, config: PTv3Config, inputs: int, st_serialization: bool) -> None:
        super().__init__()
        self.config, self.st_serialization = config, st_serialization
        self.cache: Callable[[Encoder, Tensor, Grid], list[Tensor]] | None = None
        """Stands between training and a frozen encoder, which then keeps its orders fixed."""
        encoder = config.encoder_channels
        self.widths = [*config.decoder_channels, encoder[-1]]
        stem = OrderedDict(
            linear=nn.Linear(inputs, encoder[0]), norm=nn.LayerNorm(encoder[0]), act=nn.GELU()
        )
        self.embedding = nn.Sequential(OrderedDict(stem=nn.Sequential(stem)))
        self.enc = self._levels("enc", config.encoder_depths, encoder, config.encoder_heads)
        self.dec = self._levels(
            "dec", config.decoder_depths, config.decoder_channels, config.decoder_heads
        )
        for level in range(1, config.levels):
            self.enc[f"enc{level}"].add_module("down", _Down(encoder[level - 1], encoder[level]))
            up = _Up(self.widths[level], encoder[level - 1], self.widths[level - 1])
            self.dec[f"dec{level - 1}"].add_module("up", up)
        for part in (self.embedding, self.enc):
            part.requires_grad_(not config.frozen)
        # Lightning leaves a model in the mode that it finds it in.
        self.train()

    def _levels(
        self, name: str, depths: tuple[int, ...], widths: tuple[int, ...], heads: tuple[int, ...]
    ) -> nn.ModuleDict:
        drops = iter(np.linspace(0, self.config.drop_path, sum(depths)).tolist())
        return nn.ModuleDict(
            {
                f"{name}{level}": nn.ModuleDict(
                    {
                        f"block{i}": _Block(self.config, widths[level], heads[level], next(drops))
                        for i in range(depth)
                    }
                )
                for level, depth in enumerate(depths)
            }
        )

    def load_pretrained(self) -> None:
        if self.config.pretrained is not None:
            load_encoder(self, self.config, self.config.pretrained)

    def train(self, mode: bool = True) -> Self:
        """A frozen encoder stays in evaluation mode, so it drops no paths."""
        super().train(mode)
        self.enc.train(mode and not self.config.frozen)
        return self

    def forward(
        self, features: Float[Tensor, "v c"], grid: Grid, sequences: Int[np.ndarray, " items"]
    ) -> list[Float[Tensor, "_ _"]]:
        grids = [grid]
        while len(grids) < self.config.levels:
            grids.append(grids[-1].coarser)
        cached = self.cache if self.training else None
        encoded = (
            self._encode(features, grid) if cached is None else cached(self._encode, features, grid)
        )
        pyramid = [encoded[-1]]
        for level, modules in reversed(list(enumerate(self.dec.values()))):
            serializer = Serializer(grids[level], level, sequences, self.config.patch_size)
            features = modules.get_submodule("up")(pyramid[-1], encoded[level], grids[level])
            pyramid.append(
                self._blocks(modules, features, grids[level], serializer, self.st_serialization)
            )
        return pyramid[::-1]

    def _encode(self, features: Tensor, grid: Grid) -> list[Tensor]:
        """Each scan's features depend on that scan alone."""
        features, levels, scans = self.embedding(features), [], np.arange(grid.items[-1] + 1)
        for level, modules in enumerate(self.enc.values()):
            if level:
                features, grid = modules.get_submodule("down")(features, grid), grid.coarser
            serializer = Serializer(grid, level, scans, self.config.patch_size)
            features = self._blocks(modules, features, grid, serializer, overlay=False)
            levels.append(features)
        return levels

    def _blocks(
        self,
        modules: nn.Module,
        features: Tensor,
        grid: Grid,
        serializer: Serializer,
        overlay: bool,
    ) -> Tensor:
        """Training shuffles the orders. Departure: inference does not, so that results repeat."""
        orders = [(curve, overlay and index % 2 == 0) for index, curve in enumerate(CURVES)]
        if overlay:
            orders += [(curve, not overlaid) for curve, overlaid in orders]
        if modules.training or (self.training and self.cache is None):
            orders = [orders[index] for index in torch.randperm(len(orders)).tolist()]
        blocks = (module for module in modules.children() if isinstance(module, _Block))
        for index, block in enumerate(blocks):
            patches = serializer.patches(*orders[index % len(orders)], features.device)
            features = block(features, grid, patches)
        return features
