import json

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from perdure.components.task import open_dataset
from perdure.core.errors import InputError
from perdure.metrics import DetectionScores, box_iou, summarize
from perdure.metrics.jitter import variation
from tests.metrics.boxes_reference import UNIT, exact_iou, random_boxes, random_case, reference_ap3d


def yawed(degrees):
    return UNIT @ Rotation.from_euler("y", degrees, degrees=True).as_matrix()


def test_the_reference_cases(shared):
    cases = np.load(shared / "cases" / "box-iou.npz")
    assert np.abs(box_iou(cases["a"], cases["b"]).diagonal() - cases["iou"]).max() < 1e-6


@pytest.mark.parametrize("seed", range(3))
def test_any_rotation_equals_scipy_whatever_the_frame(seed):
    rng = np.random.default_rng(seed)
    a, b = random_boxes(rng, 7, 0.6), random_boxes(rng, 6, 0.6)
    wanted = [[exact_iou(one, other) for other in b] for one in a]
    turn = Rotation.from_quat(rng.normal(size=4)).as_matrix()
    for change in (lambda c: c, lambda c: c * 1e-3, lambda c: c @ turn + 40_000):
        assert box_iou(change(a), change(b)) == pytest.approx(np.array(wanted), abs=1e-7)
    assert pytest.approx(np.array(wanted), abs=1e-7) == box_iou(b, a).T
    assert box_iou(a, a).diagonal() == pytest.approx(1)


def test_closed_forms():
    for degrees in (0, 1e-7, 1, 2, 45, 90):
        shared = 2 / (1 + np.sin(np.radians(degrees)) + np.cos(np.radians(degrees)))
        assert box_iou(UNIT[None], yawed(degrees)[None]).item() == pytest.approx(
            shared / (2 - shared)
        )
    others = np.array(
        [UNIT + np.array([1, 0, 0]), UNIT + 1, UNIT / 2, UNIT / 2 + 0.25, UNIT + 9, 0 * UNIT]
    )
    found = box_iou(torch.tensor(UNIT[None]), torch.tensor(others))
    assert found[0].tolist() == pytest.approx([0, 0, 1 / 8, 1 / 8, 0, 0], abs=1e-9)
    assert box_iou(UNIT[None], np.zeros((0, 8, 3))).shape == (1, 0)
    with pytest.raises(InputError):
        box_iou(UNIT[None], UNIT[None, [0, 2, 1, 3, 4, 5, 6, 7]])


def evaluate(folder, document, records, encoding="utf-8"):
    for name, content in (("truth.json", document), ("found.json", records)):
        (folder / name).write_text(json.dumps(content), encoding)
    task, dataset = open_dataset(folder / "truth.json")
    scores = task.score_predictions(folder / "found.json", dataset, "val")
    again = DetectionScores.from_json(json.loads(json.dumps(scores.to_json())))
    assert summarize(again, draws=50) == summarize(scores, draws=50)
    return summarize(scores, draws=0)


@pytest.mark.parametrize("seed", range(4))
def test_ap3d_equals_the_protocol_step_by_step(seed, tmp_path):
    document, records = random_case(np.random.default_rng(seed), 25)
    report = evaluate(tmp_path, document, records, "utf-8-sig")
    for name, limits in (("ap3d", (0, 1e5)), ("ap3d_near", (0, 10)), ("ap3d_medium", (10, 35))):
        assert report[name] == pytest.approx(reference_ap3d(document, records, box_iou, *limits))
    assert (report["ap3d_far"], report["var_v"], report["ap3d_unseen"]) == (None, None, None)


@pytest.mark.parametrize(
    "fault",
    [
        {"behind_camera": True},
        {"valid3D": False, "bbox3D_cam": -1},
        {"dimensions": [1, 0, 1]},
        {"lidar_pts": 0},
        {"segmentation_pts": 0},
        {"depth_error": 0.6},
        {"truncation": 0.34},
        {"visibility": 0.33},
        {"bbox2D_trunc": [0, 0, 50, 30]},
        {"category_name": "DontCare"},
    ],
    ids=lambda fault: next(iter(fault)),
)
def test_an_ignored_box_need_not_be_found(fault, tmp_path):
    document, _ = random_case(np.random.default_rng(0), 1, classes=1, objects=2)
    for box in document["annotations"]:
        box |= {"valid3D": True, "truncation": -1, "visibility": -1, "lidar_pts": -1}
    first, second = document["annotations"]
    records = [{"image_id": 0, "category_id": 0, "score": 1, "bbox3D": first["bbox3D_cam"]}]
    assert evaluate(tmp_path, document, records)["ap3d"] == pytest.approx(51 / 101)
    second |= fault
    assert evaluate(tmp_path, document, records)["ap3d"] == 1


def test_in_sun_rgbd_a_detection_far_from_the_labels_is_excused(tmp_path):
    document, _ = random_case(np.random.default_rng(0), 1, classes=1, objects=1)
    box = document["annotations"][0] = document["annotations"][0] | {"valid3D": True}
    own = {"image_id": 0, "category_id": 0}
    records = [
        own | {"score": 0.5, "bbox3D": box["bbox3D_cam"], "bbox": [0, 0, 50, 50]},
        own | {"score": 0.9, "bbox3D": (UNIT + 50).tolist(), "bbox": [300, 300, 50, 50]},
    ]
    assert evaluate(tmp_path, document, records)["ap3d"] == 0.5
    assert evaluate(tmp_path, document | {"info": {"name": "SUNRGBD Test"}}, records)["ap3d"] == 1


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"image_id": 99}, "id 99"),
        ({"score": float("nan")}, "finite"),
        ({"bbox3D": [[1, 2]]}, "8 by 3"),
        ({"category_id": 77}, "category"),
    ],
)
def test_faulty_predictions_are_errors_and_not_zeros(change, cause, tmp_path):
    document, records = random_case(np.random.default_rng(0), 3)
    with pytest.raises(InputError, match=rf"found\.json.*{cause}"):
        evaluate(tmp_path, document, [records[0] | change])


def test_jitter_is_measured_in_the_world_and_ids_are_followed(tmp_path):
    document, _ = random_case(np.random.default_rng(0), 4, classes=1, objects=1)
    records = []
    for frame, (image, box) in enumerate(
        zip(document["images"], document["annotations"], strict=True)
    ):
        pose = np.eye(4)
        pose[0, 3] = frame
        image |= {"sequence": "a", "frame": frame, "pose": pose.tolist()}
        corners = UNIT + np.array([-frame, 0, 5])
        box |= {"bbox3D_cam": corners.tolist(), "center_cam": -1, "valid3D": True, "instance_id": 0}
        shaken = corners + np.array([0, 0.1 * (-1) ** frame, 0])
        records.append(
            {
                "image_id": frame,
                "category_id": 0,
                "score": 1,
                "bbox3D": shaken.tolist(),
                "instance_id": frame // 3,
            }
        )
    report = evaluate(tmp_path, document, records)
    names = ("var_v", "var_c", "true_var_v", "id_switches", "f1_50")
    assert [report[name] for name in names] == pytest.approx([0.2, 0.1, 0, 1, 1])


def test_renumbering_a_boxs_corners_is_no_jitter():
    assert variation(np.array([yawed(degrees) for degrees in (0, 90, 180)])) == pytest.approx(
        (0, 0)
    )
