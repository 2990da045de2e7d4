"""Describing the splits of a dataset of clips."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from perdure.components.detection.frames import PreparedFrames
from perdure.components.task import Manifest
from perdure.core.files import value_digest
from perdure.core.progress import progress_bar


def describe_split(frames: PreparedFrames, classes: Mapping[int, str]) -> Manifest:
    """Prepare each picture that the cache lacks."""
    labels, pictures, levels = frames.labels, dict[str, list[list[str]]](), dict[str, float]()
    for number, chunk in enumerate(
        progress_bar("Preparing frames", len(frames.chunks), frames.chunks)
    ):
        pictures.setdefault(chunk[0].scene, []).extend(frames.digests(number))
        levels.setdefault(
            chunk[0].scene, float(frames.chunk(number)["inputs"][0].mean(dtype=float))
        )
    spans: dict[str, list[range]] = {}
    for span in labels.clips():
        spans.setdefault(labels.images[span.start].scene, []).append(span)
    fingerprints = []
    for scene, own in spans.items():
        images = [labels.images[row] for span in own for row in span]
        rows = np.r_[tuple(labels.rows(span) for span in own)]
        content = labels.digest(own)
        order = np.unique([image.path for image in images], return_inverse=True)[1].tolist()
        kept = rows[~labels.unlearned[rows]]
        counts = Counter(classes[label] for label in labels.boxes.labels[kept].tolist())
        profile = {
            "mean input": levels.get(scene, 0),
            "focal length over width": np.mean([i.intrinsics[0, 0] / i.width for i in images]),
            "objects in a frame": len(kept) / len(images),
            "depth of objects": labels.boxes.depths[kept].sum() / max(len(kept), 1),
        } | {f"objects of class {name}": count / len(images) for name, count in counts.items()}
        fingerprints.append(
            {
                "scene": scene,
                "digest": value_digest([content, pictures[scene], order, list(map(len, own))])[:16],
                "pictures": [files[0] for files in pictures[scene]],
                "profile": {name: round(float(value), 4) for name, value in profile.items()},
            }
        )
    scenes = [[item["scene"], item["digest"]] for item in fingerprints]
    cached = [frames.entry(number) for number in range(len(frames.chunks))]
    return Manifest({"classes": list(classes.items()), "scenes": scenes}, fingerprints, cached)


def shared_scenes(trained_on: Sequence[Any], held_out: Sequence[Any]) -> list[str]:
    """Scenes with the name of a trained one, or with over a tenth of their pictures in one."""
    names = {item["scene"] for item in trained_on}
    known = {picture for item in trained_on for picture in item["pictures"]}
    return [
        f"scene {item['scene']}"
        for item in held_out
        if item["scene"] in names
        or 10 * len(known.intersection(item["pictures"])) > len(item["pictures"])
    ]
