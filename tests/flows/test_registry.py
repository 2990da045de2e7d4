"""Promoting, rolling back, serving, comparing and reproducing what is registered."""

import getpass
import os
import shutil
import subprocess
import sys
import sysconfig
from contextlib import suppress
from pathlib import Path

import httpx
import numpy as np
import pandas as pd
import psutil
import pytest
from mlflow import MlflowClient, MlflowException

from perdure.components.rooms.generate import RoomsConfig, generate_rooms
from tests.flows.servers import free_port
from tests.flows.versions import add_versions, race
from tests.helpers import editing_index, editing_scan, perdure_json, set_params, vertices, wait_for

pytestmark = pytest.mark.slow
FORCE = ("--force", "--reason", "a test")


def test_promoting_forcing_and_rolling_back_leave_a_history(run, workspace, trained):
    add_versions(workspace, trained, [3, 3])

    def do(*arguments, status=0):
        return run(*arguments, cwd=workspace, status=status)

    assert "no earlier champion" in do("rollback", status=2)["error"]
    assert not do("promote", 2, status=3)["promoted"]
    assert "needs a reason" in do("promote", 2, "--force", "--reason", " ", status=2)["error"]
    assert "no model '9'" in do("promote", 9, status=2)["error"]
    assert do("promote", 2, *FORCE)["champion"] == 2
    assert do("promote", 3, *FORCE)["champion"] == 3
    assert [do("rollback")["champion"] for _ in range(2)] == [2, 1]
    do("rollback", status=2)
    assert not do("promote", 1)["judged"]
    do("promote", 2, *FORCE)
    assert do("promote", 1, "--reason", "it was better")["verdict"]["passed"]
    history = do("history")
    assert [(event["action"], event["version"], event["champion"]) for event in history] == [
        *[("promote", 1, 1), ("refuse", 2, 1), ("force", 2, 2), ("force", 3, 3)],
        *[("rollback", 2, 2), ("rollback", 1, 1), ("force", 2, 2), ("promote", 1, 1)],
    ]
    assert (history[0]["via"], history[2]["reason"]) == ("retrain", "a test")
    assert history[-1]["by"].startswith(f"{getpass.getuser()}@")
    assert history[-1]["reason"].startswith("it was better No validation data")

    # What was rolled back does not return by itself, even under another policy.
    assert do("rollback")["champion"] == 2
    assert do("retrain", "gate.floor=0.05")["champion"] == 2


def test_the_history_survives_a_crash_and_notices_other_hands(run, workspace, trained, monkeypatch):
    registry, _ = add_versions(workspace, trained, [1])
    move = MlflowClient.set_registered_model_alias

    def crash_before(*_):
        raise MlflowException("gone")

    def crash_after(*arguments):
        move(*arguments)
        raise MlflowException("gone")

    for crash, actions in ((crash_before, ["promote"]), (crash_after, ["promote", "force"])):
        with monkeypatch.context() as patch:
            patch.setattr(MlflowClient, "set_registered_model_alias", crash)
            run("promote", 2, *FORCE, cwd=workspace, status=1)
        assert [event.action for event in registry.history()] == actions
    run("rollback", cwd=workspace)
    move(registry.tracker.client, "segmentation", "champion", "2")
    run("rollback", cwd=workspace)
    actions = [event.action for event in registry.history()]
    assert actions == ["promote", "force", "rollback", "external", "rollback"]


def test_a_damaged_model_never_becomes_champion(run, workspace, trained):
    registry, _ = add_versions(workspace, trained, [0])
    (registry.get("2").bundle().folder / "model.safetensors").write_bytes(b"x")
    for options in ((), FORCE):
        assert "damaged" in run("promote", 2, *options, cwd=workspace, status=2)["error"]
    assert registry.champion().number == 1


def test_eight_promoters_race(run, workspace, trained):
    registry, exam = add_versions(workspace, trained, [3, 0.7, 0.8, 0.9, 1, 1.2, 1.5, 2])
    run("promote", 2, *FORCE, cwd=workspace)
    assert race([workspace], [9, 8, 7, 6, 1, 5, 4, 3], registry, exam) == 1


def test_limits_on_latency_and_memory(run, workspace, trained):
    add_versions(workspace, trained, [3])
    run("promote", 2, *FORCE, cwd=workspace)
    set_params(workspace, "gate.max_seconds=600", "gate.max_gigabytes=0.05")
    checks = run("promote", 1, cwd=workspace, status=3)["verdict"]["checks"]
    assert {c["name"]: c["passed"] for c in checks[-2:]} == {"latency": True, "memory": False}
    assert all(check["passed"] for check in checks[:-1])


def test_a_selected_model_is_judged_on_a_labelled_test_split(run, workspace, trained, tmp_path):
    add_versions(workspace, trained, [3], {"selected_on": "val"})
    verdict = run("promote", 2, cwd=workspace, status=3)["verdict"]
    assert (verdict["split"], "optimistic" in verdict["notes"][0]) == ("val", True)
    generate_rooms(tmp_path / "more", RoomsConfig(train=0, val=0, test=3, spacing=0.06))
    with editing_index(workspace / "data") as index, editing_index(tmp_path / "more") as more:
        index["scenes"] |= more["scenes"]
        for name in more["scenes"]:
            shutil.copytree(tmp_path / "more" / name, workspace / "data" / name)
    verdict = run("promote", 2, cwd=workspace, status=3)["verdict"]
    assert (verdict["split"], verdict["notes"]) == ("test", [])
    assert "over 3 scenes" in verdict["checks"][2]["reason"]


