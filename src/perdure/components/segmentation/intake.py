"""Bringing users' scans into the frame that a model expects, or saying why they cannot be."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np
from jaxtyping import Float

from perdure.components.datasets import rules
from perdure.components.datasets.inspection import measure_geometry
from perdure.components.scans.align import Target, align_scans
from perdure.components.scans.plausibility import Outline, floor_scores
from perdure.components.scans.prepare import usable_points
from perdure.core.config import Config
from perdure.core.errors import InputError, blaming
from perdure.core.geometry import rigid, rotation, transformed
from perdure.core.progress import say
from perdure.core.records import Scan

_METRES = {"m": 1.0, "cm": 0.01, "mm": 0.001}
_UPRIGHT = {
    "z": np.eye(3),
    "y": rotation(0, np.pi / 2).round(),
    "x": rotation(1, -np.pi / 2).round(),
}
_MIN_POINTS = 100
_MIN_VOXELS_ACROSS = 12
_MIN_LEAD = 1.05
_HINTS = {
    "units": " Or give --units.",
    "up_axis": " Or give --up.",
    "misregistered": " Or add --align.",
}


class PredictOptions(Config):
    units: Literal["m", "cm", "mm"] | None = None
    up: Literal["x", "y", "z"] | None = None
    align: bool = False
    append: bool = False
    rerun: bool = False
    format: Literal["npz", "scannet"] | None = None
    waive: tuple[Literal["units", "up_axis", "misregistered"], ...] = ()


@dataclass(frozen=True)
class Placed:
    name: str
    scan: Scan
    """In metres, upright, and in the frame of the first scan."""
    world_from_file: Float[np.ndarray, "4 4"]
    outline: Outline


def place_scans(
    scans: Sequence[tuple[str, Scan]],
    options: PredictOptions,
    voxel_size: float,
    earlier: Sequence[Outline] = (),
) -> list[Placed]:
    """`earlier` outlines the first and the last scan of a history that these continue."""
    placed = [_upright(name, scan, options, voxel_size) for name, scan in scans]
    for each in placed:
        _refuse(measure_geometry({each.name: each.outline}), options)
    first = earlier[0] if earlier else placed[0].outline
    for index in range(not earlier, len(placed) if options.align else 0):
        placed[index] = align_to(first, placed[index], "misregistered" in options.waive)
    outlines = {"the scan before": earlier[-1]} if earlier else {}
    outlines |= {each.name: each.outline for each in placed}
    _refuse(measure_geometry(outlines), options, only="misregistered")
    return placed


def _upright(name: str, scan: Scan, options: PredictOptions, voxel_size: float) -> Placed:
    if len(scan.points) < _MIN_POINTS:
        raise InputError(
            f"{name} has only {len(scan.points)} vertices, so it is a shape rather than a scan. "
            f"Give a capture with at least {_MIN_POINTS}."
        )
    with blaming(name):
        usable = usable_points(scan.points)
    if not usable.all():
        say(f"{name}: {(~usable).sum():,} points are not finite or lie far off, and get no object.")
    outline, up = Outline.of(scan, usable), options.up or "z"
    if options.up is None and Path(name).suffix.lower() == ".glb":
        # glTF is y-up by its standard, but many tools write their own z-up coordinates into it.
        scores = floor_scores(outline)
        up = "z" if scores["+z"] > scores["+y"] else "y"
        say(f"{name}: taking {up} as up. Give --up if that is wrong.")
    world_from_file = rigid(_UPRIGHT[up] * _METRES[options.units or "m"], np.zeros(3))
    outline = outline.moved(world_from_file)
    if "units" not in options.waive and outline.extent < _MIN_VOXELS_ACROSS * voxel_size:
        raise InputError(
            f"{name} is {outline.extent:.2g} m across, too small for a model with voxels of "
            f"{voxel_size:g} m. Check --units and --model, or add --waive units."
        )
    farthest = np.abs(outline.points).max()
    if (
        farthest * 2**-24 > voxel_size / 4
        and (scan.points == scan.points.astype(np.float32))[usable].all()
    ):
        raise InputError(
            f"{name} stores coordinates near {farthest:,.0f} m as 32-bit floats, which rounds them "
            f"to {np.spacing(np.float32(farthest)):g} m. Export it with doubles, or as LAS."
        )
    return Placed(name, transformed(scan, world_from_file), world_from_file, outline)


def align_to(first: Outline, placed: Placed, take_best: bool = False) -> Placed:
    """`placed`, registered onto the first scan."""
    outline = placed.outline
    target = Target(first.points, first.colors, 2.5 * first.extent / np.sqrt(len(first.points)))
    best, *others = align_scans(target, outline.points, outline.colors)
    if others and best.score < _MIN_LEAD * others[0].score and not take_best:
        raise InputError(
            f"{placed.name} fits the first scan about equally well in two ways, so it cannot be "
            "aligned. Register it elsewhere, or add --waive misregistered to take the better."
        )
    say(f"{placed.name}: aligned, with {best.overlap:.0%} of it on the first scan.")
    pose = best.fixed_from_moving
    return Placed(
        placed.name,
        transformed(placed.scan, pose),
        pose @ placed.world_from_file,
        outline.moved(pose),
    )


def _refuse(rows: Sequence[dict[str, object]], options: PredictOptions, only: str = "") -> None:
    waived = {*options.waive, *(["up_axis"] if options.up else [])}
    for row in rows:
        for rule in rules.GEOMETRY:
            if rule.name not in waived and only in rule.name and rule.fails(row):
                hint = "" if options.align and rule.name == only else _HINTS[rule.name]
                raise InputError(
                    f"{rule.explain(row)}{hint} If it is right as it is, add --waive {rule.name}."
                )


def same_colors(placed: Sequence[Placed], colored_so_far: bool = True) -> list[Scan]:
    """The scans, without any colour unless all have it: a grey object matches no coloured one."""
    bare = [each.name for each in placed if each.scan.colors is None]
    if bare:
        say(f"{bare[0]} has no colour, so objects are told apart by shape and place alone.")
    keep = colored_so_far and not bare
    return [each.scan if keep else replace(each.scan, colors=None) for each in placed]
