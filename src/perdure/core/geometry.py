"""Rigid motions, farthest points and surface normals."""

from dataclasses import replace

import numpy as np
from jaxtyping import Float, Int

from perdure.core.jit import compiled
from perdure.core.records import Scan

_BLOCK = 1024


def rotation(axis: int, angle: float) -> Float[np.ndarray, "3 3"]:
    """The right-handed rotation about x (0), y (1) or z (2), for column vectors."""
    first, second = (axis + 1) % 3, (axis + 2) % 3
    matrix = np.eye(3, dtype=np.float32)
    matrix[first, first] = matrix[second, second] = np.cos(angle)
    matrix[second, first] = np.sin(angle)
    matrix[first, second] = -np.sin(angle)
    return matrix


def rigid(
    turn: Float[np.ndarray, "3 3"], shift: Float[np.ndarray, "3"]
) -> Float[np.ndarray, "4 4"]:
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = turn, shift
    return matrix


def apply(
    matrix: Float[np.ndarray, "4 4"], points: Float[np.ndarray, "*n 3"]
) -> Float[np.ndarray, "*n 3"]:
    with np.errstate(invalid="ignore"):
        return np.asarray(points @ matrix[:3, :3].T + matrix[:3, 3])


def transformed(scan: Scan, matrix: Float[np.ndarray, "4 4"]) -> Scan:
    """A scan after a rigid motion, which may also scale it."""
    if np.array_equal(matrix, np.eye(4)):
        return scan
    normals = None if scan.normals is None else scan.normals @ matrix[:3, :3].T.astype(np.float32)
    return replace(scan, points=apply(matrix, scan.points), normals=normals)


def unit(vectors: Float[np.ndarray, "n 3"]) -> Float[np.ndarray, "n 3"]:
    """Rows scaled to length 1. Zero rows stay zero."""
    lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
    scaled: np.ndarray = vectors / np.maximum(lengths, 1e-20)[:, None]
    return scaled


def farthest_points(
    points: Float[np.ndarray, "n d"], weights: Float[np.ndarray, " n"], count: int
) -> Int[np.ndarray, " count"]:
    """Rows that each maximise weight times squared distance to those before.

    The heaviest row is first. Rows repeat only when `count` exceeds the distinct points.
    """
    # The length of a tuple is known when compiling, so that the loop over the axes unrolls.
    return _farthest_points(tuple(np.ascontiguousarray(points.T)), weights, count)


@compiled
def _farthest_points(axes: tuple[np.ndarray, ...], weights: np.ndarray, count: int) -> np.ndarray:
    """Scores only fall, so a block waits while its last best is below the best so far.

    It then catches up on several picks while it is in cache, or is never needed again.
    """
    chosen, starts = np.full(count, np.argmax(weights)), np.arange(0, len(weights), _BLOCK)
    nearest = np.full(len(weights), np.inf, np.float32)
    # Floats that are not negative are ordered like their bits, whose extremes vectorise.
    scores, places = np.empty(_BLOCK, np.float32), np.empty((count, len(axes)), axes[0].dtype)
    bits, bounds = scores.view(np.int32), np.full(len(starts), np.iinfo(np.int32).max, np.int32)
    least, applied = nearest.view(np.int32), np.zeros(len(starts), np.int64)
    for pick in range(1, count):
        farthest = -1
        for axis in range(len(axes)):
            places[pick - 1, axis] = axes[axis][chosen[pick - 1]]
        for block, start in enumerate(starts):
            if bounds[block] <= farthest:
                continue
            first, size = np.uint64(start), np.uint64(min(_BLOCK, len(weights) - int(start)))
            for earlier in range(applied[block], pick):
                for row in range(size):
                    own = np.float32(0)
                    for axis in range(len(axes)):
                        step = axes[axis][first + row] - places[earlier, axis]
                        own = np.float32(step * step + own)
                    least[first + row] = min(least[first + row], np.float32(own).view(np.int32))
            for row in range(size):
                scores[row] = nearest[first + row] * weights[first + row]
            most = bits[0]
            for row in range(size):
                most = max(most, bits[row])
            bounds[block], applied[block] = most, pick
            if most > farthest:
                farthest, chosen[pick] = most, start + np.argmax(bits[:size])
    return chosen


