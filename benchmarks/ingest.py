"""Checking and preparing ASCII meshes of 3RScan's size, against reading them with plyfile."""

import shutil
from functools import partial
from pathlib import Path

import numpy as np
from plyfile import PlyData

from benchmarks.commands import command
from benchmarks.models import FOLDER, TASK, rooms
from benchmarks.timing import median_seconds, ratio, timed
from perdure.components.datasets.rscan import LABELS, MESH
from perdure.components.scans.ply_file import load_ply
from perdure.components.validation import validate


def check_and_prepare(dataset):
    shutil.rmtree(FOLDER / "ingested", ignore_errors=True)
    assert validate(TASK.inspect(dataset, True), [], FOLDER / "ingested")["ok"]
    TASK.prepare(dataset, TASK.preset("paper"), FOLDER / "ingested", ["train", "val"])


def compare(rooms_a_split, textured=(False, True)):
    sizes = f"train={rooms_a_split}", f"val={rooms_a_split}"
    source = rooms("layout=3rscan", "spacing=0.025", *sizes).root
    paths = sorted(source.rglob(LABELS))
    theirs = sum(timed(partial(PlyData.read, path))[0] for path in paths[1:])
    seconds, ply = timed(partial(PlyData.read, paths[0]))
    assert ply.text
    assert np.array_equal(load_ply(paths[0])["vertex"].data["x"], ply["vertex"].data["x"])
    for with_meshes in textured:
        left_out = shutil.ignore_patterns(*[MESH] * (not with_meshes))
        copy = shutil.copytree(
            source, f"{source}-{with_meshes}", ignore=left_out, dirs_exist_ok=True
        )
        work = partial(check_and_prepare, TASK.open(Path(copy)))
        name = f"{len(paths)} scans" + " with their textured OBJ" * with_meshes
        ratio(name, median_seconds(work, 1), "plyfile", theirs + seconds)


def unchanged(layout):
    # With nothing changed only the number of files counts, so these scans are small.
    sizes = "train=740", "val=10", "spacing=0.1", "objects=4", "seed=3"
    many, workspace = rooms(f"layout={layout}", *sizes).root, FOLDER / f"many-{layout}"
    if not workspace.exists():
        settings = "train.steps=1", "check.waive=[misregistered,up_axis]"
        command("init", workspace, "--data", many, "--preset", "small", *settings, cwd=FOLDER)
    command("retrain", cwd=workspace)
    seconds = median_seconds(partial(command, "retrain", cwd=workspace), 3, warm=False)
    print(f"retrain on 1,500 unchanged scans, layout {layout}: {seconds:.1f} s", flush=True)


def main():
    compare(1)
    compare(10)
    unchanged("scans")
    unchanged("3rscan")
