"""Editing datasets and running commands as a user would."""

import json
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
from plyfile import PlyData, PlyElement

from perdure.core.config import read_yaml, to_yaml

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
    assert "Traceback" not in done.stderr, done.stderr
    return done


def perdure_json(*arguments, **options):
    return json.loads(perdure(*arguments, "--json", **options).stdout)
