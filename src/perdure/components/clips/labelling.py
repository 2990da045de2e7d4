"""From a recording and its objects' global boxes to each frame's boxes: the paper's section 3."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float, Int, UInt8
from pydantic import Field, PositiveFloat, PositiveInt

from perdure.core import boxes
from perdure.core.config import Config

_THINNEST = 0.02
_COVERED, _HIDDEN_EDGE = 0.8, 0.15
_BACKGROUND = ("wall", "floor", "ceiling", "void", "unknown", "unlabeled", "background")


class LabelConfig(Config):
    length: int = Field(10, ge=1, le=1000)
    stride: PositiveInt = 5
    """The frames between the starts of two clips."""
    background: tuple[str, ...] = _BACKGROUND
    max_depth: PositiveFloat = 10.0
    min_share: float = Field(0.002, ge=0, lt=1)
    """Of a frame's pixels, which must show an object."""
    max_hidden_corners: int = Field(5, ge=0, le=8)
    grow: bool = True


@dataclass(frozen=True)
class View:
    color: UInt8[np.ndarray, "h w 3"]
    depth: Float[np.ndarray, "h w"]
    instances: Int[np.ndarray, "h w"]
    intrinsics: Float[np.ndarray, "3 3"]
    world_from_camera: Float[np.ndarray, "4 4"]


@dataclass(frozen=True)
class Thing:
    name: str
    corners: boxes.Corners
    """Its global box, in the world."""


@dataclass(frozen=True)
class Sighting:
    """What one frame shows of one object."""

    pixels: int
    rectangle: list[int]
    low: Float[np.ndarray, "3"]
    high: Float[np.ndarray, "3"]
    """The span of its visible points along the axes of its box, from -1 to 1."""
    whole: bool
    """Neither the frame's edge nor another object cuts its outline."""
    usable: bool
    """It passed the filters."""


@dataclass(frozen=True)
class Seen:
    """A frame without its pixels."""

    size: tuple[int, int]
    intrinsics: Float[np.ndarray, "3 3"]
    world_from_camera: Float[np.ndarray, "4 4"]
    sightings: dict[int, Sighting]


def points_of(depth: np.ndarray, intrinsics: np.ndarray, pose: np.ndarray) -> np.ndarray:
    """Where each pixel lies in the world."""
    return boxes.moved(pose, boxes.rays(intrinsics, *depth.shape[::-1]) * depth[..., None])


def within(corners: boxes.Corners, points: np.ndarray) -> np.ndarray:
    """Points along the axes of a box, whose faces are at -1 and 1."""
    return np.asarray((points - corners.mean(0)) @ np.linalg.pinv(boxes.halves_of(corners)))


def look(view: View, things: Mapping[int, Thing], config: LabelConfig) -> Seen:
    height, width = view.depth.shape
    points = points_of(view.depth, view.intrinsics, view.world_from_camera)
    edges, cuts = _outlines(view)
    camera_from_world, sightings = np.linalg.inv(view.world_from_camera), {}
    for id_ in sorted(things.keys() & set(np.flatnonzero(edges).tolist())):
        rows, columns = np.nonzero((view.instances == id_) & (view.depth > 0))
        if things[id_].name.lower() in config.background or not len(rows):
            continue
        # A stray pixel at an edge has the depth of what lies behind.
        local = within(things[id_].corners, points[rows, columns])
        local = local[(np.abs(local) < 1.2).all(1)].clip(-1, 1)
        if not len(local):
            continue
        corners = boxes.moved(camera_from_world, things[id_].corners)
        sightings[id_] = Sighting(
            len(rows),
            [int(columns.min()), int(rows.min()), int(columns.max()) + 1, int(rows.max()) + 1],
            local.min(0),
            local.max(0),
            bool(cuts[id_] <= _HIDDEN_EDGE * edges[id_]),
            bool(0 < corners[:, 2].mean() <= config.max_depth)
            and len(rows) >= config.min_share * width * height
            and _hidden_corners(view, corners) <= config.max_hidden_corners,
        )
    return Seen((width, height), view.intrinsics, view.world_from_camera, sightings)


