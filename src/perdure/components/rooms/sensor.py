"""Scanning a room: a few partial views, noise, and imperfect registration."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float, Int
from numpy.random import Generator

from perdure.components.rooms.layout import Room
from perdure.components.rooms.shapes import Mesh, box
from perdure.core.geometry import mesh_normals, rotation

_VIEWS = 4
_HALF_FIELD = np.radians(100)
_HIGHEST_RAY = np.radians(12)
_MIN_VISIBLE = 25


@dataclass(frozen=True)
class Capture:
    points: Float[np.ndarray, "n 3"]
    colors: Float[np.ndarray, "n 3"]
    instances: Int[np.ndarray, " n"]
    labels: Int[np.ndarray, " n"]
    parts: Int[np.ndarray, " n"]
    """Within each instance. Of instance 0, part 0 is the floor and part 1 the walls."""
    faces: Int[np.ndarray, "f 3"] | None


def scan_room(
    room: Room, spacing: float, noise: float, offset: float, rng: Generator, meshed: bool = False
) -> Capture:
    """A cloud or a mesh in random order, out of register by about `offset` metres."""
    shell = box(room.size).triangles[:, ::-1]
    on_floor = shell[..., 2].max(1) == 0
    below_ceiling = shell[..., 2].min(1) == 0
    surfaces = [(0, 0, Mesh(shell[below_ceiling], 1 - on_floor[below_ceiling]), room.colors)]
    surfaces += [(id_, p.design.label, p.mesh, p.design.colors()) for id_, p in room.pieces.items()]
    columns, triangles, count = [], [], 0
    for id_, label, mesh, palette in surfaces:
        if meshed:
            points, parts, own = mesh.tessellate(spacing)
            normals = mesh_normals(points, own)
            triangles.append(own + count)
            count += len(points)
        else:
            points, normals, parts = mesh.sample(spacing, rng)
        names = np.column_stack([np.tile([id_, label], (len(parts), 1)), parts])
        columns.append((points, normals, palette[parts], names))
    points, normals, colors, ids = (np.concatenate(c) for c in zip(*columns, strict=True))

    seen = np.zeros(len(points), bool)
    for _ in range(_VIEWS):
        eye = np.append(rng.uniform(-0.38, 0.38, 2) * room.size[:2], rng.uniform(1.4, 1.8))
        heading = np.arctan2(-eye[1], -eye[0]) + rng.normal(0, 0.5)
        seen |= _visible(points - eye, normals, heading, spacing)
    # A piece that is barely glimpsed is not labelled by anyone, so it is left out of the scan.
    seen &= np.bincount(ids[seen, 0], minlength=ids.max() + 1)[ids[:, 0]] >= _MIN_VISIBLE
    rows = rng.permutation(np.flatnonzero(seen))

    light = rng.normal(size=3)
    shading = rng.uniform(0.8, 1.0) + 0.12 * normals[rows] @ (light / np.linalg.norm(light))
    colors = colors[rows] * shading[:, None] * rng.uniform(0.96, 1.04, 3)
    colors += rng.normal(0, 0.02, colors.shape)
    points = points[rows] + rng.normal(0, noise, (len(rows), 3))
    angles = rng.normal(0, offset / room.size[:2].max(), 3) * [0.3, 0.3, 1]
    turn = rotation(0, angles[0]) @ rotation(1, angles[1]) @ rotation(2, angles[2])
    points = points @ turn.T + rng.normal(0, offset, 3) * [1, 1, 0.3]
    faces = None
    if meshed:
        numbers = np.full(count, -1)
        numbers[rows] = np.arange(len(rows))
        faces = numbers[np.concatenate(triangles)]
        faces = faces[(faces >= 0).all(1)]
    return Capture(points, colors.clip(0, 1), ids[rows, 0], ids[rows, 1], ids[rows, 2], faces)


def _visible(
    rays: Float[np.ndarray, "n 3"],
    normals: Float[np.ndarray, "n 3"],
    heading: float,
    spacing: float,
) -> Bool[np.ndarray, " n"]:
    """What faces the eye, is in its field, and is not far behind the nearest point on its ray."""
    x, y, z = (rays @ rotation(2, heading)).astype(np.float32).T
    level = np.hypot(x, y)
    depth, azimuth, elevation = np.hypot(level, z), np.arctan2(y, x), np.arctan2(z, level)
    pixel = spacing * 0.8
    columns = int(np.pi / pixel) + 2
    pixels = ((azimuth + np.pi) / pixel).astype(int) * columns
    pixels += ((elevation + np.pi / 2) / pixel).astype(int)
    nearest = np.full(pixels.max() + 1, np.inf, np.float32)
    np.minimum.at(nearest, pixels, depth)
    visible: np.ndarray = (
        (np.einsum("ij,ij->i", rays, normals) < 0)
        & (np.abs(azimuth) < _HALF_FIELD)
        & (elevation < _HIGHEST_RAY)
        & (depth < nearest[pixels] * 1.08 + 0.05)
    )
    return visible
