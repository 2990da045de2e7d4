"""A camera that walks at random through a labelled mesh, and a ray caster for what it sees."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Float, Int
from numpy.random import Generator

from perdure.components.clips.labelling import Thing, View
from perdure.core import boxes
from perdure.core.errors import InputError
from perdure.core.geometry import rigid, rotation

_PROBES = np.vstack([np.eye(3), -np.eye(3), boxes.SIGNS / np.sqrt(3)])
_TRIES = 200


@dataclass(frozen=True)
class Surface:
    triangles: Float[np.ndarray, "f 3 3"]
    owners: Int[np.ndarray, " f"]
    paint: Float[np.ndarray, "f 3 3"]
    """The colour at each corner or, with a texture, its column and row there."""
    texture: Float[np.ndarray, "h w 3"] | None = None


@dataclass
class World:
    """z is up."""

    surfaces: Sequence[Surface]
    things: dict[int, Thing] = field(default_factory=dict)
    eyes: Float[np.ndarray, "2 3"] = field(default_factory=lambda: np.zeros((2, 3)))
    """The corners of the space in which the camera may be."""
    pace: float = 0.12
    """How far the camera goes in a frame."""
    lamp: Float[np.ndarray, "3"] | None = None
    """Scans have their light in their colours, and need none."""

    @cached_property
    def _scene(self) -> Any:
        from embreex import mesh_construction, rtcore_scene

        scene = rtcore_scene.EmbreeScene(robust=True)
        for surface in self.surfaces:
            mesh_construction.TriangleMesh(scene, np.ascontiguousarray(surface.triangles, "f4"))
        return scene

    def cast(self, eye: np.ndarray, directions: np.ndarray) -> dict[str, np.ndarray]:
        origins = np.tile(eye.astype("f4"), (len(directions), 1))
        return dict(self._scene.run(origins, np.ascontiguousarray(directions, "f4"), output=1))

    def render(self, intrinsics: np.ndarray, pose: np.ndarray, size: tuple[int, int]) -> View:
        directions = boxes.rays(intrinsics, *size).reshape(-1, 3) @ pose[:3, :3].T
        hits = self.cast(pose[:3, 3], directions)
        depth = np.where(hits["geomID"] >= 0, hits["tfar"], 0)
        colors, owners = np.zeros((len(depth), 3)), np.zeros(len(depth), np.int32)
        weights = np.stack([1 - hits["u"] - hits["v"], hits["u"], hits["v"]], 1)
        for index, surface in enumerate(self.surfaces):
            rows = np.flatnonzero(hits["geomID"] == index)
            faces = hits["primID"][rows]
            paint = np.einsum("nc,ncd->nd", weights[rows], surface.paint[faces])
            if surface.texture is not None:
                places = (paint[:, 1::-1] % 1 * surface.texture.shape[:2]).astype(int)
                paint = surface.texture[
                    tuple(np.minimum(places, np.array(surface.texture.shape[:2]) - 1).T)
                ]
            colors[rows], owners[rows] = paint, surface.owners[faces]
        if self.lamp is not None:
            normals = np.where(depth[:, None] > 0, hits["Ng"], 1)
            normals *= -np.sign(np.einsum("nd,nd->n", normals, directions))[:, None]
            light = self.lamp - pose[:3, 3] - directions * depth[:, None]
            lengths = np.sqrt(
                np.einsum("nd,nd->n", light, light) * np.einsum("nd,nd->n", normals, normals)
            )
            colors *= (
                0.62 + 0.38 * (np.einsum("nd,nd->n", normals, light) / (lengths + 1e-30))[:, None]
            )
        pixels = (colors.clip(0, 1) * 255).round().astype(np.uint8).reshape(*size[::-1], 3)
        return View(pixels, depth.reshape(size[::-1]), owners.reshape(size[::-1]), intrinsics, pose)

    def is_free(self, eye: np.ndarray) -> bool:
        inside = ((eye >= self.eyes[0]) & (eye <= self.eyes[1])).all()
        return bool(inside and self.cast(eye, _PROBES)["tfar"].min() > 2 * self.pace)


def walk(world: World, frames: int, size: tuple[int, int], rng: Generator) -> Iterator[View]:
    """The camera drifts, turns back where it is blocked, and looks from one object to another."""
    centres = np.array([thing.corners.mean(0) for thing in world.things.values()])
    places = (rng.uniform(*world.eyes) for _ in range(_TRIES))
    eye = next((place for place in places if world.is_free(place)), None)
    if eye is None or not len(centres):
        raise InputError("it has no objects, or no room for a camera. Check its labels and units.")
    focal = max(size) / 2 / np.tan(np.radians(rng.uniform(60, 85)) / 2)
    intrinsics = np.array([[focal, 0, size[0] / 2], [0, focal, size[1] / 2], [0, 0, 1]])

    def aim(eye: np.ndarray) -> np.ndarray:
        """The yaw and the pitch to an object. Far ones have more in view before them."""
        distances = np.linalg.norm(centres - eye, axis=1) ** 3
        x, y, z = rng.choice(centres, p=distances / distances.sum()) - eye
        angles = [np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))]
        return np.asarray(rng.normal(angles, [0.2, 0.06]))

    course, gaze, goal, roll = rng.uniform(0, 2 * np.pi), aim(eye), aim(eye), rng.normal(0, 0.03)
    for _ in range(frames):
        level = rotation(2, gaze[0]) @ np.array([[0, 0, 1], [-1, 0, 0], [0, -1, 0]])
        yield world.render(
            intrinsics, rigid(level @ rotation(0, gaze[1]) @ rotation(2, roll), eye), size
        )
        for attempt in range(8):
            course += rng.normal(0, 0.2 + attempt)
            step = world.pace * np.array([np.cos(course), np.sin(course), rng.normal(0, 0.1)])
            if world.is_free(eye + step):
                eye = eye + step
                break
        goal = aim(eye) if rng.random() < 0.15 else goal
        turn = (goal - gaze + np.pi) % (2 * np.pi) - np.pi
        gaze = gaze + (0.25 * turn).clip(-0.09, 0.09) + rng.normal(0, 0.01, 2)
        roll = 0.9 * roll + rng.normal(0, 0.01)
