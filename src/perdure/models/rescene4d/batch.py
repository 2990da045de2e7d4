"""From sequences of clouds to the tensors that ReScene4D takes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float, Int
from scipy import sparse
from torch import Tensor

from perdure.core.geometry import farthest_points
from perdure.core.records import NO_CLASS, Cloud, Sample
from perdure.core.voxels import ITEM_SHIFT, bounds, group_keys, group_means, voxel_keys
from perdure.models.rescene4d import descriptors
from perdure.models.rescene4d.config import ReScene4DConfig
from perdure.models.sparse.grid import Grid

COLOR_MEAN = np.array([0.478, 0.430, 0.375], np.float32)
COLOR_STD = np.array([0.283, 0.276, 0.270], np.float32)


@dataclass
class Averages:
    """A sparse matrix whose rows each take a weighted mean of some rows of a table."""

    offsets: Int[Tensor, " rows"]
    columns: Int[Tensor, " entries"]
    weights: Float[Tensor, " entries"]

    @classmethod
    def of(cls, counts: sparse.csr_array) -> "Averages":
        totals = np.repeat(counts.sum(1), np.diff(counts.indptr))
        parts = counts.indptr[:-1].astype(np.int64), counts.indices.astype(np.int64)
        return cls(*map(torch.from_numpy, (*parts, (counts.data / totals).astype(np.float32))))

    def __call__(self, table: Float[Tensor, "n c"]) -> Float[Tensor, "rows c"]:
        weights = self.weights.to(table.dtype)
        return F.embedding_bag(
            self.columns, table, self.offsets, mode="sum", per_sample_weights=weights
        )


@dataclass
class Level:
    """One level of the pyramid, as the decoder attends to it."""

    rows: Int[Tensor, "b k"]
    """Each sequence's voxels, padded."""
    valid: Bool[Tensor, "b k"]
    positions: Float[Tensor, "v 4"]
    """x, y, z and stage, each scaled to run from 0 to 1 over its sequence."""
    from_superpoints: Averages
    places: Int[Tensor, " v"]
    """One number for all the voxels of a sequence that differ only in stage."""


@dataclass
class Superpoints:
    """Each sequence's superpoints, stage after stage, padded to a common count."""

    valid: Bool[Tensor, "b s"]
    stages: Int[Tensor, "b s"]
    sizes: Float[Tensor, "b s"]
    """In points."""
    centres: Float[Tensor, "b s 3"]
    """In units of `descriptors.LENGTH_IN_VOXELS`."""
    covariances: Float[Tensor, "b s 9"]
    """Of each superpoint's points, in the same units. Empty without `geometry`."""
    positions: Float[Tensor, "b s 4"]
    descriptors: Float[Tensor, "b s d"]
    from_voxels: Averages
    targets: Int[Tensor, "b s"]
    """The column of `Batch.classes` that a superpoint belongs to, or -1."""


@dataclass
class Batch:
    grid: Grid
    sequences: Int[np.ndarray, " items"]
    features: Float[Tensor, "v c"]
    levels: dict[int, Level]
    superpoints: Superpoints
    query_positions: Float[Tensor, "b q 4"]
    classes: Int[Tensor, "b g"]
    """The class of each target, padded with `NO_CLASS`."""
    instances: Int[Tensor, "b g"]
    """The id of each target, padded with 0."""


def input_width(config: ReScene4DConfig) -> int:
    return 9 if _takes_sonata_input(config) else 3 + descriptors.VOXEL_WIDTH * config.geometry


def _takes_sonata_input(config: ReScene4DConfig) -> bool:
    backbone = config.backbone
    return backbone.name == "ptv3" and (backbone.pretrained is not None or not config.geometry)


def _centred(sample: Sample) -> Float[np.ndarray, "n 3"]:
    points = np.concatenate([cloud.points for cloud in sample.clouds])
    low, high = bounds(points)
    return np.asarray(points - np.append((low + high)[:2] / 2, low[2]))


