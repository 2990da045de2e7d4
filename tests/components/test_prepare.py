import shutil
from dataclasses import replace

import numpy as np
import pytest

from perdure.components.datasets.cache import PreparedScans
from perdure.components.datasets.layouts import open_scans
from perdure.components.rooms.shapes import box
from perdure.components.scans.formats import read_scan
from perdure.components.scans.prepare import PrepareConfig, prepare_scan
from perdure.components.task import task_named
from perdure.core.records import Scan
from tests.helpers import transform_scan

CONFIG = task_named("segmentation").preset("small").prepare


def ceiling(scan, prepared):
    """The mean IoU of the best masks that the superpoints allow."""
    owners = prepared.cloud.owners[prepared.superpoints]
    pairs = [(owners == i, scan.instances == i) for i in prepared.objects[:, 0]]
    return np.mean([(ours & true).sum() / (ours | true).sum() for ours, true in pairs])


def test_superpoints_follow_objects(rooms):
    scan = read_scan(rooms / "val000" / "0.ply")
    prepared = prepare_scan(scan, CONFIG)
    assert len(prepared.cloud.owners) < len(scan.points) / 20
    assert ceiling(scan, prepared) > 0.9


def test_superpoints_follow_real_objects(shared):
    scan = read_scan(shared / "data" / "tabletop" / "learn21" / "1.ply")
    config = task_named("segmentation").preset("tabletop").prepare
    assert ceiling(scan, prepare_scan(scan, config)) > 0.93


def test_labels_order_far_coordinates_and_nan_change_nothing(rooms):
    scan = read_scan(rooms / "val000" / "0.ply")
    # Multiples of 2**-12 stay exact when shifted by millions, and when summed in any order.
    scan = replace(scan, points=np.round(scan.points * 4096) / 4096)
    order = np.random.default_rng(0).permutation(len(scan.points))
    points = np.vstack([scan.points[order] + [4e6, 5e6, 100], [np.nan, 0, 0]])
    other = prepare_scan(Scan(points, np.vstack([scan.colors[order], scan.colors[:1]])), CONFIG)
    original = prepare_scan(scan, CONFIG)
    np.testing.assert_array_equal(other.superpoints, [*original.superpoints[order], -1])
    np.testing.assert_array_equal(other.cloud.normals, original.cloud.normals)


def test_a_mesh_is_cut_at_its_creases_even_as_a_soup_of_triangles():
    triangles = box((1, 1, 1), (0, 0, -0.5)).triangles
    triangles = triangles[np.ptp(triangles, axis=1).any(1)]
    for _ in range(4):
        a, b, c = triangles.transpose(1, 0, 2)
        ab, bc, ca = (a + b) / 2, (b + c) / 2, (c + a) / 2
        triangles = np.concatenate(
            [np.stack(t, 1) for t in ((a, ab, ca), (ab, b, bc), (ca, bc, c), (ab, bc, ca))]
        )
    points = triangles.reshape(-1, 3)
    scan = Scan(points, faces=np.arange(len(points)).reshape(-1, 3))
    prepared = prepare_scan(scan, PrepareConfig(spacing=0.001))
    cloud = prepared.cloud
    inner = np.sort(np.abs(cloud.points + prepared.origin))[:, 1] < 0.4
    outward = np.round((cloud.points + prepared.origin)[inner] * 1.01)
    np.testing.assert_allclose(cloud.normals[inner], outward, atol=1e-5)
    sides = {(*side, s) for side, s in zip(outward, cloud.superpoints[inner], strict=True)}
    assert len(sides) == len({side[3] for side in sides}) == 6


def test_a_bare_clouds_normals_fit_its_surface():
    directions = np.random.default_rng(0).normal(size=(5000, 3))
    points = directions / np.linalg.norm(directions, axis=1, keepdims=True)
    prepared = prepare_scan(Scan(points, normals=points.astype("f4")), PrepareConfig())
    radial = prepared.cloud.points + prepared.origin
    assert (prepared.cloud.normals * radial).sum(1).min() > 0.99


@pytest.fixture
def computed(own_rooms, tmp_path):
    def load(*scans, config=CONFIG):
        cache = PreparedScans(open_scans(own_rooms), config, tmp_path / "cache")
        for scan in scans:
            assert len(cache.load(scan).superpoints) == len(read_scan(own_rooms / scan).points)
        return cache.computed

    return load


def test_the_cache_goes_by_content_and_settings(computed, own_rooms):
    first, second = "val000/0.ply", "val000/1.ply"
    assert computed(first, second) == {first, second}
    shutil.copy(own_rooms / first, own_rooms / "renamed.ply")
    transform_scan(own_rooms / second, lambda points: points + 0.01)
    assert computed(first, second, "renamed.ply") == {second}
    assert computed(first, config=PrepareConfig(spacing=0.1)) == {first}


def test_a_damaged_entry_is_made_again(computed, tmp_path):
    computed("val000/0.ply")
    [entry] = (tmp_path / "cache").rglob("*.npz")
    content = bytearray(entry.read_bytes())
    content[len(content) // 2] ^= 1
    entry.write_bytes(content)
    assert computed("val000/0.ply")
    assert not computed("val000/0.ply")
