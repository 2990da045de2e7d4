"""What the models would be in plain torch, and a room to run them on. It needs no platform."""

from contextlib import contextmanager

import numpy as np
from torch.nn.attention import SDPBackend, sdpa_kernel

from perdure.core.records import Cloud, Sample
from perdure.core.voxels import group_keys, voxel_keys
from perdure.models.sparse.engine import ENGINES
from perdure.models.sparse.grid import Grid


def plain(features, weight, pairs):
    """Gather, multiply and scatter, with autograd's own backward pass."""
    result = features.new_zeros(pairs.target_count, weight.shape[2])
    for tap, (sources, targets) in zip(weight, pairs.taps(features.device), strict=True):
        result.index_add_(0, targets.long(), features.index_select(0, sources.long()) @ tap)
    return result


@contextmanager
def plain_torch():
    """Models convolve with `plain`, and attend by a softmax of the whole matrix."""
    builtin, ENGINES["builtin"] = ENGINES["builtin"], plain
    try:
        with sdpa_kernel(SDPBackend.MATH):
            yield
    finally:
        ENGINES["builtin"] = builtin


def terrain(voxels, seed=0):
    """Points on a wavy surface that fills about this many voxels of 2 cm."""
    rng = np.random.default_rng(seed)
    level = rng.random((5 * voxels, 2)) * 0.0175 * voxels**0.5
    height = 1 + 0.3 * np.sin(2 * level[:, 0] + seed) + 0.3 * np.cos(level[:, 1])
    return np.column_stack([level, height]).astype(np.float32)


def terrain_grid(voxels, seed=0):
    return Grid(group_keys(voxel_keys(terrain(voxels, seed), 0.02, np.zeros(3)))[0])


def terrain_sample(voxels, seed=0):
    """Two scans, with superpoints of 20 cm that belong to 30 objects."""
    clouds = []
    for stage in range(2):
        points = terrain(voxels // 2, 2 * seed + stage)[::2]
        rng = np.random.default_rng([seed, stage])
        superpoints = group_keys(voxel_keys(points, 0.2, np.zeros(3)))[1].astype(np.int32)
        colors, normals = rng.random((2, len(points), 3), np.float32)
        owners = rng.integers(0, 31, superpoints.max() + 1)
        clouds.append(Cloud(points, colors, normals, superpoints, owners))
    return Sample(clouds, {instance: instance % 18 for instance in range(1, 31)})
