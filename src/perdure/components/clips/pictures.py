"""Reading colour, depth and instance images."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np
from jaxtyping import Float, Int
from PIL import Image

from perdure.core.errors import InputError

MAX_SIDE = 8192


@contextmanager
def opened(path: Path, content: IO[bytes] | None = None) -> Iterator[Image.Image]:
    """`content` stands in for a file that lies in an archive."""
    try:
        with Image.open(
            content or path, formats=("PNG", "JPEG", "PPM", "BMP", "TIFF", "WEBP")
        ) as image:
            if max(image.size) > MAX_SIDE:
                raise ValueError(f"it is over the limit of {MAX_SIDE} pixels a side")
            yield image
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        cause = "it is missing" if isinstance(error, FileNotFoundError) else error
        raise InputError(f"{path} cannot be read: {cause}. Copy or export it again.") from error


def to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):
        # Pillow would clip 16-bit grey to white.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return image.convert("RGB")


def read_color(path: Path, content: IO[bytes] | None = None) -> Image.Image:
    with opened(path, content) as image:
        return to_rgb(image)


def read_integers(path: Path, content: IO[bytes] | None = None) -> Int[np.ndarray, "h w"]:
    with opened(path, content) as image:
        if len(image.getbands()) > 1:
            raise ValueError("it has colours, where one 16-bit channel is expected")
        return np.asarray(image).astype(np.int32)


def read_depth(path: Path) -> Float[np.ndarray, "h w"]:
    """In metres, from millimetres. 0 is unknown."""
    return read_integers(path).astype(np.float32) / 1000


def nearest(values: np.ndarray, width: int, height: int) -> np.ndarray:
    """A map at another size, without blending."""
    rows, columns = (
        ((np.arange(new) + 0.5) * old / new).astype(int)
        for new, old in zip((height, width), values.shape, strict=True)
    )
    return np.asarray(values[rows][:, columns])


def scaled(intrinsics: np.ndarray, old: tuple[int, int], new: tuple[int, int]) -> np.ndarray:
    return np.asarray(np.diag([new[0] / old[0], new[1] / old[1], 1]) @ intrinsics)
