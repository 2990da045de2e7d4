"""The commands as a user runs them, on real DVC, Great Expectations, Prefect and MLflow."""

import json
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import numpy as np
import psutil
import pytest
from mlflow import MlflowClient

from perdure.components.rooms.generate import RoomsConfig, generate_rooms
from tests.helpers import editing_index, editing_scan, perdure, perdure_json, vertices

pytestmark = pytest.mark.slow


def client(workspace):
    uri = f"sqlite:///{workspace / 'mlflow.db'}"
    return MlflowClient(uri, uri)


def runs(workspace):
    store = client(workspace)
    return store.search_runs([store.get_experiment_by_name("retrain").experiment_id])


def champion(workspace):
    return int(client(workspace).get_model_version_by_alias("segmentation", "champion").version)


def would_run(workspace, *overrides):
    stages = perdure_json("retrain", "--dry-run", *overrides, cwd=workspace)["stages"]
    return {stage["stage"]: stage["reasons"] for stage in stages if stage["runs"]}


def test_the_first_model_is_tracked_registered_and_promoted(trained):
    workspace, result = trained
    assert (result["version"], result["promoted"], champion(workspace)) == (1, True, 1)
    low, high = result["metrics"]["intervals"]["t_map50"]
    assert 0.1 < result["metrics"]["t_map50"] <= high
    assert low < high
    [run] = runs(workspace)
    assert (run.info.run_id, run.info.status) == (result["run_id"], "FINISHED")
    assert run.data.metrics["t_map"] == result["metrics"]["t_map"]
    assert {"t_sim", "t_mrec", "train/loss", "by_class/chair/t_ap"} <= set(run.data.metrics)
    assert (run.data.params["train.seed"], run.data.params["model.voxel_size"]) == ("0", "0.1")
    assert run.data.tags["data_hash"] in (workspace / "data.dvc").read_text()
    assert run.data.tags["code_digest"]
    logged = {artifact.path for artifact in client(workspace).list_artifacts(run.info.run_id)}
    assert {"environment.json", "settings.json", "dvc.lock", "model", "gate"} <= logged


def test_prefect_ran_one_task_a_stage(trained):
    with closing(sqlite3.connect(trained[0] / ".perdure" / "prefect" / "prefect.db")) as database:
        assert database.execute("SELECT state_type FROM flow_run").fetchall() == [("COMPLETED",)]
        names = {name.split("-")[0] for [name] in database.execute("SELECT name FROM task_run")}
    assert {"version", "validate", "prepare", "train", "evaluate", "gate"} <= names


def test_nothing_reached_beyond_loopback_and_no_secret_was_stored(trained, audit_log):
    hosts = set(audit_log.read_text().split())
    assert hosts == {"127.0.0.1"}
    files = [path for path in trained[0].rglob("*") if path.is_file()]
    assert not [path for path in files if b"hunter2" in path.read_bytes()]


def test_with_nothing_changed_nothing_happens(workspace):
    subprocess.run([sys.executable, "-m", "dvc", "status", "--quiet"], cwd=workspace, check=True)
    assert would_run(workspace) == {}
    result = perdure_json("retrain", cwd=workspace)
    assert (result["version"], result["promoted"], result["stages"]) == (1, False, [])
    assert len(runs(workspace)) == len(perdure_json("models", cwd=workspace)) == 1


def test_a_dry_run_says_why_and_changes_nothing(workspace):
    with editing_scan(workspace.parent / "rooms" / "val000" / "0.ply") as table:
        table["red"] = 0
    files = [workspace / name for name in ("data.dvc", "dvc.lock", "artifacts/settings.yaml")]
    before = [path.read_bytes() for path in files]
    steps = would_run(workspace, "train.seed=4")
    assert "val000/0.ply" in steps["version"][0]
    assert steps["train"] == ["train.seed: 0 -> 4"]
    assert [path.read_bytes() for path in files] == before


def test_a_worse_model_is_registered_but_refused(workspace):
    result = perdure_json("retrain", "train.steps=2", cwd=workspace, status=3)
    assert (result["version"], result["promoted"], result["stages"]) == (
        2,
        False,
        ["train", "evaluate"],
    )
    assert json.loads((workspace / "reports" / "gate.json").read_text()) == result["verdict"]
    assert "better" in [
        check["name"] for check in result["verdict"]["checks"] if not check["passed"]
    ]
    assert "Nothing to do" in perdure("retrain", "train.steps=2", cwd=workspace).stdout
    # The override was for those runs alone, and the first model comes back from DVC's cache.
    assert perdure_json("retrain", cwd=workspace)["version"] == 1
    listed = perdure_json("models", cwd=workspace)
    assert [(v["version"], v["aliases"]) for v in listed] == [(1, ["champion"]), (2, [])]
    assert len(runs(workspace)) == 2


