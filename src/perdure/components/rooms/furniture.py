"""Furniture of random proportions. Each piece stands on z = 0 and has its back towards +y."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from perdure.components.rooms.shapes import Mesh, blob, box, lathe


@dataclass(frozen=True)
class Kind:
    name: str
    build: Callable[[Generator, Generator], list[Mesh]]
    """From one generator for what the piece is, and one for how it is deformed at present."""
    frequency: float
    by_wall: float
    """The chance that it stands against a wall."""
    deforms: bool = False


def _legs(width: float, depth: float, height: float, side: float) -> list[Mesh]:
    return [
        box((side, side, height), (x * (width - side) / 2, y * (depth - side) / 2, 0))
        for x in (-1, 1)
        for y in (-1, 1)
    ]


def _chair(rng: Generator, _: Generator) -> list[Mesh]:
    width, depth, seat, back = rng.uniform((0.42, 0.42, 0.38, 0.35), (0.6, 0.58, 0.5, 0.6))
    gap = rng.choice([0, 0.12])
    parts = [
        box((width, depth, 0.06), (0, 0, seat)),
        box((width, 0.05, back - gap), (0, depth / 2, seat + gap)),
    ]
    if rng.random() < 0.35:
        parts += [box((0.05, depth, 0.05), (x * width / 2, 0, seat + 0.22)) for x in (-1, 1)]
    if rng.random() < 0.25:
        return [*parts, lathe([(width / 2, 0), (0.04, 0.06), (0.04, seat)])]
    return parts + _legs(width, depth, seat, rng.uniform(0.04, 0.06))


def _table(rng: Generator, _: Generator) -> list[Mesh]:
    width, depth, height = rng.uniform((0.8, 0.6, 0.45), (1.6, 0.95, 0.8))
    if rng.random() < 0.3:
        radius = depth * 0.6
        top = lathe([(radius, height - 0.04), (radius, height)])
        return [top, lathe([(radius / 2, 0), (0.05, 0.06), (0.05, height - 0.04)])]
    top = box((width, depth, 0.05), (0, 0, height - 0.05))
    return [top, *_legs(width - 0.06, depth - 0.06, height - 0.05, rng.uniform(0.05, 0.08))]


def _sofa(rng: Generator, _: Generator) -> list[Mesh]:
    width, depth, seat, back = rng.uniform((1.3, 0.75, 0.36, 0.75), (2.2, 0.95, 0.46, 0.98))
    parts = [box((width, depth, seat)), box((width, 0.2, back - seat), (0, depth / 2 - 0.1, seat))]
    arm = rng.uniform(0.14, 0.26)
    sides = (-1, 1) if rng.random() < 0.8 else (1,)
    return parts + [
        box((0.16, depth - 0.2, arm), (x * (width / 2 - 0.08), -0.1, seat)) for x in sides
    ]


def _bed(rng: Generator, pose: Generator) -> list[Mesh]:
    width, depth, height, head = rng.uniform((0.9, 1.85, 0.35, 0.2), (1.6, 2.1, 0.58, 0.6))
    parts = [box((width, depth, height)), box((width, 0.07, height + head), (0, depth / 2, 0))]
    for x in (0,) if width < 1.25 else (-width / 4, width / 4):
        parts.append(blob((0.55, 0.35, 0.16), (x, depth / 2 - 0.3, height - 0.03), 0.1, rng))
    duvet = pose.uniform((0.6 * width, 0.6, 0.12), (0.9 * width, 1.2, 0.3))
    return [*parts, blob(duvet, (0, pose.uniform(-0.35, 0), height - duvet[2] / 3), 0.3, pose)]


def _cabinet(rng: Generator, _: Generator) -> list[Mesh]:
    width, depth, height = rng.uniform((0.45, 0.38, 0.55), (1.3, 0.62, 1.8))
    doors = int(rng.integers(1, 4))
    fronts = [
        box((width / doors - 0.03, 0.02, height - 0.12), (x, -depth / 2 - 0.01, 0.08))
        for x in (np.arange(doors) + 0.5) * width / doors - width / 2
    ]
    return [box((width, depth, height)), *fronts]


def _shelf(rng: Generator, _: Generator) -> list[Mesh]:
    width, depth, height, pitch = rng.uniform((0.6, 0.28, 1.0, 0.32), (1.3, 0.42, 1.9, 0.48))
    levels = np.linspace(0.04, height - 0.03, round(height / pitch) + 1)
    parts = [box((width, depth, 0.03), (0, 0, level)) for level in levels]
    parts += [box((0.03, depth, height), (x * width / 2, 0, 0)) for x in (-1, 1)]
    if rng.random() < 0.5:
        parts.append(box((width, 0.02, height), (0, depth / 2, 0)))
    return parts


def _lamp(rng: Generator, _: Generator) -> list[Mesh]:
    height, radius, shade, taper = rng.uniform((1.2, 0.18, 0.25, 0.5), (1.75, 0.28, 0.42, 1.0))
    stand = lathe([(0.17, 0), (0.17, 0.04), (0.025, 0.05), (0.025, height - shade)])
    return [stand, lathe([(radius, height - shade), (radius * taper, height)])]


def _plant(rng: Generator, pose: Generator) -> list[Mesh]:
    radius, pot, height, crown = rng.uniform((0.13, 0.22, 0.3, 0.3), (0.22, 0.42, 0.7, 0.42))
    parts = [lathe([(radius * 0.75, 0), (radius, pot)]), lathe([(0.02, pot), (0.02, pot + height)])]
    for _ in range(rng.integers(3, 6)):
        base = pose.uniform((-0.15, -0.15, pot + 0.05), (0.15, 0.15, pot + height))
        parts.append(blob((crown, crown, crown * 0.8), base, 0.6, pose))
    return parts


def _beanbag(rng: Generator, pose: Generator) -> list[Mesh]:
    size = rng.uniform((0.7, 0.7, 0.4), (1.0, 1.0, 0.65)) * pose.uniform(0.88, 1.12, 3)
    return [blob(size, (0, 0, 0), 0.35, pose)]


KINDS = {
    1: Kind("chair", _chair, 2.0, 0.15),
    2: Kind("table", _table, 1.3, 0.3),
    3: Kind("sofa", _sofa, 1.0, 0.7),
    4: Kind("bed", _bed, 0.8, 0.9, deforms=True),
    5: Kind("cabinet", _cabinet, 1.2, 0.9),
    6: Kind("shelf", _shelf, 1.0, 0.9),
    7: Kind("lamp", _lamp, 0.9, 0.5),
    8: Kind("plant", _plant, 0.9, 0.5, deforms=True),
    9: Kind("beanbag", _beanbag, 0.9, 0.2, deforms=True),
}
