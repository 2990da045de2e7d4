"""Thinning, normals and superpoints, for meshes and bare point clouds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Bool, Float, Int
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from perdure.components.scans.fingerprint import fingerprint
from perdure.core.config import Config
from perdure.core.errors import InputError, blaming
from perdure.core.geometry import mesh_normals, plane_normals
from perdure.core.records import Cloud, Scan
from perdure.core.superpoints import edge_weights, segment_graph
from perdure.core.voxels import bounds, group_keys, group_majority, group_means, voxel_keys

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
    use_segments: bool = True
    """Take 3RScan's and ScanNet's own segments as superpoints."""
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
    """The superpoint of each of the scan's own vertices, or -1 for one that is not usable."""
    objects: Int[np.ndarray, "g 2"]
    """Each labelled instance and its label."""
    fingerprint: Float[np.ndarray, " f"]

    def relative_to(self, origin: Float[np.ndarray, "3"]) -> Cloud:
        return replace(
            self.cloud, points=self.cloud.points + (self.origin - origin).astype(np.float32)
        )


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


def prepare_named(name: object, scan: Scan, config: PrepareConfig) -> Prepared:
    with blaming(name):
        return prepare_scan(scan, config)


def in_one_frame(scans: Sequence[Prepared]) -> list[Cloud]:
    """The clouds of a sequence, relative to the first one's origin."""
    return [scan.relative_to(scans[0].origin) for scan in scans]


def usable_points(points: Float[np.ndarray, "n 3"]) -> Bool[np.ndarray, " n"]:
    """The points that are finite, and within three times the scan's size of its main body."""
    axes = np.ascontiguousarray(points.T)
    finite = np.isfinite(axes).all(0)
    if finite.sum() < MIN_POINTS:
        raise InputError(
            f"it has {finite.sum()} finite points, and a scan needs at least {MIN_POINTS}. "
            "Export it again, whole."
        )
    low, high = np.percentile(axes.compress(finite, 1), [1, 99], axis=1)[..., None]
    margin = 3 * (high - low).max()
    return np.asarray(((axes >= low - margin) & (axes <= high + margin)).all(0))


def _prepare(scan: Scan, config: PrepareConfig) -> Prepared:
    from scipy.spatial import KDTree

    usable = usable_points(scan.points)
    points = scan.points.compress(usable, 0)
    origin, identity = bounds(points)[0], fingerprint(points)
    points -= origin
    keys, cells = group_keys(voxel_keys(points, config.spacing, origin * 0))
    given = None
    if scan.segments is not None and config.use_segments:
        # Points merge only within a segment, so that every segment keeps some.
        names, own = np.unique(scan.segments[usable], return_inverse=True)
        keys, cells = group_keys(cells * len(names) + own)
        given = keys % len(names)
    count = len(keys)
    points = group_means(points.astype(np.float32), cells, count)
    colors = np.full((count, 3), GREY, np.float32)
    if scan.colors is not None:
        colors = group_means(scan.colors[usable], cells, count)
    cell_of = np.full(len(usable), -1)
    cell_of[usable] = cells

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
        towards = towards_scanner(points)[bare]
        if scan.normals is not None:
            stored = group_means(np.nan_to_num(scan.normals[usable]), cells, count)[bare]
            towards = np.where(stored.any(1, keepdims=True), stored, towards)
        normals[bare] = oriented(fitted, towards)

    if given is None:
        near = near[:, 1 : _GRAPH_NEIGHBOURS + 1]
        links = np.stack([np.repeat(bare, near.shape[1]), near.ravel()], 1)
        sides = faces[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2)
        weights = [
            edge_weights(points, normals, colors, edges, signed, config.color_weight)
            for edges, signed in ((sides, True), (links, False))
        ]
        given = segment_graph(
            points,
            np.concatenate([sides, links]),
            np.concatenate(weights),
            threshold=config.threshold,
            min_size=config.min_points,
            max_extent=config.max_extent or np.inf,
        )
    segments = given.astype(np.int32)
    cloud = Cloud(points, colors, normals, segments, np.zeros(segments.max() + 1, np.int64))
    superpoints = np.where(usable, segments[cell_of], -1).astype(np.int32)
    return Prepared(cloud, origin, superpoints, np.empty((0, 2), np.int64), identity)


def towards_scanner(points: Float[np.ndarray, "n 3"]) -> Float[np.ndarray, "n 3"]:
    """Directions to where the scanner probably was: over the middle of the scan, near its top."""
    low, high = bounds(points)
    return np.asarray(low + (high - low) * np.array([0.5, 0.5, 0.8]) + [0, 0, 0.01] - points)


def oriented(normals: np.ndarray, towards: np.ndarray) -> np.ndarray:
    return np.where((normals * towards).sum(1, keepdims=True) < 0, -normals, normals)
