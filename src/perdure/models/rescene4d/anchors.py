"""Anchored queries, a departure from the paper for small data and short training.

A query starts on a superpoint that looks like part of an object, and must predict that object.
Its target is then fixed from the first step, where Hungarian matching takes many thousands of
steps to settle, and its mask can use how each superpoint relates to the anchor.
"""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float, Int
from torch import Tensor, nn

from perdure.core.geometry import farthest_points
from perdure.models.rescene4d import descriptors
from perdure.models.rescene4d.batch import Superpoints
from perdure.models.rescene4d.decoder import mlp

RELATION_WIDTH = 24
_PAIRS_AT_ONCE = 1_000_000
_SYMMETRIC = [0, 3, 4, 3, 1, 5, 4, 5, 2]


@dataclass
class Anchors:
    rows: Int[Tensor, "b q"]
    """The superpoint on which each query starts."""
    relations: Float[Tensor, "b q s r"]
    classes: Float[Tensor, "b s c+1"]
    """Each superpoint's own class logits, with no object last."""
    offsets: Float[Tensor, "b s 3"]
    """From each superpoint to the centre of its object in its stage."""


def at_rows(table: Float[Tensor, "b s c"], rows: Int[Tensor, "b q"]) -> Float[Tensor, "b q c"]:
    return table.gather(1, rows[..., None].expand(-1, -1, table.shape[2]))


class AnchorHead(nn.Module):
    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        self.classes = nn.Linear(width, classes + 1)
        self.offsets = mlp(width, width, 3)
        self.relate = nn.Sequential(
            nn.Linear(12, RELATION_WIDTH),
            nn.ReLU(inplace=True),
            nn.Linear(RELATION_WIDTH, RELATION_WIDTH),
            nn.ReLU(inplace=True),
        )

    def forward(
        self, features: Float[Tensor, "b s d"], superpoints: Superpoints, count: int
    ) -> Anchors:
        classes, offsets = self.classes(features), self.offsets(features)
        with torch.no_grad(), torch.autocast(features.device.type, enabled=False):
            objectness = (1 - classes.float().softmax(-1)[..., -1]) * superpoints.valid
            votes = superpoints.centres + offsets.float()
            rows = _spread(objectness, votes, superpoints, count)
        # In pieces, so that a large scene holds only the result at its full size.
        pieces = rows.split(max(_PAIRS_AT_ONCE // superpoints.valid.numel(), 1), 1)
        relations = []
        for piece in pieces:
            with torch.no_grad(), torch.autocast(features.device.type, enabled=False):
                measured = _measure(piece, votes, features, superpoints)
            relations.append(self.relate(measured))
        return Anchors(rows, torch.cat(relations, 1), classes, offsets)


def _spread(objectness: Tensor, votes: Tensor, superpoints: Superpoints, count: int) -> Tensor:
    """Farthest points in position, voted centre, colour and stage, among likely objects."""
    places = torch.cat(
        [
            superpoints.centres / 2,
            votes,
            superpoints.descriptors[..., descriptors.COLOR] / 8,
            superpoints.stages[..., None] * 100.0,
        ],
        -1,
    )
    weights = objectness**4 * superpoints.sizes.sqrt() + 1e-20 * superpoints.valid
    rows = [
        farthest_points(own_places, own_weights, count)
        for own_places, own_weights in zip(places.cpu().numpy(), weights.cpu().numpy(), strict=True)
    ]
    return torch.from_numpy(np.stack(rows)).to(votes.device)


def _measure(
    rows: Tensor, votes: Tensor, features: Tensor, superpoints: Superpoints
) -> Float[Tensor, "b q s 12"]:
    """What can be said of each anchor and each superpoint together."""

    def products(table: Tensor) -> Tensor:
        return at_rows(table, rows) @ table.mT

    def distances(table: Tensor) -> Tensor:
        return torch.cdist(at_rows(table, rows), table, compute_mode="donot_use_mm_for_euclid_dist")

    def near(distance: Tensor) -> Tensor:
        return -(distance + 0.05).log() / 2

    described, centres = superpoints.descriptors, superpoints.centres
    same = (superpoints.stages.gather(1, rows)[..., None] == superpoints.stages[:, None]).float()
    planes = described[..., descriptors.NORMAL_PRODUCTS][..., _SYMMETRIC] / 2
    steps = centres[:, None] - at_rows(centres, rows)[:, :, None]
    off_anchor = (steps @ at_rows(planes, rows).unflatten(2, (3, 3)) * steps).sum(-1)
    back = steps.transpose(1, 2)
    off_other = (back @ planes.unflatten(2, (3, 3)) * back).sum(-1).mT
    voted = near(distances(votes))
    return torch.stack(
        [
            same * 2 - 1,
            near(distances(centres)),
            voted * same,
            voted * (1 - same),
            near(distances(votes[..., 2:])),
            steps[..., 2].tanh(),
            near(off_anchor.abs().sqrt()) * same,
            near(off_other.abs().sqrt()) * same,
            products(planes),
            near(distances(described[..., descriptors.COLOR]) / 2),
            products(described[..., descriptors.HISTOGRAM]) * 4 - 3,
            products(F.normalize(features.float(), dim=-1)) * 2 - 1,
        ],
        -1,
    )
