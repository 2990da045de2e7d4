import json
import os
import shutil

import numpy as np
import pytest

from perdure.components.datasets.inspection import inspect_dataset
from perdure.components.datasets.layouts import open_scans
from perdure.components.datasets.scan_folder import ScanFolder
from perdure.components.validation import Inspection, Rule, Suite, validate
from perdure.core.errors import InputError, PerdureError
from perdure.core.geometry import rotation
from tests.helpers import editing_index, editing_scan, save_vertices, transform_scan, vertices


def check(folder, report, waive=(), for_training=False):
    return validate(inspect_dataset(open_scans(folder), for_training), waive, report)


def test_generated_rooms_pass_with_true_totals(rooms, tmp_path):
    report, tables = check(rooms, tmp_path), [vertices(path) for path in rooms.rglob("*.ply")]
    assert report["problems"] == []
    assert (report["scenes"], report["scans"], report["colored_scans"]) == (16, 32, 32)
    assert report["points"] == sum(map(len, tables))
    assert report["instances"] == sum(len(set(table["instance"]) - {0}) for table in tables)
    assert all(suite["success"] for suite in json.loads((tmp_path / "results.json").read_text()))


def test_real_scans_pass(shared, tmp_path):
    assert check(shared / "data" / "tabletop", tmp_path)["problems"] == []


def with_nan(path):
    with editing_scan(path) as table:
        table["y"][7] = np.nan


def with_unknown_label(path):
    with editing_scan(path) as table:
        table["label"][table["instance"] == 0] = 77


def with_other_classes(path):
    with editing_scan(path) as table:
        table["label"] = np.where(table["label"] > 0, table["label"] % 9 + 1, 0)


def without_labels(path):
    save_vertices(path, np.rec.fromarrays([vertices(path)[a] for a in "xyz"], names="x,y,z"))


def whole_scene(change):
    return lambda path: [transform_scan(scan, change) for scan in path.parent.iterdir()]


@pytest.mark.parametrize(
    ("damage", "rule", "words"),
    [
        (with_nan, "non_finite", "vertex 7"),
        (with_unknown_label, "unknown_label", "77"),
        (with_other_classes, "class_change", "changes class"),
        (without_labels, "unlabelled", "`instance`"),
        (lambda path: path.unlink(), "unreadable", "1.ply"),
        (lambda path: path.write_bytes(path.read_bytes()[:5000]), "unreadable", "1.ply"),
        (whole_scene(lambda points: points * 1000), "units", "not metres"),
        (whole_scene(lambda points: points * 100), "units", "not metres"),
        (whole_scene(lambda points: points / 1000), "units", "not metres"),
        (whole_scene(lambda points: points @ rotation(0, -np.pi / 2).T), "up_axis", "+y"),
        (whole_scene(lambda points: points @ rotation(0, np.pi).T), "up_axis", "-z"),
        (lambda path: transform_scan(path, lambda p: p + 20), "misregistered", "1.ply"),
        (
            lambda path: transform_scan(path, lambda p: p + np.eye(3)[0] / 2),
            "misregistered",
            "1.ply",
        ),
        (
            lambda path: transform_scan(path, lambda p: p @ rotation(2, 0.5)),
            "misregistered",
            "1.ply",
        ),
    ],
)
def test_a_fault_names_its_scene_and_cause_and_nothing_else(
    damage, rule, words, own_rooms, tmp_path
):
    damage(own_rooms / "train003" / "1.ply")
    report = check(own_rooms, tmp_path / "report")
    assert not report["ok"]
    assert {(p["rule"], p["scene"]) for p in report["problems"]} == {(rule, "train003")}
    assert words in report["problems"][0]["message"]


def shuffled_text(source, target):
    table = np.random.default_rng(0).permutation(vertices(source))
    table["instance"] *= 2
    save_vertices(target, table, text=True)


