"""What the clip viewer shows: frames with their true boxes, or a model's boxes."""

import io
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from perdure.components.bundle import Bundle
from perdure.components.clips.dataset import ClipDataset
from perdure.components.clips.pictures import read_color
from perdure.components.detection.frames import PreparedFrames
from perdure.components.detection.scoring import ScoreOptions, run_clip, scored_rows
from perdure.components.task import View
from perdure.core.boxes import EDGES, moved
from perdure.core.files import inside
from perdure.core.palette import color_of
from perdure.metrics import box_iou
from perdure.metrics.jitter import variation

MAX_FRAMES, _SIDE = 300, 640


def show_clip(
    dataset: ClipDataset, split: str, name: str, bundle: Bundle | None, cache: Path
) -> View:
    labels = dataset.split(split)
    span = next(own for own in labels.clips() if labels.images[own.start].clip == name)[:MAX_FRAMES]
    images, truth = labels.images[span.start : span.stop], labels.boxes
    poses = np.linalg.inv(images[0].world_from_camera) @ [i.world_from_camera for i in images]
    true = [scored_rows(labels, frame) for frame in span]
    names = {id_: dataset.classes[truth.labels[row]] for own in true for id_, row in own.items()}
    ranks = {id_: rank for rank, id_ in enumerate(names)}
    frames: list[dict[str, Any]] = [{} for _ in span]
    arrays = {}
    if bundle is None:
        found = [{id_: truth.corners[row] for id_, row in own.items()} for own in true]
        for number, (frame, image) in enumerate(zip(frames, images, strict=True)):
            picture, content = read_color(inside(dataset.root, image.path)), io.BytesIO()
            picture.thumbnail((_SIDE, _SIDE))
            picture.save(content, "JPEG", quality=88)
            arrays[str(number)] = np.frombuffer(content.getvalue(), "u1")
            frame |= {
                "size": [image.width, image.height],
                "intrinsics": image.intrinsics.tolist(),
                "pose": poses[number].tolist(),
            }
    else:
        from perdure.components.detection.detector import Detector

        detector = Detector(bundle)
        prepared = PreparedFrames(dataset.root, labels, detector.settings.prepare, cache)
        steps = run_clip(detector, prepared, span, ScoreOptions())
        found = [{d.id: d.in_camera for d in step.detections} for step, _ in steps]
    trails, ious = defaultdict(list), defaultdict(list)
    for frame, pose, own, rows in zip(frames, poses, found, true, strict=True):
        frame["boxes"] = []
        for id_, corners in own.items():
            trails[id_].append(moved(pose, corners))
            ious[id_].append(box_iou(corners[None], truth.corners[rows[id_], None]).item())
            frame["boxes"].append(
                {
                    "id": id_,
                    "camera": corners.round(4).tolist(),
                    "world": trails[id_][-1].round(4).tolist(),
                }
            )
    objects = [
        {"id": id_, "class": names[id_], "color": color_of(ranks[id_]), "iou": np.mean(ious[id_])}
        | {"jitter": variation(np.array(trail))[0] if len(trail) > 1 else None}
        for id_, trail in sorted(trails.items())
    ]
    return View({"frames": frames, "objects": objects, "edges": EDGES.tolist()}, arrays)
