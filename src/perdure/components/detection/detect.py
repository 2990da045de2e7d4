"""`perdure detect`: 3D boxes with lasting ids, streamed from a video."""

import json
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from PIL.Image import Image

from perdure.components.bundle import Bundle
from perdure.components.detection.detector import Detector
from perdure.components.detection.frames import encode
from perdure.components.detection.inputs import (
    Asked,
    DetectOptions,
    open_video,
    read_intrinsics,
    read_poses,
    read_prompts,
)
from perdure.components.detection.overlay import overlay
from perdure.components.detection.words import WordFinder
from perdure.core import boxes
from perdure.core.errors import InputError
from perdure.core.files import replacing, require_empty, write_json
from perdure.core.progress import progress_bar
from perdure.models.detany4d.stream import Step, Stream

DETECTIONS_FORMAT = 1


def follow(
    detector: Detector,
    pictures: Iterable[Image],
    options: DetectOptions,
    asked: Sequence[Asked],
    intrinsics: np.ndarray | None,
    poses: np.ndarray | None,
) -> Iterator[tuple[Image, Step]]:
    """Prompts get the ids from 1 up, in their order. The world is that of the poses, if any."""
    text = detector.settings.text
    text = text.model_copy(update={"detector": options.detector or text.detector})
    finder = WordFinder(text, options.text) if options.text else None
    discover = finder is not None or not options.only_prompted
    stream, number = (
        Stream(detector.model, follow=True, discover=discover, first_id=len(asked) + 1),
        -1,
    )
    for number, picture in enumerate(pictures):
        if poses is not None and number == len(poses):
            raise InputError(f"There are only {len(poses)} poses. Give one for each frame.")
        if intrinsics is not None and (intrinsics[:2, 2] >= picture.size).any():
            raise InputError(
                f"The intrinsics' centre lies outside frame {number}. Scale them to its "
                f"{picture.width} by {picture.height} pixels."
            )
        prompts = {i: a.prompt(picture.size) for i, a in enumerate(asked, 1) if a.frame == number}
        proposals = None if finder is None else [] if number % text.every else finder(picture)
        # Far from the origin, 32 bits would round the camera's motion away.
        pose = None if poses is None else np.linalg.solve(poses[0], poses[number])
        inputs = encode(picture, detector.settings.prepare)
        step = detector.step(stream, inputs, picture.size, intrinsics, pose, prompts, proposals)
        if poses is not None:
            placed = [
                replace(d, in_world=boxes.moved(poses[number], d.in_camera))
                for d in step.detections
            ]
            step = Step(placed, step.intrinsics, poses[number])
        yield picture, step
    if poses is not None and len(poses) > number + 1:
        raise InputError(
            f"There are {len(poses)} poses for {number + 1} frames. Give one for each."
        )
    for late in (a for a in asked if a.frame > number):
        raise InputError(
            f"A prompt is for frame {late.frame}, but the last is {number}. Count from 0."
        )


def records(step: Step, names: Sequence[str]) -> list[dict[str, Any]]:
    return [
        {
            "id": found.id,
            "class": found.name or names[found.label],
            "score": round(found.score, 4),
            "rectangle": found.rectangle.round(1).tolist(),
            "corners_camera": found.in_camera.round(4).tolist(),
            "corners_world": found.in_world.round(4).tolist(),
        }
        for found in step.detections
    ]


def detect(bundle: Bundle, path: Path, out: Path, options: DetectOptions) -> dict[str, Any]:
    require_empty(out)
    asked, video = read_prompts(options), open_video(path, options.fps)
    intrinsics = None if options.intrinsics is None else read_intrinsics(options.intrinsics)
    poses = None if options.poses is None else read_poses(options.poses)
    if poses is not None and path.is_dir() and len(poses) != video.count:
        raise InputError(
            f"{options.poses} has {len(poses)} poses for {video.count} frames. Give one for each."
        )
    if (first := next(video.frames, None)) is None:
        raise InputError(f"{path} has no frames. Export it again.")
    detector, objects, start = Detector(bundle), dict[int, dict[str, Any]](), time.perf_counter()
    steps = follow(detector, chain([first], video.frames), options, asked, intrinsics, poses)
    with ExitStack() as stack:
        lines = stack.enter_context(stack.enter_context(replacing(out / "boxes.jsonl")).open("w"))
        movie = stack.enter_context(replacing(out / "overlay.mp4"))
        sinks = [stack.enter_context(overlay(movie, first.size, video.fps))]
        if options.rerun:
            from perdure.components.detection.recording import recording

            sinks.append(
                stack.enter_context(
                    recording(stack.enter_context(replacing(out / "recording.rrd")))
                )
            )
        for number, (picture, step) in enumerate(
            progress_bar("Detecting", video.count or 0, steps, unit="frame")
        ):
            found = records(step, detector.names)
            camera = {
                "intrinsics": step.intrinsics.tolist(),
                "world_from_camera": step.world_from_camera.tolist(),
            }
            print(
                json.dumps({"frame": number, **camera, "boxes": found}, allow_nan=False), file=lines
            )
            for sink in sinks:
                sink(picture, step, [box["class"] for box in found])
            for box in found:
                entry = objects.setdefault(box["id"], {"first_frame": number, "frames": 0})
                entry |= {key: box[key] for key in ("id", "class", "score", "corners_world")}
                entry |= {"last_frame": number, "frames": entry["frames"] + 1}
    summary = {
        "format": DETECTIONS_FORMAT,
        "frames": number + 1,
        "estimated": [
            n for n, given in (("intrinsics", intrinsics), ("poses", poses)) if given is None
        ],
        "tracks": list(objects.values()),
    }
    write_json(out / "objects.json", summary)
    speed = (number + 1) / (time.perf_counter() - start)
    return summary | {"frames_a_second": speed, "files": sorted(map(str, out.iterdir()))}
