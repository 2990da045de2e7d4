"""Recording and labelling clips, and checking them."""

import json
import shutil
from contextlib import contextmanager

import numpy as np
import pytest
from PIL import Image

from perdure.components.clips.dataset import ClipDataset
from perdure.components.clips.inspection import inspect_clips
from perdure.components.clips.labelling import LabelConfig, Thing, annotate, clip_spans, look
from perdure.components.clips.pictures import read_depth, read_integers
from perdure.components.clips.render import Surface, World
from perdure.components.rooms.shapes import box
from perdure.core import boxes
from tests.metrics.boxes_reference import UNIT

LENS = np.array([[100, 0, 64], [0, 100, 48], [0, 0, 1.0]])


def blocks(*placed):
    """Blocks of some size and centre, in a world whose axes are the camera's."""
    surfaces, things = [], {}
    for id_, (name, size, centre) in enumerate(placed, 1):
        triangles = box(size).triangles - [0, 0, size[2] / 2] + centre
        surfaces.append(Surface(triangles, np.full(len(triangles), id_), 0 * triangles))
        things[id_] = Thing(name, UNIT * size + centre)
    return World(surfaces, things)


def labels(world, xs, **settings):
    config, poses = LabelConfig(**settings), np.tile(np.eye(4), (len(xs), 1, 1))
    poses[:, 0, 3] = xs
    seen = [look(world.render(LENS, pose, (128, 96)), world.things, config) for pose in poses]
    return list(annotate(seen, world.things, config))


def test_the_ray_caster_gives_z_depth_and_instances():
    view = blocks(("crate", (1, 1, 1), (0, 0, 2.5))).render(LENS, np.eye(4), (128, 96))
    wanted = np.zeros((96, 128))
    wanted[23:73, 39:89] = 1
    assert np.array_equal(view.instances, wanted)
    assert view.depth == pytest.approx(2 * wanted, abs=1e-5)


def test_a_box_grows_with_what_is_seen_and_then_stays_the_global_one():
    world = blocks(("sofa", (3, 0.8, 1), (0, 1, 4)))
    frames = labels(world, [-3, -2, -3, 0, -3])
    lengths = [frame[0]["dimensions"][2] for frame in frames]
    assert lengths[0] < lengths[1] == lengths[2] < lengths[3] == lengths[4] == 3
    assert lengths[0] == pytest.approx(4.5 * 0.64 - 1.5, abs=0.15)
    last = frames[-1][0]
    sides = np.array(last["dimensions"][::-1])
    assert UNIT * sides @ np.transpose(last["R_cam"]) + last["center_cam"] == pytest.approx(
        world.things[1].corners + np.array([3, 0, 0])
    )
    assert labels(world, [-3], grow=False)[0][0]["dimensions"] == [1, 0.8, 3]


def test_the_filters():
    crate = ("crate", (1, 1, 1), (0, 0, 5))

    def kept(*placed, **settings):
        return {
            a["category_name"]: a["valid3D"] for a in labels(blocks(*placed), [0], **settings)[0]
        }

    assert kept(crate, ("Wall", (9, 9, 1), (0, 0, 8))) == {"crate": True}
    assert kept(crate, max_depth=4) == kept(crate, min_share=0.1) == {"crate": False}
    posts = [("floor", (0.2, 3, 0.1), (x, 0, 3)) for x in (-0.3, 0.3)]
    assert kept(crate, *posts) == {"crate": False}
    assert kept(crate, *posts, max_hidden_corners=8) == {"crate": True}


def test_clips_overlap_and_lose_no_frame():
    assert clip_spans(17, LabelConfig()) == [range(10), range(5, 15), range(7, 17)]
    assert clip_spans(3, LabelConfig()) == [range(3)]


def assert_depth_lies_in_the_boxes(folder, split="train", slack=0.05):
    own, checked = ClipDataset.open(folder).split(split), 0
    assert all(np.allclose(own.images[s.start].world_from_camera, np.eye(4)) for s in own.clips())
    for row in np.flatnonzero(~own.ignored):
        image, corners = own.images[own.boxes.frames[row]], own.boxes.corners[row]
        depth, ids = read_depth(folder / image.depth), read_integers(folder / image.instances)
        points = boxes.rays(image.intrinsics, image.width, image.height) * depth[..., None]
        halves = boxes.halves_of(corners)
        sides = np.linalg.norm(halves, axis=1)
        along = (
            (points[(ids == own.boxes.ids[row]) & (depth > 0)] - corners.mean(0)) @ halves.T / sides
        )
        assert np.median((np.abs(along) - sides).max(1)) < slack
        checked += 1
    assert checked > 5


