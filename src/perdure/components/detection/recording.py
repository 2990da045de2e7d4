"""A stream's frames, cameras and boxes as a Rerun recording."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import numpy as np
from PIL.Image import Image

from perdure.components.detection.overlay import Draw
from perdure.components.rerun_files import rerun_file
from perdure.core.boxes import EDGES
from perdure.core.palette import color_of
from perdure.models.detany4d.stream import Step


@contextmanager
def recording(path: Path) -> Iterator[Draw]:
    with rerun_file(path) as (rr, stream):
        numbers = count()

        def add(picture: Image, step: Step, names: Sequence[str]) -> None:
            stream.set_time("frame", sequence=next(numbers))
            pose = step.world_from_camera
            stream.log("camera", rr.Transform3D(translation=pose[:3, 3], mat3x3=pose[:3, :3]))
            stream.log(
                "camera/image",
                rr.Pinhole(image_from_camera=step.intrinsics, resolution=picture.size),
            )
            stream.log("camera/image", rr.Image(np.asarray(picture)).compress(85))
            for found, name in zip(step.detections, names, strict=True):
                edges = rr.LineStrips3D(found.in_world[EDGES], colors=color_of(found.id))
                stream.log(["objects", f"{found.id} {name}"], edges)

        yield add
