"""Rescans synthesised from labelled scans, a departure from the paper for small datasets.

Objects are lifted out of the training scans, superpoint by superpoint, and set down again in new
arrangements: apart, touching or stacked. Each scan of a new sequence shows another real view of
the object where one exists, so the model must recognise it and cannot just find a copy.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
from jaxtyping import Float
from pydantic import Field

from perdure.core.config import Config
from perdure.core.geometry import rotation, unit
from perdure.core.jit import compiled
from perdure.core.records import Cloud, Sample
from perdure.core.voxels import bounds

_Probability = Annotated[float, Field(ge=0, le=1)]
_MAP_CELLS = 256


class SynthesisConfig(Config):
    probability: _Probability = 0.0
    """The share of training sequences that are synthesised."""
    objects: int = Field(4, ge=1, le=100)
    """The most objects that are brought in from other scenes."""
    stay: _Probability = 0.2
    """The chance that an object keeps its place from one scan to the next."""
    absent: _Probability = 0.12
    """The chance that an object is missing from a scan."""
    touch: _Probability = 0.4
    stack: _Probability = 0.2
    stretch: float = Field(0.2, ge=0, lt=1)
    """How far an object's size varies. It is the same in all scans of a sequence."""


@dataclass(frozen=True)
class Donor:
    """An object, and the scans that show it."""

    views: Sequence[Cloud]
    instance: int
    category: int


def _lift(cloud: Cloud, instance: int) -> Cloud:
    """An instance's superpoints, centred in x and y, with their lowest point at z = 0."""
    own = cloud.owners == instance
    part = cloud.select(own[cloud.superpoints])
    low, high = bounds(part.points)
    base = np.array([*(low + high)[:2] / 2, low[2]], np.float32)
    numbers = (np.cumsum(own) - 1).astype(np.int32)
    return replace(
        part,
        points=part.points - base,
        superpoints=numbers[part.superpoints],
        owners=cloud.owners[own],
    )


def synthesize(
    sample: Sample,
    donors: Sequence[Donor],
    config: SynthesisConfig,
    cell: float,
    rng: np.random.Generator,
) -> Sample:
    """`sample` with objects from other scenes set down in it."""
    clouds, classes = list(sample.clouds), dict(sample.classes)
    if rng.random() < 0.5:
        bare = [cloud.select((cloud.owners == 0)[cloud.superpoints]) for cloud in clouds]
        if all(len(cloud.points) for cloud in bare):
            clouds, classes = bare, {}
    tables = [_Surface(cloud, cell) for cloud in clouds]
    # Where ids run across scenes, an equal id is the same thing, which must not appear twice.
    distinct = {(donor.instance, donor.category): donor for donor in donors}
    donors = [donor for key, donor in distinct.items() if key not in classes.items()]
    first = max(sample.classes, default=0) + 1
    for instance, donor in enumerate(donors, first):
        classes[instance] = donor.category
        stretch = np.exp(config.stretch * (rng.uniform(-1, 1) + rng.uniform(-1, 1, 3) / 3))
        stretch[1] = stretch[0]
        views = rng.permutation(len(donor.views))
        placed = None
        for stage, table in enumerate(tables):
            if rng.random() < config.absent:
                continue
            if placed is None or rng.random() >= config.stay or not table.has_room(placed):
                view = _lift(donor.views[views[stage % len(views)]], donor.instance)
                warp = (rotation(2, rng.uniform(0, 2 * np.pi)) * stretch).astype(np.float32)
                placed = replace(
                    view,
                    points=view.points @ warp.T,
                    normals=unit(view.normals @ np.linalg.inv(warp)),
                    owners=np.full_like(view.owners, instance),
                )
                placed = table.find_place(placed, config, rng)
            table.add(placed)
    return Sample([table.finish() for table in tables], classes)


class _Surface:
    """A scan under construction, with a map of how high it stands."""

    def __init__(self, cloud: Cloud, cell: float) -> None:
        low, high = bounds(cloud.points)
        self._parts = [cloud]
        self._cell = max(cell, 2 * float((high - low)[:2].max()) / _MAP_CELLS)
        self._corner = (low + high)[:2] / 2 - self._cell * _MAP_CELLS / 2
        self._floor = float(np.percentile(cloud.points[:, 2], 20))
        self._heights = np.full(_MAP_CELLS**2, self._floor, np.float32)
        on_object = (cloud.owners != 0)[cloud.superpoints]
        np.maximum.at(
            self._heights, self._cells(cloud.points[on_object]), cloud.points[on_object, 2]
        )
        self._spots = [cloud.points[on_object]] if on_object.any() else []

    def _cells(self, points: Float[np.ndarray, "n 3"]) -> np.ndarray:
        return _map_cells(points, self._corner, self._cell)

    def _support(self, points: Float[np.ndarray, "n 3"]) -> float:
        return float(self._heights[self._cells(points)].max())

    def has_room(self, part: Cloud) -> bool:
        return abs(self._support(part.points) - float(part.points[:, 2].min())) < 2 * self._cell

    def find_place(self, part: Cloud, config: SynthesisConfig, rng: np.random.Generator) -> Cloud:
        lot = rng.random()
        near = bool(self._spots) and lot < config.stack + config.touch
        points = self._spots[rng.integers(len(self._spots))] if near else self._parts[0].points
        spot = points[rng.integers(len(points))]
        spot = (spot + points.mean(0)) / 2 if near else 0.8 * spot + 0.2 * points.mean(0)
        outline = np.ascontiguousarray(part.points[::4])
        if lot >= config.stack:
            # Slide outwards until it stands free, which leaves it touching what it slid off.
            step = rotation(2, rng.uniform(0, 2 * np.pi))[:, 0] * self._cell
            for _ in range(_MAP_CELLS // 4):
                if self._support(outline + spot) < self._floor + 2 * self._cell:
                    break
                spot = spot + step
        spot = np.array([*spot[:2], self._support(outline + spot)], np.float32)
        return replace(part, points=part.points + spot)

    def add(self, part: Cloud) -> None:
        cells = self._cells(part.points)
        np.maximum.at(self._heights, cells, part.points[:, 2])
        # What it stands on is hidden from now on.
        covered = np.full(_MAP_CELLS**2, np.inf, np.float32)
        covered[cells] = part.points[:, 2].min()
        for index, below in enumerate(self._parts):
            gaps = below.points[:, 2] - covered[self._cells(below.points)]
            hidden = np.abs(gaps) < 1.5 * self._cell
            if hidden.any() and not hidden.all():
                self._parts[index] = below.select(~hidden)
        self._parts.append(part)
        self._spots.append(part.points)

    def finish(self) -> Cloud:
        return Cloud.join(self._parts)


@compiled
def _map_cells(points: np.ndarray, corner: np.ndarray, cell: float) -> np.ndarray:
    cells = np.empty(len(points), np.int64)
    for row in range(len(points)):
        x = min(max(int((points[row, 0] - corner[0]) / cell), 0), _MAP_CELLS - 1)
        y = min(max(int((points[row, 1] - corner[1]) / cell), 0), _MAP_CELLS - 1)
        cells[row] = x * _MAP_CELLS + y
    return cells
