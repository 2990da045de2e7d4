"""The sparse residual U-Net that Mask3D and ReScene4D use."""

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from perdure.models.backbones.config import UNetConfig
from perdure.models.backbones.interface import Backbone
from perdure.models.sparse.grid import Grid, KernelMap
from perdure.models.sparse.layers import SparseConv


class _ConvNorm(nn.Module):
    def __init__(self, config: UNetConfig, inputs: int, outputs: int, kernel_size: int) -> None:
        super().__init__()
        self.conv = SparseConv(inputs, outputs, kernel_size, config.engine)
        self.norm = nn.BatchNorm1d(outputs, momentum=config.norm_momentum)

    def forward(self, features: Tensor, pairs: KernelMap) -> Tensor:
        result: Tensor = self.norm(self.conv(features, pairs))
        return result


class _Block(nn.Module):
    def __init__(self, config: UNetConfig, inputs: int, outputs: int) -> None:
        super().__init__()
        self.first = _ConvNorm(config, inputs, outputs, 3)
        self.second = _ConvNorm(config, outputs, outputs, 3)
        self.shortcut = None if inputs == outputs else _ConvNorm(config, inputs, outputs, 1)

    def forward(self, features: Tensor, grid: Grid) -> Tensor:
        pairs = grid.neighbours(3)
        result: Tensor = self.second(self.first(features, pairs).relu_(), pairs)
        if self.shortcut is not None:
            features = self.shortcut(features, grid.neighbours(1))
        return result.add_(features).relu_()


class _Level(nn.Module):
    """A change of resolution, the skip connection if there is one, then residual blocks."""

    def __init__(
        self, config: UNetConfig, index: int, inputs: int, resampled: int, skipped: int
    ) -> None:
        super().__init__()
        outputs = config.channels[index]
        self.resample = _ConvNorm(config, inputs, resampled, 2)
        self.blocks = nn.ModuleList(
            _Block(config, outputs if block else resampled + skipped, outputs)
            for block in range(config.blocks[index])
        )

    def forward(
        self, features: Tensor, pairs: KernelMap, grid: Grid, skip: Tensor | None = None
    ) -> Tensor:
        features = self.resample(features, pairs).relu_()
        if skip is not None:
            features = torch.cat([features, skip], 1)
        for block in self.blocks:
            features = block(features, grid)
        return features


class UNet(Backbone):
    def __init__(self, config: UNetConfig, inputs: int) -> None:
        super().__init__()
        depth = config.levels - 1
        widths = [config.stem_channels, *config.channels]
        self.stem_kernel = config.stem_kernel
        self.stem = _ConvNorm(config, inputs, widths[0], config.stem_kernel)
        self.down = nn.ModuleList(_Level(config, i, widths[i], widths[i], 0) for i in range(depth))
        self.up = nn.ModuleList(
            _Level(config, i, widths[i], widths[i + 1], widths[2 * depth - 1 - i])
            for i in range(depth, 2 * depth)
        )
        self.widths = widths[depth:][::-1]

    def forward(
        self, features: Float[Tensor, "v c"], grid: Grid, sequences: Int[np.ndarray, " items"]
    ) -> list[Float[Tensor, "_ _"]]:
        features = self.stem(features, grid.neighbours(self.stem_kernel)).relu_()
        skips = []
        for level in self.down:
            skips.append((grid, features))
            features = level(features, grid.down, grid.coarser)
            grid = grid.coarser
        pyramid = [features]
        for level, (grid, skip) in zip(self.up, reversed(skips), strict=True):
            pyramid.append(level(pyramid[-1], grid.down.transposed, grid, skip))
        return pyramid[::-1]
