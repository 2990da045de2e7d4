"""Checking and preparing ASCII meshes of 3RScan's size, against reading them with plyfile."""

import shutil

import numpy as np
from plyfile import PlyData

from benchmarks.commands import command
from benchmarks.models import FOLDER, TASK, rooms
from benchmarks.timing import ratio, timed
from perdure.components.datasets.rscan import LABELS
from perdure.components.scans.ply_file import load_ply
from perdure.components.validation import validate


def check_and_prepare(dataset):
    shutil.rmtree(FOLDER / "ingested", ignore_errors=True)
    assert validate(TASK.inspect(dataset, True), [], FOLDER / "ingested")["ok"]
    TASK.prepare(dataset, TASK.preset("paper"), FOLDER / "ingested", ["train", "val"])


def main():
    for count in (2, 20):
        dataset = rooms(
            "layout=3rscan", "spacing=0.025", f"train={count // 2}", f"val={count // 2}"
        )
        paths = sorted(dataset.root.rglob(LABELS))
        theirs = 0
        for path in paths:
            seconds, ply = timed(lambda path=path: PlyData.read(path))
            theirs += seconds
            assert ply.text
        assert np.array_equal(load_ply(path)["vertex"].data["x"], ply["vertex"].data["x"])
        if count == 2:
            check_and_prepare(dataset)
        ours = timed(lambda dataset=dataset: check_and_prepare(dataset))[0]
        ratio(
            f"{len(paths)} scans of about {len(ply['vertex'].data):,} vertices",
            ours,
            "plyfile",
            theirs,
        )
    # With nothing changed only the number of files counts, so these scans are small.
    many = rooms("train=740", "val=10", "spacing=0.1", "objects=4", "seed=3").root
    if not (FOLDER / "many").exists():
        command(
            "init",
            "many",
            "--data",
            many,
            "--preset",
            "small",
            "train.steps=1",
            "check.waive=[misregistered,up_axis]",
            cwd=FOLDER,
        )
    command("retrain", cwd=FOLDER / "many")
    print(f"retrain on 1,500 unchanged scans: {command('retrain', cwd=FOLDER / 'many')[0]:.1f} s")
