"""Segmenting users' scans, and writing the objects back into them."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from plyfile import PlyData

from perdure.components.bundle import Bundle
from perdure.components.datasets.base import MAX_SCANS_A_SCENE
from perdure.components.scans.formats import load_scan_file
from perdure.components.scans.plausibility import Outline
from perdure.components.scans.ply import plain_name, scan_of, vertex_table
from perdure.components.scans.ply_file import make_ply, write_ply
from perdure.components.scans.prepare import prepare_named
from perdure.components.segmentation import history as saved
from perdure.components.segmentation.changes import ObjectChange, changes_csv, find_changes
from perdure.components.segmentation.history import History
from perdure.components.segmentation.intake import PredictOptions, place_scans, same_colors
from perdure.components.segmentation.segmenter import Segmenter
from perdure.core.errors import InputError, blaming
from perdure.core.files import value_digest, write_json, write_text
from perdure.core.geometry import apply, rigid
from perdure.core.progress import progress_bar
from perdure.core.records import Scan
from perdure.models.rescene4d.memory import Memory


def predict_scans(
    bundle: Bundle, paths: Sequence[Path], out: Path, options: PredictOptions
) -> dict[str, Any]:
    if len(paths) > MAX_SCANS_A_SCENE:
        raise InputError(
            f"{len(paths)} scans are over the limit of {MAX_SCANS_A_SCENE} at once. Add the rest "
            "with --append."
        )
    model = value_digest(bundle.card.digests)
    past = History.load(out) if options.append else None
    record: dict[str, Any] = {
        "model": model,
        "colored": True,
        "scans": [],
        "sightings": [],
        "changes": [],
    }
    earlier = []
    if past is not None:
        record = past.record
        if record["model"] != model:
            raise InputError(
                f"{out} was made by another model. Give that model, or predict all the scans again."
            )
        options = options.model_copy(
            update={k: getattr(options, k) or record[k] for k in ("units", "up")}
        )
        earlier = [past.first, Outline.of(Scan(past.memory.last.points + past.origin))]
    names = _output_names(paths, [scan["file"] for scan in record["scans"]], out)

    segmenter = Segmenter(bundle)
    plys = [load_scan_file(path) for path in paths]
    scans = [(str(p), scan_of(ply, p, labelled=False)) for ply, p in zip(plys, paths, strict=True)]
    placed = place_scans(scans, options, segmenter.settings.model.voxel_size, earlier)
    if past is not None and record["colored"] and any(p.scan.colors is None for p in placed):
        raise InputError(
            f"The scans in {out} have colour, and a new one has none. Predict all at once."
        )
    config = segmenter.settings.prepare
    prepared = [
        prepare_named(each.name, scan, config)
        for each, scan in zip(placed, same_colors(placed, record["colored"]), strict=True)
    ]
    origin = prepared[0].origin if past is None else past.origin
    if past is None:
        record |= {"units": options.units, "up": options.up}
        record["colored"] = all(each.scan.colors is not None for each in placed)
        record["world_from_first"] = placed[0].world_from_file.tolist()
    first_from_world = np.linalg.inv(record["world_from_first"])
    first_from_memory = first_from_world @ rigid(np.eye(3), origin)

    memory, owners = None if past is None else past.memory, []
    steps = segmenter.method.follow([scan.relative_to(origin) for scan in prepared], memory)
    with blaming(", ".join(map(str, paths))):
        for index, (updated, _) in enumerate(progress_bar("Segmenting", len(paths), steps)):
            if memory is not None:
                record["changes"] += [
                    _change(change, record, names[index], len(memory.areas), first_from_memory)
                    for change in find_changes(memory.last, updated.last, config.spacing)
                ]
            memory = updated
            owners.append(
                np.append(memory.last.owners, 0).astype(np.int32)[prepared[index].superpoints]
            )
            record["sightings"] += _sightings(
                owners[-1], scans[index][1].points, names[index], record
            )
            first_from_file = first_from_world @ placed[index].world_from_file
            record["scans"].append(
                {"file": names[index], "first_from_file": first_from_file.tolist()}
            )
    assert memory is not None

    objects = _objects(memory, bundle, record["sightings"])
    labels = np.array([0, *(found["label"] for found in objects)], np.int32)
    scores = np.array([0, *(found["score"] for found in objects)], np.float32)
    for name, ply, path, instances in zip(names, plys, paths, owners, strict=True):
        added = {"instance": instances, "label": labels[instances], "score": scores[instances]}
        _write_back(out / name, ply, path, added)
    changes = [
        {key: objects[change["instance"] - 1][key] for key in ("instance", "class", "score")}
        | change
        for change in record["changes"]
    ]
    write_json(out / "objects.json", objects)
    write_json(out / "changes.json", {"scans": record["scans"], "changes": changes})
    write_text(out / "changes.csv", changes_csv(changes))
    first = placed[0].outline if past is None else past.first
    History(memory, origin, first, record).save(out)
    files = [*names, "objects.json", "changes.json", "changes.csv", saved.FILE]
    return {
        "files": [str(out / name) for name in files],
        "objects": objects,
        "units": record["units"] or "m",
        "changes": [change for change in changes if change["after"] in names],
    }


def _output_names(paths: Sequence[Path], taken: Sequence[str], out: Path) -> list[str]:
    names = [f"{path.stem}.ply" for path in paths]
    while len({name.casefold() for name in (*taken, *names)}) < len(taken) + len(names):
        names = [f"{stage}-{name}" for stage, name in enumerate(names, len(taken))]
    for target in (out / name for name in names):
        if target.resolve() in {path.resolve() for path in paths}:
            raise InputError(f"The result would replace the input {target}. Choose another --out.")
    return names


def _sightings(
    instances: np.ndarray, points: np.ndarray, name: str, record: Mapping[str, Any]
) -> list[dict[str, Any]]:
    rows = np.flatnonzero(instances)
    rows = rows[np.argsort(instances[rows], kind="stable")]
    ids, starts = np.unique(instances[rows], return_index=True)
    return [
        {
            "instance": instance,
            "stage": len(record["scans"]),
            "file": name,
            "points": len(own),
            "center": own.mean(0).tolist(),
            "min": own.min(0).tolist(),
            "max": own.max(0).tolist(),
        }
        for instance, own in zip(ids.tolist(), np.split(points[rows], starts)[1:], strict=True)
    ]


def _objects(
    memory: Memory, bundle: Bundle, sightings: Sequence[dict[str, Any]]
) -> list[dict[str, Any]]:
    objects: list[dict[str, Any]] = []
    for index, score in zip(memory.labels.tolist(), memory.scores.tolist(), strict=True):
        label, name = bundle.card.classes[index]
        objects.append(
            {
                "instance": len(objects) + 1,
                "label": label,
                "class": name,
                "score": score,
                "scans": [],
            }
        )
    for sighting in sightings:
        scan = {key: value for key, value in sighting.items() if key != "instance"}
        objects[sighting["instance"] - 1]["scans"].append(scan)
    return objects


def _change(
    change: ObjectChange, record: Mapping[str, Any], name: str, known: int, frame: np.ndarray
) -> dict[str, Any]:
    """A change in the frame and units of the first scan's file. `frame` leads there."""
    entry = {
        "instance": change.instance,
        "before": record["scans"][-1]["file"],
        "after": name,
        "status": change.status,
        "seen_before": change.seen[0],
        "seen_after": change.seen[1],
        "returned": not change.seen[0] and change.instance <= known,
    } | dict.fromkeys(("distance", "translation", "degrees", "transform", "fit"))
    if change.fit is not None and change.centre is not None:
        motion = change.fit.fixed_from_moving
        shift = frame[:3, :3] @ (apply(motion, change.centre) - change.centre)
        entry |= {
            "distance": float(np.linalg.norm(shift)),
            "translation": shift.tolist(),
            "degrees": float(np.degrees(np.arccos(np.clip(np.trace(motion) / 2 - 1, -1, 1)))),
            "transform": (frame @ motion @ np.linalg.inv(frame)).tolist(),
            "fit": change.fit.overlap,
        }
    return entry


def _write_back(target: Path, ply: PlyData, source: Path, added: Mapping[str, np.ndarray]) -> None:
    table = vertex_table(ply, source)
    kept = {
        name: table[name]
        for name in table.dtype.names or ()
        if plain_name(name) not in added and table.dtype[name].kind in "iuf"
    }
    result = make_ply({**kept, **added})
    result.comments, result.obj_info = ply.comments, ply.obj_info
    result.elements = [*result.elements, *(e for e in ply.elements if e.name.lower() != "vertex")]
    write_ply(target, result)