def test_mlflow_loads_and_serves_the_champion(run, trained, rooms, audited, tmp_path):
    scans = [rooms / "val000" / f"{stage}.ply" for stage in range(2)]
    run("predict", *scans, "--model", "champion", "--out", tmp_path, cwd=trained[0])
    expected = np.concatenate([vertices(tmp_path / scan.name) for scan in scans])
    table = pd.concat(pd.DataFrame(vertices(s)).assign(scan=n) for n, s in enumerate(scans))
    assert expected["instance"].any()

    import mlflow.pyfunc
    from mlflow.utils.virtualenv import _get_python_env

    store, uri = f"sqlite:///{trained[0]}/mlflow.db", "models:/segmentation@champion"
    mlflow.set_tracking_uri(store)
    found = mlflow.pyfunc.load_model(uri).predict(table)
    # What MLflow reads to build an environment, which it does unless told to use the local one.
    stored = Path(mlflow.artifacts.download_artifacts(uri, dst_path=tmp_path / "stored"))
    assert _get_python_env(stored).dependencies == ["-r requirements.txt"]
    for kind in ("pip", "conda"):
        assert (
            "perdure" in Path(mlflow.pyfunc.get_model_dependencies(str(stored), kind)).read_text()
        )
    mlflow.set_tracking_uri(None)
    for column in ("instance", "label", "score"):
        np.testing.assert_allclose(found[column], expected[column], atol=1e-6)

    port = free_port()
    url = f"http://127.0.0.1:{port}"
    options = ["-m", uri, "--env-manager", "local", "--port", str(port)]
    environment = os.environ | audited | {"MLFLOW_TRACKING_URI": store}
    environment["PATH"] = f"{sysconfig.get_path('scripts')}:{os.environ['PATH']}"
    command = [sys.executable, "-m", "mlflow", "models", "serve", *options]
    server = subprocess.Popen(command, env=environment, cwd=tmp_path)

    def post(rows):
        with suppress(httpx.ConnectError):
            body = {"dataframe_split": rows.astype(float).to_dict("split", index=False)}
            return httpx.post(f"{url}/invocations", json=body, timeout=200, trust_env=False)

    try:
        served = pd.DataFrame(wait_for(lambda: post(table), server).json()["predictions"])
        refused = post(table[:10])
    finally:
        for process in [*psutil.Process(server.pid).children(recursive=True), server]:
            process.kill()
        server.wait()
    np.testing.assert_array_equal(served["instance"], expected["instance"])
    assert (refused.status_code, "only 10 vertices" in refused.text) == (400, True)


def test_runs_compare_and_a_version_is_reproduced_after_its_data_changed(run, workspace, tmp_path):
    source, settings = workspace.parent / "rooms", ("train.warm_start=1", "train.steps=15")
    with editing_index(source) as index:
        del index["scenes"]["train002"]
    with editing_scan(source / "train001" / "0.ply") as table:
        table["red"] = 0
    second = perdure_json("retrain", *settings, cwd=workspace, status=(0, 3))
    assert [r["version"] for r in run("runs", cwd=workspace)] == [2, 1]
    found = run("runs", 1, second["run_id"][:8], cwd=workspace)
    assert found["config"] == {"train.steps": [400, 15], "train.warm_start": [None, 1]}
    assert (list(found["data"]), found["code"]) == (["hash"], {})
    assert found["training_data"][0]["changed"] == ["train001"]
    gain = found["gains"][0]["t_map"]
    assert gain["low"] <= gain["gain"] == second["metrics"]["t_map"] - gain["champion"]

    for gone in (source, workspace / "data", workspace / ".dvc" / "cache"):
        shutil.rmtree(gone)
    result = perdure_json("reproduce", 2, tmp_path / "again", cwd=workspace)
    assert (result["metrics"], result["same"], result["warnings"]) == (second["metrics"], True, [])
    assert result["run_id"] != second["run_id"]
    assert len(run("models", cwd=workspace)) == 2


def test_reproducing_warns_of_other_code_and_refuses_damaged_data(workspace, tmp_path, monkeypatch):
    from perdure.components import reproduction
    from perdure.components.workspace import Workspace
    from perdure.core.errors import PerdureError

    def damage(folder):
        largest = max(folder.glob("files/md5/*/*"), key=lambda p: p.read_bytes().count(b"ply\n"))
        largest.chmod(0o644)
        largest.write_bytes(largest.read_bytes()[:-1] + b"?")
        return largest.name

    monkeypatch.setattr(reproduction, "code_version", lambda: {"digest": "other"})
    name = damage(workspace / ".dvc" / "cache")
    restored = reproduction.restore_version(Workspace(workspace), "1", tmp_path / "one")
    assert "different code" in restored.warnings[0]
    assert restored.workspace.data_hash() == Workspace(workspace).data_hash()
    next((workspace / "storage").rglob(name)).unlink()
    with pytest.raises(PerdureError, match="missing or damaged"):
        reproduction.restore_version(Workspace(workspace), "1", tmp_path / "two")


def test_doctor_names_what_is_wrong(run, workspace):
    assert [check["name"] for check in run("doctor")["checks"]] == ["device", "engine", "disk"]
    assert run("doctor", cwd=workspace)["ok"]
    closed = f"127.0.0.1:{free_port()}"
    services = [f"services.mlflow=postgresql://{closed}/a", f"services.prefect=http://{closed}/api"]
    set_params(workspace, *services, f"services.ray={closed}", "data.source=gone")
    checks = run("doctor", cwd=workspace, status=1)["checks"]
    failed = {check["name"]: check["detail"] for check in checks if not check["ok"]}
    assert list(failed) == ["data", "mlflow", "prefect", "ray"]
    assert "Postgres is running" in failed["mlflow"]
