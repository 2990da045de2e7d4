"""Frames as the network takes them, kept on disk under the digest of their files."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import numpy as np
from PIL.Image import Image as Picture
from PIL.Image import Resampling

from perdure.components.clips.omni3d import Image, Labels
from perdure.components.clips.pictures import nearest, read_color, read_depth, read_integers
from perdure.components.provenance import source_digest
from perdure.core.files import file_digest, inside, replacing, value_digest
from perdure.models.detany4d.config import FINE, FramesConfig

FRAME_CODE = (
    "components/clips/pictures.py",
    "components/detection/frames.py",
    "models/detany4d/foundation.py",
)
UNKNOWN = -1
_CHUNK = 16


def extent_of(size: tuple[int, int], config: FramesConfig) -> tuple[int, int]:
    """The size at which a picture lies in the top left of the padded frame."""
    factor = min(config.width / size[0], config.height / size[1])
    width, height = (max(round(side * factor / FINE), 1) * FINE for side in size)
    return width, height


def lens_of(intrinsics: np.ndarray, size: tuple[int, int], config: FramesConfig) -> np.ndarray:
    """fx, fy, cx and cy in the padded frame."""
    return np.asarray(intrinsics[[0, 1, 0, 1], [0, 1, 2, 2]] * zoom_of(size, config))


def zoom_of(size: tuple[int, int], config: FramesConfig) -> np.ndarray:
    """What takes a rectangle from a picture to the padded frame."""
    return np.tile(np.divide(extent_of(size, config), size), 2)


def encode(picture: Picture, config: FramesConfig) -> np.ndarray:
    """Bytes of RGB, or the frozen encoders' features."""
    width, height = extent_of(picture.size, config)
    padded = np.full((config.height, config.width, 3), 128, np.uint8)
    padded[:height, :width] = np.asarray(
        picture.resize((width, height), Resampling.BILINEAR, reducing_gap=3)
    )
    if config.sam is None:
        return padded.transpose(2, 0, 1)
    import torch

    from perdure.models.detany4d.foundation import foundation

    return foundation(config)(torch.from_numpy(padded).permute(2, 0, 1)[None] / 255)[0].numpy()


def as_floats(inputs: np.ndarray) -> np.ndarray:
    return inputs * np.float32(1 / 255) if inputs.dtype == np.uint8 else inputs.astype(np.float32)


class PreparedFrames:
    """Pictures are stored in chunks, each within one scene. Without a folder nothing is kept."""

    def __init__(
        self, root: Path, labels: Labels, config: FramesConfig, folder: Path | None
    ) -> None:
        self.root, self.labels, self.config, self._folder = root, labels, config, folder
        scenes: dict[str, dict[tuple[str, ...], Image]] = {}
        for image in labels.images:
            scenes.setdefault(image.scene, {}).setdefault(tuple(image.files()), image)
        distinct = [list(own.values()) for own in scenes.values()]
        self.chunks = [own[i : i + _CHUNK] for own in distinct for i in range(0, len(own), _CHUNK)]
        self._places = {
            tuple(image.files()): (number, row)
            for number, chunk in enumerate(self.chunks)
            for row, image in enumerate(chunk)
        }
        self._digests: dict[int, list[list[str]]] = {}

    @cached_property
    def _recipe(self) -> str:
        return value_digest([self.config.model_dump(mode="json"), source_digest(FRAME_CODE)])[:16]

    def digests(self, chunk: int) -> list[list[str]]:
        """Of the files of each picture, the colours first."""
        if chunk not in self._digests:
            self._digests[chunk] = [
                [file_digest(inside(self.root, name))[:20] for name in image.files()]
                for image in self.chunks[chunk]
            ]
        return self._digests[chunk]

    def entry(self, chunk: int) -> str:
        kinds = [[bool(image.depth), bool(image.instances)] for image in self.chunks[chunk]]
        return f"{self._recipe}/{value_digest([self.digests(chunk), kinds])[:32]}.npy"

    def chunk(self, number: int) -> np.ndarray:
        """A record for each picture, with `inputs`, `depth` and `owners`."""
        path = None if self._folder is None else self._folder / self.entry(number)
        if path is not None:
            with suppress(FileNotFoundError, EOFError, ValueError):
                return np.asarray(np.load(path, mmap_mode="r"))
        records = np.stack([self._prepare(image) for image in self.chunks[number]])
        if path is not None:
            with replacing(path) as scratch:
                np.save(scratch, records)
        return records

    def load(self, images: Sequence[Image]) -> np.ndarray:
        if self._folder is None:
            return np.stack([self._prepare(image) for image in images])
        places = [self._places[tuple(image.files())] for image in images]
        chunks = {number: self.chunk(number) for number in {number for number, _ in places}}
        return np.concatenate([chunks[number][row : row + 1] for number, row in places])

    def _prepare(self, image: Image) -> np.ndarray:
        picture = read_color(inside(self.root, image.path))
        inputs, small = (
            encode(picture, self.config),
            (self.config.height // FINE, self.config.width // FINE),
        )
        fields = [
            ("inputs", inputs.dtype, inputs.shape),
            ("depth", "f4", small),
            ("owners", "i4", small),
        ]
        record = np.zeros((), fields)
        record["inputs"], record["owners"] = inputs, 0 if image.instances else UNKNOWN
        width, height = (side // FINE for side in extent_of(picture.size, self.config))
        for name, file, read in (
            ("depth", image.depth, read_depth),
            ("owners", image.instances, read_integers),
        ):
            if file:
                record[name][:height, :width] = nearest(
                    read(inside(self.root, file)), width, height
                )
        return record
