"""Segmenting a table of points, for MLflow's `pyfunc` and its server."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from perdure.components.datasets.base import MAX_SCANS_A_SCENE
from perdure.components.scans.ply import scan_of
from perdure.components.scans.ply_file import make_ply
from perdure.components.scans.prepare import in_one_frame, prepare_named
from perdure.components.segmentation.intake import PredictOptions, place_scans, same_colors
from perdure.components.segmentation.segmenter import Segmenter
from perdure.core.errors import InputError


def segment_table(segmenter: Segmenter, keys: Sequence[int], table: Any) -> dict[str, np.ndarray]:
    """Each row's object. Rows are vertices as in a PLY file, and `scan` orders their scans."""
    table = table.rename(columns=lambda name: str(name).lower()).select_dtypes("number")
    if not {"x", "y", "z"} <= set(table) or table.empty:
        raise InputError("Give a table of points with numbers in the columns x, y and z.")
    stages = table.pop("scan").to_numpy() if "scan" in table else np.zeros(len(table))
    rows = {f"scan {stage:g}": np.flatnonzero(stages == stage) for stage in np.unique(stages)[:99]}
    if len(rows) > MAX_SCANS_A_SCENE or not np.isfinite(stages).all():
        raise InputError(f"The column scan must number at most {MAX_SCANS_A_SCENE} scans.")
    # PLY has no 64-bit integers, which is what JSON's become.
    table = table.astype(dict.fromkeys(table.select_dtypes("int64"), float))
    scans = [
        (
            name,
            scan_of(
                make_ply({c: table[c].to_numpy()[own] for c in table}), Path(name), labelled=False
            ),
        )
        for name, own in rows.items()
    ]
    placed = place_scans(scans, PredictOptions(), segmenter.settings.model.voxel_size)
    prepared = [
        prepare_named(name, scan, segmenter.settings.prepare)
        for name, scan in zip(rows, same_colors(placed), strict=True)
    ]
    instances = np.zeros(len(table), np.int32)
    steps = segmenter.method.follow(in_one_frame(prepared))
    for (memory, _), scan, own in zip(steps, prepared, rows.values(), strict=True):
        instances[own] = np.append(memory.last.owners, 0)[scan.superpoints]
    return {
        "instance": instances,
        "label": np.append(0, np.array(keys)[memory.labels])[instances],
        "score": np.append(0, memory.scores)[instances],
    }
