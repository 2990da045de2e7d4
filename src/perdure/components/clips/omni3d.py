"""Omni3D's JSON files, with the fields that turn their images into clips."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Bool, Float
from pydantic_core import from_json

from perdure.core.errors import InputError
from perdure.metrics.detections import Boxes

CLIPS_FORMAT = 1
MAX_BYTES = 4 * 2**30
_IGNORED_NAMES = {"dontcare", "ignore", "void"}
_SPARSE = ("sunrgbd", "objectron")
# The most truncation, the least visibility, and the least height as a share of the image's.
_TRAINING, _TESTING = (0.75, 0.25, 0.05), (0.33333333, 0.33333333, 0.0625)


@dataclass(frozen=True)
class Image:
    id: int
    path: str
    width: int
    height: int
    intrinsics: Float[np.ndarray, "3 3"]
    scene: str
    clip: str
    world_from_camera: Float[np.ndarray, "4 4"]
    depth: str | None = None
    instances: str | None = None
    sparse: bool = False

    def files(self) -> list[str]:
        return [name for name in (self.path, self.depth, self.instances) if name]


@dataclass(frozen=True)
class Labels:
    """Images, clip by clip in time order, and their boxes in the order of the images."""

    images: list[Image]
    boxes: Boxes
    prompts: Float[np.ndarray, "n 4"]
    """The rectangle around what is visible of each object."""
    ignored: Bool[np.ndarray, " n"]
    unlearned: Bool[np.ndarray, " n"]
    """Ignored in training, whose limits are wider."""

    def clips(self) -> list[range]:
        names = [image.clip for image in self.images]
        starts = [row for row, name in enumerate(names) if not row or name != names[row - 1]]
        return list(map(range, starts, [*starts[1:], len(names)]))

    def rows(self, frames: range) -> slice:
        """The boxes of some consecutive images."""
        return slice(*np.searchsorted(self.boxes.frames, [frames.start, frames.stop]).tolist())

    def digest(self, clips: Sequence[range]) -> str:
        """Of the boxes and the cameras of some clips, wherever these stand in the file."""
        rows = np.r_[tuple(map(self.rows, clips))]
        columns = [column[rows] for name, column in vars(self.boxes).items() if name != "frames"]
        columns += [self.prompts[rows], self.ignored[rows], self.unlearned[rows]]
        columns += [self.boxes.frames[self.rows(span)] - span.start for span in clips]
        cameras = [
            [*i.intrinsics.flat, *i.world_from_camera.flat, i.width, i.height, i.sparse]
            for span in clips
            for i in self.images[span.start : span.stop]
        ]
        return hashlib.sha256(
            b"".join(c.tobytes() for c in (*columns, np.array(cameras)))
        ).hexdigest()

    @staticmethod
    def join(parts: Sequence["Labels"]) -> "Labels":
        columns = {
            name: np.concatenate([getattr(part.boxes, name) for part in parts])
            for name in vars(parts[0].boxes)
        }
        starts = np.cumsum([0, *(len(part.images) for part in parts[:-1])])
        columns["frames"] += np.repeat(starts, [len(part.ignored) for part in parts])
        return Labels(
            [image for part in parts for image in part.images],
            Boxes(**columns),
            np.concatenate([part.prompts for part in parts]),
            np.concatenate([part.ignored for part in parts]),
            np.concatenate([part.unlearned for part in parts]),
        )


@contextmanager
def _reading(path: Path, kind: str) -> Iterator[Any]:
    """A JSON file's content. What goes wrong in the block is the file's fault."""
    if not path.is_file():
        raise InputError(f"{path} is not a file. Give {kind}.")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_BYTES >> 30} GB. Split it.")
    try:
        yield from_json(path.read_text("utf-8-sig"))
    except InputError:
        raise
    except (KeyError, ValueError, TypeError, AttributeError, OverflowError) as error:
        cause = f"an entry lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{path} cannot be read: {cause}. Give {kind}.") from error


def _column(records: Sequence[Any], key: str, *shape: int, needed: bool = False) -> np.ndarray:
    """Omni3D writes -1 for what is unavailable, even in place of a list."""
    blank = np.full(shape, -1.0).tolist()
    values = [r[key] if needed else r.get(key) for r in records]
    values = [blank if v is None or v == -1 else v for v in values]
    try:
        return np.array(values, float).reshape(len(values), *shape)
    except ValueError:
        size = " by ".join(map(str, shape)) or "one"
        raise ValueError(f"each {key} must hold {size} numbers") from None


def _rows_of(records: Sequence[Any], images: Sequence[Image]) -> np.ndarray:
    rows = {image.id: row for row, image in enumerate(images)}
    if len(rows) < len(images):
        raise ValueError("two images have the same id")
    for record in (record for record in records if record["image_id"] not in rows):
        raise ValueError(f"no image that is scored has the id {record['image_id']!r}")
    return np.array([rows[record["image_id"]] for record in records], int)


def _ids(records: Sequence[Any]) -> np.ndarray:
    return _column(records, "instance_id").astype(int)


def read_labels(path: Path) -> tuple[Labels, dict[int, str]]:
    """A file's labels, and its classes."""
    with _reading(path, "an Omni3D file with images, annotations and categories") as document:
        info = document.get("info") or {}
        if info.get("clips_format", CLIPS_FORMAT) != CLIPS_FORMAT:
            raise InputError(f"{path} was written by a newer Perdure. Upgrade it.")
        source = f"{path.stem} {info.get('name')} {info.get('source')}".lower()
        images = _images(document["images"], path.stem, any(name in source for name in _SPARSE))
        classes = {int(entry["id"]): str(entry["name"]) for entry in document["categories"]}
        frames = _rows_of(document["annotations"], images)
        order = np.argsort(frames, kind="stable")
        records, frames = [document["annotations"][row] for row in order.tolist()], frames[order]
        labels = _column(records, "category_id", needed=True).astype(int)
        corners = _column(records, "bbox3D_cam", 8, 3, needed=True)
        tight, cut, whole = (_column(records, f"bbox2D_{n}", 4) for n in ("tight", "trunc", "proj"))
        rectangles = np.where((cut == -1).all(1, keepdims=True), whole, cut)
        centres = _column(records, "center_cam", 3)
        depths = np.where((centres == -1).all(1), corners[..., 2].mean(1), centres[:, 2])
        void = [key for key, name in classes.items() if name.lower() in _IGNORED_NAMES]
        faulty = _faulty(records) | (depths > 1e8) | np.isin(labels, void)
        faulty |= (corners == -1).all((1, 2))
        if strays := set(labels[~faulty].tolist()).difference(classes):
            raise ValueError(f"no category has the id {strays.pop()}")
        sizes = np.array([[image.width, image.height] * 2 for image in images])[frames]
        heights = (rectangles[:, 3] - rectangles[:, 1]) / sizes[:, 1]
        truncation, visibility = (_column(records, n) for n in ("truncation", "visibility"))
        ignored, unlearned = (
            faulty
            | ((rectangles != -1).any(1) & ((heights <= lowest) | (heights >= 1.5)))
            | (truncation >= most)
            | ((visibility >= 0) & (visibility <= least))
            for most, least, lowest in (_TESTING, _TRAINING)
        )
        prompts = np.where((tight == -1).all(1, keepdims=True), rectangles, tight).clip(0, sizes)
        if not np.isfinite(corners[~unlearned]).all():
            raise ValueError("a bbox3D_cam holds a value that is not a finite number")
        boxes = Boxes(frames, labels, np.nan_to_num(corners), _ids(records), depths, rectangles)
        kept = {key: name for key, name in sorted(classes.items()) if key not in void}
        return Labels(images, boxes, np.nan_to_num(prompts), ignored, unlearned), kept


