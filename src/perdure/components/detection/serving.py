"""Detecting in a table of frames, for MLflow's `pyfunc` and its server."""

import base64
import binascii
import io
import json
from pathlib import Path
from typing import Any

import numpy as np
from PIL.Image import Image

from perdure.components.clips.pictures import read_color
from perdure.components.detection.detect import follow, records
from perdure.components.detection.detector import Detector
from perdure.components.detection.inputs import DetectOptions
from perdure.core.errors import InputError
from perdure.models.detany4d.stream import camera_matrix


def detect_table(detector: Detector, table: Any) -> dict[str, list[str]]:
    """Each row is a frame of one clip, and gets its boxes as JSON."""
    table = table.rename(columns=lambda name: str(name).lower())
    if "image" not in table or table.empty:
        raise InputError(
            "Give a table with a row for each frame, and its file in base64 as `image`."
        )
    lens = ["fx", "fy", "cx", "cy"]
    intrinsics = camera_matrix(table[lens].to_numpy(float)[0]) if set(lens) <= set(table) else None
    poses = np.reshape(table["pose"].tolist(), (-1, 4, 4)) if "pose" in table else None
    pictures = map(_decoded, range(len(table)), table["image"])
    steps = follow(detector, pictures, DetectOptions(), [], intrinsics, poses)
    return {"boxes": [json.dumps(records(step, detector.names)) for _, step in steps]}


def _decoded(row: int, text: str) -> Image:
    try:
        return read_color(Path(f"row {row}"), io.BytesIO(base64.b64decode(text)))
    except (binascii.Error, TypeError) as error:
        raise InputError(f"The image in row {row} is not base64. Encode its file so.") from error
