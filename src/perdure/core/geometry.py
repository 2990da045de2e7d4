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


@compiled
def farthest_points(
    points: Float[np.ndarray, "n d"], weights: Float[np.ndarray, " n"], count: int
) -> Int[np.ndarray, " count"]:
    """Rows that each maximise weight times squared distance to those before.

    The heaviest row is first. Rows repeat only when `count` exceeds the distinct points.
    """
    chosen = np.empty(count, np.int64)
    nearest = np.full(len(points), np.inf, np.float32)
    # Floats that are not negative are ordered like their bits, whose maximum vectorises.
    axes, best = np.ascontiguousarray(points.T), np.argmax(weights)
    distances = np.empty(_BLOCK, np.float32)
    bits = distances.view(np.int32)
    for pick in range(count):
        chosen[pick], farthest, last = best, -1, points[best]
        for start in range(0, len(points), _BLOCK):
            first, size = np.uint64(start), np.uint64(min(_BLOCK, len(points) - start))
            for axis in range(len(axes)):
                origin = last[axis]
                for row in range(size):
                    step = axes[axis, first + row] - origin
                    distances[row] = step * step + (distances[row] if axis else np.float32(0))
            for row in range(size):
                own = (
                    distances[row]
                    if distances[row] < nearest[first + row]
                    else nearest[first + row]
                )
                nearest[first + row], distances[row] = own, own * weights[first + row]
            most = bits[0]
            for row in range(size):
                most = max(most, bits[row])
            if most > farthest:
                farthest, best = most, start + np.argmax(bits[:size])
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
