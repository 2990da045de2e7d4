"""The 18 NYU40 classes on which 3RScan and ScanNet are scored, and their shared label rules."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from perdure.core.errors import InputError
from perdure.core.records import Scan
from perdure.core.voxels import group_majority

WALL, FLOOR = 1, 2
CLASSES = {
    3: "cabinet",
    4: "bed",
    5: "chair",
    6: "sofa",
    7: "table",
    8: "door",
    9: "window",
    10: "bookshelf",
    11: "picture",
    12: "counter",
    14: "desk",
    16: "curtain",
    24: "refrigerator",
    28: "shower curtain",
    33: "toilet",
    34: "sink",
    36: "bathtub",
    39: "otherfurniture",
}


def with_targets(scan: Scan, instances: np.ndarray, nyu40: np.ndarray) -> Scan:
    """`scan` with its labels. Walls and floors are no objects; other classes become class-less."""
    ids, rows = np.unique(instances, return_inverse=True)
    labels = group_majority(nyu40, rows, len(ids))
    structure = np.isin(labels, [WALL, FLOOR]) & (ids != 0)
    ids = np.where(structure, 0, ids).astype(np.int64)
    labels = labels * (np.isin(labels, list(CLASSES)) & (ids != 0))
    return replace(scan, instances=ids[rows], labels=labels[rows], structures=int(structure.sum()))


def read_key(path: Path, key: str | None = None) -> Any:
    """One entry of a dataset's JSON file, or the whole."""
    try:
        document = json.loads(path.read_bytes())
        return document if key is None else document[key]
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged ({error!r}). Download it again.") from error


def read_segments(path: Path, vertices: int) -> np.ndarray:
    segments = np.asarray(read_key(path, "segIndices"), np.int64)
    if segments.shape != (vertices,):
        raise InputError(
            f"{path} lists {segments.size:,} vertices, but its mesh has {vertices:,}. "
            "Download both again."
        )
    return segments