def _cells(sample: Sample, voxel_size: float) -> Int[np.ndarray, " n"]:
    points = np.concatenate([cloud.points for cloud in sample.clouds])
    return voxel_keys(points, voxel_size, bounds(points)[0])


def count_voxels(sample: Sample, voxel_size: float) -> int:
    """How many voxels `collate` will make of a sample."""
    stages = np.repeat(np.arange(len(sample.clouds)), [len(c.points) for c in sample.clouds])
    keys = np.sort(_cells(sample, voxel_size) | stages << ITEM_SHIFT)
    return int(np.count_nonzero(np.diff(keys))) + 1


def collate(samples: Sequence[Sample], config: ReScene4DConfig) -> Batch:
    """Voxelise each scan as its own item, on a grid that its whole sequence shares.

    Departure: a voxel takes the mean of its points, not a random one, so that results repeat.
    """
    clouds = [cloud for sample in samples for cloud in sample.clouds]
    cloud = Cloud.join(clouds)
    sequence_of = np.repeat(np.arange(len(samples)), [len(sample.clouds) for sample in samples])
    stage_of = np.concatenate([np.arange(len(sample.clouds)) for sample in samples])
    items = np.repeat(np.arange(len(clouds)), [len(c.points) for c in clouds])
    keys = np.concatenate([_cells(sample, config.voxel_size) for sample in samples])
    keys, voxels = group_keys(keys | items << ITEM_SHIFT)
    cuts = np.searchsorted(sequence_of[items], np.arange(1, len(samples)))
    for own_points in np.split(cloud.points, cuts):
        own_points[:, 2] -= np.percentile(own_points[:, 2], 2)
    grid = Grid(keys)

    length = descriptors.LENGTH_IN_VOXELS * config.voxel_size
    features = (cloud.colors - COLOR_MEAN) / COLOR_STD
    if config.geometry:
        surface = descriptors.surface_features(cloud.points, cloud.normals, length)
        features = np.hstack([surface[:, :6] * 2, features, surface[:, 6:]])
    coordinates = np.column_stack(
        [group_means(cloud.points, voxels, len(grid)), stage_of[grid.items].astype(np.float32)]
    )
    positions = _scaled(coordinates, sequence_of[grid.items])

    # Superpoints that augmentation emptied are dropped, and the rest laid out in padded rows.
    counts = np.bincount(cloud.superpoints, minlength=len(cloud.owners))
    used = np.flatnonzero(counts)
    groups = (np.cumsum(counts > 0) - 1)[cloud.superpoints]
    owner_items = np.repeat(np.arange(len(clouds)), [len(c.owners) for c in clouds])[used]
    rows, valid = _padded_rows(sequence_of[owner_items])
    slots = np.flatnonzero(valid)[groups]
    members = _counts(voxels, slots, (len(grid), valid.size))
    from_voxels = Averages.of(members.T.tocsr())
    centres = group_means(cloud.points, groups, len(used))
    described = covariances = np.empty((len(used), 0), np.float32)
    if config.geometry:
        sizes, covariances = descriptors.superpoint_shapes(cloud.points, groups, centres, length)
        histograms = descriptors.color_histograms(cloud.colors, groups, len(used))
        described = np.hstack(
            [
                group_means(features, groups, len(used))[:, : descriptors.COLOR.stop],
                np.sqrt(histograms / counts[used, None].astype(np.float32)),
                sizes,
            ]
        )
    targets, classes, instances = _targets(samples, np.where(valid, cloud.owners[used][rows], 0))
    superpoints = Superpoints(
        valid=torch.from_numpy(valid),
        stages=torch.from_numpy(stage_of[owner_items][rows]),
        sizes=torch.from_numpy(counts[used][rows] * valid).float(),
        centres=torch.from_numpy(centres[rows] / length),
        covariances=torch.from_numpy(covariances[rows]),
        positions=from_voxels(torch.from_numpy(positions)).view(*valid.shape, 4),
        descriptors=torch.from_numpy(described[rows]),
        from_voxels=from_voxels,
        targets=torch.from_numpy(targets),
    )
    if _takes_sonata_input(config):
        features = np.hstack(
            [np.concatenate([*map(_centred, samples)]), cloud.colors, cloud.normals]
        )
    count = 0 if config.anchored else config.decoder.queries
    voxel_cuts = np.searchsorted(sequence_of[grid.items], np.arange(1, len(samples)))
    queries = [
        own[farthest_points(xyzt[:, :3].copy(), np.ones(len(own), np.float32), count)]
        for xyzt, own in zip(
            *(np.split(a, voxel_cuts) for a in (coordinates, positions)), strict=True
        )
    ]
    return Batch(
        grid=grid,
        sequences=sequence_of,
        features=torch.from_numpy(group_means(features, voxels, len(grid))),
        levels=_levels(grid, coordinates, members, sequence_of, config.decoder.levels),
        superpoints=superpoints,
        query_positions=torch.from_numpy(np.stack(queries)),
        classes=torch.from_numpy(classes),
        instances=torch.from_numpy(instances),
    )


