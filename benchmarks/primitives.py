"""Curves, voxels, farthest points and superpoints, against the fastest of their peers."""

from functools import partial

import fpsample
import numpy as np
import torch
from scipy.spatial import KDTree

from benchmarks.timing import median_seconds, ratio, threads
from perdure.core.curves import hilbert_order, z_order
from perdure.core.geometry import farthest_points
from perdure.core.superpoints import segment_graph
from perdure.core.voxels import MARGIN, group_keys, voxel_keys
from tests.models.reference import terrain

SPREAD = sum((np.arange(2**16) >> bit & 1) << 3 * bit for bit in range(16))


def by_table(x, y, z):
    table = torch.from_numpy(SPREAD) if torch.is_tensor(x) else SPREAD
    return table[x] << 2 | table[y] << 1 | table[z]


def skilling(x, y, z):
    """On whole arrays of NumPy or torch, with masks in place of branches."""
    for bit in range(15, 0, -1):
        below = (1 << bit) - 1
        x = x ^ (-(x >> bit & 1) & below)
        axes = []
        for axis in (y, z):
            chosen = -(axis >> bit & 1) & below
            swap = (x ^ axis) & (below ^ chosen)
            x = x ^ chosen ^ swap
            axes.append(axis ^ swap)
        y, z = axes
    code = by_table(x, y, z)
    for shift in (1, 2, 4, 8, 16, 32):
        code = code ^ code >> shift
    return code


def voxelise(library, points):
    cells = library.asarray(points / 0.02, dtype=library.int64) + MARGIN
    return library.unique(cells[:, 0] << 32 | cells[:, 1] << 16 | cells[:, 2], return_inverse=True)[
        1
    ]


def sample(points, count):
    nearest, chosen, axes = np.full(len(points), np.inf, "f4"), [0], points.T.copy()
    while len(chosen) < count:
        np.minimum(nearest, np.square(axes - points[chosen[-1], :, None]).sum(0), out=nearest)
        chosen.append(nearest.argmax())
    return np.array(chosen)


def felzenszwalb(count, edges, weights, threshold):
    """No installable library has it for graphs, so NumPy sorts and Python loops."""
    parents, sizes, limits = list(range(count)), [1] * count, [threshold] * count

    def root(node):
        while parents[node] != node:
            parents[node] = node = parents[parents[node]]
        return node

    order = np.argsort(weights)
    for a, b, weight in zip(*edges[order].T.tolist(), weights[order].tolist(), strict=True):
        a, b = root(a), root(b)
        if a != b and weight <= min(limits[a], limits[b]):
            parents[b], sizes[a] = a, sizes[a] + sizes[b]
            limits[a] = weight + threshold / sizes[a]
    return np.array(list(map(root, range(count))))


def race(name, ours, peers, same=np.array_equal):
    assert all(same(ours(), np.asarray(peer())) for peer in peers.values())
    times = {peer: median_seconds(work, 3, warm=False) for peer, work in peers.items()}
    best = min(times, key=times.get)
    ratio(name, median_seconds(ours, 5), best, times[best])


def same_parts(a, b):
    return len(np.unique(a << 32 | b)) == len(np.unique(a)) == len(np.unique(b))


def main():
    for count in (150_000, 1_500_000):
        print(f"{count:,} points")
        with threads(1):
            _races(terrain(count // 5, 5))


def _races(points):
    cells, doubles = (points / 0.004).astype(np.int64), points.astype(float)
    axes = {"NumPy": cells.T.copy(), "torch": torch.from_numpy(cells.T.copy())}
    race("z-order", partial(z_order, cells), {n: partial(by_table, *a) for n, a in axes.items()})
    race(
        "Hilbert",
        partial(hilbert_order, cells, 16),
        {n: partial(skilling, *a) for n, a in axes.items()},
    )
    peers = {
        "NumPy": partial(voxelise, np, doubles),
        "torch": partial(voxelise, torch, torch.from_numpy(doubles)),
    }
    race("voxelising", lambda: group_keys(voxel_keys(doubles, 0.02, np.zeros(3)))[1], peers)
    peers = {
        "NumPy": partial(sample, points, 100),
        "fpsample": partial(fpsample.fps_sampling, points, 100, 0),
    }
    race(
        "100 farthest points",
        partial(farthest_points, points, np.ones(len(points), "f4"), 100),
        peers,
    )
    near = KDTree(points).query(points, range(2, 8))[1]
    edges = np.stack([np.repeat(np.arange(len(points)), 6), near.ravel()], 1)
    # Distinct weights leave one right answer.
    weights = (np.random.default_rng(0).permutation(len(edges)) + 1).astype("f4") / 2**24
    options = {"threshold": 0.2, "min_size": 1, "max_extent": np.inf}
    peer = partial(felzenszwalb, len(points), edges, weights, 0.2)
    race(
        "superpoints",
        partial(segment_graph, points, edges, weights, **options),
        {"Python": peer},
        same_parts,
    )
