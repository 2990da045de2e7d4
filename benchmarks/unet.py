"""Res16UNet34C forward with its neighbour maps, on one thread, against spconv's CPU build."""

import warnings
from functools import partial

import numpy as np
import torch

from benchmarks.timing import median_seconds, ratio, threads, timed
from perdure.models.backbones.config import UNetConfig
from perdure.models.backbones.factory import build_backbone
from perdure.models.sparse.grid import Grid
from tests.models.reference import terrain_grid


def in_spconv(net):
    """The same network and weights, as its users would write it with spconv's layers."""
    with warnings.catch_warnings(action="ignore"):
        import spconv.pytorch as spconv

    def layer(own, kind, key, **options):
        taps, inputs, outputs = own.conv.weight.shape
        size = round(taps ** (1 / 3))
        conv = kind(inputs, outputs, size, bias=False, indice_key=f"{key}-{size}", **options).eval()
        weight = own.conv.weight.permute(2, 0, 1).contiguous()
        # For a single tap, spconv reads its weights as [inputs, outputs].
        conv.weight.data = (own.conv.weight if size == 1 else weight).view_as(conv.weight)
        return lambda x: (y := conv(x)).replace_feature(own.norm(y.features))

    def relu(x, residual=None):
        return x.replace_feature(
            (x.features if residual is None else x.features.add_(residual.features)).relu_()
        )

    def blocks(level, key):
        return [
            [own and layer(own, spconv.SubMConv3d, key) for own in (b.first, b.second, b.shortcut)]
            for b in level.blocks
        ]

    def through(x, own):
        for first, second, shortcut in own:
            x = relu(second(relu(first(x))), shortcut(x) if shortcut else x)
        return x

    stem, depth = layer(net.stem, spconv.SubMConv3d, 0), len(net.down)
    down = [
        (layer(own.resample, spconv.SparseConv3d, i, stride=2), blocks(own, i + 1))
        for i, own in enumerate(net.down)
    ]
    up = [
        (layer(own.resample, spconv.SparseInverseConv3d, depth - i), blocks(own, depth - i))
        for i, own in enumerate(net.up, 1)
    ]

    def forward(features, grid):
        cells = torch.from_numpy(np.column_stack([grid.items, grid.cells - 256])).int()
        shape = ((cells[:, 1:].amax(0) // 16 + 1) * 16).tolist()
        x, skips = relu(stem(spconv.SparseConvTensor(features, cells, shape, 1))), []
        for resample, own in down:
            skips.append(x)
            x = through(relu(resample(x)), own)
        for resample, own in up:
            x = relu(resample(x))
            x = through(x.replace_feature(torch.cat([x.features, skips.pop().features], 1)), own)
        return x.features

    return forward


@torch.no_grad()
def main(sizes=(130_000, 1_300_000)):
    net = build_backbone(UNetConfig(), 3).eval()
    peer = in_spconv(net)

    def own(features, grid):
        return net(features, Grid(grid.keys), np.zeros(1, int))[0]

    with threads(1):
        for voxels in (1000, *sizes):
            grid = terrain_grid(voxels, 3)
            features = torch.randn(len(grid), 3)
            works = [partial(run, features, grid) for run in (own, peer)]
            times, results = zip(*map(timed, works), strict=True)
            torch.testing.assert_close(*results, atol=1e-5, rtol=1e-3)
            if voxels < 1e6:
                times = [median_seconds(work, 3, warm=False) for work in works]
            if voxels in sizes:
                ratio(f"{len(grid):,} voxels", times[0], "spconv", times[1])