def _counts(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(rows), np.float32), (rows, columns)), shape)


def _padded_rows(sequences: Int[np.ndarray, " n"]) -> tuple[np.ndarray, np.ndarray]:
    """The rows of each sequence side by side, and which entries are real rather than padding."""
    sizes = np.bincount(sequences)
    valid = np.arange(sizes.max()) < sizes[:, None]
    return ((sizes.cumsum() - sizes)[:, None] + np.arange(sizes.max())) * valid, valid


def _scaled(coordinates: np.ndarray, sequences: np.ndarray) -> np.ndarray:
    parts = []
    for part in np.split(coordinates, np.flatnonzero(np.diff(sequences)) + 1):
        low, high = bounds(part)
        parts.append((part - low) / (high - low + 1e-6))
    return np.concatenate(parts)


def _targets(samples: Sequence[Sample], owners: np.ndarray) -> tuple[np.ndarray, ...]:
    present = [
        [instance for instance in np.unique(row).tolist() if instance in sample.classes]
        for sample, row in zip(samples, owners, strict=True)
    ]
    targets = np.full(owners.shape, -1)
    classes = np.full((len(samples), max(1, *map(len, present))), NO_CLASS)
    ids = np.zeros_like(classes)
    for row, instances in enumerate(present):
        ids[row, : len(instances)] = instances
        for column, instance in enumerate(instances):
            targets[row, owners[row] == instance] = column
            classes[row, column] = samples[row].classes[instance]
    return targets, classes, ids


def _levels(
    grid: Grid,
    coordinates: np.ndarray,
    members: sparse.csr_array,
    sequence_of: np.ndarray,
    wanted: Sequence[int],
) -> dict[int, Level]:
    levels = {}
    for level in range(1, max(wanted) + 1):
        # Each finer voxel has one vote in its parent, however many points it holds.
        members.data /= np.repeat(members.sum(1), np.diff(members.indptr))
        shape = len(grid.coarser), len(grid)
        members = _counts(grid.parents, np.arange(len(grid)), shape) @ members
        coordinates = group_means(coordinates, grid.parents, len(grid.coarser))
        grid = grid.coarser
        if level in wanted:
            sequences = sequence_of[grid.items]
            rows, valid = _padded_rows(sequences)
            timeless = grid.keys & (1 << ITEM_SHIFT) - 1 | sequences << ITEM_SHIFT
            levels[level] = Level(
                rows=torch.from_numpy(rows),
                valid=torch.from_numpy(valid),
                positions=torch.from_numpy(_scaled(coordinates, sequences)),
                from_superpoints=Averages.of(members),
                places=torch.from_numpy(group_keys(timeless)[1]),
            )
    return levels
