"""Shared services: real MinIO, Postgres and a Ray cluster of two nodes."""

import json
import os
import shutil
import subprocess
import sys

import psycopg
import pytest

from perdure.components.creation import init_workspace
from perdure.components.registry import Registry
from perdure.components.workspace import Workspace
from perdure.core.config import to_yaml
from tests.flows.versions import add_versions, race
from tests.helpers import TINY, editing_index, perdure, started, wait_for

pytestmark = pytest.mark.slow

CLUSTER = """
import os, sys
from perdure.components.tuning.cluster import private_home

with private_home() as folder:
    os.environ["RAY_TMPDIR"] = folder
    os.mkdir(f"{folder}/ray")
    from ray.cluster_utils import Cluster

    cluster = Cluster()
    for index, cache in enumerate(sys.argv[1:]):
        os.environ["PERDURE_NODE_CACHE"] = cache
        head = {} if index else {"include_dashboard": False}
        cluster.add_node(num_cpus=1, temp_dir=folder, **head)
    print(cluster.address, flush=True)
    sys.stdin.read()
    cluster.shutdown()
"""


def test_retraining_on_s3_and_postgres_through_outages(run, minio, postgres, own_rooms, tmp_path):
    minio.upload(own_rooms, "scans")
    settings = [*TINY, "train.steps=200", "gate.floor=0", "run.checkpoint_seconds=0"]
    run(
        "init",
        "ws",
        "--data",
        "s3://bucket/scans",
        *settings,
        *minio.settings,
        *postgres.settings[:1],
    )
    root = tmp_path / "ws"

    # Both go away while it trains. Training ends all the same, and is not lost.
    with started("retrain", cwd=root) as process:
        wait_for(lambda: list(root.glob(".perdure/checkpoints/*/00000004*")), process)
        postgres.stop()
        minio.stop()
        assert process.wait() == 1
    output = (root / "output.txt").read_text()
    assert ("will log later" in output, "Traceback" in output) == (True, False)
    assert "Error: The database failed" in output
    postgres.start()
    assert "S3 failed" in run("retrain", "--dry-run", cwd=root, status=1)["error"]
    minio.start()
    done = perdure("retrain", "--json", cwd=root)
    assert "Carrying on from step 200" in done.stderr
    result, registry = json.loads(done.stdout), Registry(Workspace(root))
    [record] = registry.tracker.search()
    assert (record.id, record.record.info.status) == (result["run_id"], "FINISHED")
    assert len(registry.tracker.client.get_metric_history(record.id, "train/loss")) == 11

    assert not [name for name in ("mlflow.db", "mlartifacts", "storage") if (root / name).exists()]
    assert f"team/mlflow/{record.id}/artifacts/model/model.safetensors" in minio.keys("team/mlflow")
    assert len(minio.keys("team/dvc")) > 32
    assert run("doctor", cwd=root)["ok"]
    assert (
        run("evaluate", own_rooms, "--model", "champion", cwd=root)["t_map"]
        == result["metrics"]["t_map"]
    )
    secrets = [server.password.encode() for server in (minio, postgres)]
    files = [path for path in root.rglob("*") if path.is_file()]
    assert not [path for path in files if any(secret in path.read_bytes() for secret in secrets)]

    with editing_index(own_rooms) as index:
        del index["scenes"]["val005"]
    minio.client.upload_file(own_rooms / "dataset.yaml", "bucket", "scans/dataset.yaml")
    assert "dataset.yaml" in run("retrain", "--dry-run", cwd=root)["stages"][0]["reasons"][0]


def test_eight_promoters_race_from_two_workspaces(minio, postgres, rooms, trained, tmp_path):
    settings = [*TINY, *minio.settings, *postgres.settings]
    roots = [init_workspace(tmp_path / name, rooms, "small", settings)[0].root for name in "ab"]
    for root in roots:
        shutil.copytree(trained[0] / "artifacts", root / "artifacts")
    registry, exam = add_versions(roots[0], trained, [0.7, 0.8, 0.9, 0, 1, 1.2, 1.5, 2])
    assert race(roots, range(1, 9), registry, exam) == 4

    # A promoter whose lock went with its connection does not move the champion.
    from perdure.components.history import Event

    with registry.deciding() as decide:
        postgres.stop()
        postgres.start()
        with pytest.raises(psycopg.OperationalError):
            decide(Event("force", 1, 4, "", "a test"))
    assert registry.champion().number == 4


def test_a_grid_on_two_nodes_that_share_only_s3(minio, postgres, rooms, tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_AUTH_TOKEN", os.urandom(32).hex())
    monkeypatch.setenv("RAY_AUTH_MODE", "token")
    caches = [tmp_path / "node0", tmp_path / "node1"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "cwd": "/"}
    with subprocess.Popen([sys.executable, "-c", CLUSTER, *caches], **pipes) as cluster:
        address = cluster.stdout.readline().strip()
        assert address
        settings = [*TINY, *minio.settings, *postgres.settings, f"services.ray={address}"]
        root = init_workspace(tmp_path / "ws", rooms, "small", settings)[0].root
        grid = {
            "set": {"train.steps": 60, "train.accumulate": 2},
            "grid": {"train.devices": [1, 2]},
        }
        (root / "grid.yaml").write_text(to_yaml(grid))
        with started("ablate", "grid.yaml", cwd=root) as process:
            # From here on, the workspace's own copies are out of the nodes' reach.
            wait_for(lambda: "trials to run" in (root / "output.txt").read_text(), process)
            (root / "data").rename(root / "hidden")
            wait_for(lambda: any(cache.exists() for cache in caches), process)
            shutil.rmtree(root / ".perdure" / "prepared")
            wait_for(lambda: [k for k in minio.keys("team/trials") if "checkpoints" in k], process)
            assert process.wait() == 0
    one, two = json.loads((root / "reports/ablations/grid/ablation.json").read_text())["trials"]
    assert one["metrics"]["t_map25"] > 0
    for metric in ("t_map", "t_map25", "t_mrec", "t_sim"):
        assert one["metrics"][metric] == pytest.approx(two["metrics"][metric], abs=1e-6)
    assert [len(list(cache.glob("prepared/*/*.npz"))) for cache in caches] == [32, 32]
    assert minio.keys("team/trials") == []
    with psycopg.connect(postgres.url("prefect")) as database:
        assert database.execute("SELECT state_name FROM flow_run").fetchall() == [("Completed",)]


def test_a_password_in_a_url_is_refused_and_not_shown(run, rooms):
    secret = "services.mlflow=postgresql://me:hunter2@127.0.0.1/runs"
    error = run("init", "ws", "--data", rooms, secret, status=2)["error"]
    assert ("PGPASSWORD" in error, "hunter2" in error) == (True, False)
