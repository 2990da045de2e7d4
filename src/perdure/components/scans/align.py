"""Rigid registration: of a rescan that is in another frame, and of an object that has moved."""

from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Float
from scipy import fft
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from perdure.core.geometry import apply, plane_normals, rigid, rotation

_CELLS = 40
_PROBES = 1500
_CANDIDATES = 6
_DETAIL_WEIGHT = 0.4


@dataclass(frozen=True)
class Fit:
    fixed_from_moving: Float[np.ndarray, "4 4"]
    overlap: float
    """The share of the moving points that then lie on the fixed ones."""
    score: float
    """That share, with each point counting less the more its colour differs."""


class Target:
    """Points to register others onto. `reach` is how near a point must come to lie on them."""

    def __init__(self, points: np.ndarray, colors: np.ndarray | None, reach: float) -> None:
        self.points, self.colors, self.reach = points.astype(np.float64), colors, reach
        self._tree = KDTree(self.points)
        near = self._tree.query(self.points, range(1, min(10, len(points)) + 1))[1]
        self._normals = plane_normals(self.points, near)

    def rate(self, pose: np.ndarray, points: np.ndarray, colors: np.ndarray | None) -> Fit:
        distances, rows = self._tree.query(apply(pose, points), distance_upper_bound=self.reach)
        near = np.isfinite(distances)
        weights = 1 - (distances[near] / self.reach) ** 2 / 2
        if colors is not None and self.colors is not None and near.any():
            # Less the median, which is the difference in lighting.
            gaps = colors[near] - self.colors[rows[near]]
            weights *= np.exp(-((gaps - np.median(gaps, 0)) ** 2).sum(1) / 0.15**2) * 0.7 + 0.3
        return Fit(pose, float(near.mean()), float(weights.sum() / len(points)))

    def refine(self, pose: np.ndarray, points: np.ndarray, start: float) -> np.ndarray:
        """Iterative closest points, within a distance that shrinks from `start` to the reach."""
        for limit in np.geomspace(max(start, self.reach), self.reach, 14):
            moved = apply(pose, points)
            distances, rows = self._tree.query(moved, distance_upper_bound=limit)
            if (near := np.isfinite(distances)).sum() < 6:
                break
            centre = moved[near].mean(0)
            arms, gaps = moved[near] - centre, self.points[rows[near]] - moved[near]
            # Mostly point to plane, which slides freely; a little point to point, for the edges.
            normals = self._normals[rows[near]]
            axes = [normals, *(np.broadcast_to(0.15 * axis, normals.shape) for axis in np.eye(3))]
            system = np.vstack([np.hstack([np.cross(arms, axis), axis]) for axis in axes])
            wanted = np.concatenate([(gaps * axis).sum(1) for axis in axes])
            step = np.linalg.lstsq(system.T @ system, system.T @ wanted, rcond=1e-9)[0]
            turn = Rotation.from_rotvec(step[:3]).as_matrix()
            pose = rigid(turn, centre + step[3:] - turn @ centre) @ pose
        return pose


