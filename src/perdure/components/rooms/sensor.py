"""Scanning a room: a few partial views, noise, and imperfect registration."""

import numpy as np
from jaxtyping import Bool, Float
from numpy.random import Generator

from perdure.components.rooms.layout import Room
from perdure.components.rooms.shapes import Mesh, box
from perdure.core.geometry import rotation
from perdure.core.records import Scan

_VIEWS = 4
_HALF_FIELD = np.radians(100)
_HIGHEST_RAY = np.radians(12)
_MIN_VISIBLE = 25


def scan_room(room: Room, spacing: float, noise: float, offset: float, rng: Generator) -> Scan:
    """A labelled cloud in random order, out of register by about `offset` metres."""
    shell = box(room.size).triangles[:, ::-1]
    on_floor = shell[..., 2].max(1) == 0
    below_ceiling = shell[..., 2].min(1) == 0
    surfaces = [(0, 0, Mesh(shell[below_ceiling], 1 - on_floor[below_ceiling]), room.colors)]
    surfaces += [(id_, p.design.label, p.mesh, p.design.colors()) for id_, p in room.pieces.items()]
    columns = []
    for id_, label, mesh, palette in surfaces:
        points, normals, parts = mesh.sample(spacing, rng)
        columns.append((points, normals, palette[parts], np.tile([id_, label], (len(parts), 1))))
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
    return Scan(points, colors.clip(0, 1), instances=ids[rows, 0], labels=ids[rows, 1])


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
