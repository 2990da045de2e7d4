"""The checkout as a workspace, and the package as installed."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from perdure.components.task import task_named
from perdure.components.workspace import TEMPLATES, Workspace
from perdure.core.config import read_yaml, to_yaml
from tests.helpers import TINY, perdure, perdure_json

ROOT = Path(__file__).parents[2]


def test_the_checkouts_files_are_those_that_init_writes(tmp_path):
    Workspace.create(tmp_path, task_named("segmentation").preset("small"))
    for name in [*TEMPLATES, "params.yaml"]:
        ours, written = (ROOT / name).read_text(), (tmp_path / name).read_text()
        assert ours.endswith(written) if "ignore" in name else ours == written, name


@pytest.mark.slow
def test_dvc_repro_works_on_the_checkouts_files(tmp_path):
    (tmp_path / ".dvc").mkdir()
    for name in [*TEMPLATES, "params.yaml", "data.dvc"]:
        shutil.copy(ROOT / name, tmp_path / name)
    perdure("generate", "data", "train=3", "val=2", "spacing=0.07", cwd=tmp_path)
    params = read_yaml(tmp_path / "params.yaml")
    params["train"]["steps"] = 3
    (tmp_path / "params.yaml").write_text(to_yaml(params))
    environment = os.environ | {"PATH": f"{sysconfig.get_path('scripts')}:{os.environ['PATH']}"}
    for command in (["repro"], ["status", "--quiet"]):
        subprocess.run(["dvc", *command], cwd=tmp_path, env=environment, check=True)
    assert json.loads((tmp_path / "artifacts" / "metrics.json").read_text())["scenes"] == 2
    result = perdure_json("retrain", "gate.floor=0", cwd=tmp_path)
    assert (result["promoted"], result["stages"]) == (True, [])


@pytest.mark.slow
def test_the_demo_runs_from_a_built_wheel_and_stays_on_loopback(tmp_path, audited, audit_log):
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", tmp_path, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    site = tmp_path / "site"
    shutil.unpack_archive(next(tmp_path.glob("*.whl")), site, "zip")
    environment = audited | {"PYTHONPATH": f"{site}:{audit_log.parent}"}
    where = [sys.executable, "-c", "import perdure; print(perdure.__file__)"]
    assert str(site) in subprocess.check_output(where, env=environment, cwd=tmp_path, text=True)
    result = perdure_json(
        "demo", *TINY, "train.steps=20", "gate.floor=0", cwd=tmp_path, env=environment
    )
    assert result["promoted"]
    assert (tmp_path / "perdure-demo" / "dvc.lock").exists()
    assert set(audit_log.read_text().split()) == {"127.0.0.1"}
