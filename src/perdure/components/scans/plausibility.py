"""Measuring whether a scan is in metres, upright, and in register with another."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations, islice

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.spatial import KDTree

from perdure.core.geometry import apply, plane_normals, rotation
from perdure.core.records import Scan

_KEPT_POINTS, _PROBES = 12_000, 800
_DIRECTIONS = ("+z", "-z", "+y", "-y", "+x", "-x")


@dataclass(frozen=True)
class Outline:
    """A seeded sample of a scan's finite points, in random order."""

    points: Float[np.ndarray, "m 3"]
    instances: Int[np.ndarray, " m"]
    colors: Float[np.ndarray, "m 3"] | None
    count: int

    @classmethod
    def of(cls, scan: Scan, usable: Bool[np.ndarray, " n"] | None = None) -> "Outline":
        rows = np.arange(len(scan.points)) if usable is None else np.flatnonzero(usable)
        kept = np.random.default_rng(0).choice(rows, min(len(rows), _KEPT_POINTS), replace=False)
        ids = np.zeros(len(kept), np.int64) if scan.instances is None else scan.instances[kept]
        colors = None if scan.colors is None else scan.colors[kept]
        return cls(scan.points[kept], ids, colors, len(rows))

    def moved(self, matrix: Float[np.ndarray, "4 4"]) -> "Outline":
        return replace(self, points=apply(matrix, self.points))

    @cached_property
    def tree(self) -> KDTree:
        return KDTree(self.points, balanced_tree=False, compact_nodes=False)

    @cached_property
    def box(self) -> Float[np.ndarray, "2 3"]:
        """The bounds, without outliers."""
        return np.asarray(np.percentile(self.points, [1, 99], axis=0))

    @property
    def extent(self) -> float:
        return float(np.ptp(self.box, axis=0).max())

    @property
    def spacing(self) -> float:
        """Roughly the distance between neighbours, for a surface that fills the bounds."""
        return float(self.extent / np.sqrt(self.count))

    @cached_property
    def objects(self) -> dict[int, Float[np.ndarray, "_ 3"]]:
        ids, sizes = np.unique(self.instances, return_counts=True)
        parts = np.split(self.points[np.argsort(self.instances)], sizes.cumsum()[:-1])
        return {i: p for i, p in zip(ids.tolist(), parts, strict=True) if i and len(p) >= 10}


def floor_scores(outline: Outline) -> dict[str, float]:
    """How much each direction, such as "+z", looks like up.

    Up is the way out of a wide, flat surface at the very end of the scan, on which objects stand.
    """
    probes = outline.points[:_PROBES]
    near = outline.tree.query(probes, range(1, min(12, len(outline.points)) + 1))[1]
    normals = plane_normals(outline.points, near)
    scores, spans = {}, np.ptp(outline.box, axis=0)
    for direction in _DIRECTIONS:
        axis, sign = "xyz".index(direction[1]), 1 if direction[0] == "+" else -1
        ground = (sign * outline.box[:, axis]).min()
        slab = 0.04 * outline.extent
        flat = (sign * probes[:, axis] < ground + slab) & (np.abs(normals[:, axis]) > 0.85)
        standing = [(sign * p[:, axis]).min() < ground + slab for p in outline.objects.values()]
        if standing:
            weight = np.mean(standing) + 0.1
        elif axis == 2:
            weight = 1.0 if sign > 0 else 0.15
        else:
            # Without objects a wall looks like a floor, except that scans are wider than high.
            weight = 0.75 * min(spans[2] / max(spans[axis], 1e-9), 4)
        plausible = flat.mean() > 0.1 or direction == "+z"
        scores[direction] = float((flat.mean() + 0.01) * weight * plausible)
    return scores


@dataclass(frozen=True)
class Registration:
    overlap: float
    """The share of one scan that lies on the other, in whichever direction it is larger."""
    gain: float = 0.0
    """At least how much more would, after the best rigid motion found that is not small."""
    shift: float = 0.0
    """How far that motion carries the points, on average."""


def registration(earlier: Outline, later: Outline) -> Registration:
    sampling = max(o.extent / np.sqrt(len(o.points)) for o in (earlier, later))
    tolerance = max(min(0.02 * earlier.extent, 0.15), 2 * sampling)

    def overlap(points: np.ndarray, fixed: Outline) -> float:
        distances = fixed.tree.query(points, distance_upper_bound=tolerance)[0]
        return float(np.isfinite(distances).mean())

    pairs = ((later, earlier), (earlier, later))
    shares = [overlap(moving.points[:_PROBES], fixed) for moving, fixed in pairs]
    (moving, fixed), before = pairs[int(np.argmax(shares))], max(shares)
    shared = [i for i in moving.objects if i in fixed.objects]
    sources, targets = (
        np.array([o.objects[i].mean(0) for i in shared]).reshape(-1, 3) for o in (moving, fixed)
    )
    in_place = np.linalg.norm(sources - targets, axis=1) < tolerance
    if before > 0.95 or 2 * in_place.sum() > max(len(shared), 2):
        return Registration(max(before, in_place.mean() if shared else 0.0))

    probes = moving.points[:_PROBES]
    centred, centre = probes - moving.box.mean(0), fixed.box.mean(0)
    starts = [centred @ rotation(2, yaw).T + centre for yaw in np.radians(range(0, 360, 10))]
    for pair in islice(combinations(range(len(shared)), 2), 30):
        starts.append(_level_fit(probes, sources[list(pair)], targets[list(pair)]))
    best = Registration(before)
    likeliest = max(starts, key=lambda start: overlap(start[: _PROBES // 5], fixed))
    for points in (probes, starts[0], likeliest):
        for reach in np.linspace(4, 1, 10) * tolerance:
            distances, rows = fixed.tree.query(points, distance_upper_bound=reach)
            if (found := np.isfinite(distances)).any():
                points = _level_fit(points, points[found], fixed.points[rows[found]])
        shift = float(np.linalg.norm(points - probes, axis=1).mean())
        # A square table fits itself at every quarter turn, so a far motion has more to prove.
        gain = overlap(points, fixed) - before - 0.1 * min(shift / fixed.extent, 1)
        if shift > 1.5 * tolerance and gain > best.gain:
            best = Registration(before, gain, shift)
    return best


def _level_fit(points: np.ndarray, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """`points` after the yaw and shift that best carry `sources` onto `targets`."""
    cross = (sources - sources.mean(0)).T @ (targets - targets.mean(0))
    yaw = np.arctan2(cross[0, 1] - cross[1, 0], cross[0, 0] + cross[1, 1])
    moved: np.ndarray = (points - sources.mean(0)) @ rotation(2, yaw).T + targets.mean(0)
    return moved
