"""`perdure detect` and `evaluate`, with a model that has learned a few rooms."""

import base64
import json

import av
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.spatial.transform import Rotation

from perdure.components.bundle import Bundle
from perdure.components.clips.dataset import ClipDataset
from perdure.components.detection.inputs import open_video, read_poses
from perdure.components.detection.settings import TextConfig
from perdure.core import boxes
from perdure.metrics import box_iou

pytestmark = pytest.mark.slow


@pytest.fixture
def clip(clips, tmp_path):
    """The first training clip as a user's folder, with its labels."""
    labels = ClipDataset.open(clips).split("train")
    (tmp_path / "frames").mkdir()
    for number, image in zip((1, 2, 10, 11), labels.images, strict=False):
        Image.open(clips / image.path).save(tmp_path / "frames" / f"shot{number}.PNG")
    np.savetxt(tmp_path / "K.txt", labels.images[0].intrinsics)
    far = np.eye(4)
    far[:3, 3] = 5e6
    poses = far @ [image.world_from_camera for image in labels.images[:4]]
    np.savetxt(tmp_path / "poses.txt", poses.reshape(4, 16), delimiter=",", newline="\r\n")
    return labels


def lines(folder):
    return [json.loads(line) for line in (folder / "boxes.jsonl").read_text().splitlines()]


def test_it_learned_and_unseen_classes_are_reported_apart(detector, clips, run):
    report = run("evaluate", clips, "--model", detector, "--split", "train")
    assert report["ap3d_seen"] > 0.25
    assert report["ap3d_unseen"] == report["by_class"]["chair"]["ap3d"]
    for options in (
        ["--prompts", "first"],
        ["--prompts", "none"],
        ["--hide", "poses", "--hide", "intrinsics"],
    ):
        other = run("evaluate", clips / "train.json", "--model", detector, *options)
        assert 0 < other["ap3d"] != report["ap3d"]


def test_a_prompted_object_is_followed_in_both_frames(detector, clip, run, tmp_path):
    rows = np.flatnonzero((clip.boxes.frames == 0) & ~clip.ignored)
    asked = [{"box": clip.prompts[row].tolist(), "name": f"thing {row}"} for row in rows]
    (tmp_path / "prompts.json").write_text(json.dumps(asked), "utf-8-sig")
    known = (
        "--intrinsics",
        "K.txt",
        "--poses",
        "poses.txt",
        "--prompts",
        "prompts.json",
        "--only-prompted",
    )
    result = run("detect", "frames", "--model", detector, "--out", "out", *known, "--rerun")
    frames = lines(tmp_path / "out")
    assert [(t["id"], t["class"]) for t in result["tracks"]] == [
        (i, a["name"]) for i, a in enumerate(asked, 1)
    ]
    assert max(track["frames"] for track in result["tracks"]) == 4
    first = np.array([box["corners_camera"] for box in frames[0]["boxes"]])
    assert box_iou(first, clip.boxes.corners[rows]).diagonal().mean() > 0.15
    for frame, pose in zip(frames, read_poses(tmp_path / "poses.txt"), strict=True):
        for box in frame["boxes"]:
            assert boxes.moved(pose, np.array(box["corners_camera"])) == pytest.approx(
                np.array(box["corners_world"]), abs=1e-3
            )
    assert len(list(open_video(tmp_path / "out" / "overlay.mp4", 1).frames)) == 4
    assert (tmp_path / "out" / "recording.rrd").read_bytes().startswith(b"RRF")


def test_a_video_without_prompts_or_cameras(detector, clip, run, tmp_path):
    pictures = list(open_video(tmp_path / "frames", 1).frames)
    with av.open(tmp_path / "walk.mkv", "w") as container:
        stream = container.add_stream("ffv1", 10, width=128, height=96, pix_fmt="bgr0")
        for frame in [*map(av.VideoFrame.from_image, pictures), None]:
            container.mux(stream.encode(frame))
    result = run("detect", "walk.mkv", "--model", detector, "--out", "video")
    assert result["estimated"] == ["intrinsics", "poses"]
    assert max(track["frames"] for track in result["tracks"]) > 2
    run("detect", "frames", "--model", detector, "--out", "folder")
    assert lines(tmp_path / "video") == lines(tmp_path / "folder")
    bundle, files = (
        Bundle.open(detector),
        [tmp_path / "frames" / f"shot{n}.PNG" for n in (1, 2, 10, 11)],
    )
    served = bundle.task.serve(bundle)(
        pd.DataFrame({"image": [base64.b64encode(f.read_bytes()) for f in files]})
    )
    assert list(map(json.loads, served["boxes"])) == [f["boxes"] for f in lines(tmp_path / "video")]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--box", "9,9,1,1"], "top left"),
        (["--point", "900,9"], "outside the frame"),
        (["--intrinsics", "1,2,3"], "no camera"),
        (["--intrinsics", "900,900,640,360"], "Scale them"),
        (["--poses", "K.txt"], "rigid"),
        (["--only-prompted"], "needs a prompt"),
    ],
)
def test_bad_options_are_named_and_leave_no_result(options, cause, detector, clip, run, tmp_path):
    assert (
        cause
        in run("detect", "frames", "--model", detector, "--out", "out", *options, status=2)["error"]
    )
    assert not list((tmp_path / "out").glob("*"))


def test_the_wrong_kind_of_input_or_model(detector, rooms, run):
    index = rooms / "dataset.yaml"
    assert (
        "not a video" in run("detect", index, "--model", detector, "--out", "o", status=2)["error"]
    )
    assert (
        "perdure detect"
        in run("predict", index, "--model", detector, "--out", "o", status=2)["error"]
    )
    assert "another task" in run("evaluate", rooms, "--model", detector, status=2)["error"]


def test_poses_in_each_form(tmp_path):
    turn, pose = Rotation.from_rotvec([0.1, 0.2, 0.3]), np.eye(4)
    pose[:3] = np.c_[turn.as_matrix(), [1, 2, 3]]
    for rows in (
        pose,
        pose.reshape(1, 16),
        pose[:3].reshape(1, 12),
        [[7.5, 1, 2, 3, *turn.as_quat()]],
    ):
        np.savetxt(tmp_path / "poses.txt", rows, header="a comment")
        assert read_poses(tmp_path / "poses.txt") == pytest.approx(pose[None])


def test_words_find_things_in_a_real_photograph():
    from matplotlib import cbook

    from perdure.components.detection.words import WordFinder

    picture = Image.open(cbook.get_sample_data("grace_hopper.jpg"))
    [face] = WordFinder(TextConfig(), ["Human face", "bicycle"])(picture)
    assert face.name == "human face"
    assert boxes.rectangle_iou(face.rectangle[None], np.array([[165, 105, 360, 335]])) > 0.5


def test_text_prompts_start_objects(detector, run, tmp_path):
    from matplotlib import cbook

    photograph = cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)
    [track] = run(
        "detect", photograph, "--model", detector, "--out", "out", "--text", "human face"
    )["tracks"]
    assert track["class"] == "human face"
