"""The records that pass between readers, models and metrics. Lengths are metres, z is up."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum

import numpy as np
from jaxtyping import Bool, Float, Int

NO_CLASS = -1


class Change(IntEnum):
    """What happened to an object. Where several apply, the lowest value names it."""

    REMOVED = 0
    ADDED = 1
    NONRIGID = 2
    RIGID = 3
    AMBIGUOUS = 4
    STATIC = 5


@dataclass(frozen=True)
class Scan:
    """One capture of a scene, in the order of its file."""

    points: Float[np.ndarray, "n 3"]
    colors: Float[np.ndarray, "n 3"] | None = None
    """RGB from 0 to 1."""
    normals: Float[np.ndarray, "n 3"] | None = None
    faces: Int[np.ndarray, "f 3"] | None = None
    instances: Int[np.ndarray, " n"] | None = None
    """0 is no object. An object keeps its id through a scene."""
    labels: Int[np.ndarray, " n"] | None = None
    """0 is no class."""
    segments: Int[np.ndarray, " n"] | None = None
    """The dataset's own over-segmentation, made before any labels."""
    structures: int = 0
    """How many walls and floors were annotated. They are no objects here, and have instance 0."""


@dataclass(frozen=True)
class Cloud:
    """A scan as models see it: thinned, with colours, unit normals and superpoints."""

    points: Float[np.ndarray, "m 3"]
    colors: Float[np.ndarray, "m 3"]
    normals: Float[np.ndarray, "m 3"]
    superpoints: Int[np.ndarray, " m"]
    owners: Int[np.ndarray, " s"]
    """For each superpoint, the instance that holds most of it. All 0 without labels."""

    def select(self, keep: Bool[np.ndarray, " m"]) -> "Cloud":
        """These points alone. Superpoints keep their numbers, so some may be left empty."""
        rows = np.flatnonzero(keep)
        return replace(
            self,
            points=self.points.take(rows, 0),
            colors=self.colors.take(rows, 0),
            normals=self.normals.take(rows, 0),
            superpoints=self.superpoints.take(rows),
        )

    @staticmethod
    def join(clouds: Sequence["Cloud"]) -> "Cloud":
        """One cloud of all the points, with superpoints renumbered so that none is shared."""
        starts = np.cumsum([0, *(len(cloud.owners) for cloud in clouds)]).tolist()
        return Cloud(
            np.concatenate([cloud.points for cloud in clouds]),
            np.concatenate([cloud.colors for cloud in clouds]),
            np.concatenate([cloud.normals for cloud in clouds]),
            np.concatenate([c.superpoints + s for c, s in zip(clouds, starts, strict=False)]),
            np.concatenate([cloud.owners for cloud in clouds]),
        )


@dataclass(frozen=True)
class Sample:
    """The scans of one sequence, in one frame."""

    clouds: Sequence[Cloud]
    classes: Mapping[int, int] = field(default_factory=dict)
    """The class index of each instance to be learned. `NO_CLASS` trains its mask alone."""


@dataclass(frozen=True)
class Truth:
    """The labels of a sequence, over the vertices of all its scans joined in order."""

    instances: Int[np.ndarray, " n"]
    labels: Int[np.ndarray, " n"]
    stage_sizes: Sequence[int]
    """The number of vertices in each scan."""
    ambiguous: Sequence[Collection[int]] = ()
    """Groups of instances that cannot be told apart."""
    moved: Collection[int] = ()
    deformed: Collection[int] = ()
    added: Collection[int] | None = None
    removed: Collection[int] | None = None
    """Unless one of these two is given, both are read from where each object has vertices."""


@dataclass(frozen=True)
class Prediction:
    """Objects found in a sequence, over the same vertices as its `Truth`. Masks may overlap."""

    masks: Bool[np.ndarray, "k n"]
    scores: Float[np.ndarray, " k"]
    labels: Int[np.ndarray, " k"]
