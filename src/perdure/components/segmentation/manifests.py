"""Describing the splits of a dataset of scans."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from perdure.components.datasets.cache import PreparedScans
from perdure.components.scans.prepare import Prepared
from perdure.components.task import Manifest
from perdure.core.progress import counted, map_threads, say


def _profile(scan: Prepared, classes: Mapping[int, str]) -> dict[str, float]:
    low, high = np.quantile(scan.cloud.points, [0.01, 0.99], axis=0)
    counts = Counter(classes[label] for label in scan.objects[:, 1].tolist() if label in classes)
    profile = {
        "points": len(scan.superpoints),
        "width": np.hypot(*(high - low)[:2]),
        "height": (high - low)[2],
        "brightness": scan.cloud.colors.mean(),
        "saturation": np.ptp(scan.cloud.colors, axis=1).mean(),
        "objects": len(scan.objects),
    } | {f"objects of class {name}": count for name, count in counts.items()}
    return {name: round(float(value), 4) for name, value in profile.items()}


def describe_splits(scans: PreparedScans, splits: Sequence[str]) -> dict[str, Manifest]:
    """Prepare each scan of these splits that the cache lacks."""
    dataset = scans.dataset

    def describe(path: str) -> dict[str, Any]:
        scan = scans.load(path)
        return {
            "scan": path,
            "digest": scans.digest(path)[:16],
            "points": scan.fingerprint.tolist(),
            "profile": _profile(scan, dataset.classes),
        }

    members = {split: dataset.split(split) for split in splits}
    paths = list({p: 0 for own in members.values() for scene in own.values() for p in scene.scans})
    found = dict(zip(paths, map_threads(describe, paths, "Preparing scans"), strict=True))
    if scans.computed:
        cached = len(paths) - len(scans.computed)
        say(f"Prepared {counted(len(scans.computed), 'scan')}, and took {cached:,} from the cache.")
    return {
        split: Manifest(
            content={
                "classes": list(dataset.classes.items()),
                "scenes": {
                    name: [scene.room, [scans.digest(path) for path in scene.scans]]
                    for name, scene in scenes.items()
                },
                "episodes": [
                    [list(map(scans.digest, episode.scans)), vars(dataset.changes(episode))]
                    for episode in dataset.episodes(split)
                ],
            },
            fingerprints=[
                {"scene": name, "room": scene.room, **found[path]}
                for name, scene in scenes.items()
                for path in scene.scans
            ],
            cached=[scans.entry(path) for scene in scenes.values() for path in scene.scans],
        )
        for split, scenes in members.items()
    }
