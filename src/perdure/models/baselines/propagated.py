"""Queries carried from each scan to the next, in the manner of Mask4D."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from perdure.core.records import Cloud, Sample
from perdure.models.rescene4d import evidence
from perdure.models.rescene4d.anchors import at_rows
from perdure.models.rescene4d.batch import Batch, collate
from perdure.models.rescene4d.config import ReScene4DConfig
from perdure.models.rescene4d.losses import supervise
from perdure.models.rescene4d.memory import Memory
from perdure.models.rescene4d.method import Method
from perdure.models.rescene4d.views import Pass, View


class Propagated(Method):
    """Fresh queries find each scan's segments, and a carried query's mask names its own."""

    joint = False

    @staticmethod
    def batch(samples: Sequence[Sample], config: ReScene4DConfig) -> tuple[Batch, Batch]:
        first, second = (
            collate([replace(sample, clouds=[sample.clouds[end]]) for sample in samples], config)
            for end in (0, -1)
        )
        return first, second

    def losses(self, batch: Any) -> dict[str, Tensor]:
        first, second = batch
        output = self.model(first)
        terms, assigned = supervise(self.model, output, first)
        columns = torch.arange(first.instances.shape[1], device=assigned.device)
        found, rows = (assigned[:, None] == columns[:, None]).max(-1)
        ids = first.instances * found
        stays, targets = ((ids[..., None] == second.instances[:, None]) & (ids[..., None] > 0)).max(
            -1
        )
        output = self.model(second, carried=at_rows(output.queries, rows))
        later, _ = supervise(self.model, output, second, targets.where(stays, -1))
        return {name: (value + later[name]) / 2 for name, value in terms.items()}

    def _views(self, window: Sequence[Cloud], memory: Memory | None) -> list[View]:
        carried = None if memory is None else torch.from_numpy(memory.descriptors[:, 0])
        run = Pass(self.model, window[-1:], carried)
        votes, parts = run.segments(0)
        view = run.view(votes, parts, np.arange(len(run.sizes)))
        queries = run.output.queries[0].cpu().numpy()[votes.argmax(1)]
        return [replace(view, descriptors=queries, claims=run.carried_masks > 0.5)]

    def _odds(self, memory: Memory, cloud: Cloud, view: View) -> Float[np.ndarray, "e n"]:
        assert view.claims is not None
        return evidence.by_overlap(view.claims, view.parts, cloud.superpoints)
