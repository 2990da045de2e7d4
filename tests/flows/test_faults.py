"""Killed processes, full disks and damaged caches."""

import json
import os
import shutil
import signal
import subprocess
import sys

import pytest

from perdure.components.registry import Registry
from perdure.components.workspace import Workspace
from tests.helpers import perdure, perdure_json, started

pytestmark = pytest.mark.slow

# Kills the whole command, stage and all, as it is about to put a certain file in place.
KILLER = """
import os, re, signal, sys

def audit(event, arguments):
    if event == "os.rename" and re.search(os.environ["KILL_AT"], os.fsdecode(arguments[1])):
        os.killpg(0, signal.SIGKILL)

sys.addaudithook(audit)
"""
MOMENTS = {
    "version": "/data/train005/",
    "validate": "validation/index.html",
    "prepare": r"/prepared/\w+/[0-3]",
    "train": "/checkpoints/.*/000000200-",
    "evaluate": "artifacts/metrics.json",
    "gate": "reports/gate.json",
}


def test_killed_in_every_stage_it_ends_with_the_weights_of_an_unbroken_run(
    fresh, trained, tmp_path
):
    (tmp_path / "sitecustomize.py").write_text(KILLER)
    shutil.rmtree(fresh / "data")
    command, outputs = ("retrain", "run.checkpoint_seconds=0"), {}
    for stage, moment in MOMENTS.items():
        environment = os.environ | {"PYTHONPATH": str(tmp_path), "KILL_AT": moment}
        with started(*command, cwd=fresh, env=environment) as process:
            assert process.wait() == -signal.SIGKILL, stage
        outputs[stage] = (fresh / "output.txt").read_text()
    assert "Carrying on from step 180" in outputs["evaluate"]
    result = perdure_json(*command, cwd=fresh)
    assert (result["version"], result["promoted"], result["stages"]) == (1, True, [])
    weights = [
        (root / "artifacts/model/model.safetensors").read_bytes() for root in (fresh, trained[0])
    ]
    assert weights[0] == weights[1]
    registry = Registry(Workspace(fresh))
    [run] = registry.tracker.search()
    assert (run.record.info.status, len(registry.history())) == ("FINISHED", 1)
    assert len(registry.tracker.client.get_metric_history(run.id, "train/loss")) == 21
    assert Workspace(fresh).data_hash() == Workspace(trained[0]).data_hash()


def test_a_full_disk_is_named_and_loses_nothing(workspace):
    """The stage's checkpoints go to a real, tiny file system, in a mount namespace of its own."""
    if not shutil.which("unshare") or subprocess.run(["unshare", "-rm", "true"]).returncode:
        pytest.skip("needs `unshare` and user namespaces")
    settings = ("train.steps=2", "--json")
    script = 'mount -t tmpfs -o size=16k none .perdure/checkpoints && exec "$@"'
    command = [
        "unshare",
        "-rm",
        "sh",
        "-c",
        script,
        "-",
        sys.executable,
        "-m",
        "perdure",
        "retrain",
    ]
    done = subprocess.run([*command, *settings], cwd=workspace, capture_output=True, text=True)
    assert (done.returncode, "Traceback" in done.stderr) == (1, False), done.stderr
    assert "The disk is full" in json.loads(done.stdout)["error"]
    registry = Registry(Workspace(workspace))
    assert [version.number for version in registry.versions()] == [1]
    assert registry.champion().bundle().verified()
    assert sorted(run.record.info.status for run in registry.tracker.search()) == [
        "FAILED",
        "FINISHED",
    ]


def test_damaged_caches_are_made_again(workspace, trained):
    weights = workspace / "artifacts" / "model" / "model.safetensors"
    original = weights.read_bytes()
    [cached] = [p for p in workspace.glob(".dvc/cache/files/md5/*/*") if p.read_bytes() == original]
    cached.chmod(0o644)
    cached.write_bytes(original[:-4] + b"oops")
    cached.chmod(0o444)
    for path in (*workspace.glob(".perdure/prepared/*/*"), workspace / ".perdure" / "mirror.json"):
        path.write_bytes(path.read_bytes()[:-30])
    shutil.rmtree(workspace / "artifacts" / "model")
    done = perdure("retrain", "evaluate.draws=500", "--json", cwd=workspace)
    assert "is damaged" in done.stderr
    assert weights.read_bytes() == original
    assert json.loads(done.stdout)["metrics"]["t_map"] == trained[1]["metrics"]["t_map"]
