"""Editing datasets and running commands as a user would."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import numpy as np
import pytest
from plyfile import PlyData, PlyElement

from perdure.components.workspace import Workspace
from perdure.core.config import override, read_yaml, to_yaml

TINY = [
    "model.backbone.channels=[16,32,32,16]",
    "model.backbone.blocks=[1,1,1,1]",
    "model.decoder.levels=[2]",
    "model.decoder.keys=[300]",
    "model.decoder.width=48",
    "model.voxel_size=0.1",
    "prepare.spacing=0.07",
]
"""Overrides of the `small` preset, for a model that trains in seconds."""


def vertices(path):
    return np.array(PlyData.read(path, mmap=False)["vertex"].data)


def save_vertices(path, table, **options):
    PlyData([PlyElement.describe(table, "vertex")], **options).write(path)


def xyz(table):
    return np.stack([table[axis] for axis in "xyz"], 1)


@contextmanager
def editing_scan(path):
    table = vertices(path)
    yield table
    save_vertices(path, table)


def transform_scan(path, change):
    with editing_scan(path) as table:
        table["x"], table["y"], table["z"] = change(xyz(table)).T


@contextmanager
def editing_index(folder):
    index = read_yaml(folder / "dataset.yaml")
    yield index
    (folder / "dataset.yaml").write_text(to_yaml(index))


def perdure(*arguments, cwd, status=0, env=None):
    """Run a command in its own process, and check its status."""
    command = [sys.executable, "-m", "perdure", *map(str, arguments)]
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode in np.atleast_1d(status), done.stdout + done.stderr
    assert not re.search("Traceback|nanobind: leaked", done.stderr), done.stderr
    return done


def perdure_json(*arguments, **options):
    return json.loads(perdure(*arguments, "--json", **options).stdout)


@contextmanager
def started(*arguments, cwd, env=None):
    """A command that runs no longer than the block, with its output in `cwd/output.txt`."""
    command = [sys.executable, "-m", "perdure", *map(str, arguments)]
    with (cwd / "output.txt").open("w") as log:
        process = subprocess.Popen(
            command, cwd=cwd, env=env, stdout=log, stderr=log, start_new_session=True
        )
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        print((cwd / "output.txt").read_text(), file=sys.stderr)


def wait_for(condition, process=None, seconds=400):
    """What `condition` gives once that is true. The limit only keeps a fault from hanging."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline
        assert process is None or process.poll() is None
        time.sleep(0.2)
    return result


def program(name, folder=None):
    """A program that CI installs. Elsewhere its tests skip without it."""
    path = shutil.which(name) or (folder and shutil.which(name, path=folder))
    if not path:
        (pytest.fail if "PERDURE_REQUIRE_PROGRAMS" in os.environ else pytest.skip)(f"needs {name}")
    return path


def set_params(workspace, *overrides):
    settings = override(Workspace(workspace).settings()[1], overrides)
    (workspace / "params.yaml").write_text(to_yaml(settings.model_dump(mode="json")))
