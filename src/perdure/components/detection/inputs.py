"""What a user gives `perdure detect`: frames, cameras and prompts."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import av
import numpy as np
from PIL import Image, ImageOps
from pydantic import NonNegativeInt, PositiveFloat, RootModel, model_validator

from perdure.components.clips.pictures import MAX_SIDE, opened, to_rgb
from perdure.core.config import Config, parse
from perdure.core.errors import InputError
from perdure.core.files import read_json
from perdure.core.geometry import rigid
from perdure.models.detany4d.records import Kind
from perdure.models.detany4d.stream import MAX_OBJECTS, Prompt, camera_matrix

_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp", ".ppm")
_NOT_COLOR = (".depth", ".instance")
_MAX_TEXT = 256 * 2**20


class DetectOptions(Config):
    intrinsics: str | None = None
    poses: Path | None = None
    prompts: Path | None = None
    box: tuple[str, ...] = ()
    point: tuple[str, ...] = ()
    text: tuple[str, ...] = ()
    detector: str | None = None
    only_prompted: bool = False
    fps: PositiveFloat = 10
    rerun: bool = False


class Asked(Config):
    frame: NonNegativeInt = 0
    box: tuple[float, float, float, float] | None = None
    point: tuple[float, float] | None = None
    name: str | None = None

    @model_validator(mode="after")
    def _is_one_shape(self) -> Self:
        if (self.box is None) == (self.point is None):
            raise ValueError("give either a box or a point")
        if self.box and (self.box[0] >= self.box[2] or self.box[1] >= self.box[3]):
            raise ValueError("give a box as x1, y1, x2, y2, from its top left corner")
        return self

    def prompt(self, size: tuple[int, int]) -> Prompt:
        rectangle = np.array(self.box or np.tile(self.point or (), 2), float)
        if (rectangle[:2] > size).any() or (rectangle[2:] < 0).any():
            raise InputError(
                f"The prompt {self.box or self.point} lies outside the frame of {size[0]} by "
                f"{size[1]}. Give it in pixels."
            )
        return Prompt(rectangle.clip(0, size * 2), Kind.BOX if self.box else Kind.POINT, self.name)


@dataclass(frozen=True)
class Video:
    frames: Iterator[Image.Image]
    count: int | None
    fps: float


def open_video(path: Path, fps: float) -> Video:
    if path.is_dir() or path.suffix.lower() in _SUFFIXES:
        files = _numbered(path, _SUFFIXES) if path.is_dir() else [path]
        files = [file for file in files if Path(file.stem).suffix not in _NOT_COLOR]
        if not files:
            raise InputError(f"{path} holds no pictures. Give a folder of JPEG or PNG frames.")
        return Video(map(_picture, files), len(files), fps)
    try:
        # A playlist would otherwise fetch what it names.
        container = av.open(str(path.resolve()), options={"protocol_whitelist": "file"})
        stream = container.streams.video[0]
    except (av.FFmpegError, IndexError) as error:
        cause = getattr(error, "strerror", "it has no pictures")
        raise InputError(
            f"{path} is not a video: {cause}. Give a video or a folder of frames."
        ) from error
    if max(stream.codec_context.width, stream.codec_context.height) > MAX_SIDE:
        raise InputError(f"{path} is over the limit of {MAX_SIDE} pixels a side. Scale it down.")
    stream.codec_context.thread_type = "AUTO"

    def decode() -> Iterator[Image.Image]:
        try:
            with container:
                for frame in container.decode(stream):
                    # Phones store a portrait video on its side.
                    yield Image.fromarray(
                        np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90))
                    )
        except av.FFmpegError as error:
            raise InputError(f"{path} is damaged: {error.strerror}. Export it again.") from error

    return Video(decode(), stream.frames or None, float(stream.average_rate or fps))


def _numbered(folder: Path, suffixes: tuple[str, ...]) -> list[Path]:
    """Files in the order of the numbers in their names, so that 2 comes before 10."""

    def key(path: Path) -> list[float | str]:
        parts = re.split(r"(\d+(?:\.\d+)?)", path.stem.lower())
        return [float(part) if index % 2 else part for index, part in enumerate(parts)]

    return sorted(
        (p for p in folder.iterdir() if p.suffix.lower() in suffixes and p.name[0] != "."), key=key
    )


def _picture(path: Path) -> Image.Image:
    with opened(path) as image:
        return to_rgb(ImageOps.exif_transpose(image))


def _rows(source: Path | str) -> list[list[float]]:
    """The numbers on each line, parted by spaces, commas or brackets. `#` starts a comment."""
    if isinstance(source, Path) and not (source.is_file() and source.stat().st_size < _MAX_TEXT):
        raise InputError(
            f"{source} is not a text file of under {_MAX_TEXT >> 20} MB. Check the path."
        )
    try:
        text = source.read_text("utf-8-sig") if isinstance(source, Path) else source
        lines = (re.findall(r"[^\s,;\[\]]+", line.partition("#")[0]) for line in text.splitlines())
        return [[float(word) for word in line] for line in lines if line]
    except ValueError as error:
        raise InputError(f"{source} must hold only numbers: {error}. Correct it.") from error


def read_intrinsics(given: str) -> np.ndarray:
    rows = _rows(Path(given) if re.search(r"[^\d\s,.eE+-]", given) else given)
    values = np.array([value for row in rows for value in row])
    side = {9: 3, 16: 4}.get(len(values))
    lens = values.reshape(side, side)[[0, 1, 0, 1], [0, 1, 2, 2]] if side else values
    if len(lens) != 4 or not np.isfinite(lens).all() or (lens <= 1).any():
        raise InputError(
            f"{given} is no camera. Give fx,fy,cx,cy in pixels, or a file with the 3 by 3 matrix."
        )
    return camera_matrix(lens)


def read_poses(path: Path) -> np.ndarray:
    """From the camera to the world: matrices of 12 or 16 numbers, or TUM's lines."""
    if path.is_dir():
        rows = [[v for row in _rows(file) for v in row] for file in _numbered(path, (".txt",))]
    else:
        rows = _rows(path)
        if set(map(len, rows)) == {4} and len(rows) % 4 == 0:
            rows = np.reshape(rows, (-1, 16)).tolist()
    poses = []
    for number, row in enumerate(rows, 1):
        pose = np.full((4, 4), np.nan)
        if len(row) == 8 and abs(np.linalg.norm(row[4:]) - 1) < 0.01:
            from scipy.spatial.transform import Rotation

            pose = rigid(Rotation.from_quat(row[4:]).as_matrix(), np.array(row[1:4]))
        elif len(row) in (12, 16):
            pose = np.reshape([*row, 0, 0, 0, 1][:16], (4, 4))
        turn = pose[:3, :3]
        sound = np.isfinite(pose).all() and np.allclose(pose[3], [0, 0, 0, 1])
        if not (
            sound and np.allclose(turn @ turn.T, np.eye(3), atol=0.01) and np.linalg.det(turn) > 0
        ):
            raise InputError(
                f"Pose {number} in {path} is not a rigid motion. Give row-major matrices of 12 or "
                "16 numbers, or `time tx ty tz qx qy qz qw`, for each frame."
            )
        poses.append(pose)
    return np.reshape(poses, (-1, 4, 4))


def read_prompts(options: DetectOptions) -> list[Asked]:
    asked = [
        parse(Asked, {kind: [value for row in _rows(text) for value in row]}, f"--{kind} {text}")
        for kind in ("box", "point")
        for text in getattr(options, kind)
    ]
    if options.prompts is not None:
        if not options.prompts.is_file():
            raise InputError(f"{options.prompts} is not a file. Check the path.")
        asked += parse(RootModel[list[Asked]], read_json(options.prompts), options.prompts).root
    if len(asked) > MAX_OBJECTS:
        raise InputError(f"There are over {MAX_OBJECTS} prompts, which is the limit. Give fewer.")
    if options.only_prompted and not asked and not options.text:
        raise InputError("--only-prompted needs a prompt. Add --box, --point, --prompts or --text.")
    return asked
