"""Segmenting users' scans, and writing the objects back into them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
from jaxtyping import Int
from plyfile import PlyData
from pydantic import Field

from perdure.components.bundle import Bundle
from perdure.components.scans import rules
from perdure.components.scans.dataset import MAX_SCANS_A_SCENE, ScanDataset
from perdure.components.scans.inspection import measure_geometry
from perdure.components.scans.plausibility import Outline
from perdure.components.scans.ply import plain_name, read_ply, scan_of, vertex_table
from perdure.components.scans.ply_file import load_ply, write_ply
from perdure.components.scans.prepare import MIN_POINTS, PrepareConfig, Prepared, prepare_scan
from perdure.components.segmentation.scoring import write_prediction
from perdure.components.segmentation.segmenter import Segmentation, Segmenter
from perdure.core.config import Config
from perdure.core.errors import InputError, blaming
from perdure.core.files import write_json
from perdure.core.progress import map_threads, progress_bar, say
from perdure.core.records import Scan

_METRES = {"m": 1.0, "cm": 0.01, "mm": 0.001}
# Quarter turns that bring each axis to z, as an order of the axes and their signs.
_UPRIGHT = {"z": ([0, 1, 2], [1, 1, 1]), "y": ([0, 2, 1], [1, -1, 1]), "x": ([2, 1, 0], [-1, 1, 1])}
_MIN_VOXELS_ACROSS = 12
_HINTS = {"units": " Or give --units.", "up_axis": " Or give --up."}


class PredictOptions(Config):
    units: Literal["m", "cm", "mm"] = "m"
    up: Literal["x", "y", "z"] = "z"
    min_score: float = Field(0.1, ge=0, le=1)
    waive: tuple[Literal["units", "up_axis", "misregistered"], ...] = ()


def predict_dataset(
    bundle: Bundle, dataset: ScanDataset, out: Path, options: PredictOptions
) -> dict[str, Any]:
    segmenter, files = Segmenter(bundle, dataset.classes), []
    for name, scene in progress_bar("Segmenting", len(dataset.scenes), dataset.scenes.items()):
        paths = [dataset.root / scan for scan in scene.scans]
        scans = [read_ply(path, labelled=False) for path in paths]
        files.append(out / f"{name}.npz")
        write_prediction(files[-1], _segment(segmenter, paths, scans, options).over_vertices())
    return {"files": list(map(str, files))}


def predict_scans(
    bundle: Bundle, paths: Sequence[Path], out: Path, options: PredictOptions
) -> dict[str, Any]:
    if len(paths) > MAX_SCANS_A_SCENE:
        raise InputError(
            f"{len(paths)} scans are over the limit of {MAX_SCANS_A_SCENE}. Give fewer."
        )
    names = [f"{path.stem}.ply" for path in paths]
    if len({name.casefold() for name in names}) < len(names):
        names = [f"{stage}-{name}" for stage, name in enumerate(names)]
    for target in (out / name for name in names):
        if target.resolve() in {path.resolve() for path in paths}:
            raise InputError(f"The result would replace the input {target}. Choose another --out.")

    plys = [load_ply(path) for path in paths]
    scans = [scan_of(ply, path, labelled=False) for ply, path in zip(plys, paths, strict=True)]
    result = _segment(Segmenter(bundle), paths, scans, options)
    kept, owners = _assign(result, options.min_score)
    labels = np.append(0, result.objects.labels[kept]).astype(np.int32)
    scores = np.append(0, result.objects.scores[kept]).astype(np.float32)
    classes = dict(bundle.card.classes)
    objects: list[dict[str, Any]] = [
        {"instance": i, "label": label, "class": classes[label], "score": score, "scans": []}
        for i, (label, score) in enumerate(zip(labels.tolist(), scores.tolist(), strict=True))
        if i
    ]
    parts = np.split(owners[result.columns], np.cumsum([len(s.points) for s in scans])[:-1])
    for stage, (name, instances) in enumerate(zip(names, parts, strict=True)):
        added = {"instance": instances, "label": labels[instances], "score": scores[instances]}
        _write_back(out / name, plys[stage], paths[stage], added)
        for instance in np.unique(instances[instances > 0]).tolist():
            points = scans[stage].points[instances == instance]
            objects[instance - 1]["scans"].append(
                {
                    "stage": stage,
                    "file": name,
                    "points": len(points),
                    "center": points.mean(0).tolist(),
                    "min": points.min(0).tolist(),
                    "max": points.max(0).tolist(),
                }
            )
    write_json(out / "objects.json", objects)
    return {"files": [str(out / name) for name in [*names, "objects.json"]], "objects": objects}


def _segment(
    segmenter: Segmenter, paths: Sequence[Path], scans: Sequence[Scan], options: PredictOptions
) -> Segmentation:
    scans = [_in_metres_upright(scan, options) for scan in scans]
    _check(paths, scans, segmenter.settings.model.voxel_size, options)
    config = segmenter.settings.prepare
    pairs = list(zip(paths, scans, strict=True))
    prepared = map_threads(lambda pair: _prepare(*pair, config), pairs, "Preparing scans")
    with blaming(", ".join(map(str, paths))):
        return segmenter(prepared)


def _prepare(path: Path, scan: Scan, config: PrepareConfig) -> Prepared:
    with blaming(path):
        return prepare_scan(scan, config)


def _in_metres_upright(scan: Scan, options: PredictOptions) -> Scan:
    order, signs = _UPRIGHT[options.up]
    return replace(
        scan,
        points=scan.points.take(order, 1) * np.multiply(signs, _METRES[options.units]),
        normals=None
        if scan.normals is None
        else scan.normals.take(order, 1) * np.array(signs, "f4"),
    )


def _check(
    paths: Sequence[Path], scans: Sequence[Scan], voxel_size: float, options: PredictOptions
) -> None:
    """Stop on scans for which the model would quietly give nonsense."""
    outlines = {}
    for path, scan in zip(paths, scans, strict=True):
        if scan.colors is None:
            say(f"{path} has no colour, so its objects are told apart by shape and place alone.")
        finite = scan.points.compress(np.isfinite(scan.points).all(1), 0)
        if len(finite) >= MIN_POINTS:
            outlines[str(path)] = Outline.of(finite, None)
    for row in measure_geometry(outlines):
        faults = [
            (rule.name, rule.explain(row) + _HINTS.get(rule.name, ""))
            for rule in rules.GEOMETRY
            if rule.fails(row)
        ]
        if row["extent"] < _MIN_VOXELS_ACROSS * voxel_size:
            cause = f"{row['scan']} is {row['extent']:.2g} m across, too small for a model with"
            faults.append(("units", f"{cause} {voxel_size:g} m voxels. Check --units and --model."))
        for rule, message in faults:
            if rule not in options.waive:
                raise InputError(f"{message} If the scan is right as it is, add --waive {rule}.")


def _assign(result: Segmentation, min_score: float) -> tuple[list[int], Int[np.ndarray, " s"]]:
    """The masks that become objects, and each superpoint's object from 1. Better masks go first."""
    objects = result.objects
    sizes = np.bincount(result.columns, minlength=objects.masks.shape[1])
    kept, owners = [], np.zeros(len(sizes), np.int32)
    for index, (mask, score) in enumerate(zip(objects.masks, objects.scores, strict=True)):
        free = mask & (owners == 0)
        if score >= min_score and 2 * sizes[free].sum() > sizes[mask].sum():
            kept.append(index)
            owners[free] = len(kept)
    return kept, owners


def _write_back(target: Path, ply: PlyData, source: Path, added: Mapping[str, np.ndarray]) -> None:
    table = vertex_table(ply, source)
    kept = {
        name: table[name]
        for name in table.dtype.names or ()
        if plain_name(name) not in added and table.dtype[name].kind in "iuf"
    }
    write_ply(target, {**kept, **added}, beside=ply)