def _outlines(view: View) -> tuple[np.ndarray, np.ndarray]:
    """By instance: the length of its outline, and how much of that something nearer makes."""
    ids, depth = np.pad(view.instances, 1, constant_values=-1), np.pad(view.depth, 1)
    edges, cuts = np.zeros((2, ids.max() + 1))
    for rows, columns in ((0, 1), (2, 1), (1, 0), (1, 2)):
        there = np.s_[rows : rows + len(view.depth), columns : columns + view.depth.shape[1]]
        differs = ids[there] != view.instances
        nearer = (depth[there] > 0) & (depth[there] < 0.92 * view.depth)
        edges += np.bincount(view.instances[differs], minlength=len(edges))
        cuts += np.bincount(view.instances[differs & nearer], minlength=len(edges))
        cuts[view.instances[ids[there] < 0]] = np.inf
    return edges, cuts


def _hidden_corners(view: View, corners: boxes.Corners) -> int:
    front = corners[corners[:, 2] > boxes.NEAR]
    pixels = np.floor(boxes.project(view.intrinsics, front)).astype(int)
    shown = ((pixels >= 0) & (pixels < view.depth.shape[::-1])).all(1)
    surface = view.depth[pixels[shown, 1], pixels[shown, 0]]
    return int(((surface > 0) & (front[shown, 2] > 1.05 * surface)).sum())


def clip_spans(frames: int, config: LabelConfig) -> list[range]:
    """The last clip ends with the recording, so that no frame is lost."""
    last = max(frames - config.length, 0)
    starts = dict.fromkeys([*range(0, last, config.stride), last])
    return [range(start, min(start + config.length, frames)) for start in starts] if frames else []


def annotate(
    clip: Sequence[Seen], things: Mapping[int, Thing], config: LabelConfig
) -> Iterator[list[dict[str, Any]]]:
    """Each frame's annotations. A box holds what the clip has shown, until that is all of it."""
    spans: dict[int, tuple[np.ndarray, np.ndarray]] = {}
    for seen in clip:
        annotations, camera_from_world = [], np.linalg.inv(seen.world_from_camera)
        for id_, sighting in seen.sightings.items():
            low, high = spans.get(id_, (sighting.low, sighting.high))
            low, high = np.minimum(low, sighting.low), np.maximum(high, sighting.high)
            complete = (sighting.whole and sighting.usable) or (high - low).min() >= 2 * _COVERED
            if complete or not config.grow:
                low, high = -np.ones(3), np.ones(3)
            spans[id_] = low, high
            whole = boxes.moved(camera_from_world, things[id_].corners)
            halves = boxes.halves_of(whole)
            thinnest = np.minimum(_THINNEST / 2 / np.linalg.norm(halves, axis=1), 1)
            shares = np.maximum((high - low) / 2, thinnest)
            centre = whole.mean(0) + ((low + high) / 2).clip(shares - 1, 1 - shares) @ halves
            record = _record(centre, halves * shares[:, None], seen, sighting)
            annotations.append({"instance_id": id_, "category_name": things[id_].name} | record)
        yield annotations


def _record(centre: np.ndarray, halves: np.ndarray, seen: Seen, own: Sighting) -> dict[str, Any]:
    corners, sizes = boxes.corners_of(centre, halves), 2 * np.linalg.norm(halves, axis=1)
    projected = np.nan_to_num(boxes.outline(seen.intrinsics, corners), nan=-1)
    return {
        # An object that fails a filter stays as one to ignore, so that finding it is no error.
        "valid3D": own.usable,
        "bbox2D_tight": own.rectangle,
        "bbox2D_proj": projected.round(1).tolist(),
        "bbox2D_trunc": projected.clip(0, seen.size * 2).round(1).tolist(),
        "bbox3D_cam": corners.round(5).tolist(),
        "center_cam": centre.round(5).tolist(),
        "dimensions": sizes[::-1].round(5).tolist(),
        "R_cam": (2 * halves.T / sizes).round(6).tolist(),
        "behind_camera": bool((corners[:, 2] <= 0).any()),
        "segmentation_pts": own.pixels,
        **dict.fromkeys(("visibility", "truncation", "lidar_pts", "depth_error"), -1),
    }
