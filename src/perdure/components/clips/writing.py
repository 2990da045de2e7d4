"""Recording sources, and writing their clips as Omni3D files."""

from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from pydantic_core import to_json

from perdure.components.clips.labelling import View, annotate, clip_spans, look
from perdure.components.clips.omni3d import CLIPS_FORMAT
from perdure.components.clips.sources import ClipsConfig, Source
from perdure.core.errors import InputError, blaming
from perdure.core.files import replacing
from perdure.core.progress import map_threads

_LARGEST = 2**16 - 1
_Frame = tuple[dict[str, Any], list[dict[str, Any]]]


def write_clips(folder: Path, sources: list[Source], config: ClipsConfig) -> dict[str, int]:
    """Gives the number of frames in each split."""

    def record(source: Source) -> list[_Frame]:
        with blaming(source.name):
            return _record(folder, source, config)

    splits: dict[str, list[_Frame]] = {}
    for source, frames in zip(sources, map_threads(record, sources, "Recording"), strict=True):
        if frames:
            splits.setdefault(source.split, []).extend(frames)
    names = {a["category_name"] for own in splits.values() for _, boxes in own for a in boxes}
    if not names:
        raise InputError("No frame shows an object. Check that frames and labels are both there.")
    keys = {name: key for key, name in enumerate(sorted(names), 1)}
    image_id = box_id = 0
    for split, frames in splits.items():
        for image, annotations in frames:
            image["id"] = image_id = image_id + 1
            for annotation in annotations:
                box_id += 1
                category = keys[annotation["category_name"]]
                annotation |= {
                    "id": box_id,
                    "image_id": image_id,
                    "category_id": category,
                    "dataset_id": 0,
                }
        document = {
            "info": {
                "id": 0,
                "name": "Perdure clips",
                "split": split,
                "clips_format": CLIPS_FORMAT,
            },
            "categories": [{"id": key, "name": name} for name, key in keys.items()],
            "images": [image for image, _ in frames],
            "annotations": [annotation for _, own in frames for annotation in own],
        }
        with replacing(folder / f"{split}.json") as scratch:
            scratch.write_bytes(to_json(document))
    return {split: len(frames) for split, frames in splits.items()}


def _record(folder: Path, source: Source, config: ClipsConfig) -> list[_Frame]:
    frames = []
    (folder / source.name).mkdir(parents=True, exist_ok=True)
    for take, (things, views) in enumerate(source.record()):
        seen, files = [], []
        for number, view in enumerate(views):
            files.append(_save(folder, f"{source.name}/{take}-{number:05d}", view))
            seen.append(look(view, things, config))
        for span in clip_spans(len(seen), config):
            first_from_world = np.linalg.inv(seen[span.start].world_from_camera)
            clip = annotate(seen[span.start : span.stop], things, config)
            for number, annotations in zip(span, clip, strict=True):
                image = {
                    "dataset_id": 0,
                    **dict(zip(("width", "height"), seen[number].size, strict=True)),
                    **files[number],
                    "K": seen[number].intrinsics.round(4).tolist(),
                    "src_90_rotate": 0,
                    "src_flagged": False,
                    "scene": source.scene,
                    "sequence": f"{source.name}/{take}-{span.start:05d}",
                    "frame": number - span.start,
                    "pose": (first_from_world @ seen[number].world_from_camera).round(7).tolist(),
                }
                frames.append((image, annotations))
    return frames


def _save(folder: Path, stem: str, view: View) -> dict[str, str]:
    if not 0 <= view.instances.min() <= view.instances.max() <= _LARGEST:
        raise InputError(f"an instance id is not between 0 and {_LARGEST}. Renumber the objects.")
    millimetres = (view.depth * 1000).round()
    contents = {
        "file_path": (f"{stem}.jpg", view.color),
        "depth_path": (
            f"{stem}.depth.png",
            np.where(millimetres > _LARGEST, 0, millimetres).astype("u2"),
        ),
        "instance_path": (f"{stem}.instance.png", view.instances.astype("u2")),
    }
    for name, pixels in contents.values():
        Image.fromarray(pixels).save(folder / name, quality=92, compress_level=1)
    return {key: name for key, (name, _) in contents.items()}
