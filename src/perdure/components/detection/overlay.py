"""A video of the frames with their boxes drawn in."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from perdure.components.clips.pictures import scaled
from perdure.core import boxes
from perdure.core.palette import color_of
from perdure.models.detany4d.stream import Step

_NARROWEST, _WIDEST = 640, 1280
Draw = Callable[[Image.Image, Step, Sequence[str]], None]


@contextmanager
def overlay(path: Path, size: tuple[int, int], fps: float) -> Iterator[Draw]:
    """Gives a function that adds a frame, with a name for each of its detections."""
    factor = np.clip(max(size), _NARROWEST, _WIDEST) / max(size)
    width, height = (max(round(side * factor / 2), 1) * 2 for side in size)
    font = ImageFont.load_default(14)
    with av.open(str(path), "w", "mp4") as container:
        rate = Fraction(fps).limit_denominator(1001)
        stream = container.add_stream("h264", rate, {"preset": "ultrafast", "crf": "26"})
        codec = stream.codec_context
        codec.width, codec.height, codec.pix_fmt = width, height, "yuv420p"

        def draw(picture: Image.Image, step: Step, names: Sequence[str]) -> None:
            lens = scaled(step.intrinsics, picture.size, (width, height))
            picture = picture.resize((width, height), Image.Resampling.BILINEAR)
            pen = ImageDraw.Draw(picture)
            for found, name in zip(step.detections, names, strict=True):
                edges = boxes.project(lens, boxes.visible_edges(found.in_camera))
                edges = edges[np.isfinite(edges).all((1, 2))].clip(-1e5, 1e5)
                for edge in edges:
                    pen.line(edge.ravel().tolist(), color_of(found.id), 2)
                if len(edges):
                    corner = edges.reshape(-1, 2).min(0).clip(0, (width - 60, height - 16))
                    pen.text(
                        corner.tolist(),
                        f"{found.id} {name}",
                        "white",
                        font,
                        stroke_width=2,
                        stroke_fill="black",
                    )
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.asarray(picture))))

        yield draw
        container.mux(stream.encode())