def align_scans(target: Target, points: np.ndarray, colors: np.ndarray | None) -> list[Fit]:
    """Distinct ways to lay an upright scan on another, best first. `points` are in random order.

    Every turn about z is tried, and for each the best shift is found by correlating grids.
    """
    fixed_centre, centre = np.median(target.points, 0), np.median(points, 0)
    fixed, moving = target.points - fixed_centre, points - centre
    radius = max(np.percentile(np.linalg.norm(p[:, :2], axis=1), 99) for p in (fixed, moving))
    height = max(np.percentile(np.abs(p[:, 2]), 99) for p in (fixed, moving))
    cell = 2 * max(radius, height) / _CELLS
    shape = np.array([2 * _CELLS, 2 * _CELLS, fft.next_fast_len(int(4 * height / cell) + 4)])

    def spectrum(cloud: np.ndarray) -> np.ndarray:
        grid = np.zeros(shape, np.float32)
        grid[tuple((np.floor(cloud / cell).astype(int) % shape).T)] = 1
        return np.asarray(fft.rfftn(grid))

    wanted, found = spectrum(fixed), []
    for yaw in np.radians(range(0, 360, 4)):
        turn = rotation(2, yaw).astype(np.float64)
        votes = fft.irfftn(wanted * spectrum(moving @ turn.T).conj(), tuple(shape))
        shift = (
            np.array(np.unravel_index(votes.argmax(), shape)) + shape // 2
        ) % shape - shape // 2
        found.append((votes.max(), rigid(turn, fixed_centre + shift * cell - turn @ centre)))
    probes, probe_colors = points[:_PROBES], None if colors is None else colors[:_PROBES]
    ranked = [pose for _, pose in sorted(found, key=lambda item: -item[0])]
    starts = _distinct(ranked, probes, radius / 4)[:_CANDIDATES]
    # Walls and floor fit a room back to front as well; what stands in it tells which way is right.
    detail, fits = _off_large_planes(points, target.reach), []
    for start in starts:
        # Objects that moved can drag a fit along a plane, so it is also tried without them.
        poses = [
            target.refine(start, own, 3 * cell) for own in (probes, np.delete(probes, detail, 0))
        ]
        fit = max((target.rate(p, probes, probe_colors) for p in poses), key=lambda fit: fit.score)
        pose = fit.fixed_from_moving
        if len(detail) > _PROBES // 50:
            bonus = target.rate(pose, points[detail], None if colors is None else colors[detail])
            fit = replace(fit, score=fit.score + _DETAIL_WEIGHT * bonus.score)
        fits.append(fit)
    fits.sort(key=lambda fit: -fit.score)
    kept = _distinct([fit.fixed_from_moving for fit in fits], probes, radius / 4)
    return [fit for fit in fits if any(fit.fixed_from_moving is pose for pose in kept)]


def _off_large_planes(points: np.ndarray, reach: float) -> np.ndarray:
    """The rows of the probes that lie on no plane which holds many of the others."""
    probes = points[:_PROBES] - points[0]
    near = KDTree(points).query(points[:_PROBES], range(1, min(16, len(points)) + 1))[1]
    normals = plane_normals(points, near)
    heights = normals @ probes.T - (normals * probes).sum(1, keepdims=True)
    coplanar = (np.abs(heights) < reach) & (np.abs(normals @ normals.T) > 0.9)
    # Points at a plane's edge have stray normals, so they are known by its height instead.
    large = np.flatnonzero(coplanar.mean(1) > 0.07)
    return np.flatnonzero((np.abs(heights[large]) < reach / 2).sum(0) <= 0.03 * len(large))


def _distinct(poses: list[np.ndarray], points: np.ndarray, distance: float) -> list[np.ndarray]:
    kept: list[np.ndarray] = []
    for pose in poses:
        gaps = (np.linalg.norm(apply(pose - other, points[:50]), axis=1).mean() for other in kept)
        if all(gap > distance for gap in gaps):
            kept.append(pose)
    return kept


def fit_object(target: Target, points: np.ndarray, colors: np.ndarray) -> Fit:
    """The motion that lays one view of an object on another. Of equal fits, the least turn wins."""
    stride = len(points) // 300 + 1
    centre, fixed_centre = ((p.min(0) + p.max(0)) / 2 for p in (points, target.points))
    points, colors = points[::stride].astype(np.float64), colors[::stride]
    size = float(np.ptp(points, axis=0).max())

    def best_of(tilts: list[np.ndarray]) -> Fit:
        turns = [rotation(2, yaw) @ tilt for tilt in tilts for yaw in np.radians(range(0, 360, 15))]
        starts = [rigid(turn, fixed_centre - turn @ centre) for turn in turns]
        starts.sort(key=lambda pose: -target.rate(pose, points[::2], colors[::2]).score)
        fits = [target.rate(target.refine(p, points, size / 3), points, colors) for p in starts[:6]]
        return max(fits, key=lambda fit: fit.score + 0.005 * np.trace(fit.fixed_from_moving))

    upright = best_of([np.eye(3)])
    if upright.overlap > 0.6:
        return upright
    tipped = best_of([rotation(axis, sign * np.pi / 2) for axis in (0, 1) for sign in (-1, 1)])
    return tipped if tipped.score > 1.3 * upright.score else upright
