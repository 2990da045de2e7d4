"""What happened to each object between two scans."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from jaxtyping import Float
from scipy.spatial import KDTree

from perdure.components.datasets.truth import has_moved
from perdure.components.scans.align import Fit, Target, fit_object
from perdure.core.records import Cloud
from perdure.core.tables import csv_text

Status = Literal["static", "moved", "added", "removed", "not_observed"]

_STILL_THERE = 0.7
_SEEN_EMPTY = 0.25
_CSV_COLUMNS = (
    *("instance", "class", "score", "before", "after", "status", "seen_before", "seen_after"),
    *("returned", "distance", "dx", "dy", "dz", "degrees", "fit"),
)


@dataclass(frozen=True)
class ObjectChange:
    instance: int
    status: Status
    seen: tuple[bool, bool]
    """Whether the model found it in the earlier scan, and in the later."""
    fit: Fit | None = None
    centre: Float[np.ndarray, "3"] | None = None
    """Of its earlier view, if it moved."""


def find_changes(before: Cloud, after: Cloud, spacing: float) -> list[ObjectChange]:
    """A change for each object of either cloud. Their owners are the objects' lasting ids."""
    sides, changes = (_Side(before, spacing), _Side(after, spacing)), []
    for instance in sorted(sides[0].objects.keys() | sides[1].objects.keys()):
        old, new = (side.objects.get(instance) for side in sides)
        seen = old is not None, new is not None
        if old is None or new is None:
            own, other = sides if seen[0] else sides[::-1]
            state = other.state_of(own.cloud.points[own.objects[instance]])
            gone: Status = "removed" if seen[0] else "added"
            changes.append(ObjectChange(instance, state or gone, seen))
        elif has_moved(before.points[old], after.points[new]):
            target = Target(after.points[new], after.colors[new], 1.5 * sides[1].gap)
            fit = fit_object(target, before.points[old], before.colors[old])
            changes.append(ObjectChange(instance, "moved", seen, fit, before.points[old].mean(0)))
        else:
            changes.append(ObjectChange(instance, "static", seen))
    return changes


class _Side:
    def __init__(self, cloud: Cloud, spacing: float) -> None:
        owners = cloud.owners[cloud.superpoints]
        order = np.argsort(owners, kind="stable")
        ids, starts = np.unique(owners[order], return_index=True)
        self.cloud = cloud
        self.objects = dict(zip(ids.tolist(), np.split(order, starts)[1:], strict=True))
        self.objects.pop(0, None)
        self._unowned = owners == 0
        self._tree = KDTree(cloud.points, balanced_tree=False, compact_nodes=False)
        sample = cloud.points[:: len(cloud.points) // 1000 + 1]
        self.gap = max(spacing, float(np.median(self._tree.query(sample, 2)[0][:, 1])))

    def state_of(self, view: Float[np.ndarray, "n 3"]) -> Status | None:
        """What this scan shows of an object that the model found only in the other.

        It is static if its surface is here all the same. It is absent, which gives None, if this
        scan sees something else in its footprint, such as the floor that it hid.
        """
        probes = view[:: len(view) // 500 + 1]
        distances, rows = self._tree.query(probes, distance_upper_bound=1.5 * self.gap)
        if self._unowned[rows[np.isfinite(distances)]].sum() >= _STILL_THERE * len(probes):
            return "static"
        low, high, cell = view.min(0), view.max(0), 2 * self.gap
        radius = np.linalg.norm(high - low) / 2 + 10 * self.gap
        near = self.cloud.points[self._tree.query_ball_point((low + high) / 2, radius)]
        footprint, seen = (
            np.unique(np.floor((points[:, :2] - low[:2]) / cell) @ [1, 1j])
            for points in (view, near[near[:, 2] <= high[2]])
        )
        return None if np.isin(footprint, seen).mean() >= _SEEN_EMPTY else "not_observed"


def changes_csv(changes: Sequence[Mapping[str, Any]]) -> str:
    rows = [
        {
            **change,
            **dict(zip(("dx", "dy", "dz"), change["translation"] or [None] * 3, strict=True)),
        }
        for change in changes
    ]
    return csv_text([_CSV_COLUMNS, *([row[column] for column in _CSV_COLUMNS] for row in rows)])
