"""The commands that need no workspace. These run in the test's own process, for speed."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from numpy.lib import recfunctions

from perdure.cli.main import main
from tests.helpers import perdure, perdure_json, save_vertices, transform_scan, vertices, xyz

pytestmark = pytest.mark.slow


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def call(*arguments, status=0):
        code = main([*map(str, arguments), "--json"])
        output = capsys.readouterr()
        assert code == status, output.err
        return json.loads(output.out)

    return call


@pytest.fixture
def pair(rooms, tmp_path):
    """Two unlabelled scans, with a property of the user's own."""
    for stage, name in enumerate(("a.ply", "b.ply")):
        table = recfunctions.drop_fields(vertices(rooms / "val001" / f"{stage}.ply"), ["instance"])
        save_vertices(tmp_path / name, recfunctions.rename_fields(table, {"label": "mine"}))
    return [tmp_path / "a.ply", tmp_path / "b.ply"]


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "perdure", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "retrain" in done.stdout
    assert not [name for name in ("numpy", "pydantic", "torch") if name in done.stderr]


def test_predict_writes_the_users_points_back_with_lasting_ids(trained, pair, rooms, tmp_path):
    perdure("predict", *pair, "--model", "champion", "--out", tmp_path / "one", cwd=trained[0])
    perdure("predict", *pair, "--model", "1", "--out", tmp_path / "two", cwd=trained[0])
    for name in ("a.ply", "b.ply", "objects.json"):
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
    assert files == ["out/0-a.ply", "out/1-a.ply", "out/objects.json"]
    assert run("predict", later, "--model", exported, "--out", "single")["objects"]


def test_unregistered_scans_are_refused(run, exported, pair):
    transform_scan(pair[1], lambda points: points + 30)
    command = ("predict", *pair, "--model", exported, "--out", "out")
    assert "misregistered" in run(*command, status=2)["error"]
    run(*command, "--waive", "misregistered")


def test_a_models_score_equals_that_of_its_saved_predictions(
    run, exported, trained, rooms, tmp_path
):
    expected = trained[1]["metrics"]
    assert run("evaluate", rooms, "--model", exported) == expected
    assert len(run("predict", rooms, "--model", exported, "--out", "saved")["files"]) == 16
    saved = run("evaluate", rooms, "--predictions", "saved")
    assert (saved["t_map"], saved["by_change"]) == (expected["t_map"], expected["by_change"])
    assert saved["t_sim"] is None

    path = tmp_path / "saved" / "val003.npz"
    arrays = dict(np.load(path))
    for damage, message in [
        (lambda: np.savez(path, **arrays | {"masks": arrays["masks"][:, 1:]}), "vertices"),
        (lambda: np.savez(path, **arrays | {"labels": arrays["labels"] + 50}), "not a class"),
        (lambda: np.savez(path, **arrays | {"scores": arrays["scores"].astype(object)}), "pickle"),
        (lambda: path.write_text("nothing"), "cannot be read"),
        (path.unlink, "missing"),
    ]:
        damage()
        error = run("evaluate", rooms, "--predictions", "saved", status=2)["error"]
        assert "val003.npz" in error
        assert message in error


def test_generate_then_check_with_totals_also_on_failure(tmp_path):
    perdure("generate", "data", "train=2", "val=1", "scans=3", "spacing=0.08", cwd=tmp_path)
    assert perdure_json("check", "data", cwd=tmp_path)["ok"]
    transform_scan(tmp_path / "data" / "val000" / "2.ply", lambda points: points * np.nan)
    report = perdure_json("check", "data", cwd=tmp_path, status=2)
    assert (report["ok"], report["scenes"], report["scans"]) == (False, 3, 9)
    assert "not empty" in perdure("generate", "data", cwd=tmp_path, status=2).stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["retrain"], "not a workspace"),
        (["frobnicate"], "invalid choice"),
        (["retrain", "--fast"], "unrecognized"),
        (["init", "ws", "--data", "nowhere"], "does not exist"),
        (["init", "ws", "--data", "."], "not a dataset"),
        (["predict", "a.ply", "--model", "champion", "--out", "o"], "not a workspace"),
        (["generate", "data", "rooms=3"], "Unknown setting"),
        (["demo", "train.stepz=3"], "Did you mean"),
    ],
)
def test_bad_usage_exits_2_and_writes_nothing(arguments, message, run, tmp_path):
    assert message in run(*arguments, status=2)["error"]
    assert not list(tmp_path.iterdir())
