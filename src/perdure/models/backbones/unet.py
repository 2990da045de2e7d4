"""The sparse residual U-Net that Mask3D and ReScene4D use."""

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from perdure.models.backbones.config import UNetConfig
from perdure.models.backbones.interface import Backbone
from perdure.models.sparse import cpu
from perdure.models.sparse.engine import check_fit, kernels_for
from perdure.models.sparse.grid import Grid
from perdure.models.sparse.layers import SparseConv
from perdure.models.sparse.maps import KernelMap


class _ConvNorm(nn.Module):
    def __init__(self, config: UNetConfig, inputs: int, outputs: int, kernel_size: int) -> None:
        super().__init__()
        self.conv = SparseConv(inputs, outputs, kernel_size, config.engine)
        self.norm = nn.BatchNorm1d(outputs, momentum=config.norm_momentum)

    def forward(
        self,
        features: Tensor,
        pairs: KernelMap,
        residual: Tensor | None = None,
        rectify: bool = True,
    ) -> Tensor:
        norm, weight = self.norm, self.conv.weight
        inferring = not (self.training or torch.is_grad_enabled())
        if inferring and kernels_for(features.device, weight.dtype) is cpu:
            check_fit(features, weight, pairs)
            scale = norm.weight * (norm.get_buffer("running_var") + norm.eps).rsqrt()
            ending = cpu.Ending(
                scale, norm.bias - scale * norm.get_buffer("running_mean"), residual, rectify
            )
            return cpu.convolve(features.to(weight.dtype), weight, pairs, ending)
        result: Tensor = norm(self.conv(features, pairs))
        result = result if residual is None else result.add_(residual)
        return result.relu_() if rectify else result


class _Block(nn.Module):
    def __init__(self, config: UNetConfig, inputs: int, outputs: int) -> None:
        super().__init__()
        self.first = _ConvNorm(config, inputs, outputs, 3)
        self.second = _ConvNorm(config, outputs, outputs, 3)
        self.shortcut = None if inputs == outputs else _ConvNorm(config, inputs, outputs, 1)

    def forward(self, features: Tensor, grid: Grid) -> Tensor:
        pairs, residual = grid.neighbours(3), features
        if self.shortcut is not None:
            residual = self.shortcut(features, grid.neighbours(1), rectify=False)
        result: Tensor = self.second(self.first(features, pairs), pairs, residual)
        return result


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
        features = self.resample(features, pairs)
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
        features = self.stem(features, grid.neighbours(self.stem_kernel))
        skips = []
        for level in self.down:
            skips.append((grid, features))
            features = level(features, grid.down, grid.coarser)
            grid = grid.coarser
        pyramid = [features]
        for level, (grid, skip) in zip(self.up, reversed(skips), strict=True):
            pyramid.append(level(pyramid[-1], grid.down.transposed, grid, skip))
        return pyramid[::-1]
