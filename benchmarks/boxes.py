"""Box IoU and AP3D on one thread, against PyTorch3D in the Python at $PERDURE_PYTORCH3D."""

import json
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.timing import median_seconds, ratio
from perdure.components.clips.dataset import ClipDataset, frames_of
from perdure.components.clips.omni3d import read_predictions
from perdure.metrics import DetectionScores, box_iou, summarize
from tests.metrics.boxes_reference import random_boxes, random_case

PEER = """
import builtins, json, time, numpy as np, torch
from pytorch3d.ops import box3d_overlap
from tests.metrics import boxes_reference

torch.set_num_threads(1)
boxes_reference.zip = lambda *given, strict: builtins.zip(*given)  # This Python is 3.9.
ious_of = lambda a, b: box3d_overlap(torch.tensor(a).float(), torch.tensor(b).float())[1].tolist()
kind, *given = json.loads(input())
start = time.perf_counter()
value = ious_of(*given) if kind == "iou" else boxes_reference.reference_ap3d(*given, ious_of)
print(json.dumps([time.perf_counter() - start, value]))
"""


def peer(*given):
    command = [os.environ["PERDURE_PYTORCH3D"], "-c", PEER]
    return json.loads(subprocess.check_output(command, input=json.dumps(given), text=True))


def ap3d(dataset, found):
    labels = dataset.split("val")
    scores = DetectionScores.of(
        frames_of(labels), dataset.classes, labels.boxes, labels.ignored, *found
    )
    return summarize(scores, draws=0)["ap3d"]


def main():
    if "PERDURE_PYTORCH3D" not in os.environ:
        print(
            "Skipped. Make its environment: micromamba create -p DIR -c conda-forge",
            file=sys.stderr,
        )
        print(
            "'pytorch3d=*=cpu*' scipy, and set PERDURE_PYTORCH3D=DIR/bin/python.", file=sys.stderr
        )
        return
    rng = np.random.default_rng(7)
    for count in (100, 316):
        a, b = (random_boxes(rng, count, 0.1) for _ in range(2))
        seconds, theirs = peer("iou", a.tolist(), b.tolist())
        # PyTorch3D takes faces that are nearly parallel as one, and errs there.
        assert np.quantile(np.abs(box_iou(a, b) - theirs), 0.98) < 1e-5 < box_iou(a, b).min()
        ratio(
            f"{count**2:,} overlapping pairs",
            median_seconds(partial(box_iou, a, b)),
            "PyTorch3D",
            seconds,
        )
    for images in (1000, 10_000):
        document, records = random_case(rng, images)
        seconds, theirs = peer("ap3d", document, records)
        with tempfile.TemporaryDirectory() as folder:
            paths = [Path(folder) / name for name in ("truth.json", "found.json")]
            for path, content in zip(paths, (document, records), strict=True):
                path.write_text(json.dumps(content))
            dataset = ClipDataset.open(paths[0])
            found = read_predictions(paths[1], dataset.split("val").images, dataset.classes)
        assert abs(ap3d(dataset, found) - theirs) < 2e-3
        ratio(
            f"AP3D over {images:,} frames",
            median_seconds(partial(ap3d, dataset, found), 3),
            "PyTorch3D",
            seconds,
        )
