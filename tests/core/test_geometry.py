import numpy as np
import pytest
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from perdure.core.errors import InputError
from perdure.core.geometry import farthest_points, plane_normals, rotation
from perdure.core.voxels import group_keys, group_majority, group_means, voxel_keys

seeds = pytest.mark.parametrize("seed", range(5))


@pytest.mark.parametrize("axis", range(3))
def test_rotations_are_right_handed(axis):
    expected = Rotation.from_rotvec(0.7 * np.eye(3)[axis]).as_matrix()
    np.testing.assert_allclose(rotation(axis, 0.7), expected, atol=1e-6)


@seeds
def test_voxel_keys_group_and_sort_like_cells(seed):
    points = np.random.default_rng(seed).normal(size=(2000, 3))
    cells = np.floor((points - points.min(0)) / 0.4)
    ours = np.unique(voxel_keys(points, 0.4, points.min(0)), return_inverse=True)[1]
    np.testing.assert_array_equal(ours, np.unique(cells, axis=0, return_inverse=True)[1].ravel())


def test_a_far_outlier_is_refused_not_wrapped():
    with pytest.raises(InputError, match="outliers"):
        voxel_keys(np.array([[0, 0, 0], [1e30, 0, 0]]), 0.02, np.zeros(3))


@seeds
def test_group_means_and_majorities(seed):
    rng = np.random.default_rng(seed)
    groups, votes, values = (
        rng.integers(9, size=300),
        rng.integers(4, size=300),
        rng.random((300, 2)),
    )
    means, winners = group_means(values, groups, 10), group_majority(votes * 7, groups, 10)
    for group in range(9):
        np.testing.assert_allclose(means[group], values[groups == group].mean(0), rtol=1e-6)
        counts = np.bincount(votes[groups == group], minlength=4)
        assert counts[winners[group] // 7] == counts.max()
    assert (means[9].tolist(), winners[9]) == ([0, 0], 0)


@seeds
def test_each_farthest_point_is_the_farthest(seed):
    rng = np.random.default_rng(seed)
    points, weights = rng.random((5000, 2 + seed % 3), np.float32), rng.random(5000, np.float32)
    points = points[np.argsort(points[:, 0])] if seed % 2 else points
    chosen = farthest_points(points, weights, 40)
    assert chosen[0] == weights.argmax()
    for count in range(1, 40):
        distances = KDTree(points[chosen[:count]]).query(points)[0]
        assert chosen[count] == (weights * distances**2).argmax()


@seeds
def test_plane_normals_equal_the_least_eigenvector(seed):
    rng = np.random.default_rng(seed)
    patch = rng.normal(size=(400, 3)) * [1, 1, 0.02] * 10.0 ** rng.integers(-3, 2)
    points = Rotation.random(random_state=seed).apply(patch).astype(np.float32)
    near = KDTree(points).query(points, 16)[1]
    expected = [np.linalg.eigh(np.cov(points[rows].T))[1][:, 0] for rows in near]
    assert np.abs((plane_normals(points, near) * expected).sum(1)).min() > 0.9999


def test_degenerate_neighbourhoods_still_give_unit_normals():
    points = np.array([[0, 0, 0], [1, 0, 0], [2, 0, 0]], np.float32)
    normals = plane_normals(points, np.array([[0, 0, 0], [0, 1, 2]]))
    np.testing.assert_allclose(np.linalg.norm(normals, axis=1), 1, rtol=1e-6)


@pytest.mark.parametrize("top", [1, 5, 2**20, 2**62])
def test_grouped_keys_equal_numpys(top):
    for count in (0, 1, 5000):
        keys = np.random.default_rng(top).integers(top, size=700)[np.arange(count) * 31 % 700]
        # The second kind has small numbers in each of a key's four fields.
        keys = (
            keys
            if top != 2**20
            else (keys & 0x0007_000F_0003_001F | keys % 5 << 48 | keys % 7 << 32)
            + 0x0001_0100_0100_0100
        )
        for found, wanted in zip(
            group_keys(keys), np.unique(keys, return_inverse=True), strict=True
        ):
            assert np.array_equal(found, wanted)
