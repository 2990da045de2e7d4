"""How often the heuristic checks flag a pair of scans, sound or damaged on purpose.

It uses generated rooms, and also the scan folder that PERDURE_BENCHMARK_DATA names.
"""

import os
import tempfile
from collections import Counter
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np

from perdure.components.datasets.base import Episode
from perdure.components.datasets.inspection import measure_geometry
from perdure.components.datasets.layouts import open_scans
from perdure.components.datasets.rules import GEOMETRY
from perdure.components.datasets.truth import infer_moved
from perdure.components.rooms.generate import RoomsConfig, generate_rooms
from perdure.components.scans.plausibility import Outline
from perdure.core.geometry import rotation


def about_centre(points, turn):
    return (points - points.mean(0)) @ turn.T + points.mean(0)


# The rule that should fire, whether both scans or only the later are damaged, and the damage.
DAMAGE = {
    "sound": (None, True, lambda p: p),
    "in centimetres": ("units", True, lambda p: p * 100),
    "y up": ("up_axis", True, lambda p: p @ rotation(0, -np.pi / 2).T),
    "upside down": ("up_axis", True, lambda p: p @ rotation(0, np.pi).T),
    "shifted by 10% of its width": (
        "misregistered",
        False,
        lambda p: p + [0.1, 0, 0] * np.ptp(p, 0),
    ),
    "shifted by 30%": ("misregistered", False, lambda p: p + [0.3, 0, 0] * np.ptp(p, 0)),
    "turned by 20 degrees": ("misregistered", False, lambda p: about_centre(p, rotation(2, 0.35))),
    "turned by 90 degrees": ("misregistered", False, lambda p: about_centre(p, rotation(2, 1.57))),
}


def report(title, dataset):
    flagged, motion, pairs = Counter(), Counter(), 0
    for name, scene in dataset.scenes.items():
        listed = dataset.changes(Episode(name, name, scene.scans))
        for first, second in pairwise(map(dataset.read, scene.scans)):
            pairs += 1
            for kind, (expected, both, damage) in DAMAGE.items():
                scans = [
                    replace(first, points=damage(first.points)) if both else first,
                    replace(second, points=damage(second.points)),
                ]
                for suffix in ("", " (unlabelled)"):
                    scans = [replace(scan, instances=None) if suffix else scan for scan in scans]
                    rows = measure_geometry(dict(zip("ab", map(Outline.of, scans), strict=True)))
                    fired = {rule.name for rule in GEOMETRY for row in rows if rule.fails(row)}
                    flagged[kind + suffix] += expected in fired if expected else bool(fired)
            if listed.moved is not None and len(scene.scans) == 2:
                ids = [first.instances, second.instances]
                inferred = infer_moved([first.points, second.points], ids)
                for id_ in set(np.intersect1d(*ids)) - {0, *listed.deformed}:
                    motion[id_ in listed.moved, id_ in inferred] += 1
    print(f"{title}, {pairs} pairs: " + ", ".join(f"{k} {n}" for k, n in flagged.items()))
    for moved in (True, False) if motion else ():
        total = motion[moved, True] + motion[moved, False]
        print(f"  inferred as moved: {motion[moved, True]} of {total} with moved={moved}")


def main():
    with tempfile.TemporaryDirectory() as folder:
        generate_rooms(Path(folder), RoomsConfig(seed=7, train=0, val=100))
        report("Generated rooms", open_scans(Path(folder)))
    if path := os.environ.get("PERDURE_BENCHMARK_DATA"):
        report(path, open_scans(Path(path)))
