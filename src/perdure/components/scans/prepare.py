"""Thinning, normals and superpoints, for meshes and bare point clouds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Float, Int
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from perdure.components.scans.fingerprint import fingerprint
from perdure.core.config import Config
from perdure.core.errors import InputError
from perdure.core.geometry import mesh_normals, plane_normals
from perdure.core.records import Cloud, Scan
from perdure.core.superpoints import edge_weights, segment_graph
from perdure.core.voxels import bounds, group_majority, group_means, voxel_keys

MIN_POINTS = 20
GREY = 0.5
_GRAPH_NEIGHBOURS = 6


class PrepareConfig(Config):
    """The defaults are those of ScanNet's segmentator."""

    spacing: PositiveFloat = 0.01
    """Points within one cell of this side are merged first. Use about half the voxel size."""
    neighbours: int = Field(16, gt=_GRAPH_NEIGHBOURS, le=128)
    """How many points a normal is fitted to, where there are no faces."""
    use_faces: bool = True
    """Take normals and adjacency from a mesh's faces. Off, a mesh is treated as its points."""
    threshold: PositiveFloat = 0.01
    """Felzenszwalb's k. Higher gives larger superpoints."""
    min_points: PositiveInt = 20
    color_weight: NonNegativeFloat = 0.0
    max_extent: PositiveFloat | None = None
    """Superpoints stop growing at this size, which bounds the harm of one that leaks."""


@dataclass(frozen=True)
class Prepared:
    cloud: Cloud
    """Relative to `origin`, so that float32 loses nothing of far-off coordinates."""
    origin: Float[np.ndarray, "3"]
    superpoints: Int[np.ndarray, " n"]
    """The superpoint of each of the scan's own vertices, or -1 for one that is not finite."""
    objects: Int[np.ndarray, "g 2"]
    """Each labelled instance and its label."""
    fingerprint: Float[np.ndarray, " f"]


def prepare_scan(scan: Scan, config: PrepareConfig) -> Prepared:
    """Prepare a scan. Its labels are attached to the finished superpoints, and shape nothing."""
    prepared = _prepare(replace(scan, instances=None, labels=None), config)
    if scan.instances is None or scan.labels is None:
        return prepared
    kept = prepared.superpoints >= 0
    count = len(prepared.cloud.owners)
    owners = group_majority(scan.instances[kept], prepared.superpoints[kept], count)
    ids, first = np.unique(scan.instances, return_index=True)
    objects = np.stack([ids, scan.labels[first]], 1)[ids != 0]
    return replace(prepared, cloud=replace(prepared.cloud, owners=owners), objects=objects)


def in_one_frame(scans: Sequence[Prepared]) -> list[Cloud]:
    """The clouds of a sequence, relative to one origin."""
    origin = np.min([scan.origin for scan in scans], 0)
    return [
        replace(scan.cloud, points=scan.cloud.points + (scan.origin - origin).astype(np.float32))
        for scan in scans
    ]


def _prepare(scan: Scan, config: PrepareConfig) -> Prepared:
    from scipy.spatial import KDTree

    finite = np.isfinite(scan.points).all(1)
    points = scan.points[finite]
    if len(points) < MIN_POINTS:
        raise InputError(
            f"it has {len(points)} finite points, and a scan needs at least {MIN_POINTS}. "
            "Export it again, whole."
        )
    origin, identity = bounds(points)[0], fingerprint(points)
    points = points - origin
    keys, cells = np.unique(voxel_keys(points, config.spacing, origin * 0), return_inverse=True)
    count = len(keys)
    points = group_means(points.astype(np.float32), cells, count)
    colors = np.full((count, 3), GREY, np.float32)
    if scan.colors is not None:
        colors = group_means(scan.colors[finite], cells, count)
    cell_of = np.full(len(finite), -1)
    cell_of[finite] = cells

    # Thinning also welds a mesh's repeated vertices, so a soup of triangles becomes a surface.
    faces = np.empty((0, 3), np.int64)
    if scan.faces is not None and config.use_faces:
        faces = cell_of[scan.faces]
        faces = faces[(faces >= 0).all(1)]
    normals = mesh_normals(points, faces)
    bare = np.flatnonzero(~normals.any(1))
    near = np.empty((0, config.neighbours), np.int64)
    if len(bare):
        tree = KDTree(points, balanced_tree=False, compact_nodes=False)
        near = tree.query(points[bare], range(1, min(config.neighbours, count) + 1))[1]
        fitted = plane_normals(points, near)
        towards = _viewpoint(points) - points[bare]
        if scan.normals is not None:
            given = group_means(np.nan_to_num(scan.normals[finite]), cells, count)[bare]
            towards = np.where(given.any(1, keepdims=True), given, towards)
        normals[bare] = np.where((fitted * towards).sum(1, keepdims=True) < 0, -fitted, fitted)

    near = near[:, 1 : _GRAPH_NEIGHBOURS + 1]
    links = np.stack([np.repeat(bare, near.shape[1]), near.ravel()], 1)
    sides = faces[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2)
    weights = [
        edge_weights(points, normals, colors, edges, oriented, config.color_weight)
        for edges, oriented in ((sides, True), (links, False))
    ]
    segments = segment_graph(
        points,
        np.concatenate([sides, links]),
        np.concatenate(weights),
        threshold=config.threshold,
        min_size=config.min_points,
        max_extent=config.max_extent or np.inf,
    ).astype(np.int32)
    cloud = Cloud(points, colors, normals, segments, np.zeros(segments.max() + 1, np.int64))
    superpoints = np.where(finite, segments[cell_of], -1).astype(np.int32)
    return Prepared(cloud, origin, superpoints, np.empty((0, 2), np.int64), identity)


def _viewpoint(points: np.ndarray) -> np.ndarray:
    """Where the scanner probably was: over the middle of the scan, near its top."""
    low, high = bounds(points)
    viewpoint: np.ndarray = low + (high - low) * np.array([0.5, 0.5, 0.8]) + [0, 0, 0.01]
    return viewpoint