def fan_triangles(sizes: Int[np.ndarray, " p"]) -> Int[np.ndarray, "f 3"]:
    """Triangles for polygons of these sizes, as places in the list of all their corners."""
    fans = np.maximum(sizes - 2, 0)
    first = np.repeat(sizes.cumsum() - sizes, fans)
    second = first + 1 + np.arange(fans.sum()) - np.repeat(fans.cumsum() - fans, fans)
    return np.stack([first, second, second + 1], 1)


def mesh_normals(
    points: Float[np.ndarray, "n 3"], faces: Int[np.ndarray, "f 3"]
) -> Float[np.ndarray, "n 3"]:
    """Area-weighted vertex normals. A vertex on no face gets zeros."""
    corners = points[faces]
    cross = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    sums = [np.bincount(faces.ravel(), np.repeat(axis, 3), len(points)) for axis in cross.T]
    return unit(np.stack(sums, 1)).astype(np.float32)


@compiled
def plane_normals(
    points: Float[np.ndarray, "n 3"], neighbours: Int[np.ndarray, "m k"]
) -> Float[np.ndarray, "m 3"]:
    """The normal of the least-squares plane through each row of neighbours, of either sign."""
    normals = np.zeros((len(neighbours), 3), np.float32)
    count = neighbours.shape[1]
    for row in range(len(neighbours)):
        first = neighbours[row, 0]
        sx = sy = sz = xx = yy = zz = xy = xz = yz = 0.0
        for other in neighbours[row]:
            x = float(points[other, 0] - points[first, 0])
            y = float(points[other, 1] - points[first, 1])
            z = float(points[other, 2] - points[first, 2])
            sx, sy, sz = sx + x, sy + y, sz + z
            xx, yy, zz = xx + x * x, yy + y * y, zz + z * z
            xy, xz, yz = xy + x * y, xz + x * z, yz + y * z
        xx, yy, zz = xx - sx * sx / count, yy - sy * sy / count, zz - sz * sz / count
        xy, xz, yz = xy - sx * sy / count, xz - sx * sz / count, yz - sy * sz / count
        normals[row, 0], normals[row, 1], normals[row, 2] = _flattest(xx, yy, zz, xy, xz, yz)
    return normals


@compiled
def _flattest(
    xx: float, yy: float, zz: float, xy: float, xz: float, yz: float
) -> tuple[float, float, float]:
    """The eigenvector of a scatter matrix's least eigenvalue, or +z where it has none."""
    mean = (xx + yy + zz) / 3
    a, b, c = xx - mean, yy - mean, zz - mean
    spread = np.sqrt((a * a + b * b + c * c + 2 * (xy * xy + xz * xz + yz * yz)) / 6)
    determinant = a * (b * c - yz * yz) - xy * (xy * c - yz * xz) + xz * (xy * yz - b * xz)
    angle = np.arccos(min(max(determinant / (2 * spread**3 + 1e-300), -1.0), 1.0)) / 3
    least = mean + 2 * spread * np.cos(angle + 2 * np.pi / 3)
    a, b, c = xx - least, yy - least, zz - least
    # Every column of the adjugate lies along the eigenvector; the longest is the most exact.
    best, longest = (0.0, 0.0, 1.0), 1e-12 * mean**4
    for x, y, z in (
        (b * c - yz * yz, xz * yz - xy * c, xy * yz - xz * b),
        (xz * yz - xy * c, a * c - xz * xz, xy * xz - a * yz),
        (xy * yz - xz * b, xy * xz - a * yz, a * b - xy * xy),
    ):
        length = x * x + y * y + z * z
        if length > longest:
            scale = 1 / np.sqrt(length)
            best, longest = (x * scale, y * scale, z * scale), length
    return best
