"""Measuring a dataset of rescans, for the rules to judge."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, computed_field

from perdure.components.datasets import rules
from perdure.components.datasets.base import Episode, ScanDataset
from perdure.components.measurements import measure_parts
from perdure.components.scans.fingerprint import Fingerprint, find_copies, fingerprint
from perdure.components.scans.plausibility import Outline, Registration, floor_scores, registration
from perdure.components.scans.prepare import MIN_POINTS
from perdure.components.validation import Inspection, Row, Suite
from perdure.core.errors import InputError
from perdure.core.files import stamp
from perdure.core.records import Scan
from perdure.metrics.matching import MIN_VERTICES

_MAX_EXTENT, _MAX_SPACING = 100.0, 0.25
_NAMED = 3
_PUBLISHED_ODDITIES = ["units", "up_axis", "misregistered", "class_change", "mixed_twins"]


class _Findings(BaseModel):
    """What one scene's scans showed."""

    files: list[dict[str, Any]] = []
    geometry: list[dict[str, Any]] = []
    fingerprints: dict[str, list[float]] = {}
    colorless: list[str] = []
    totals: Counter[str] = Counter()
    objects: list[tuple[int, int, int, str]] = []
    """An instance, a label, how many vertices have both, and in which scan."""

    @computed_field
    def unreadable(self) -> bool:
        return any(row["unreadable"] for row in self.files)


def inspect_dataset(
    dataset: ScanDataset, for_training: bool, record: Path | None = None
) -> Inspection:
    def identity(name: str) -> Any:
        scene = dataset.scenes[name]
        scans = [(scan, dataset.scan_context(scan)) for scan in scene.scans]
        files = [(n, stamp(dataset.locate(n))) for s in scene.scans for n in dataset.scan_files(s)]
        return name, scene.split, list(dataset.classes), dataset.is_published(name), scans, files

    def measure(name: str) -> dict[str, Any]:
        return _inspect_scene(dataset, name).model_dump()

    names = list(dataset.scenes)
    measured = measure_parts(names, measure, identity, "Checking scenes", record)
    results = list(map(_Findings.model_validate, measured))
    found = dict(zip(names, results, strict=True))
    leaks = _leaks(dataset, found)
    totals = {"scenes": len(names)} | {
        name: sum(findings.totals[name] for findings in results)
        for name in ("scans", "points", "instances", "colored_scans")
    }
    suites = [
        Suite("files", [row for findings in results for row in findings.files], rules.FILES),
        Suite("geometry", [row for each in results for row in each.geometry], rules.GEOMETRY),
        Suite("scenes", [_scene_row(dataset, n, found[n], leaks[n]) for n in names], rules.SCENES),
        Suite("splits", _split_rows(dataset, found, for_training), rules.SPLITS),
    ]
    notes = list(dataset.notes)
    if bare := [path for findings in results for path in findings.colorless]:
        notes.append(
            f"{len(bare):,} of {totals['scans']:,} scans are colourless, such as {bare[0]}."
        )
    return Inspection(suites, totals, notes)


def measure_geometry(outlines: dict[str, Outline]) -> list[dict[str, Any]]:
    """A row for each scan of a sequence, with the columns of `rules.GEOMETRY`."""
    rows = []
    earlier = None
    for name, outline in outlines.items():
        oversize = max(outline.extent / _MAX_EXTENT, outline.spacing / _MAX_SPACING)
        scores = floor_scores(outline)
        upright = scores.pop("+z")
        up = max(scores, key=scores.__getitem__)
        fit = Registration(1.0) if earlier is None else registration(outlines[earlier], outline)
        rows.append(
            {
                "scan": name,
                "extent": outline.extent,
                "spacing": outline.spacing,
                "oversize": oversize,
                "sideways": scores[up] / upright,
                "overlap": fit.overlap,
                "gain": fit.gain if fit.overlap >= rules.MIN_OVERLAP else 0.0,
                "_up": up,
                "_shift": fit.shift,
                "_earlier": earlier,
            }
        )
        earlier = name
    return rows


def _about(dataset: ScanDataset, name: str) -> dict[str, Any]:
    return {"scene": name, "_excused": _PUBLISHED_ODDITIES * dataset.is_published(name)}