def test_generated_clips(clips, run):
    assert_depth_lies_in_the_boxes(clips, slack=0.002)
    report = run("check", clips)
    assert [report[key] for key in ("ok", "scenes", "clips", "frames")] == [True, 11, 22, 88]


def test_clips_of_textured_objects(shared, run, tmp_path):
    run("clips", shared / "data" / "ycb", "out", "train=2", "val=1", "frames=4")
    assert_depth_lies_in_the_boxes(tmp_path / "out", slack=0.002)
    assert run("check", "out")["ok"]
    dataset = ClipDataset.open(tmp_path / "out")
    assert set(dataset.classes.values()) < {
        path.name for path in (shared / "data" / "ycb").iterdir()
    } | {""}


@pytest.mark.parametrize("root", ["rscan_root", "scannet_root"])
def test_clips_of_published_meshes(root, request, run, tmp_path):
    run("clips", request.getfixturevalue(root), "out", "frames=3")
    assert_depth_lies_in_the_boxes(tmp_path / "out")
    assert run("check", "out")["ok"]


def test_clouds_cannot_be_recorded(rooms, run):
    assert "no faces" in run("clips", rooms, "out", status=2)["error"]


@contextmanager
def editing(path):
    yield (document := json.loads(path.read_text()))
    path.write_text(json.dumps(document))


def change(section, key, how):
    def apply(folder):
        with editing(folder / "val.json") as document:
            for entry in document[section]:
                entry[key] = np.asarray(how(np.array(entry[key]))).tolist()

    return apply


def depth_in_centimetres(folder):
    for path in folder.glob("val0000/*.depth.png"):
        Image.fromarray((read_integers(path) // 10).astype("u2")).save(path)


@pytest.mark.parametrize(
    ("rule", "damage"),
    [
        ("intrinsics", change("images", "K", np.transpose)),
        ("intrinsics", change("images", "K", lambda k: k * [[4], [4], [1]])),
        ("poses", change("images", "pose", lambda pose: pose * [2, 2, 2, 1])),
        ("drift", change("images", "pose", np.linalg.inv)),
        ("depth_units", depth_in_centimetres),
        ("projection", change("annotations", "bbox3D_cam", lambda corners: corners * [-1, -1, 1])),
        (
            "boxes",
            change("annotations", "bbox3D_cam", lambda corners: corners[[0, 2, 1, 3, 4, 5, 6, 7]]),
        ),
        ("identities", change("annotations", "instance_id", lambda _: 1)),
        ("leak", change("images", "scene", lambda _: "train0001")),
        ("leak", lambda f: shutil.copy(f / "train0001/0-00000.jpg", f / "val0000/0-00000.jpg")),
        ("unreadable", lambda folder: (folder / "val0000/0-00001.jpg").write_bytes(b"no picture")),
        ("unreadable", change("images", "file_path", lambda name: f"../{name}")),
    ],
)
def test_the_checks_name_the_fault(rule, damage, own_clips, run):
    damage(own_clips)
    assert rule in [problem["rule"] for problem in run("check", own_clips, status=2)["problems"]]


@pytest.mark.parametrize("damage", [depth_in_centimetres, change("images", "pose", np.linalg.inv)])
def test_remembered_checks_follow_pictures_and_labels(damage, own_clips, tmp_path):
    def rows(record):
        return inspect_clips(ClipDataset.open(own_clips), True, record).suites[0].rows

    before = rows(record := tmp_path / "record.json")
    damage(own_clips)
    assert rows(record) == rows(None) != before


def test_extra_clips_are_checked_where_they_lie(clips, own_clips):
    whole = ClipDataset.open(clips).mixed(ClipDataset.open(own_clips))
    (own_clips / "train0001/0-00000.jpg").write_bytes(b"half a copy")
    faults = {row["_unreadable"] for row in inspect_clips(whole, True, None).suites[0].rows}
    assert [fault.partition(" ")[0] for fault in faults - {""}] == [
        str(own_clips / "train0001/0-00000.jpg")
    ]


def test_omni3ds_own_layout_loads_as_clips_of_one_frame(own_clips, run):
    (own_clips / "Omni3D").mkdir()
    for split in ("train", "val"):
        with editing(
            (own_clips / f"{split}.json").rename(own_clips / "Omni3D" / f"Hypersim_{split}.json")
        ) as document:
            for entry in document["images"] + document["annotations"]:
                for key in (
                    "scene",
                    "sequence",
                    "frame",
                    "pose",
                    "depth_path",
                    "instance_path",
                    "instance_id",
                ):
                    entry.pop(key, None)
    assert run("check", own_clips)["clips"] == 88
    assert run("check", own_clips / "Omni3D" / "Hypersim_val.json")["clips"] == 24
