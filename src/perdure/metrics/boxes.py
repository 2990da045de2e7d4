"""The exact overlap of boxes in any rotation.

One box is mapped onto the unit cube. By the divergence theorem, the volume that the other shares
with it is the integral of clamp(z, 0, 1) over the other's faces, as seen from above through the
unit square. That is continuous in the corners, so touching and coplanar faces are no special case.
"""

from typing import Any

import numpy as np
from jaxtyping import Float

from perdure.core.boxes import halves_of, is_box
from perdure.core.errors import InputError
from perdure.core.jit import compiled, inlined


def box_iou(a: Any, b: Any) -> Any:
    """The IoU `[N, M]` of corners `[N, 8, 3]` and `[M, 8, 3]` in Omni3D's order.

    Tensors give a tensor on their device, without gradient. A box without volume overlaps nothing.
    """
    rows, columns = describe(_checked(a, "a")), describe(_checked(b, "b"))
    spans = np.tile([0, len(columns)], (len(rows), 1))
    ious = grouped_ious(rows, columns, spans).reshape(len(rows), len(columns))
    for given in (given for given in (a, b) if hasattr(given, "detach")):
        return (
            given.new_tensor(ious) if given.is_floating_point() else given.double().new_tensor(ious)
        )
    return ious


def _checked(given: Any, name: str) -> np.ndarray:
    corners = np.asarray(
        given.detach().cpu().double() if hasattr(given, "detach") else given, float
    )
    if corners.shape == (0,):
        return corners.reshape(0, 8, 3)
    if corners.shape[1:] != (8, 3) or not np.isfinite(corners).all():
        raise InputError(f"{name} must be finite corners of shape [N, 8, 3], not {corners.shape}.")
    if not (sound := is_box(corners)).all():
        raise InputError(f"{name}[{sound.argmin()}] is no box. Give its corners in Omni3D's order.")
    return corners


def describe(corners: Float[np.ndarray, "n 8 3"]) -> Float[np.ndarray, "n 8 3"]:
    """Rows: the centre, three half axes, three that measure along those, volume and reach."""
    halves = halves_of(corners)
    normals = np.cross(halves[:, [1, 2, 0]], halves[:, [2, 0, 1]])
    eighths, reach = (halves[:, 0] * normals[:, 0]).sum(1), np.abs(halves).sum(1)
    solid = np.abs(eighths) > 1e-14 * reach.max(1, initial=0) ** 3
    measures = normals / np.where(solid, 2 * eighths, np.inf)[:, None, None]
    last = np.stack([8 * np.abs(eighths) * solid, np.linalg.norm(reach, axis=1), 0 * eighths], 1)
    return np.concatenate([corners.mean(1)[:, None], halves, measures, last[:, None]], 1)


@compiled
def grouped_ious(a: np.ndarray, b: np.ndarray, spans: np.ndarray) -> np.ndarray:
    """The IoU of each of `a` with its own span of `b`, all in a row. Both are from `describe`."""
    ious, done = np.empty((spans[:, 1] - spans[:, 0]).sum()), 0
    # A polygon before and after a cut, and in the last slot one box in the other's frame.
    work = np.empty((3, 64, 4))
    for row in range(len(a)):
        for column in range(spans[row, 0], spans[row, 1]):
            ious[done] = _pair(a, row, b, column, work)
            done += 1
    return ious


