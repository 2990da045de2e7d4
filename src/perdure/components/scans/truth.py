"""A scene's ground truth, with motion inferred where the dataset does not list it."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from perdure.components.scans.dataset import ScanDataset
from perdure.core.records import Truth

_PROBES = 500


def read_truth(dataset: ScanDataset, name: str) -> Truth:
    scene = dataset.scenes[name]
    scans, instances, labels = zip(*map(dataset.read_labelled, scene.scans), strict=True)
    if scene.moved is None:
        moved = infer_moved([scan.points for scan in scans], instances)
    else:
        moved = {instance for listed in scene.moved for instance in listed}
    return Truth(
        instances=np.concatenate(instances),
        labels=np.concatenate(labels),
        stage_sizes=[len(scan.points) for scan in scans],
        ambiguous=scene.ambiguous,
        moved=moved,
        deformed={instance for listed in scene.deformed for instance in listed},
    )


def infer_moved(points: Sequence[np.ndarray], instances: Sequence[np.ndarray]) -> set[int]:
    """The objects with views in two successive scans of which neither lies on the other.

    A view lies on another if nine tenths of its points are within reach of it. The reach is 8% of
    the object's diagonal, or three times the distance between its points if that is more.
    """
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
        if not _lies_on(before[instance], after[instance])
        and not _lies_on(after[instance], before[instance])
    }


def _lies_on(view: np.ndarray, other: np.ndarray) -> bool:
    from scipy.spatial import KDTree

    tree = KDTree(other)
    gaps = tree.query(other[:: len(other) // _PROBES + 1], 2)[0][:, 1]
    diagonal = max(np.linalg.norm(np.ptp(points, axis=0)) for points in (view, other))
    reach = max(0.08 * diagonal, 3 * np.median(np.nan_to_num(gaps, posinf=0)))
    return bool(np.quantile(tree.query(view[:: len(view) // _PROBES + 1])[0], 0.9) <= reach)