def test_changing_the_gate_does_not_retrain_and_a_better_model_takes_over(fresh):
    refused = perdure("retrain", "train.steps=2", cwd=fresh, status=3)
    assert "below the floor" in refused.stdout
    assert list(would_run(fresh, "train.steps=2", "gate.floor=0")) == ["gate"]
    result = perdure_json("retrain", "train.steps=2", "gate.floor=0", cwd=fresh)
    assert (result["version"], result["promoted"], result["stages"]) == (1, True, [])

    generate_rooms(fresh.parent / "more", RoomsConfig(train=0, val=1, spacing=0.06, seed=9))
    shutil.copy(fresh.parent / "more" / "val000" / "0.ply", fresh.parent / "rooms" / "new.ply")
    with editing_index(fresh.parent / "rooms") as index:
        index["scenes"]["new"] = {"split": "val", "scans": ["new.ply"]}
    done = perdure("retrain", "--json", cwd=fresh)
    assert "Prepared 1 scan, and took 32 from the cache" in done.stderr
    assert "Scoring version 1 on the current validation data" in done.stderr
    result = json.loads(done.stdout)
    assert (result["promoted"], result["metrics"]["scenes"], champion(fresh)) == (True, 7, 2)


def test_new_validation_data_is_scored_without_retraining(workspace):
    with editing_index(workspace.parent / "rooms") as index:
        del index["scenes"]["val005"]
    result = perdure_json("retrain", cwd=workspace)
    assert (result["version"], result["metrics"]["scenes"]) == (1, 5)
    assert "train" not in result["stages"]


def test_scans_that_an_ancestor_trained_on_never_pass(workspace):
    source = workspace.parent / "rooms"
    (source / "train004").rename(source / "renamed")
    with editing_index(source) as index:
        del index["scenes"]["train004"]
        index["scenes"]["renamed"] = {"split": "val", "scans": ["renamed/0.ply", "renamed/1.ply"]}
    warm = ("train.warm_start=champion", "train.steps=2")
    result = perdure_json("retrain", *warm, cwd=workspace, status=3)
    [reason] = [c["reason"] for c in result["verdict"]["checks"] if c["name"] == "unseen"]
    assert "Version 1 was trained on 2" in reason
    assert "Version 2 was trained on 2" in reason
    assert result["metrics"]["t_map50"] > 0.1


def test_bad_data_stops_the_run_before_training(workspace):
    with editing_scan(workspace.parent / "rooms" / "train001" / "0.ply") as table:
        table["x"][0] = np.nan
    done = perdure("retrain", cwd=workspace, status=2)
    assert done.stderr.count("Scene train001: train001/0.ply has 1 non-finite") == 1
    assert "train001" in (workspace / "reports" / "validation" / "index.html").read_text()
    assert (len(runs(workspace)), champion(workspace)) == (1, 1)


def test_a_failed_training_fails_the_run_and_registers_nothing(workspace):
    diverging = ("train.lr=1e30", "train.clip=null")
    assert "diverged" in perdure_json("retrain", *diverging, cwd=workspace, status=1)["error"]
    assert sorted(run.info.status for run in runs(workspace)) == ["FAILED", "FINISHED"]
    assert len(perdure_json("models", cwd=workspace)) == 1


def test_stopping_the_command_stops_its_training(workspace):
    command = [sys.executable, "-m", "perdure", "retrain", "train.steps=100000"]
    with subprocess.Popen(command, cwd=workspace, stderr=subprocess.PIPE, text=True) as process:
        while len(runs(workspace)) < 2 and process.poll() is None:
            time.sleep(0.5)
        children = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(signal.SIGTERM)
        try:
            # The pipe closes only when every process that inherited it has ended.
            errors = process.communicate(timeout=120)[1]
        finally:
            for child in psutil.wait_procs(children, timeout=0)[1]:
                child.kill()
    assert (process.returncode, "Traceback" in errors) == (130, False), errors
    assert sorted(run.info.status for run in runs(workspace)) == ["FINISHED", "KILLED"]


def test_the_remote_restores_data_and_model(workspace, rooms):
    for name in ("data", "artifacts", ".dvc/cache", ".perdure", "mlartifacts"):
        shutil.rmtree(workspace / name)
    (workspace / "mlflow.db").unlink()
    pull = [sys.executable, "-m", "dvc", "pull", "--allow-missing"]
    subprocess.run(pull, cwd=workspace, check=True, env=os.environ | {"DVC_NO_ANALYTICS": "1"})
    scan = "val000/1.ply"
    np.testing.assert_array_equal(vertices(workspace / "data" / scan), vertices(rooms / scan))
    result = perdure_json("retrain", cwd=workspace)
    assert (result["promoted"], result["stages"]) == (True, [])


def test_a_copied_workspace_uses_its_own_files(workspace):
    source = client(workspace).get_model_version("segmentation", "1").source
    assert str(workspace) not in source
    perdure("export", "champion", "exported", cwd=workspace)
    assert str(workspace) in client(workspace).get_model_version("segmentation", "1").source
