"""What is measured of clips, and what is expected of the measurements."""

from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from perdure.components.clips.dataset import ClipDataset
from perdure.components.clips.labelling import within
from perdure.components.clips.omni3d import Image, Labels
from perdure.components.clips.pictures import nearest, read_color, read_depth, read_integers, scaled
from perdure.components.measurements import measure_parts
from perdure.components.validation import Inspection, Rule, Suite
from perdure.core import boxes
from perdure.core.errors import InputError
from perdure.core.files import file_digest, stamp

MAX_CLIP, MAX_BOXES = 10_000, 1000
_PROBED_SIDE = 96

_CLIP_RULES = (
    Rule(
        "unreadable",
        "Every image can be read, and has its listed size.",
        "unreadable",
        lambda r: r["_unreadable"],
        high=0,
    ),
    Rule(
        "intrinsics",
        "K is a pinhole's, with its centre in the image and a field of view of 5 to 150 degrees.",
        "odd_intrinsics",
        lambda r: (
            f"in {r['clip']}, K does not fit its image. Give [[fx,0,cx],[0,fy,cy],[0,0,1]] in the "
            "pixels of the image as it is stored."
        ),
        high=0,
        waivable=True,
    ),
    Rule(
        "poses",
        "Each pose is a rotation and a shift.",
        "pose_error",
        lambda r: (
            f"a pose of {r['clip']} is not rigid. Give row-major 4 by 4 matrices without scale or "
            "mirroring."
        ),
        high=1e-3,
    ),
    Rule(
        "boxes",
        "Each box has flat faces, in Omni3D's order of corners.",
        "malformed_boxes",
        lambda r: (
            f"{r['malformed_boxes']} boxes of {r['clip']} are not boxes. List their corners in "
            "Omni3D's order."
        ),
        high=0,
    ),
    Rule(
        "identities",
        "No frame has one instance id twice.",
        "repeated_ids",
        lambda r: f"a frame of {r['clip']} has one instance_id twice. Give each object its own.",
        high=0,
    ),
    Rule(
        "size",
        f"A clip has at most {MAX_CLIP:,} frames, and a frame at most {MAX_BOXES:,} boxes.",
        "oversized",
        lambda r: (
            f"{r['clip']} has over {MAX_CLIP:,} frames, or over {MAX_BOXES:,} boxes in one. Cut "
            "it up."
        ),
        high=0,
    ),
    Rule(
        "depth_units",
        "Depth maps agree with the depth of the boxes.",
        "depth_ratio",
        lambda r: (
            f"the depth maps of {r['clip']} are {r['depth_ratio']:.3g} times as deep as its "
            "boxes. Store depth in millimetres and boxes in metres."
        ),
        low=0.33,
        high=3,
        waivable=True,
    ),
    Rule(
        "projection",
        "Boxes project onto their objects.",
        "boxes_on_objects",
        lambda r: (
            f"only {r['boxes_on_objects']:.0%} of the boxes of {r['clip']} lie on their objects. "
            "Check K, and that boxes are in the camera's frame, with x right, y down and z "
            "forward."
        ),
        low=0.5,
        waivable=True,
    ),
    Rule(
        "drift",
        "Under the poses, most objects stay in place.",
        "drift",
        lambda r: (
            f"the objects of {r['clip']} hold still only if its poses are inverted. Give poses "
            "from the camera to the world."
        ),
        high=0,
        waivable=True,
    ),
)
_SPLIT_RULES = (
    Rule(
        "leak", "No scene and no picture is in two splits.", "leaks", lambda r: r["_leak"], high=0
    ),
)
_DATASET_RULES = (
    Rule(
        "splits",
        "Training has boxes to learn, and validation boxes to score.",
        "lacking",
        lambda r: (
            f"{r['_root']} has no usable box in {r['_lacking']}. Add a train.json and a val.json "
            "with labelled clips."
        ),
        high=0,
    ),
)


