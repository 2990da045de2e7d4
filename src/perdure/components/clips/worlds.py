"""The scenes that a camera can walk through: generated rooms, objects on a table, and scans."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.random import Generator

from perdure.components.clips.labelling import Thing
from perdure.components.clips.render import Surface, World
from perdure.components.rooms.furniture import KINDS
from perdure.components.rooms.layout import Room, random_color
from perdure.components.rooms.shapes import box
from perdure.core import boxes
from perdure.core.errors import InputError
from perdure.core.geometry import rigid, rotation
from perdure.core.records import Scan

UP = np.array([0.0, 0.0, 1.0])
_LARGEST_OBJECT = 1.0


def _painted(triangles: np.ndarray, owner: int, colors: np.ndarray) -> Surface:
    paint = np.broadcast_to(colors[:, None], triangles.shape)
    return Surface(triangles, np.full(len(triangles), owner), paint)


def _shell(size: np.ndarray, colors: np.ndarray, rng: Generator) -> list[Surface]:
    """A floor and walls with a mottled pattern of any scale, from which motion can be told."""
    triangles, surfaces = box(size).triangles, []
    on_floor = triangles[..., 2].max(1) == 0
    for own, color in zip((triangles[on_floor], triangles[~on_floor]), colors, strict=True):
        texture = color * (1 + rng.uniform(0.02, 0.08) * rng.normal(size=(32, 32, 1)))
        # Each face is level with two axes, which are its texture's.
        axes = np.argsort(np.ptp(own, axis=1) == 0, axis=1, kind="stable")[:, None]
        paint = np.take_along_axis(own, axes, 2) / size.max() / rng.uniform(1, 4)
        surfaces.append(Surface(own, np.zeros(len(own), int), paint, texture))
    return surfaces


def _aligned(points: np.ndarray) -> boxes.Corners:
    """The box along the axes of an object's own frame, in which z is up."""
    low, high = points.min(0), points.max(0)
    halves = np.array([[1, 0, 0], [0, 0, -1], [0, 1, 0]]) * (high - low) / 2
    return boxes.corners_of((low + high) / 2, halves)


def room_world(objects: int, rng: Generator) -> World:
    room = Room.furnish(round(objects * rng.uniform(0.75, 1.25)), rng)
    surfaces, things = _shell(room.size, room.colors, rng), {}
    for id_, piece in room.pieces.items():
        mesh = piece.mesh
        surfaces.append(_painted(mesh.triangles, id_, piece.design.colors()[mesh.parts]))
        corners = _aligned(piece.design.mesh.triangles.reshape(-1, 3))
        things[id_] = Thing(
            KINDS[piece.design.label].name, boxes.moved(piece.room_from_piece, corners)
        )
    half = room.size[:2] / 2
    eyes = np.array([[*-half, 1.25], [*half, 1.75]])
    return World(
        surfaces, things, eyes, lamp=np.append(rng.uniform(-half, half) * 0.8, room.size[2] - 0.2)
    )


@dataclass(frozen=True)
class Model:
    """An object that stands on z = 0, about the origin."""

    name: str
    surface: Surface
    corners: boxes.Corners


def find_models(folder: Path) -> list[Path]:
    paths = sorted([*folder.glob("*"), *folder.glob("*/*")])
    return [path for path in paths if path.suffix.lower() in (".obj", ".glb")]


def load_model(path: Path, name: str) -> Model:
    import trimesh

    try:
        mesh = trimesh.load_mesh(path, process=False)
        points = np.asarray(mesh.triangles).reshape(-1, 3)
        # glTF has y up.
        points = points @ rotation(0, np.pi / 2).T if path.suffix.lower() == ".glb" else points
        points = points - [*(points.min(0) + points.max(0))[:2] / 2, points[:, 2].min()]
    except Exception as error:  # trimesh raises errors of every type on a damaged file.
        raise InputError(f"{path} is not a whole mesh: {error}. Export it again.") from error
    if not 0.005 < np.ptp(points, axis=0).max() <= _LARGEST_OBJECT:
        raise InputError(f"{path} is not between 5 mm and 1 m across. Scale it to metres.")
    material = getattr(mesh.visual, "material", None)
    image = getattr(material, "image", None) or getattr(material, "baseColorTexture", None)
    if image is not None and mesh.visual.uv is not None:
        image = image.convert("RGB")
        image.thumbnail((1024, 1024))
        paint, texture = (
            np.pad(mesh.visual.uv * [1, -1], ((0, 0), (0, 1))),
            np.asarray(image, "f4") / 255,
        )
    else:
        visual = mesh.visual if material is None else mesh.visual.to_color()
        colors = np.atleast_2d(visual.vertex_colors)[:, :3] / 255
        paint, texture = np.broadcast_to(colors, mesh.vertices.shape), None
    surface = Surface(points.reshape(-1, 3, 3), np.zeros(0, int), paint[mesh.faces], texture)
    return Model(name, surface, boxes.fit_upright(points, UP))


def table_world(models: list[Model], objects: int, rng: Generator) -> World:
    """Objects that do not touch, on a surface in a small room."""
    radii = [np.linalg.norm(model.surface.triangles[..., :2], axis=-1).max() for model in models]
    reach = 1.3 * np.sqrt(objects) * np.mean(radii)
    colors = np.array([random_color(rng), random_color(rng)])
    surfaces, things = _shell(reach * np.array([6, 6, 4]), colors, rng), dict[int, Thing]()
    taken: list[tuple[np.ndarray, float]] = []
    for _ in range(20 * objects):
        index, place = rng.integers(len(models)), rng.uniform(-reach, reach, 2)
        clear = all(np.linalg.norm(place - other) > radii[index] + r for other, r in taken)
        if clear and len(taken) < objects:
            taken.append((place, radii[index]))
            model, pose = models[index], rigid(rotation(2, rng.uniform(0, 7)), np.append(place, 0))
            triangles = boxes.moved(pose, model.surface.triangles)
            surfaces.append(
                replace(
                    model.surface, triangles=triangles, owners=np.full(len(triangles), len(taken))
                )
            )
            things[len(taken)] = Thing(model.name, boxes.moved(pose, model.corners))
    eyes = reach * np.array([[-2, -2, 0.8], [2, 2, 1.8]])
    return World(surfaces, things, eyes, reach / 10, rng.uniform(*eyes) + reach * UP)


def scan_world(scan: Scan, classes: Mapping[int, str]) -> World:
    if scan.faces is None or scan.instances is None or scan.labels is None:
        raise InputError("it has no faces or no labels. Clips are recorded from labelled meshes.")
    faces = scan.faces[np.isfinite(scan.points[scan.faces]).all((1, 2))]
    colors = np.full_like(scan.points, 0.7) if scan.colors is None else scan.colors
    things = {}
    for id_ in np.unique(scan.instances[faces][scan.labels[faces] > 0]).tolist():
        own = (scan.instances == id_) & np.isfinite(scan.points).all(1)
        if id_ and (label := int(scan.labels[own].max())) in classes:
            things[id_] = Thing(classes[label], boxes.fit_upright(scan.points[own], UP))
    low, high = np.quantile(scan.points[faces[:, 0]], [0.02, 0.98], axis=0)
    margin = 0.1 * (high - low)[:2]
    eyes = np.array([[*low[:2] + margin, low[2] + 1.2], [*high[:2] - margin, low[2] + 1.7]])
    surface = Surface(scan.points[faces], scan.instances[faces[:, 0]], colors[faces])
    return World([surface], things, eyes, lamp=eyes[1] + UP if scan.colors is None else None)
