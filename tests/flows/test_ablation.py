"""Grids as a user runs them, on real Ray Tune."""

import os
import signal
from contextlib import suppress

import psutil
import pytest

from perdure.components.bundle import Bundle
from perdure.components.registry import Registry
from perdure.components.workspace import Workspace
from perdure.core.config import to_yaml
from tests.helpers import perdure, perdure_json, started, wait_for

pytestmark = pytest.mark.slow


def write_grid(workspace, **grid):
    (workspace / "grid.yaml").write_text(to_yaml(grid))


def addresses(processes):
    found = set()
    for process in filter(psutil.Process.is_running, processes):
        for connection in process.net_connections():
            found |= {
                end.ip.removeprefix("::ffff:")
                for end in (connection.laddr, connection.raddr)
                if end
            }
    return found


def test_a_grid_survives_a_kill_and_a_failing_trial_and_can_be_widened(
    run, workspace, trained, audited, audit_log
):
    tracker = Registry(Workspace(workspace)).tracker
    levels = {
        "short": {"train.steps": 3},
        "diverging": {"train.lr": 1e30},
        "long": {"train.steps": 400},
    }
    write_grid(workspace, grid={"length": levels}, seeds=[7])
    command = ("ablate", "grid.yaml", "run.checkpoint_seconds=0")
    with started(*command, cwd=workspace, env=audited) as process:
        saved = ".perdure/trials/*/checkpoints/0000002*"
        wait_for(lambda: list(workspace.glob(saved)), process)
        family = psutil.Process(process.pid).children(recursive=True)
        assert addresses(family) <= {"127.0.0.1", "::1"}
        busy = []
        for member in family:
            with suppress(psutil.NoSuchProcess):
                name = " ".join(member.cmdline())
                # Ray's idle agents leave by themselves, after a minute.
                busy += [member] * (
                    ("ray::" in name and "Agent" not in name) or "flows.api" in name
                )
        assert busy
        os.kill(process.pid, signal.SIGKILL)
        process.wait()
        # Nothing goes on training or serving unseen.
        wait_for(lambda: not [p for p in busy if p.is_running() and p.status() != "zombie"])
        for child in psutil.wait_procs(family, timeout=0)[1]:
            child.kill()
    [parent] = tracker.search("tags.kind = 'ablation'")
    [cut] = tracker.search("tags.kind = 'trial' and attributes.status = 'RUNNING'")

    levels["wider"] = {"train.steps": 4}
    first = perdure_json(*command, cwd=workspace, env=audited, status=1)
    short, diverging, long = first["trials"]
    assert first["run_id"] == parent.id
    assert [(t["status"], t["reused"]) for t in first["trials"]] == [
        *[("FINISHED", True), ("FAILED", False), ("FINISHED", False)]
    ]
    assert ("diverged" in diverging["error"], diverging["metrics"]) == (True, None)
    assert long["overrides"] == {"train.steps": 400, "train.seed": 7}
    assert long["run_id"] == cut.id
    steps = [point.step for point in tracker.client.get_metric_history(cut.id, "train/loss")]
    assert sorted(steps) == [1, *range(20, 401, 20)]
    for trial in first["trials"]:
        record = tracker.client.get_run(trial["run_id"])
        assert (record.info.status, record.data.tags["mlflow.parentRunId"]) == (
            trial["status"],
            parent.id,
        )
    assert first["winner"]["run_id"] == long["run_id"]
    assert first["effects"][0]["values"]["t-mAP"]["low"] > 0
    assert "1 failed" in (workspace / "reports/ablations/grid/table.md").read_text()
    assert Bundle.open(tracker.run(cut.id).bundle().folder).trained_on()

    del levels["diverging"]
    write_grid(workspace, grid={"length": levels}, seeds=[7])
    run("promote", short["version"], "--force", "--reason", "a test", cwd=workspace)
    done = perdure(*command, "--promote", cwd=workspace, env=audited)
    assert "1 trial to run, and 2 already done" in done.stderr
    assert "optimistic" in done.stdout
    assert f"Version {long['version']} is the new champion" in done.stdout
    assert set(audit_log.read_text().split()) == {"127.0.0.1"}


def test_asha_stops_poor_trials_and_remembers_them(workspace):
    rates = [0.003, 0.002, 1e-9, 2e-9]
    steps = {"train.steps": 120, "gate.metric": "t_map25"}
    write_grid(workspace, set=steps, grid={"train.lr": rates}, asha={"first": 0.6})
    result = perdure_json("ablate", "grid.yaml", cwd=workspace)
    statuses = [trial["status"] for trial in result["trials"]]
    assert ("FINISHED" in statuses[:2], statuses[2:]) == (True, ["STOPPED"] * 2)
    tracker = Registry(Workspace(workspace)).tracker
    assert {run.record.info.status for run in tracker.search()} == {"FINISHED"}
    assert tracker.run(result["trials"][3]["run_id"]).tags["stopped_at"] == "72"

    # A later trial is compared with the earlier ones, which are not run again.
    write_grid(workspace, set=steps, grid={"train.lr": [*rates, 3e-9]}, asha={"first": 0.6})
    trials = perdure_json("ablate", "grid.yaml", cwd=workspace)["trials"]
    assert [(t["status"], t["reused"]) for t in trials] == [
        *((s, True) for s in statuses),
        ("STOPPED", False),
    ]
