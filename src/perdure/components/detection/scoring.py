"""Scoring a model, or a file of predictions, on a split."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np

from perdure.components.bundle import Bundle
from perdure.components.clips.dataset import ClipDataset, frames_of
from perdure.components.clips.omni3d import Labels, read_predictions
from perdure.components.detection.frames import PreparedFrames
from perdure.core import boxes
from perdure.core.config import Config
from perdure.core.errors import InputError, PerdureError
from perdure.core.progress import progress_bar
from perdure.metrics import DetectionScores
from perdure.metrics.detections import Boxes

if TYPE_CHECKING:
    from perdure.components.detection.detector import Detector
    from perdure.models.detany4d.stream import Step


_NAMELESS = 2**40


class ScoreOptions(Config):
    prompts: Literal["box", "first", "none"] = "box"
    """The true rectangle in every frame, in each object's first frame, or never."""
    hide: tuple[Literal["poses", "intrinsics"], ...] = ()


def _score(
    labels: Labels, dataset: ClipDataset, found: Boxes, scores: np.ndarray, seen: list[int] | None
) -> DetectionScores:
    if labels.ignored.all():
        raise InputError(
            f"Every box in {', '.join(dataset.index)} is one to ignore, so nothing can be scored. "
            "Use labelled data."
        )
    return DetectionScores.of(
        frames_of(labels), dataset.classes, labels.boxes, labels.ignored, found, scores, seen
    )


def score_predictions(path: Path, dataset: ClipDataset, split: str) -> DetectionScores:
    labels = dataset.split(split)
    return _score(labels, dataset, *read_predictions(path, labels.images, dataset.classes), None)


def scored_rows(labels: Labels, frame: int) -> dict[int, int]:
    """The boxes of a frame that are not ignored, by id. One without an id gets its own."""
    rows, ids = labels.rows(range(frame, frame + 1)), labels.boxes.ids
    return {
        int(ids[row]) if ids[row] >= 0 else _NAMELESS + row: row
        for row in range(rows.start, rows.stop)
        if not labels.ignored[row]
    }


def run_clip(
    detector: "Detector", frames: PreparedFrames, span: range, options: ScoreOptions
) -> Iterator[tuple["Step", dict[int, int]]]:
    """Each frame's result, with the true class of each id that was prompted."""
    from perdure.models.detany4d.stream import Prompt, Stream

    labels, classes = frames.labels, dict[int, int]()
    stream = Stream(
        detector.model, follow=options.prompts != "box", discover=options.prompts == "none"
    )
    for frame in span:
        image, prompts = labels.images[frame], {}
        for id_, row in scored_rows(labels, frame).items() if options.prompts != "none" else ():
            if options.prompts == "box" or id_ not in classes:
                rectangle = labels.prompts[row]
                if not boxes.area(rectangle):
                    rectangle = boxes.outline(image.intrinsics, labels.boxes.corners[row])
                prompts[id_], classes[id_] = (
                    Prompt(np.nan_to_num(rectangle)),
                    labels.boxes.labels[row],
                )
        intrinsics = None if "intrinsics" in options.hide else image.intrinsics
        pose = np.linalg.solve(labels.images[span.start].world_from_camera, image.world_from_camera)
        inputs, size = frames.load([image])["inputs"][0], (image.width, image.height)
        yield (
            detector.step(
                stream, inputs, size, intrinsics, None if "poses" in options.hide else pose, prompts
            ),
            classes,
        )


def score_model(
    bundle: Bundle, dataset: ClipDataset, split: str, cache: Path | None, options: ScoreOptions
) -> DetectionScores:
    """A prompted object has its prompt's class, as in DetAny3D. Any other has the model's."""
    from perdure.components.detection.detector import Detector
    from perdure.components.weights import class_keys

    detector, labels = Detector(bundle), dataset.split(split)
    keys = class_keys(dict(bundle.card.classes), dataset.classes)
    if options.prompts == "none" and set(keys) == {None}:
        raise InputError("The model knows none of this dataset's classes. Score it with prompts.")
    frames = PreparedFrames(dataset.root, labels, detector.settings.prepare, cache)
    found, clips = [], labels.clips()
    for span in progress_bar("Scoring", len(clips), clips):
        for frame, (step, prompted) in zip(
            span, run_clip(detector, frames, span, options), strict=True
        ):
            for own in step.detections:
                if (label := prompted.get(own.id, keys[own.label])) is not None:
                    found.append(
                        [frame, label, own.id, own.score, *own.rectangle, *own.in_camera.flat]
                    )
    table = np.reshape(found, (-1, 32))
    if not np.isfinite(table).all():
        raise PerdureError(
            f"The model in {bundle.folder} gives boxes that are not numbers. Train it again."
        )
    rows, classes, ids = table[:, :3].T.astype(int)
    corners = table[:, 8:].reshape(-1, 8, 3)
    trained = detector.model.seen_classes.tolist()
    seen = [key for key, known in zip(keys, trained, strict=True) if known and key is not None]
    detections = Boxes(rows, classes, corners, ids, corners[..., 2].mean(1), table[:, 4:8])
    return _score(labels, dataset, detections, table[:, 3], seen)