def _inspect_scene(dataset: ScanDataset, name: str) -> _Findings:
    scene, findings, outlines = dataset.scenes[name], _Findings(), {}
    for path in scene.scans:
        findings.totals["scans"] += 1
        row: dict[str, Any] = {"scene": name, "scan": path}
        row |= {rule.column: rule.low or 0 for rule in rules.FILES}
        findings.files.append(row)
        try:
            scan = dataset.read(path)
        except InputError as error:
            row |= {"unreadable": 1, "_error": str(error)}
            continue
        finite = np.isfinite(scan.points).all(1)
        unknown = _count_labels(scan, path, findings).difference([0, *dataset.classes])
        row |= {
            "points": len(finite),
            "labels_missing": int(
                scene.split != "test" and (scan.instances is None or scan.labels is None)
            ),
            "non_finite": int((~finite).sum()),
            "unknown_labels": len(unknown),
            "_first_non_finite": int(finite.argmin()),
            "_unknown": ", ".join(map(str, sorted(unknown)[:10])),
        }
        findings.totals.update(points=len(finite), colored_scans=int(scan.colors is not None))
        findings.colorless += [path] * (scan.colors is None)
        if finite.sum() >= MIN_POINTS:
            points = scan.points.compress(finite, 0)
            findings.fingerprints[path] = fingerprint(points).tolist()
            if dataset.is_registered(path):
                outlines[path] = Outline.of(scan, finite)
    findings.geometry = [_about(dataset, name) | row for row in measure_geometry(outlines)]
    return findings


def _count_labels(scan: Scan, path: str, findings: _Findings) -> set[int]:
    """Add the scan's objects to `findings`, and give the labels that it uses."""
    if scan.instances is None:
        return set()
    ids, rows = np.unique(scan.instances, return_inverse=True)
    findings.totals["instances"] += int(np.count_nonzero(ids)) + scan.structures
    if scan.labels is None:
        return set()
    labels, columns = np.unique(scan.labels, return_inverse=True)
    for cell, size in zip(
        *np.unique(rows * len(labels) + columns, return_counts=True), strict=True
    ):
        if instance := int(ids[cell // len(labels)]):
            findings.objects.append((instance, int(labels[cell % len(labels)]), int(size), path))
    return set(labels.tolist())


def _scene_row(dataset: ScanDataset, name: str, findings: _Findings, leaks: Sequence[str]) -> Row:
    labels: defaultdict[int, dict[int, str]] = defaultdict(dict)
    for instance, label, _, path in findings.objects:
        class_name = dataset.classes.get(label, f"label {label}")
        labels[instance].setdefault(label, f"{class_name} in {path}")
    changes = [
        f"instance {instance} is {' and '.join(list(seen.values())[:_NAMED])}"
        for instance, seen in labels.items()
        if len(seen) > 1
    ]
    mixed = [
        str(list(group))
        for group in dataset.changes(Episode(name, name, dataset.scenes[name].scans)).ambiguous
        if len({next(iter(labels[member])) for member in group if member in labels}) > 1
    ]
    row = _about(dataset, name) | {"split": dataset.scenes[name].split}
    for column, items in (("class_changes", changes), ("mixed_groups", mixed), ("leaks", leaks)):
        row |= {column: len(items), f"_{column}": "; ".join(items[:_NAMED])}
    return row


def _leaks(dataset: ScanDataset, found: dict[str, _Findings]) -> dict[str, list[str]]:
    """For each scene, what it shares with a scene of an earlier split."""
    leaks: dict[str, list[str]] = {name: [] for name in found}
    known: list[tuple[str, str, Fingerprint]] = []
    rooms: dict[str, str] = {}

    def described(name: str) -> str:
        return f"scene {name} ({dataset.scenes[name].split})"

    for split in ("train", "val", "test"):
        names = [name for name in found if dataset.scenes[name].split == split]
        scans = [(name, *item) for name in names for item in found[name].fingerprints.items()]
        copies = find_copies([scan[2] for scan in known], [scan[2] for scan in scans])
        for (name, path, _), originals in zip(scans, copies, strict=True):
            for other, other_path, _ in (known[index] for index in originals):
                leaks[name].append(
                    f"{path} in {described(name)} is the same scan as {other_path} in "
                    f"{described(other)}"
                )
        for name in (name for name in names if dataset.room(name) in rooms):
            room = dataset.room(name)
            leaks[name].append(
                f"{described(name)} and {described(rooms[room])} are both room {room}"
            )
        known += scans
        rooms |= {dataset.room(name): name for name in names}
    return leaks


def _split_rows(dataset: ScanDataset, found: dict[str, _Findings], for_training: bool) -> list[Row]:
    present = {scene.split for scene in dataset.scenes.values()}
    # Part of a published dataset can be checked on its own, whichever split it falls in.
    meant_for_training = for_training or ("train" in present and not dataset.published)
    needed = ("train", "val") if meant_for_training else present & {"val"}
    rows: list[Row] = []
    for split in needed:
        scenes = [name for name in found if dataset.scenes[name].split == split]
        sizes: Counter[tuple[str, int, int]] = Counter()
        for name in scenes:
            for instance, label, size, _ in found[name].objects:
                sizes[name, instance, label] += size * (label in dataset.classes)
        objects = sum(size >= MIN_VERTICES for size in sizes.values())
        lacking = int(bool(scenes) and not objects)
        rows.append(
            {"split": split, "scenes": len(scenes), "objects": objects, "lacks_objects": lacking}
        )
    return rows