@inlined
def _pair(a: np.ndarray, row: int, b: np.ndarray, column: int, work: np.ndarray) -> float:
    x, y, z = (
        b[column, 0, 0] - a[row, 0, 0],
        b[column, 0, 1] - a[row, 0, 1],
        b[column, 0, 2] - a[row, 0, 2],
    )
    first, second = a[row, 7, 0], b[column, 7, 0]
    if x * x + y * y + z * z > (a[row, 7, 1] + b[column, 7, 1]) ** 2 or first == 0 or second == 0:
        return 0.0
    # The cube's y becomes z, so that upright boxes show only two faces from above.
    for axis in range(3):
        m = 4 + (axis + 2) % 3
        work[2, 0, axis] = 0.5 + x * a[row, m, 0] + y * a[row, m, 1] + z * a[row, m, 2]
        reach = 0.0
        for half in range(1, 4):
            along = 0.0
            for part in range(3):
                along += b[column, half, part] * a[row, m, part]
            work[2, half, axis] = along
            reach += abs(along)
        if abs(work[2, 0, axis] - 0.5) >= 0.5 + reach:
            return 0.0
    share = 0.0
    for face in range(6):
        share += _face(work, face)
    shared = min(abs(share) * first, first, second)
    return float(shared / (first + second - shared))


@inlined
def _face(work: np.ndarray, face: int) -> float:
    normal, side = 1 + face // 2, 2.0 * (face % 2) - 1
    u, v = 1 + normal % 3, 1 + (normal + 1) % 3
    if abs(work[2, u, 0] * work[2, v, 1] - work[2, u, 1] * work[2, v, 0]) < 1e-15:
        return 0.0
    crossed = 0
    for axis in range(3):
        centre = work[2, 0, axis] + side * work[2, normal, axis]
        along, across = work[2, u, axis], side * work[2, v, axis]
        reach = abs(along) + abs(across)
        if centre + reach <= 0 or (axis < 2 and centre - reach >= 1):
            return 0.0
        crossed |= (centre - reach < 0) << 2 * axis | (centre + reach > 1) << 2 * axis + 1
        work[0, 0, axis], work[0, 1, axis] = centre - along - across, centre + along - across
        work[0, 2, axis], work[0, 3, axis] = centre + along + across, centre - along + across
    count, held = 4, 0
    for plane in range(5):
        if crossed >> plane & 1:
            count = _clip(work, held, count, plane // 2, plane % 2, 1.0 - 2 * (plane % 2))
            held = 1 - held
            if count < 3:
                return 0.0
    volume = _under(work, held, count, 0.0)
    if crossed >> 5:
        volume -= _under(work, 1 - held, _clip(work, held, count, 2, 1.0, 1.0), 1.0)
    return volume


@inlined
def _clip(work: np.ndarray, held: int, count: int, axis: int, level: float, sign: float) -> int:
    """Write the part of a polygon on one side of a plane into the other slot, without branching."""
    source, target, last = np.uint64(held), np.uint64(1 - held), np.uint64(count - 1)
    x, y, z = work[source, last, 0], work[source, last, 1], work[source, last, 2]
    before, kept = sign * (work[source, last, np.uint64(axis)] - level), np.uint64(0)
    for index in range(np.uint64(count)):
        u, v, w = work[source, index, 0], work[source, index, 1], work[source, index, 2]
        now = sign * (work[source, index, np.uint64(axis)] - level)
        t = before / (before - now)
        work[target, kept, 0], work[target, kept, 1] = x + t * (u - x), y + t * (v - y)
        work[target, kept, 2] = z + t * (w - z)
        kept += np.uint64((before >= 0) != (now >= 0))
        work[target, kept, 0], work[target, kept, 1], work[target, kept, 2] = u, v, w
        kept += np.uint64(now >= 0)
        x, y, z, before = u, v, w, now
    return int(np.int64(kept))


@inlined
def _under(work: np.ndarray, held: int, count: int, level: float) -> float:
    """The signed volume between a polygon and a height."""
    x, y, z = work[held, 0, 0], work[held, 0, 1], work[held, 0, 2] - 3 * level
    total = 0.0
    for at in range(2, count):
        doubled = (work[held, at - 1, 0] - x) * (work[held, at, 1] - y)
        doubled -= (work[held, at - 1, 1] - y) * (work[held, at, 0] - x)
        total += doubled * (z + work[held, at - 1, 2] + work[held, at, 2])
    return total / 6
