"""A furnished room, and what happens to it between scans."""

import colorsys
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from jaxtyping import Float
from numpy.random import Generator

from perdure.components.rooms.furniture import KINDS
from perdure.components.rooms.shapes import Mesh, join
from perdure.core.geometry import rigid, rotation

_GAP = 0.06
_TRIES = 40
_REMOVE, _MOVE, _DEFORM, _ADD, _TWINS = 0.08, 0.25, 0.4, 0.6, 0.7


def random_color(rng: Generator) -> Float[np.ndarray, "3"]:
    """One distribution for floors, walls and all furniture, so that colour tells no class."""
    return np.array(colorsys.hsv_to_rgb(*rng.uniform((0, 0.1, 0.3), (1, 0.85, 0.95))))


@dataclass(frozen=True)
class Design:
    """What a piece is. Twins have equal designs."""

    label: int
    seed: int
    pose_seed: int = 0

    @cached_property
    def mesh(self) -> Mesh:
        streams = [self.seed, 0], [self.seed, 1, self.pose_seed]
        return join(KINDS[self.label].build(*map(np.random.default_rng, streams)))

    @cached_property
    def half_size(self) -> Float[np.ndarray, "2"]:
        half: np.ndarray = np.abs(self.mesh.triangles[..., :2]).max((0, 1))
        return half

    def colors(self) -> Float[np.ndarray, "parts 3"]:
        rng = np.random.default_rng([self.seed, 2])
        main, accent = random_color(rng), random_color(rng)
        accented = rng.random((self.mesh.parts.max() + 1, 1)) < 0.25
        return np.where(accented, (main + accent) / 2, main)


@dataclass(frozen=True)
class Piece:
    design: Design
    position: Float[np.ndarray, "2"]
    yaw: float

    @property
    def mesh(self) -> Mesh:
        return self.design.mesh.moved((*self.position, 0), self.yaw)

    @property
    def room_from_piece(self) -> Float[np.ndarray, "4 4"]:
        return rigid(rotation(2, self.yaw), np.append(self.position, 0))

    @cached_property
    def axes(self) -> Float[np.ndarray, "2 2"]:
        return rotation(2, self.yaw)[:2, :2].T

    def reach(self, directions: Float[np.ndarray, "n 2"]) -> Float[np.ndarray, " n"]:
        """How far the footprint extends from its centre along each direction."""
        reach: np.ndarray = np.abs(directions @ self.axes.T) @ self.design.half_size
        return reach

    def collides(self, other: "Piece") -> bool:
        axes = np.vstack([self.axes, other.axes])
        apart = np.abs(axes @ (self.position - other.position))
        return bool((apart < self.reach(axes) + other.reach(axes) + _GAP).all())


@dataclass
class Room:
    """A room centred on the origin, at one time."""

    size: Float[np.ndarray, "3"]
    colors: Float[np.ndarray, "2 3"]
    """Of the floor and of the walls."""
    free_ids: list[int]
    pieces: dict[int, Piece] = field(default_factory=dict)
    twins: list[int] = field(default_factory=list)
    moved: list[int] = field(default_factory=list)
    deformed: list[int] = field(default_factory=list)

    @classmethod
    def furnish(cls, objects: int, rng: Generator) -> "Room":
        area = objects * rng.uniform(2.2, 3.0)
        width = np.sqrt(area) * rng.uniform(0.85, 1.18)
        size = np.array([max(width, 3), max(area / width, 3), rng.uniform(2.2, 2.6)])
        colors = np.array([random_color(rng), random_color(rng)])
        room = cls(size, colors, (rng.permutation(999) + 1).tolist())
        designs = [_random_design(rng) for _ in range(objects)]
        twin = min(designs[:3], key=lambda design: design.half_size.prod())
        if rng.random() < _TWINS and objects > 4:
            copies = int(rng.integers(1, 3))
            designs[-copies:] = [twin] * copies
        for design in sorted(designs, key=lambda design: -design.half_size.prod()):
            room._add(design, rng)
        twins = sorted(id_ for id_, piece in room.pieces.items() if piece.design == twin)
        room.twins = twins if len(twins) > 1 else []
        return room

    def later(self, rng: Generator) -> "Room":
        """The room at the next scan."""
        room = replace(self, free_ids=list(self.free_ids), pieces=dict(self.pieces))
        room.moved, room.deformed = [], []
        for id_, piece in sorted(self.pieces.items()):
            lot = rng.random()
            if lot < _REMOVE:
                del room.pieces[id_]
            elif lot < _REMOVE + _MOVE:
                if room._move(id_, piece, rng):
                    room.moved.append(id_)
            elif KINDS[piece.design.label].deforms and id_ not in self.twins and lot > 1 - _DEFORM:
                design = replace(piece.design, pose_seed=piece.design.pose_seed + 1)
                room.pieces[id_] = replace(piece, design=design)
                room.deformed.append(id_)
        if rng.random() < _ADD:
            room._add(_random_design(rng), rng)
        return room

    def _add(self, design: Design, rng: Generator) -> None:
        for _ in range(_TRIES):
            if self._put(self.free_ids[-1], self._anywhere(design, rng)):
                self.free_ids.pop()
                return

    def _move(self, id_: int, piece: Piece, rng: Generator) -> bool:
        for _ in range(_TRIES):
            nudged = Piece(
                piece.design, piece.position + rng.normal(0, 0.4, 2), piece.yaw + rng.normal(0, 0.5)
            )
            placed = nudged if rng.random() < 0.4 else self._anywhere(piece.design, rng)
            if np.linalg.norm(placed.position - piece.position) > 0.25 and self._put(id_, placed):
                return True
        return False

    def _anywhere(self, design: Design, rng: Generator) -> Piece:
        position = rng.uniform(-0.5, 0.5, 2) * self.size[:2]
        if rng.random() >= KINDS[design.label].by_wall:
            return Piece(design, position, rng.uniform(0, 2 * np.pi))
        wall = int(rng.integers(4))
        axis, side = (1, 0, 1, 0)[wall], (1, -1, -1, 1)[wall]
        position[axis] = side * (
            self.size[axis] / 2 - design.half_size[1] - rng.uniform(0.03, 0.15)
        )
        return Piece(design, position, wall * np.pi / 2)

    def _put(self, id_: int, piece: Piece) -> bool:
        inside = np.abs(piece.position) + piece.reach(np.eye(2)) < self.size[:2] / 2
        others = (other for key, other in self.pieces.items() if key != id_)
        fits = bool(inside.all()) and not any(map(piece.collides, others))
        if fits:
            self.pieces[id_] = piece
        return fits


def _random_design(rng: Generator) -> Design:
    frequencies = np.array([kind.frequency for kind in KINDS.values()])
    label = rng.choice(list(KINDS), p=frequencies / frequencies.sum())
    return Design(int(label), int(rng.integers(2**62)))
