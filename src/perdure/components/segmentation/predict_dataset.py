"""Predictions for every scene of a dataset, as files to score or to submit."""

from pathlib import Path
from typing import Any

import numpy as np

from perdure.components.bundle import Bundle
from perdure.components.datasets.base import ScanDataset
from perdure.components.scans.plausibility import Outline
from perdure.components.scans.prepare import prepare_named, usable_points
from perdure.components.segmentation.intake import (
    Placed,
    PredictOptions,
    align_to,
    place_scans,
)
from perdure.components.segmentation.scoring import write_prediction
from perdure.components.segmentation.segmenter import Segmenter
from perdure.core.errors import InputError, blaming
from perdure.core.files import replacing, write_text
from perdure.core.progress import progress_bar
from perdure.core.records import Prediction, Scan


def predict_dataset(
    bundle: Bundle, dataset: ScanDataset, out: Path, options: PredictOptions
) -> dict[str, Any]:
    if options.append or options.rerun:
        raise InputError(
            "--append and --rerun are for single scans. For a dataset, leave them out."
        )
    segmenter, files = Segmenter(bundle, dataset.classes), []
    for name, scene in progress_bar("Segmenting", len(dataset.scenes), dataset.scenes.items()):
        scans = [(str(dataset.root / s), dataset.read(s, labelled=False)) for s in scene.scans]
        if dataset.published:
            placed = [_as_it_is(*scan) for scan in scans]
            for index in range(1, len(placed)):
                if not dataset.is_registered(scene.scans[index]):
                    placed[index] = align_to(placed[0].outline, placed[index], take_best=True)
        else:
            placed = place_scans(scans, options, segmenter.settings.model.voxel_size)
        prepared = [
            prepare_named(each.name, each.scan, segmenter.settings.prepare) for each in placed
        ]
        with blaming(f"Scene {name}"):
            prediction = segmenter(prepared).over_vertices()
        if options.format == "scannet":
            ends = np.cumsum([len(each.scan.points) for each in placed])
            for stage, masks in enumerate(np.split(prediction.masks, ends[:-1], 1)):
                scan = Path(scene.scans[stage]).name if dataset.published else f"{name}_{stage:02d}"
                files.append(out / f"{scan}.txt")
                _write_scannet(files[-1], Prediction(masks, prediction.scores, prediction.labels))
        else:
            files.append(out / f"{name}.npz")
            write_prediction(files[-1], prediction)
    return {"files": list(map(str, files))}


def _as_it_is(name: str, scan: Scan) -> Placed:
    with blaming(name):
        return Placed(name, scan, np.eye(4), Outline.of(scan, usable_points(scan.points)))


def _write_scannet(path: Path, prediction: Prediction) -> None:
    """The benchmark's format: a line for each mask, whose own file has a line for each vertex."""
    lines = []
    for index in np.flatnonzero(prediction.masks.any(1)):
        # The format separates its fields with spaces.
        name = f"predicted_masks/{path.stem.replace(' ', '%20')}_{index:03d}.txt"
        digits = np.full((prediction.masks.shape[1], 2), ord("\n"), np.uint8)
        digits[:, 0] = prediction.masks[index] + ord("0")
        with replacing(path.parent / name) as scratch:
            digits.tofile(scratch)
        lines.append(f"{name} {prediction.labels[index]} {prediction.scores[index]:.6f}\n")
    write_text(path, "".join(lines))
