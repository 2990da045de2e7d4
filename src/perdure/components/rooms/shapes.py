"""Triangle meshes of simple solids, and points sampled on them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Float, Int

from perdure.core.geometry import rotation
from perdure.core.voxels import ITEM_SHIFT, voxel_keys

Vector = Sequence[float] | np.ndarray


@dataclass(frozen=True)
class Mesh:
    triangles: Float[np.ndarray, "f 3 3"]
    """Corners run anticlockwise, seen from outside."""
    parts: Int[np.ndarray, " f"]
    """The solid that each triangle came from."""

    def moved(self, shift: Vector = (0, 0, 0), yaw: float = 0.0) -> "Mesh":
        """Turned about the z axis, then shifted."""
        return replace(self, triangles=self.triangles @ rotation(2, yaw).T + np.asarray(shift))

    def sample(
        self, spacing: float, rng: np.random.Generator
    ) -> tuple[Float[np.ndarray, "n 3"], Float[np.ndarray, "n 3"], Int[np.ndarray, " n"]]:
        """About one point for each square of side `spacing`, with its normal and part."""
        first = self.triangles[:, 0]
        along, across = self.triangles[:, 1] - first, self.triangles[:, 2] - first
        cross = np.cross(along, across)
        doubled = np.linalg.norm(cross, axis=1)
        counts = (doubled / (2 * spacing**2) + rng.random(len(doubled))).astype(int)
        faces = np.repeat(np.arange(len(counts)), counts)
        weights = rng.random((len(faces), 2))
        weights = np.where(weights.sum(1, keepdims=True) > 1, 1 - weights, weights)
        points = first[faces] + weights[:, :1] * along[faces] + weights[:, 1:] * across[faces]
        return points, cross[faces] / doubled[faces, None], self.parts[faces]

    def tessellate(
        self, spacing: float
    ) -> tuple[Float[np.ndarray, "n 3"], Int[np.ndarray, " n"], Int[np.ndarray, "f 3"]]:
        """Vertices about `spacing` apart, their parts, and faces, by halving the longest edges."""
        pending, parts, done = self.triangles, self.parts, []
        while len(pending):
            lengths = np.linalg.norm(pending - np.roll(pending, 1, 1), axis=2)
            long, flat = lengths.max(1) > 2 * spacing, lengths.min(1) == 0
            done.append(Mesh(pending[~long & ~flat], parts[~long & ~flat]))
            rows = np.flatnonzero(long & ~flat)
            corners = (lengths[rows].argmax(1) + np.arange(-1, 2)[:, None]) % 3
            a, b, c = pending[rows, corners]
            pending = np.concatenate(
                [np.stack(t, 1) for t in ((a, (a + b) / 2, c), ((a + b) / 2, b, c))]
            )
            parts = np.tile(parts[rows], 2)
        points = np.concatenate([mesh.triangles for mesh in done]).reshape(-1, 3)
        owners = np.repeat(np.concatenate([mesh.parts for mesh in done]), 3)
        keys = voxel_keys(points, spacing / 10, points.min(0) - spacing / 23) | owners << ITEM_SHIFT
        _, first, faces = np.unique(keys, return_index=True, return_inverse=True)
        return points[first], owners[first], faces.reshape(-1, 3)


def join(solids: Sequence[Mesh]) -> Mesh:
    parts = np.repeat(np.arange(len(solids)), [len(solid.parts) for solid in solids])
    return Mesh(np.concatenate([solid.triangles for solid in solids]), parts)


def _skin(rings: Float[np.ndarray, "rings sides 3"]) -> Mesh:
    """The surface through anticlockwise rings, from the bottom up."""
    turned = np.roll(rings, -1, 1)
    lower = np.stack([rings[:-1], turned[:-1], turned[1:]], 2)
    upper = np.stack([rings[:-1], turned[1:], rings[1:]], 2)
    triangles = np.concatenate([lower, upper]).reshape(-1, 3, 3)
    return Mesh(triangles, np.zeros(len(triangles), int))


def box(size: Vector, base: Vector = (0, 0, 0)) -> Mesh:
    """A box whose bottom face is centred on `base`."""
    square = np.array([[-1, -1, 0], [1, -1, 0], [1, 1, 0], [-1, 1, 0]]) / 2
    up = np.array([0, 0, 1])
    rings = np.stack([square * 0, square, square + up, square * 0 + up])
    return _skin(rings * np.asarray(size) + np.asarray(base))


def lathe(profile: Sequence[tuple[float, float]]) -> Mesh:
    """A closed solid of revolution from (radius, height) pairs, bottom first."""
    radii, heights = np.array([(0, profile[0][1]), *profile, (0, profile[-1][1])]).T[..., None]
    angles = np.linspace(0, 2 * np.pi, 14, endpoint=False)
    return _skin(
        np.stack([radii * np.cos(angles), radii * np.sin(angles), heights + 0 * angles], 2)
    )


def blob(size: Vector, base: Vector, lumpiness: float, rng: np.random.Generator) -> Mesh:
    """An ellipsoid that stands on `base`, with smooth random dents."""
    latitudes = np.linspace(-np.pi / 2, np.pi / 2, 9)[1:-1]
    sphere = lathe(list(zip(np.cos(latitudes), np.sin(latitudes), strict=True)))
    waves = np.sin(sphere.triangles @ rng.normal(0, 1.6, (3, 4)) + rng.uniform(0, 2 * np.pi, 4))
    dented = sphere.triangles * (1 + lumpiness * (waves.mean(-1, keepdims=True) - 0.3))
    dented[..., 2] -= dented[..., 2].min()
    return replace(sphere, triangles=dented * np.asarray(size) / 2 + np.asarray(base))
