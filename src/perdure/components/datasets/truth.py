"""An episode's ground truth, with motion inferred where the dataset does not list it."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from perdure.components.datasets.base import Episode, ScanDataset
from perdure.core.errors import InputError
from perdure.core.records import Scan, Truth

_PROBES = 500


def truth_of(dataset: ScanDataset, episode: Episode, scans: Sequence[Scan]) -> Truth:
    points, ids, classes = [], [], []
    for name, scan in zip(episode.scans, scans, strict=True):
        if scan.instances is None or scan.labels is None:
            raise InputError(
                f"{dataset.root / name} has no labels (`instance` and `label`). Add them, or use "
                "a split that is labelled."
            )
        points.append(scan.points)
        ids.append(scan.instances)
        classes.append(scan.labels)
    instances, labels, changes = (
        np.concatenate(ids),
        np.concatenate(classes),
        dataset.changes(episode),
    )
    if dataset.is_published(episode.scene):
        # Annotators disagreed between scans. The first scan's class stands, as in ReScene4D.
        _, first, rows = np.unique(instances, return_index=True, return_inverse=True)
        labels = labels[first][rows]
    return Truth(
        instances=instances,
        labels=labels,
        stage_sizes=[len(own) for own in points],
        ambiguous=changes.ambiguous,
        moved=infer_moved(points, ids) if changes.moved is None else changes.moved,
        deformed=changes.deformed,
        added=changes.added,
        removed=changes.removed,
    )


def infer_moved(points: Sequence[np.ndarray], instances: Sequence[np.ndarray]) -> set[int]:
    """The objects that moved between two successive scans."""
    views = []
    for own_points, ids in zip(points, instances, strict=True):
        rows = np.flatnonzero((ids != 0) & np.isfinite(own_points).all(1))
        rows = rows[np.argsort(ids[rows], kind="stable")]
        names, starts = np.unique(ids[rows], return_index=True)
        views.append(dict(zip(names.tolist(), np.split(own_points[rows], starts)[1:], strict=True)))
    return {
        instance
        for before, after in pairwise(views)
        for instance in before.keys() & after.keys()
        if has_moved(before[instance], after[instance])
    }


def has_moved(before: np.ndarray, after: np.ndarray) -> bool:
    """Whether neither of two views of an object lies on the other.

    A view lies on another if nine tenths of its points are within reach of it. The reach is 8% of
    the object's diagonal, or three times the distance between its points if that is more.
    """
    return not _lies_on(before, after) and not _lies_on(after, before)


def _lies_on(view: np.ndarray, other: np.ndarray) -> bool:
    from scipy.spatial import KDTree

    tree = KDTree(other)
    gaps = tree.query(other[:: len(other) // _PROBES + 1], 2)[0][:, 1]
    diagonal = max(np.linalg.norm(np.ptp(points, axis=0)) for points in (view, other))
    reach = max(0.08 * diagonal, 3 * np.median(np.nan_to_num(gaps, posinf=0)))
    return bool(np.quantile(tree.query(view[:: len(view) // _PROBES + 1])[0], 0.9) <= reach)