def _faulty(records: Sequence[Any]) -> np.ndarray:
    return np.array(
        [
            bool(r.get("behind_camera") not in (None, -1, False))
            or not r.get("valid3D", True)
            or min(r.get("dimensions", [1]) if r.get("dimensions") != -1 else [-1]) <= 0
            or 0 in (r.get("lidar_pts"), r.get("segmentation_pts"))
            or (r.get("depth_error") or 0) > 0.5
            or str(r.get("category_name")).lower() in _IGNORED_NAMES
            for r in records
        ],
        bool,
    )


def _images(entries: Sequence[Any], source: str, sparse: bool) -> list[Image]:
    if not entries:
        raise ValueError("it lists no images")
    intrinsics, poses = _column(entries, "K", 3, 3, needed=True), _column(entries, "pose", 4, 4)
    clips: dict[str, list[tuple[float, Image]]] = {}
    for row, entry in enumerate(entries):
        sequence = entry.get("sequence")
        if sequence is not None and "pose" not in entry:
            raise ValueError(f"image {entry['id']} is in a sequence, but has no pose")
        name = f"{source}/image {entry['id']}" if sequence is None else f"{source}/{sequence}"
        path, depth, instances = (
            entry[key].replace("\\", "/") if entry.get(key) else None
            for key in ("file_path", "depth_path", "instance_path")
        )
        size = int(entry["width"]), int(entry["height"])
        if min(size) <= 0:
            raise ValueError(f"image {entry['id']} has no width or no height")
        pose = poses[row] if "pose" in entry else np.eye(4)
        scene = str(entry.get("scene", name))
        image = Image(
            entry["id"],
            path or "",
            *size,
            intrinsics[row],
            scene,
            name,
            pose,
            depth,
            instances,
            sparse,
        )
        clips.setdefault(name, []).append((float(entry.get("frame", row)), image))
    return [image for own in clips.values() for _, image in sorted(own, key=lambda pair: pair[0])]


def read_predictions(
    path: Path, images: Sequence[Image], classes: Mapping[int, str]
) -> tuple[Boxes, Float[np.ndarray, " n"]]:
    """Omni3D's prediction records, and their scores."""
    kind = "a JSON list of records with image_id, category_id, score and bbox3D"
    with _reading(path, kind) as records:
        if not isinstance(records, list):
            raise ValueError("it is not a list")
        corners = _column(records, "bbox3D", 8, 3, needed=True)
        scores, labels = (_column(records, n, needed=True) for n in ("score", "category_id"))
        unscored = any(record["score"] is None or record["bbox3D"] is None for record in records)
        if unscored or not (np.isfinite(corners).all() and np.isfinite(scores).all()):
            raise ValueError("a score or a corner is not a finite number")
        if records and not np.isin(labels, list(classes)).any():
            raise ValueError("none of its category ids is in the dataset")
        given = np.array(["depth" in record for record in records], bool)
        depths = np.where(given, _column(records, "depth"), corners[..., 2].mean(1))
        rectangles = _column(records, "bbox", 4, needed=any(image.sparse for image in images))
        rectangles[:, 2:] += rectangles[:, :2]
        frames = _rows_of(records, images)
        return Boxes(frames, labels.astype(int), corners, _ids(records), depths, rectangles), scores
