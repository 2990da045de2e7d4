"""What the 3D viewer shows: scans with their true objects, or with a model's."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from perdure.components.bundle import Bundle
from perdure.components.datasets.base import Episode, ScanDataset
from perdure.components.datasets.cache import PreparedScans
from perdure.components.datasets.truth import truth_of
from perdure.components.scans.formats import read_scan
from perdure.components.task import View
from perdure.core.files import read_json
from perdure.core.geometry import transformed
from perdure.core.palette import color_of
from perdure.core.records import Change, Prediction, Scan
from perdure.metrics import count_overlaps
from perdure.metrics.diagnosis import diagnose
from perdure.metrics.matching import MIN_VERTICES, threads_of

MAX_POINTS = 1_000_000
"""Of one scan. A larger one is thinned for display."""
_SHOWN_SCORE = 0.3


def _shown(scans: Sequence[Scan]) -> list[np.ndarray]:
    rows = [np.flatnonzero(np.isfinite(scan.points @ np.ones(3))) for scan in scans]
    return [own[:: -(-len(own) // MAX_POINTS) or 1] for own in rows]


def _labelled(
    names: Sequence[str], scans: Sequence[Scan], ids: np.ndarray, objects: list[dict[str, Any]]
) -> View:
    """`objects` are in the order of `ids`. A point's owner counts them from 1."""
    shown, points, colors, owners = _shown(scans), [], [], []
    origin = np.median(scans[0].points[shown[0][::100]], 0)
    for scan, rows in zip(scans, shown, strict=True):
        assert scan.instances is not None
        points.append((scan.points.take(rows, 0) - origin).astype("f4"))
        owners.append(np.searchsorted(ids, scan.instances[rows], "right"))
        own = np.full((len(rows), 3), 0.7) if scan.colors is None else scan.colors.take(rows, 0)
        colors.append((255 * own).astype("u1"))
        sums = [
            np.bincount(owners[-1], weights, len(ids) + 1)[1:] for weights in (None, *points[-1].T)
        ]
        for entry, (count, *total) in zip(objects, np.transpose(sums), strict=True):
            entry.setdefault("centres", []).append((total / count).tolist() if count else None)
    stages = [{"name": name, "count": len(rows)} for name, rows in zip(names, shown, strict=True)]
    arrays = {"points": points, "colors": colors, "owners": [own.astype("u4") for own in owners]}
    return View(
        {"stages": stages, "objects": objects}, {k: np.concatenate(v) for k, v in arrays.items()}
    )


def show_episode(
    dataset: ScanDataset, episode: Episode, bundle: Bundle | None, cache: Path
) -> View:
    scans = [dataset.read(scan) for scan in episode.scans]
    truth = truth_of(dataset, episode, scans)
    ids = np.setdiff1d(truth.instances, [0])
    if bundle is None:
        nothing = Prediction(np.zeros((0, len(truth.labels)), bool), np.zeros(0), np.zeros(0, int))
        table, objects = count_overlaps(nothing, truth), list[dict[str, Any]]()
        for id_, label, sizes, change in zip(
            ids.tolist(), table.true_labels, table.true_sizes, table.changes, strict=True
        ):
            if not table.listed and not (sizes[0] and sizes[-1]):
                change = Change.ADDED if sizes[-1] else Change.REMOVED
            objects.append(
                {
                    "id": id_,
                    "class": dataset.classes.get(label, "no class"),
                    "change": Change(change).name.lower(),
                    "moved": id_ in truth.moved,
                    "scored": bool(label in dataset.classes and sizes.sum() >= MIN_VERTICES),
                    "color": color_of(len(objects)),
                }
            )
        return _labelled(episode.scans, scans, ids, objects)

    from perdure.components.segmentation.segmenter import Segmenter

    segmenter = Segmenter(bundle, dataset.classes)
    prepared = PreparedScans(dataset, segmenter.settings.prepare, cache)
    prediction = segmenter([prepared.load(scan) for scan in episode.scans]).over_vertices()
    table = count_overlaps(prediction, truth)
    verdicts, threads = diagnose(table), threads_of(table)
    # A prediction has the colour of the object that it follows best.
    ranked = sorted(enumerate(verdicts), key=lambda pair: sum(filter(None, pair[1].ious)))
    follows = {
        v.prediction: int(threads[own, 0]) for own, v in ranked if v.outcome != "not detected"
    }
    owners, objects = np.zeros(len(truth.labels), "u4"), []
    for row in np.argsort(prediction.scores, kind="stable").tolist():
        if row in follows or prediction.scores[row] >= _SHOWN_SCORE:
            objects.append(
                {
                    "class": dataset.classes[prediction.labels[row]],
                    "score": float(prediction.scores[row]),
                    "follows": follows[row] + 1 if row in follows else 0,
                    "color": color_of(follows.get(row, len(ids) + row)),
                }
            )
            owners[prediction.masks[row]] = len(objects)
    starts = np.cumsum([0, *truth.stage_sizes])
    document = {
        "objects": objects,
        "verdicts": [
            {"outcome": v.outcome, "ious": v.ious}
            | {
                "class": None
                if v.prediction is None
                else dataset.classes[prediction.labels[v.prediction]]
            }
            for v in verdicts
        ],
        "trajectories": np.argsort(threads, 0).T.tolist(),
    }
    shown = np.concatenate(
        [rows + start for rows, start in zip(_shown(scans), starts, strict=False)]
    )
    return View(document, {"owners": owners[shown]})


def show_result(folder: Path) -> View:
    """What `perdure predict` wrote, upright and in one frame."""
    from perdure.components.segmentation.history import History

    record, found = History.load(folder).record, read_json(folder / "objects.json")
    names = [scan["file"] for scan in record["scans"]]
    scans = [
        transformed(
            read_scan(folder / Path(scan["file"]).name),
            np.array(record["world_from_first"]) @ scan["first_from_file"],
        )
        for scan in record["scans"]
    ]
    changes = {c["instance"]: c["status"] for c in record["changes"] if c["status"] != "static"}
    moved = {c["instance"] for c in record["changes"] if c["status"] == "moved"}
    objects = [
        {
            "id": entry["instance"],
            "class": entry["class"],
            "change": changes.get(entry["instance"], "static").replace("_", " "),
            "moved": entry["instance"] in moved,
            "color": color_of(entry["instance"]),
        }
        for entry in found
    ]
    return _labelled(names, scans, np.arange(1, len(found) + 1), objects)
