"""`perdure predict` on users' own scans."""

import csv
import json
import shutil

import numpy as np
import pytest
import trimesh
from numpy.lib import recfunctions

from perdure.components.rooms.generate import RoomsConfig, generate_rooms
from perdure.core.geometry import apply, rigid, rotation
from tests.components.test_formats import SURVEY, las
from tests.helpers import perdure, save_vertices, transform_scan, vertices, xyz

pytestmark = pytest.mark.slow


@pytest.fixture
def pair(rooms, tmp_path):
    """Two unlabelled scans, with a property of the user's own."""
    for stage, name in enumerate(("a.ply", "b.ply")):
        table = recfunctions.drop_fields(vertices(rooms / "val001" / f"{stage}.ply"), ["instance"])
        save_vertices(tmp_path / name, recfunctions.rename_fields(table, {"label": "mine"}))
    return [tmp_path / "a.ply", tmp_path / "b.ply"]


def test_predict_writes_the_users_points_back_with_lasting_ids(trained, pair, rooms, tmp_path):
    perdure("predict", *pair, "--model", "champion", "--out", tmp_path / "one", cwd=trained[0])
    perdure("predict", *pair, "--model", "1", "--out", tmp_path / "two", cwd=trained[0])
    for name in ("a.ply", "b.ply", "objects.json", "changes.json", "changes.csv"):
        assert (tmp_path / "one" / name).read_bytes() == (tmp_path / "two" / name).read_bytes()

    objects = json.loads((tmp_path / "one" / "objects.json").read_text())
    results = [vertices(tmp_path / "one" / path.name) for path in pair]
    for path, result in zip(pair, results, strict=True):
        given = vertices(path)
        assert result.dtype.names == (*given.dtype.names, "instance", "label", "score")
        assert all(np.array_equal(result[name], given[name]) for name in given.dtype.names)
    truths, followed = [vertices(rooms / "val001" / f"{s}.ply")["instance"] for s in (0, 1)], 0
    for found in objects:
        owners = []
        for scan in found["scans"]:
            inside = results[scan["stage"]]["instance"] == found["instance"]
            assert inside.sum() == scan["points"]
            assert set(results[scan["stage"]]["label"][inside]) == {found["label"]}
            owners.append(np.bincount(truths[scan["stage"]][inside]).argmax())
        followed += len(owners) == 2 and owners[0] == owners[1] != 0
    assert followed >= 3


def test_units_up_axis_and_nan_points(run, exported, pair, tmp_path):
    run("predict", *pair, "--model", exported, "--out", "metres")
    for path in pair:
        transform_scan(path, lambda points: points[:, [0, 2, 1]] * [1000, 1000, -1000])
        table = vertices(path)
        save_vertices(path, np.concatenate([table, table[:1]]))
        transform_scan(path, lambda points: np.vstack([points[:-1], [np.nan] * 3]))
    error = run("predict", *pair, "--model", exported, "--out", "mm", status=2)["error"]
    assert "--units" in error
    run("predict", *pair, "--model", exported, "--out", "mm", "--units", "mm", "--up", "y")
    before, after = vertices(tmp_path / "metres" / "a.ply"), vertices(tmp_path / "mm" / "a.ply")
    np.testing.assert_array_equal(xyz(after), xyz(vertices(pair[0])))
    assert np.mean((before["instance"] > 0) == (after["instance"][:-1] > 0)) > 0.95
    assert after["instance"][-1] == 0


def test_predict_keeps_inputs_and_tells_equal_names_apart(run, exported, pair, tmp_path):
    assert (
        "replace the input"
        in run("predict", *pair, "--model", exported, "--out", ".", status=2)["error"]
    )
    (tmp_path / "later").mkdir()
    later = shutil.copy(pair[1], tmp_path / "later" / "a.ply")
    files = run("predict", pair[0], later, "--model", exported, "--out", "out")["files"]
    assert files[:3] == ["out/0-a.ply", "out/1-a.ply", "out/objects.json"]
    assert run("predict", later, "--model", exported, "--out", "single")["objects"]


def test_unregistered_scans_are_refused(run, exported, pair):
    transform_scan(pair[1], lambda points: points + 30)
    command = ("predict", *pair, "--model", exported, "--out", "out")
    assert "misregistered" in run(*command, status=2)["error"]
    run(*command, "--waive", "misregistered")


def agreement(first, second):
    """The share of points that two results put in the same class."""
    return np.mean(vertices(first)["label"] == vertices(second)["label"])


def rgb(table):
    return np.stack([table[name] for name in ("red", "green", "blue")], 1)


def test_other_formats_and_survey_coordinates(run, exported, pair, tmp_path):
    run("predict", *pair, "--model", exported, "--out", "ply")
    for path in pair:
        table = vertices(path)
        las(path.with_suffix(".laz"), xyz(table) + SURVEY, rgb(table))
        trimesh.PointCloud(xyz(table)[:, [0, 2, 1]] * [1, 1, -1], rgb(table)).export(
            path.with_suffix(".glb")
        )
    for kind in ("laz", "glb"):
        run("predict", f"a.{kind}", f"b.{kind}", "--model", exported, "--out", kind)
        assert agreement(tmp_path / "ply" / "b.ply", tmp_path / kind / "b.ply") > 0.9
    np.testing.assert_allclose(
        xyz(vertices("laz/a.ply")) - SURVEY, xyz(vertices(pair[0])), atol=6e-4
    )

    transform_scan(pair[0], lambda points: points + SURVEY)
    assert "32-bit" in run("predict", pair[0], "--model", exported, "--out", "o", status=2)["error"]


