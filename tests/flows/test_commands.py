"""The commands that need no workspace."""

import subprocess
import sys

import numpy as np
import pytest

from tests.helpers import perdure, perdure_json, transform_scan

pytestmark = pytest.mark.slow


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "perdure", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "retrain" in done.stdout
    assert not [name for name in ("numpy", "pydantic", "torch") if name in done.stderr]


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
