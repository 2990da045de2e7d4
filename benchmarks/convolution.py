"""One sparse convolution, forward and backward, against gather, GEMM and scatter in torch."""

from functools import partial

import numpy as np
import torch

from benchmarks.timing import median_seconds
from perdure.core.voxels import voxel_keys
from perdure.models.sparse.engine import builtin
from perdure.models.sparse.grid import Grid


def plain(features, weight, pairs):
    result = features.new_zeros(pairs.target_count, weight.shape[2])
    for tap, (sources, targets) in zip(weight, pairs.taps(features.device), strict=True):
        result.index_add_(0, targets.long(), features.index_select(0, sources.long()) @ tap)
    return result


def step(engine, features, weight, pairs):
    result = engine(features, weight, pairs)
    return result, *torch.autograd.grad(result, (features, weight), features.detach())


def main():
    level = np.random.default_rng(0).random((900_000, 2)) * 6
    points = np.column_stack([level, 1 + 0.3 * np.sin(2 * level[:, 0]) + 0.3 * np.cos(level[:, 1])])
    grid = Grid(np.unique(voxel_keys(points, 0.02, np.zeros(3))))
    pairs = grid.neighbours(3)
    print(f"{len(grid):,} voxels, {len(pairs.sources) / len(grid):.1f} neighbours each")
    for channels in (32, 96):
        features = torch.randn(len(grid), channels, requires_grad=True)
        weight = torch.randn(27, channels, channels, requires_grad=True)
        ours, theirs = (
            partial(step, engine, features, weight, pairs) for engine in (builtin, plain)
        )
        torch.testing.assert_close(ours(), theirs(), atol=0.5, rtol=1e-3)
        fast, slow = median_seconds(ours, 5), median_seconds(theirs, 5)
        print(
            f"{channels} channels, {torch.get_num_threads()} threads: {fast * 1e3:4.0f} ms against "
            f"{slow * 1e3:4.0f} ms, {slow / fast:.1f} times"
        )