def test_a_far_outlier_changes_nothing_else(run, exported, pair, tmp_path):
    run("predict", *pair, "--model", exported, "--out", "clean")
    table = vertices(pair[0])
    save_vertices(pair[0], np.concatenate([table, table[:1]]))
    transform_scan(pair[0], lambda points: np.vstack([points[:-1], [-1e12, 0, 0]]))
    run("predict", *pair, "--model", exported, "--out", "stray")
    assert vertices("stray/a.ply")["instance"].tolist() == [*vertices("clean/a.ply")["instance"], 0]


def test_files_from_real_tools_are_segmented_or_named_as_no_scan(run, exported, shared):
    for path in (shared / "data" / "ply").glob("*.ply"):
        command = ("predict", path, "--model", exported, "--out", "out")
        if path.stat().st_size > 10_000:
            run(*command)
            np.testing.assert_array_equal(xyz(vertices(f"out/{path.name}")), xyz(vertices(path)))
        else:
            assert "vertices" in run(*command, status=2)["error"]


def test_a_scan_without_colour(run, exported, pair):
    save_vertices(pair[1], np.rec.fromarrays(xyz(vertices(pair[1])).T, names="x,y,z"))
    objects = run("predict", *pair, "--model", exported, "--out", "out")["objects"]
    assert any(len(found["scans"]) == 2 for found in objects)


def test_align_finds_the_frame_and_keeps_the_files_own(run, exported, pair):
    motion = rigid(rotation(2, 2.0), np.array([40, -7, 2]))
    original = xyz(vertices(pair[1]))
    transform_scan(pair[1], lambda points: apply(motion, points))
    result = run("predict", *pair, "--model", exported, "--out", "out", "--align")
    np.testing.assert_array_equal(xyz(vertices("out/b.ply")), xyz(vertices(pair[1])))
    found = json.loads(pair[0].with_name("out").joinpath("changes.json").read_text())["scans"][1]
    assert (
        np.abs(apply(np.array(found["first_from_file"]) @ motion, original) - original).max() < 0.15
    )
    assert "static" in {change["status"] for change in result["changes"]}


def test_the_change_report_gives_the_motion_in_the_users_units(run, exported, rooms, tmp_path):
    first = run("predict", rooms / "val001" / "0.ply", "--model", exported, "--out", "first")
    best = max(first["objects"], key=lambda found: found["score"])["instance"]
    table = vertices(tmp_path / "first" / "0.ply")
    own, table["x"], table["y"], table["z"] = table["instance"] == best, *(xyz(table) * 100).T
    save_vertices(tmp_path / "a.ply", table)
    centre = xyz(table)[own].mean(0)
    shift = -45 * centre[:2] / np.linalg.norm(centre[:2])
    table["x"][own] += shift[0]
    table["y"][own] += shift[1]
    save_vertices(tmp_path / "b.ply", table)
    done = perdure(
        "predict",
        "a.ply",
        "b.ply",
        "--model",
        exported,
        "--out",
        "o",
        "--units",
        "cm",
        cwd=tmp_path,
    )
    assert "From a.ply to b.ply" in done.stdout

    changes = json.loads((tmp_path / "o" / "changes.json").read_text())["changes"]
    [moved] = [c for c in changes if c["status"] == "moved" and abs(c["distance"] - 45) < 5]
    np.testing.assert_allclose(
        apply(np.array(moved["transform"]), centre), centre + np.append(shift, 0), atol=5
    )
    rows = list(csv.DictReader((tmp_path / "o" / "changes.csv").read_text().splitlines()))
    assert [row["status"] for row in rows] == [change["status"] for change in changes]


def test_adding_scans_one_by_one_equals_giving_them_at_once(run, exported, tmp_path):
    generate_rooms(
        tmp_path / "long", RoomsConfig(train=0, val=1, scans=12, spacing=0.06, objects=6)
    )
    scans = [tmp_path / "long" / "val000" / f"{stage}.ply" for stage in range(12)]
    run("predict", *scans, "--model", exported, "--out", "whole")
    run("predict", *scans[:2], "--model", exported, "--out", "parts")
    for part in (scans[2:3], scans[3:11], scans[11:]):
        run("predict", *part, "--model", exported, "--out", "parts", "--append")
    for name in ("objects.json", "changes.json", "11.ply"):
        assert (tmp_path / "whole" / name).read_bytes() == (tmp_path / "parts" / name).read_bytes()
    np.testing.assert_array_equal(
        vertices("whole/0.ply")["instance"], vertices("parts/0.ply")["instance"]
    )


def test_appending_needs_a_result_of_the_same_model(run, exported, pair, tmp_path):
    command = ("predict", pair[1], "--model", exported, "--out", "out", "--append")
    assert "no earlier result" in run(*command, status=2)["error"]
    run("predict", pair[0], "--model", exported, "--out", "out")
    other = shutil.copytree(exported, tmp_path / "other")
    card = json.loads((other / "bundle.json").read_text())
    card["digests"]["model.safetensors"] = "0"
    (other / "bundle.json").write_text(json.dumps(card))
    assert "another model" in run(*command[:3], other, *command[4:], status=2)["error"]
    (tmp_path / "out" / "memory.npz").write_bytes(b"PK\x03\x04")
    assert "memory.npz" in run(*command, status=2)["error"]
