"""3RScan and ScanNet, on small files typed from their documented layouts, and generated ones."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image

from perdure.components.datasets.base import Episode
from perdure.components.datasets.inspection import inspect_dataset
from perdure.components.datasets.layouts import open_scans
from perdure.components.datasets.mixed import Mixed
from perdure.components.datasets.truth import has_moved, truth_of
from perdure.components.scans.prepare import PrepareConfig, prepare_scan
from perdure.components.validation import validate
from perdure.core.errors import InputError
from perdure.core.geometry import rigid, rotation

LABELS = """\
ply
format ascii 1.0
element vertex 5
property float x
property float y
property float z
property uchar red
property uchar green
property uchar blue
property ushort objectId
property ushort globalId
property uchar NYU40
property uchar Eigen13
property uchar RIO27
element face 2
property list uchar uint vertex_indices
end_header
0 0 0 9 9 9 0 0 0 0 0 
1 0 0 9 9 9 1 188 2 5 2 
0 1 0 9 9 9 7 82 5 4 5 
0 1 0 9 9 9 8 342 18 7 0 
1 1 1 9 9 9 9 82 5 4 5 
3 0 1 2 
3 1 4 3 
"""  # noqa: W291
MESH = """\
mtllib mesh.refined.mtl
v 0 0 0\nv 1 0 0\nv 0 1 0\nv 0 1 0\nv 1 1 1
vt 0.1 0.9\nvt 0.9 0.9\nvt 0.1 0.1\nvt 0.9 0.1\nvt 0.5 0.5
vn 0 0 1\nvn 0 0 1\nvn 0 0 1\nvn 0 0 1\nvn 0 0 1
usemtl material_0
f 1/1/1 2/2/2 3/3/3
f 2/2/2 5/5/5 4/4/4
"""
IDENTITY = np.eye(4).ravel().tolist()


def shifted(x, yaw=0.0):
    return rigid(rotation(2, yaw), np.array([x, 0, 0])).T.ravel().tolist()


def rscan(root, rooms, present=None):
    (root / "3RScan.json").write_text(json.dumps(rooms))
    listed = [scan["reference"] for room in rooms for scan in (room, *room.get("scans", []))]
    for name in listed if present is None else present:
        (root / name).mkdir()
        (root / name / "labels.instances.annotated.v2.ply").write_text(LABELS)
    return open_scans(root)


def room(name, rescans, **more):
    scans = [{"reference": f"{name}{i}", "transform": IDENTITY} | r for i, r in enumerate(rescans)]
    return {"reference": name, "type": "validation", "scans": scans} | more


def test_a_3rscan_scan(tmp_path):
    quarter_turn = [0, 1, 0, 0, -1, 0, 0, 0, 0, 0, 1, 0, 10, 20, 30.5, 1]
    dataset = rscan(tmp_path, [room("a", [{"transform": quarter_turn}])])
    scan = dataset.read("a0")
    assert scan.points[1].tolist() == [10, 21, 30.5]
    assert (scan.instances.tolist(), scan.labels.tolist()) == ([0, 0, 7, 8, 9], [0, 0, 5, 0, 5])
    assert (scan.structures, scan.colors) == (1, None)

    (tmp_path / "a0" / "mesh.refined.v2.obj").write_text(MESH)
    assert dataset.read("a0").colors is None
    pixels = np.arange(75, dtype=np.uint8).reshape(5, 5, 3)
    Image.fromarray(pixels).save(tmp_path / "a0" / "mesh.refined_0.png")
    expected = pixels[[0, 0, 4, 4, 2], [0, 4, 0, 4, 2]]
    np.testing.assert_allclose(dataset.read("a0").colors * 255, expected, atol=1e-3)


def test_the_authors_sequences_and_a_partial_download(tmp_path):
    rooms = [room("a", [{}] * 2, type="train"), room("b", [{}] * 3), room("c", [{}])]
    rng = np.random.default_rng(45)
    orders = [[["a", "a0", "a1"], ["b", "b0", "b1", "b2"], ["c", "c0"]][i] for i in range(3)]
    for order in orders:
        rng.shuffle(order)
    episodes = [e.scans for e in rscan(tmp_path, rooms).episodes("val")]
    assert episodes == [pair for o in orders[1:] for pair in zip(o, o[1:] + o[:1], strict=True)]
    assert [len(e.scans) for e in open_scans(tmp_path).episodes("val", 3)] == [3] * 4

    for name in ("a", "a0", "a1", "b", "b1", "c0"):
        shutil.rmtree(tmp_path / name)
    partial = open_scans(tmp_path)
    assert partial.notes == ["6 of the 9 scans in 3RScan.json are not present."]
    assert {e.scans for e in partial.episodes("val")} == {("b0", "b2"), ("b2", "b0")}


def test_the_known_partial_rescan_is_left_out_and_reported(tmp_path):
    rooms = [room(f"r{i}-", [{}, {}]) for i in range(478)]
    dataset = rscan(tmp_path, rooms, ["r171-", "r171-0", "r171-1"])
    assert dataset.scenes["r171-"].scans == ("r171-", "r171-1")
    assert "r171-0" in dataset.notes[0]
    assert all("r171-0" not in episode.scans for episode in dataset.episodes("val"))


def test_change_types_of_any_ordered_pair(tmp_path):
    def moves(instance, *motion, symmetry=0):
        return {"instance_reference": instance, "symmetry": symmetry, "transform": shifted(*motion)}

    first = [moves(1, 1), moves(1, 9), moves(2, 1), moves(3, 1), moves(4, 1, 0, symmetry=1)]
    # This rescan's frame is 5 m off, so equal motions have other numbers.
    second = [moves(2, 6.1), moves(3, 8), moves(4, 4, np.pi, symmetry=1)]
    rescans = [
        {"rigid": first, "nonrigid": [5], "removed": [6, 7]},
        {"rigid": second, "removed": [7, 8], "transform": shifted(-5)},
    ]
    pairs = [[(10, 11), (11, 10)], [(12, 13), (13, 14)]]
    twins = [[{"instance_source": a, "instance_target": b} for a, b in group] for group in pairs]
    dataset = rscan(tmp_path, [room("a", rescans, ambiguity=twins)])

    def changes(*scans):
        return tuple(vars(dataset.changes(Episode("", "a", scans))).values())

    groups = [[10, 11], [12, 13, 14]]
    assert changes("a", "a0") == (groups, [1, 2, 3, 4], [5], [], [6, 7])
    assert changes("a0", "a") == (groups, [1, 2, 3, 4], [5], [6, 7], [])
    assert changes("a0", "a1") == (groups, [1, 3], [5], [6], [8])


def test_a_class_that_differs_between_scans_is_reported_and_the_first_stands(tmp_path):
    dataset = rscan(tmp_path, [room("a", [{}])])
    (tmp_path / "a0" / "labels.instances.annotated.v2.ply").write_text(
        LABELS.replace("7 82 5", "7 82 6")
    )
    episode = Episode("", "a", ("a0", "a"))
    truth = truth_of(dataset, episode, [dataset.read(scan) for scan in episode.scans])
    assert truth.labels[truth.instances == 7].tolist() == [6, 6]
    report = validate(inspect_dataset(dataset, False), (), tmp_path / "report")
    assert [finding["rule"] for finding in report["waived"]] == ["class_change"]
    assert (report["instances"], report["colored_scans"]) == (8, 0)
    assert "2 of 2 scans are colourless" in report["notes"][0]


def test_generated_3rscan_is_registered_and_its_listed_motions_are_real(rscan_root, tmp_path):
    dataset, agreements = open_scans(rscan_root), []
    report = validate(inspect_dataset(dataset, True), (), tmp_path)
    assert (report["problems"], report["waived"], report["colored_scans"]) == (
        [],
        [],
        report["scans"],
    )
    for episode in dataset.episodes("train"):
        first, second = map(dataset.read, episode.scans)
        changes = dataset.changes(episode)
        for i in set(first.instances) & set(second.instances) - {0, *changes.deformed}:
            moved = has_moved(
                first.points[first.instances == i], second.points[second.instances == i]
            )
            agreements.append(moved == (i in changes.moved))
    assert np.mean(agreements) > 0.9
    [test] = dataset.split("test").values()
    assert [dataset.is_registered(scan) for scan in test.scans] == [True, False, False]
    assert dataset.read(test.scans[1]).instances is None


def test_a_datasets_own_segments_become_the_superpoints(scannet_root):
    scan = open_scans(scannet_root).read("scans/scene1000_00")
    prepared = prepare_scan(scan, PrepareConfig(spacing=0.1))
    np.testing.assert_array_equal(
        prepared.superpoints, np.unique(scan.segments, return_inverse=True)[1]
    )
    assert np.bincount(prepared.cloud.superpoints).all()


@pytest.fixture
def scannet(scannet_root, tmp_path):
    return shutil.copytree(scannet_root, tmp_path / "scannet")


def test_scannet_reads_the_same_from_the_table_or_the_labels_file(scannet):
    scan, stem = "scans/scene1000_00", scannet / "scans" / "scene1000_00" / "scene1000_00"
    by_table = open_scans(scannet).read(scan)
    groups = json.loads(stem.with_suffix(".aggregation.json").read_text())["segGroups"]
    assert groups[0]["objectId"] == 0
    assert np.array_equal(
        by_table.instances == 1, np.isin(by_table.segments, groups[0]["segments"])
    )
    assert len(set(by_table.instances)) - 1 + by_table.structures == len(groups)

    (scannet / "scannetv2-labels.combined.tsv").unlink()
    by_file = open_scans(scannet).read(scan)
    np.testing.assert_array_equal(
        [by_file.instances, by_file.labels], [by_table.instances, by_table.labels]
    )
    stem.with_name("scene1000_00_vh_clean_2.ply").unlink()
    assert open_scans(scannet).read(scan).colors is None
    stem.with_name("scene1000_00_vh_clean_2.labels.ply").unlink()
    assert "Left out 1 scans, such as scene1000_00" in open_scans(scannet).notes[0]


def test_scannets_defects_and_missing_scans_are_reported(scannet):
    (scannet / "scans" / "scene1001_00").rename(scannet / "scans" / "scene0217_00")
    dataset = open_scans(scannet)
    assert "scene0217_00" not in dataset.scenes
    assert ["scene0217_00" in dataset.notes[0], "1 of the" in dataset.notes[1]] == [True, True]


def test_without_lists_whole_rooms_are_held_out(scannet):
    for path in scannet.glob("scannetv2_*.txt"):
        path.unlink()
    dataset = open_scans(scannet)
    train, val = ({scene.room for scene in dataset.split(s).values()} for s in ("train", "val"))
    assert not train & val
    assert "no scannetv2_val.txt" in dataset.notes[0]


def test_one_scannet_room_in_two_splits_is_a_leak(scannet, tmp_path):
    with (scannet / "scannetv2_val.txt").open("a") as listing:
        listing.write("scene1000_01\n")
    [problem] = validate(inspect_dataset(open_scans(scannet), True), (), tmp_path / "r")["problems"]
    assert all(word in problem["message"] for word in ("leak", "scene1000_00", "scene1000_01"))


def test_the_mix_draws_one_to_point_eight_and_scores_only_the_first(
    rscan_root, scannet_root, rooms
):
    main = open_scans(rscan_root)
    mixed = Mixed(main, open_scans(scannet_root))
    weights = mixed.draw_weights(0.8)
    extra = sum(weight for name, weight in weights.items() if name.startswith("extra/"))
    assert extra / (sum(weights.values()) - extra) == pytest.approx(0.8)
    assert mixed.split("val") == main.split("val")
    with pytest.raises(InputError, match="classes"):
        Mixed(main, open_scans(rooms))