def inspect_clips(dataset: ClipDataset, for_training: bool, record: Path | None) -> Inspection:
    def identity(clip: tuple[str, Labels, range]) -> Any:
        split, labels, span = clip
        images = labels.images[span.start : span.stop]
        roles = [(image.path, image.depth, image.instances) for image in images]
        files = []
        with suppress(InputError):  # A name that leads outside is reported when it is read.
            files = [stamp(dataset.locate(name)) for image in images for name in image.files()]
        return split, images[0].scene, images[0].clip, labels.digest([span]), roles, files

    clips = [
        (split, labels, span) for split, labels in dataset.splits.items() for span in labels.clips()
    ]
    rows = measure_parts(
        clips, lambda clip: _measure(dataset, *clip), identity, "Checking clips", record
    )
    lacking = [
        split
        for split in ("train", "val") * for_training
        if split not in dataset.splits or dataset.splits[split].unlearned.all()
    ]
    whole = {"lacking": len(lacking), "_lacking": " and ".join(lacking), "_root": dataset.root}
    totals = {
        "scenes": len({row["scene"] for row in rows}),
        "clips": len(rows),
        "frames": sum(len(labels.images) for labels in dataset.splits.values()),
        "instances": sum(len(labels.ignored) for labels in dataset.splits.values()),
    }
    suites = [
        Suite("clips", rows, _CLIP_RULES),
        Suite("scenes", _leaks(rows), _SPLIT_RULES),
        Suite("dataset", [whole], _DATASET_RULES),
    ]
    return Inspection(suites, totals, dataset.notes)


def _leaks(clips: list[dict[str, Any]]) -> list[dict[str, Any]]:
    first: dict[str, dict[str, Any]] = {}
    scenes = {clip["scene"]: {"scene": clip["scene"], "leaks": 0} for clip in clips}
    for clip in clips:
        for mark in (f"scene {clip['scene']}", *clip["_pictures"]):
            if (other := first.setdefault(mark, clip))["split"] != clip["split"]:
                cause = (
                    "it is also"
                    if other["scene"] == clip["scene"]
                    else f"it shares a picture with scene {other['scene']}, which is"
                )
                leak = (
                    f"{cause} in {other['split']}, not only in {clip['split']}. Keep each scene "
                    "in one split."
                )
                scenes[clip["scene"]] |= {"leaks": 1, "_leak": leak}
    return list(scenes.values())


def _measure(dataset: ClipDataset, split: str, labels: Labels, span: range) -> dict[str, Any]:
    images, rows = labels.images[span.start : span.stop], labels.rows(span)
    kept = rows.start + np.flatnonzero(~labels.unlearned[rows])
    frames, ids = labels.boxes.frames[kept] - span.start, labels.boxes.ids[kept]
    corners, poses = labels.boxes.corners[kept], np.array([i.world_from_camera for i in images])
    turns = poses[:, :3, :3]
    errors = [
        turns @ turns.swapaxes(1, 2) - np.eye(3),
        np.linalg.det(turns) - 1,
        poses[:, 3] - [0, 0, 0, 1],
        0 * poses,
    ]
    pose_error = float(
        np.nan_to_num([np.abs(error).max() for error in errors], nan=1, posinf=1).max()
    )
    odd = sum(not _is_pinhole(image) for image in images)
    faults, pictures, ratios, fits = [], [], list[float](), list[bool]()
    for frame, image in enumerate(images):
        own = kept[frames == frame]
        try:
            depth, owners = _read(dataset, image)
            # Blank frames are alike by chance.
            pictures += [file_digest(dataset.locate(image.path))] * bool(len(own))
        except InputError as error:
            faults.append(str(error))
            continue
        if _is_pinhole(image):
            _probe(image, labels, own, depth, owners, ratios, fits)
    named = Counter(zip(frames[ids >= 0].tolist(), ids[ids >= 0].tolist(), strict=True))
    return {
        "scene": images[0].scene,
        "clip": images[0].clip,
        "split": split,
        "frames": len(images),
        "unreadable": len(faults),
        "odd_intrinsics": odd,
        "pose_error": pose_error,
        "malformed_boxes": int((~boxes.is_box(corners)).sum()),
        "repeated_ids": sum(count > 1 for count in named.values()),
        "oversized": int(
            len(images) > MAX_CLIP or np.bincount(frames, minlength=1).max() > MAX_BOXES
        ),
        "depth_ratio": float(np.median(ratios or [1])),
        "boxes_on_objects": float(np.mean(fits or [True])),
        "drift": int(pose_error < 1e-3 and _is_inverted(poses, frames, ids, corners.mean(1))),
        "_unreadable": faults[0] if faults else "",
        "_pictures": pictures,
    }