def moved(source, target):
    shutil.copy(source, target)
    transform_scan(target, lambda points: points @ rotation(2, 1.0) + [3, 1, 0])


@pytest.mark.parametrize(
    "copy",
    [shutil.copy, shuffled_text, moved, lambda s, t: save_vertices(t, vertices(s)[::2].copy())],
)
def test_a_leak_names_both_scenes(copy, own_rooms, tmp_path):
    copy(own_rooms / "train002" / "1.ply", own_rooms / "renamed.ply")
    with editing_index(own_rooms) as index:
        index["scenes"]["fresh"] = {"split": "val", "scans": ["renamed.ply"]}
    [problem] = check(own_rooms, tmp_path / "report")["problems"]
    assert problem["rule"] == "leak"
    assert "train002" in problem["message"]
    assert "fresh" in problem["message"]


def test_one_room_in_two_splits_is_a_leak(own_rooms, tmp_path):
    with editing_index(own_rooms) as index:
        index["scenes"]["train001"]["room"] = index["scenes"]["val004"]["room"] = "kitchen"
    [problem] = check(own_rooms, tmp_path / "report")["problems"]
    assert all(word in problem["message"] for word in ("train001", "val004", "kitchen"))


@pytest.mark.parametrize(
    ("only", "for_training", "missing"),
    [("train", False, "val"), ("val", True, "train"), ("val", False, None)],
)
def test_only_training_needs_a_training_split(only, for_training, missing, own_rooms, tmp_path):
    with editing_index(own_rooms) as index:
        for scene in index["scenes"].values():
            scene["split"] = only
    problems = check(own_rooms, tmp_path / "report", for_training=for_training)["problems"]
    assert [f"'{missing}' is empty" in p["message"] for p in problems] == [True] * bool(missing)


def test_only_heuristics_can_be_waived_and_only_where_asked(own_rooms, tmp_path):
    transform_scan(own_rooms / "val001" / "1.ply", lambda points: points + 20)
    assert not check(own_rooms, tmp_path / "report", ["misregistered:val002"])["ok"]
    report = check(own_rooms, tmp_path / "report", ["misregistered:val001"])
    assert (report["ok"], len(report["waived"])) == (True, 1)
    with pytest.raises(InputError, match="cannot be waived"):
        check(own_rooms, tmp_path / "report", ["leak"])


def test_the_report_shows_names_as_text_and_loads_nothing(own_rooms, tmp_path):
    with editing_index(own_rooms) as index:
        index["scenes"]["<img src=x>"] = index["scenes"]["train000"] | {"split": "val"}
    check(own_rooms, tmp_path / "report")
    page = (tmp_path / "report" / "index.html").read_text()
    assert "&lt;img src=x&gt;" in page
    assert not any(text in page for text in ("<img", "<script", "://"))


def test_a_measurement_that_is_nan_cannot_pass(tmp_path):
    suite = Suite("s", [{"value": float("nan")}], [Rule("r", "", "value", str, high=1)])
    with pytest.raises(PerdureError, match="could not be measured"):
        validate(Inspection([suite], {}), (), tmp_path)


def test_only_changed_scenes_are_read_again(own_rooms, tmp_path, monkeypatch):
    def inspect():
        read.clear()
        return inspect_dataset(open_scans(own_rooms), True, tmp_path / "record.json")

    read, original = [], ScanFolder.read
    monkeypatch.setattr(ScanFolder, "read", lambda *a: read.append(a[1]) or original(*a))
    first = inspect()
    assert (inspect(), read) == (first, [])
    times = (scan := own_rooms / "val001" / "1.ply").stat()
    with_nan(scan)
    os.utime(scan, ns=(times.st_atime_ns, times.st_mtime_ns))
    with editing_index(own_rooms) as index:
        index["scenes"]["train000"]["split"] = "val"
    changed = inspect()
    assert {name.partition("/")[0] for name in read} == {"train000", "val001"}
    assert changed == inspect_dataset(open_scans(own_rooms), True) != first
