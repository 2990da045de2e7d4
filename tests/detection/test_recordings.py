"""A rendered walk, saved as each dataset saves its recordings, must come back as it was."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image
from scipy.spatial.transform import Rotation

from perdure.components.clips.dataset import ClipDataset
from perdure.components.clips.render import walk
from perdure.components.clips.worlds import room_world, scan_world
from perdure.components.datasets.scannet import ScanNet
from perdure.core import boxes
from tests.detection.test_clips import assert_depth_lies_in_the_boxes


def recorded(world, quarter_turns=0):
    """Views of a camera that is held on its side, with OpenCV's pixel centres."""
    upright = list(walk(world, 12, (96, 128), np.random.default_rng(1)))
    turn, views = np.eye(4), []
    turn[:3, :3] = Rotation.from_euler("z", 90 * quarter_turns, degrees=True).as_matrix()
    for view in upright:
        size, focal = (128, 96) if quarter_turns % 2 else (96, 128), view.intrinsics[0, 0]
        lens = np.array([[focal, 0, size[0] / 2], [0, focal, size[1] / 2], [0, 0, 1]])
        views.append(world.render(lens, view.world_from_camera @ turn, size))
    lens = np.eye(4)
    lens[:3, :3] = views[0].intrinsics - np.array([[0, 0, 0.5], [0, 0, 0.5], [0, 0, 0]])
    return upright, views, lens


def oriented(thing):
    halves = boxes.halves_of(thing.corners)[[2, 0, 1]]
    sides = np.linalg.norm(halves, axis=1)
    axes = (halves / sides[:, None]).ravel().tolist()
    return {
        "centroid": thing.corners.mean(0).tolist(),
        "axesLengths": (2 * sides).tolist(),
        "normalizedAxes": axes,
    }


def millimetres(view):
    return (view.depth * 1000).round().astype("u2")


def assert_same_walk(run, source, folder, upright, split):
    run("clips", source, folder, "every=1", "length=12")
    assert run("check", folder)["ok"]
    assert_depth_lies_in_the_boxes(folder, split)
    own = ClipDataset.open(folder).split(split)
    for image, view in zip(own.images, upright, strict=True):
        pose = np.linalg.inv(upright[0].world_from_camera) @ view.world_from_camera
        assert image.world_from_camera == pytest.approx(pose, abs=1e-4)
        assert image.intrinsics == pytest.approx(view.intrinsics, abs=1e-3)
        assert np.abs(np.asarray(Image.open(folder / image.path), float) - view.color).mean() < 6
    down = boxes.halves_of(own.boxes.corners)[:, 1]
    assert (down[:, 1] > 0.5 * np.linalg.norm(down, axis=1)).all()


@pytest.mark.parametrize("zipped", [False, True])
def test_3rscan(zipped, run, tmp_path):
    world, frames = (
        room_world(9, np.random.default_rng(0)),
        tmp_path / "3RScan/a-1/sequence",
    )
    upright, views, lens = recorded(world, 1)
    frames.mkdir(parents=True)
    (tmp_path / "3RScan" / "3RScan.json").write_text('[{"reference": "a-1", "type": "validation"}]')
    groups = [{"objectId": i, "label": t.name, "obb": oriented(t)} for i, t in world.things.items()]
    (frames.parent / "semseg.v2.json").write_text(json.dumps({"segGroups": groups}))
    numbers = " ".join(map(str, lens.flat))
    (frames / "_info.txt").write_text(
        f"m_depthShift = 1000\r\nm_calibrationColorIntrinsic = {numbers}\r\n"
    )
    for number, view in enumerate(views):
        stem = frames / f"frame-{number:06d}"
        Image.fromarray(view.color).save(f"{stem}.color.jpg")
        stem.with_suffix(".depth.pgm").write_bytes(
            b"P5\n128 96\n65535\n" + millimetres(view).astype(">u2").tobytes()
        )
        np.savetxt(f"{stem}.pose.txt", view.world_from_camera)
    if zipped:
        shutil.make_archive(frames, "zip", frames)
        shutil.rmtree(frames)
    assert_same_walk(run, "3RScan", tmp_path / "out", upright, "val")


def test_scannet(scannet_root, run, tmp_path):
    dataset = ScanNet.open(shutil.copytree(scannet_root, tmp_path / "scannet"))
    scan = next(iter(dataset.split("train").values())).scans[0]
    upright, views, lens = recorded(scan_world(dataset.read(scan), dataset.classes))
    folder = dataset.root / scan
    for name in ("color", "depth", "pose", "intrinsic"):
        (folder / name).mkdir()
    np.savetxt(folder / "intrinsic" / "intrinsic_color.txt", lens)
    np.savetxt(folder / "pose" / "12.txt", np.full((4, 4), -np.inf))
    for number, view in enumerate(views):
        Image.fromarray(view.color).save(folder / "color" / f"{number}.jpg", quality=95)
        Image.fromarray(millimetres(view)).save(folder / "depth" / f"{number}.png")
        np.savetxt(folder / "pose" / f"{number}.txt", view.world_from_camera)
    assert_same_walk(run, "scannet", tmp_path / "out", upright, "train")


def test_arkitscenes(run, tmp_path):
    world, frames = (
        room_world(9, np.random.default_rng(0)),
        tmp_path / "3dod/Training/41/41_frames",
    )
    upright, views, lens = recorded(world, 3)
    for name in ("lowres_wide", "lowres_depth", "lowres_wide_intrinsics"):
        (frames / name).mkdir(parents=True)
    data = [
        {"label": t.name, "segments": {"obbAligned": oriented(t)}} for t in world.things.values()
    ]
    (frames.parent / "41_3dod_annotation.json").write_text(json.dumps({"data": data}))
    path = []
    for number, view in enumerate([*views, views[0]]):
        time, inverse = 99.5 + number / 10, np.linalg.inv(view.world_from_camera)
        Image.fromarray(view.color).save(frames / "lowres_wide" / f"41_{time:.3f}.png")
        Image.fromarray(millimetres(view)).save(frames / "lowres_depth" / f"41_{time:.3f}.png")
        camera = f"128 96 {lens[0, 0]} {lens[1, 1]} {lens[0, 2]} {lens[1, 2]}"
        (frames / "lowres_wide_intrinsics" / f"41_{time + 0.001:.3f}.pincam").write_text(camera)
        path.append(
            [time + 0.002, *Rotation.from_matrix(inverse[:3, :3]).as_rotvec(), *inverse[:3, 3]]
        )
    # The last picture has no pose.
    np.savetxt(frames / "lowres_wide.traj", path[:-1])
    assert_same_walk(run, "3dod", tmp_path / "out", upright, "train")