def _is_pinhole(image: Image) -> bool:
    (fx, _, cx), (lower, fy, cy), last = image.intrinsics.tolist()
    widths = all(0.13 < focal / max(image.width, image.height) < 11.5 for focal in (fx, fy))
    centred = 0.1 < cx / image.width < 0.9 and 0.1 < cy / image.height < 0.9
    return bool(
        widths
        and centred
        and lower == 0
        and last == [0, 0, 1]
        and np.isfinite(image.intrinsics).all()
    )


def _read(dataset: ClipDataset, image: Image) -> tuple[np.ndarray | None, np.ndarray | None]:
    path = dataset.locate(image.path)
    if (size := read_color(path).size) != (image.width, image.height):
        raise InputError(
            f"{path} is {size[0]} by {size[1]}, but is listed as {image.width} by "
            f"{image.height}. List its size, and scale K to it."
        )
    factor = min(_PROBED_SIDE / max(size), 1)
    small = max(round(size[0] * factor), 1), max(round(size[1] * factor), 1)
    return (
        nearest(read_depth(dataset.locate(image.depth)), *small) if image.depth else None,
        nearest(read_integers(dataset.locate(image.instances)), *small)
        if image.instances
        else None,
    )


def _probe(
    image: Image,
    labels: Labels,
    rows: np.ndarray,
    depth: np.ndarray | None,
    owners: np.ndarray | None,
    ratios: list[float],
    fits: list[bool],
) -> None:
    """Add each box's depth in the map over its own, and whether it covers what shows of it."""
    corners, rectangles = labels.boxes.corners[rows], labels.prompts[rows]
    outlines = np.nan_to_num(boxes.outline(image.intrinsics, corners))
    covered = boxes.shared_area(outlines, rectangles) >= 0.5 * boxes.area(rectangles)
    if depth is not None:
        size = depth.shape[1], depth.shape[0]
        lens = scaled(image.intrinsics, (image.width, image.height), size)
        points = boxes.rays(lens, *size) * depth[..., None]
        spans = (rectangles * np.tile(np.divide(size, (image.width, image.height)), 2)).astype(int)
        for index, (left, top, right, bottom) in enumerate(spans):
            own = points[top : bottom + 1, left : right + 1]
            if masked := owners is not None and labels.boxes.ids[rows[index]] >= 0:
                own = points[owners == labels.boxes.ids[rows[index]]]
            if len(own := own[own[..., 2] > 0]):
                ratios.append(float(np.median(own[:, 2]) / corners[index, :, 2].mean()))
                if masked and 0.33 < ratios[-1] < 3:
                    sides = np.linalg.norm(boxes.halves_of(corners[index]), axis=1)
                    outside = (np.abs(within(corners[index], own)) - 1) * sides
                    covered[index] &= np.median(outside.max(1)) < 0.25 * sides.max()
    fits += covered.tolist()


def _is_inverted(
    poses: np.ndarray, frames: np.ndarray, ids: np.ndarray, centres: np.ndarray
) -> bool:
    order = np.lexsort((frames, ids))
    same = (np.diff(ids[order]) == 0) & (ids[order][1:] >= 0)
    if same.sum() < 3:
        return False
    given, inverted = (
        np.median(
            np.linalg.norm(
                np.diff(boxes.moved(p[frames], centres[:, None])[order, 0], axis=0), axis=1
            )[same]
        )
        for p in (poses, np.linalg.inv(poses))
    )
    return bool(given > 0.02 and inverted < given / 4)
