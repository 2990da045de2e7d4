"""The change report of `predict`, and its alignment, on generated rooms."""

from collections import Counter
from dataclasses import fields, replace

import numpy as np

from benchmarks.commands import demo_model
from benchmarks.models import FOLDER, TASK
from perdure.components.rooms.generate import RoomsConfig, simulate, write_capture
from perdure.components.scans.formats import read_scan
from perdure.components.scans.plausibility import Outline
from perdure.components.segmentation.intake import Placed, align_to
from perdure.core.errors import InputError
from perdure.core.geometry import apply, rigid, rotation
from perdure.core.records import Scan

ROOMS = 80
STATUSES = ("static", "moved", "added", "removed", "not_observed")


def cropped(capture, edge):
    """The capture without what lies beyond `edge` in x, as if the user had stopped there."""
    kept = capture.points[:, 0] < edge
    return replace(capture, **{f.name: getattr(capture, f.name)[kept] for f in fields(capture)[:5]})


def true_statuses(old, new, captures, edge):
    """For each object with 100 points in a scan. One that deformed in place is static."""
    sizes = [Counter(capture.instances.tolist()) for capture in captures]
    statuses = {}
    for i in {i for counts in sizes for i, count in counts.items() if i and count >= 100}:
        if sizes[0][i] and sizes[1][i]:
            statuses[i] = "moved" if i in new.moved else "static"
        elif sizes[0][i]:
            gone = i not in new.pieces or i in new.moved
            statuses[i] = "removed" if gone and old.pieces[i].position[0] < edge else "not_observed"
        else:
            statuses[i] = "added" if i not in old.pieces or i in new.moved else "not_observed"
    return statuses


def report(bundle):
    said, true, right, shifts, turns = Counter(), Counter(), Counter(), [], []
    for seed in range(ROOMS):
        (old, new), captures = simulate(RoomsConfig(), np.random.default_rng([12, seed]))
        edge = 0.15 * old.size[0] if seed % 2 else np.inf
        captures[1] = cropped(captures[1], edge)
        paths = [FOLDER / "changes" / name for name in ("a.ply", "b.ply")]
        for path, capture in zip(paths, captures, strict=True):
            write_capture(path, capture)
        out = FOLDER / "changes" / "out"
        changes = TASK.predict(bundle, paths, out, {})["changes"]
        found = [read_scan(out / path.name).instances for path in paths]
        statuses = true_statuses(old, new, captures, edge)
        true.update(statuses.values())
        for change in changes:
            said[change["status"]] += 1
            views = [
                c.instances[f == change["instance"]] for c, f in zip(captures, found, strict=True)
            ]
            owners = [int(np.bincount(view).argmax()) for view in views if len(view)]
            same = len(set(owners)) == 1 or set(owners) <= set(old.twins)
            if same and statuses.get(owners[0]) == change["status"]:
                right[statuses.pop(owners[0])] += 1
                if change["status"] == "moved" and owners[0] == owners[-1]:
                    before, after = (room.pieces[owners[0]].room_from_piece for room in (old, new))
                    error = np.linalg.inv(after) @ np.array(change["transform"]) @ before
                    shifts.append(np.linalg.norm(error[:3, 3]))
                    turns.append(np.degrees(np.arccos(np.clip(np.trace(error) / 2 - 1, -1, 1))))
    for status in STATUSES:
        precision, recall = (right[status] / max(total[status], 1) for total in (said, true))
        print(f"| {status} | {true[status]} | {precision:.2f} | {recall:.2f} |")
    print(
        f"Motions: median error {np.median(shifts) * 100:.1f} cm and {np.median(turns):.1f} "
        f"degrees; {np.mean(np.array(turns) > 20):.0%} are off by over 20 degrees"
    )


def alignment():
    outcomes = Counter()
    for seed in range(ROOMS // 2):
        rng = np.random.default_rng([13, seed])
        first, second = simulate(RoomsConfig(), rng)[1]
        motion = rigid(rotation(2, rng.uniform(0, 2 * np.pi)), rng.normal(0, 10, 3))
        scan = Scan(apply(motion, second.points), second.colors)
        try:
            fixed = Outline.of(Scan(first.points, first.colors))
            placed = align_to(fixed, Placed("b", scan, np.eye(4), Outline.of(scan)))
            error = np.linalg.norm(placed.scan.points - second.points, axis=1).mean()
            outcomes["within 10 cm" if error < 0.1 else "wrong"] += 1
        except InputError:
            outcomes["refused"] += 1
    print("Alignment:", dict(outcomes))


def main():
    print("status, objects, precision, recall")
    report(demo_model())
    alignment()
