"""Segmenting each scan alone, as Mask3D does, and matching the results afterwards."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from jaxtyping import Float, Int
from scipy.spatial import KDTree

from perdure.core.records import Cloud, Sample
from perdure.core.voxels import group_majority
from perdure.models.rescene4d import evidence
from perdure.models.rescene4d.batch import Batch, collate
from perdure.models.rescene4d.config import ReScene4DConfig
from perdure.models.rescene4d.memory import Memory
from perdure.models.rescene4d.method import Method
from perdure.models.rescene4d.views import View


class SingleScan(Method):
    joint = False

    @staticmethod
    def batch(samples: Sequence[Sample], config: ReScene4DConfig) -> Batch:
        return collate([replace(s, clouds=[cloud]) for s in samples for cloud in s.clouds], config)

    def _views(self, window: Sequence[Cloud], memory: Memory | None) -> list[View]:
        return super()._views(window[-1:], None)


class SemanticMatching(SingleScan):
    """Pairs segments of one class by the cosine of their mean features."""

    def _odds(self, memory: Memory, cloud: Cloud, view: View) -> Float[np.ndarray, "e n"]:
        return evidence.by_appearance(memory, view, self.config.match_threshold)


class GeometricMatching(SingleScan):
    """Gives each superpoint the object of the nearest points in the scan before."""

    def _odds(self, memory: Memory, cloud: Cloud, view: View) -> Float[np.ndarray, "e n"]:
        transferred = _transfer(memory.last, cloud) == np.arange(len(memory.areas))[:, None] + 1
        return evidence.by_overlap(transferred, view.parts, cloud.superpoints)

    def _extend(self, memory: Memory, cloud: Cloud, view: View) -> Memory:
        if self.config.linked:
            # The scan keeps its own segments, and the transferred objects only name them.
            return super()._extend(memory, cloud, view)
        return replace(memory, last=replace(cloud, owners=_transfer(memory.last, cloud)))


def _transfer(before: Cloud, after: Cloud) -> Int[np.ndarray, " s"]:
    nearest = KDTree(before.points).query(after.points)[1]
    owners = before.owners[before.superpoints[nearest]]
    return group_majority(owners, after.superpoints, len(after.owners))
