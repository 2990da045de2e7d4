"""One sparse convolution, forward and backward, against dense GEMM and against torch."""

from functools import partial

import torch

from benchmarks.timing import median_seconds, ratio, threads
from perdure.models.sparse.engine import builtin
from tests.models.reference import plain, terrain_grid


def step(engine, features, weight, pairs):
    result = engine(features, weight, pairs)
    return result, *torch.autograd.grad(result, (features, weight), features.detach())


def dense(rows, weight, out, repeats):
    """The three products of a step, on contiguous rows and into memory that is already there."""
    for _ in range(repeats):
        torch.mm(rows, weight, out=out)
        torch.mm(rows, weight.T, out=out)
        rows.T @ out


def main():
    for voxels, widths in ((13_000, (96, 256)), (130_000, (32, 96, 256))):
        grid = terrain_grid(voxels)
        pairs, count = grid.neighbours(3), len(grid.neighbours(3).pairs.sources)
        for channels in widths:
            name, repeats = (
                f"{len(grid):,} voxels, {channels} channels",
                5 if voxels * channels < 1e7 else 2,
            )
            features = torch.randn(len(grid), channels, requires_grad=True)
            weight = torch.randn(27, channels, channels, requires_grad=True)
            ours, theirs = (
                partial(step, engine, features, weight, pairs) for engine in (builtin, plain)
            )
            torch.testing.assert_close(ours(), theirs(), atol=0.5, rtol=1e-3)
            rows = torch.randn(count // 10, channels)
            with threads(1):
                one = median_seconds(ours, repeats, warm=False)
                gemm = median_seconds(
                    partial(dense, rows, weight[0].detach(), rows.clone(), 10), repeats
                )
            with threads(2):
                two, slow = (median_seconds(work, repeats, warm=False) for work in (ours, theirs))
            ratio(f"{name}, one thread", one, "dense GEMM", gemm)
            ratio("  two threads", two, "one thread", one)
            ratio("  two threads", two, "torch", slow)
