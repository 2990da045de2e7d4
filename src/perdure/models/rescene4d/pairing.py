"""Whether two segments of different scans are one object, for `model.linked`."""

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float, Int
from torch import Tensor, nn

from perdure.models.rescene4d import descriptors
from perdure.models.rescene4d.batch import COLOR_MEAN, COLOR_STD, Superpoints
from perdure.models.rescene4d.decoder import mlp

_EMBEDDED = 32
_MEASURED = 16 + 3 + 3 + 3 + 2 + 1


class PairingHead(nn.Module):
    """Compares whole segments: their pooled features, colours, proportions and places."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.embed = nn.Sequential(nn.LayerNorm(width), mlp(width, width, _EMBEDDED))
        self.compare = nn.Sequential(
            nn.Linear(_EMBEDDED + 2 * _MEASURED + 3, width),
            nn.ReLU(inplace=True),
            mlp(width, width, 1),
        )

    def describe(
        self,
        features: Float[Tensor, "b s d"],
        superpoints: Superpoints,
        segments: Bool[Tensor, "b n s"],
    ) -> Float[Tensor, "b n k"]:
        """All that `forward` needs of each segment: an embedding, measurements and its centre."""
        with torch.no_grad(), torch.autocast(features.device.type, enabled=False):
            masses = segments * superpoints.sizes[:, None]
            shares = masses / masses.sum(-1, keepdim=True).clamp(min=1)
            centres = shares @ superpoints.centres
            measured = _measure(shares, masses.sum(-1), centres, superpoints)
        return torch.cat([self.embed(shares @ features), measured, centres], -1)

    def forward(
        self, a: Float[Tensor, "b n k"], b: Float[Tensor, "b m k"]
    ) -> Float[Tensor, "b n m"]:
        """The log-odds of each pair against a segment having no partner. It is symmetric."""
        (looks, measured, centres), (other_looks, other_measured, other_centres) = (
            side.split([_EMBEDDED, _MEASURED, 3], -1) for side in (a[:, :, None], b[:, None])
        )
        whole = [
            -((centres - other_centres).detach().norm(dim=-1) + 0.02).log(),
            8 * ((measured * other_measured)[..., :16].sum(-1) / 9 - 0.8),
            2 * F.cosine_similarity(looks, other_looks, dim=-1),
        ]
        pairs = [
            (looks - other_looks).abs(),
            (measured - other_measured).abs(),
            (measured + other_measured) / 8,
            torch.stack(whole, -1),
        ]
        logits: Tensor = 4 * self.compare(torch.cat(pairs, -1)).squeeze(-1).float()
        return logits

    def recall(
        self, objects: Float[np.ndarray, "e views k"], segments: Float[np.ndarray, "n k"]
    ) -> Float[np.ndarray, "e n"]:
        """The mean log-odds over each object's views, all taken to be where the newest was."""
        device = next(self.parameters()).device
        views = torch.tensor(objects, device=device)
        views[..., -3:] = views[:, :1, -3:].clone()
        odds: Tensor = self(views, torch.tensor(segments, device=device)[None])
        return odds.mean(1).cpu().numpy()


def _measure(shares: Tensor, sizes: Tensor, centres: Tensor, superpoints: Superpoints) -> Tensor:
    described = superpoints.descriptors
    histograms = (shares @ described[..., descriptors.HISTOGRAM].square()).sqrt()
    colors = described[..., descriptors.COLOR] * described.new_tensor(COLOR_STD)
    colors = (colors + described.new_tensor(COLOR_MEAN) + 0.1).log()
    # The rest of a segment's scan tells how that scan was lit.
    same_stage = superpoints.stages[:, :, None] == torch.arange(
        int(superpoints.stages.max()) + 1, device=shares.device
    )
    rest = (
        same_stage
        * (superpoints.sizes * (shares.sum(1) == 0) + 1e-3 * superpoints.valid)[..., None]
    )
    light = same_stage.float() @ (rest.mT @ colors / rest.sum(1)[..., None].clamp(min=1e-6))

    outer = (superpoints.centres[..., :, None] * superpoints.centres[..., None, :]).flatten(2)
    second = shares @ (outer + superpoints.covariances)
    covariances = second.unflatten(2, (3, 3)) - centres[..., :, None] * centres[..., None, :]
    variances = torch.cat(
        [
            torch.linalg.eigvalsh(covariances),
            covariances[..., 2, 2:],
            covariances[..., 0, :1] + covariances[..., 1, 1:2],
        ],
        -1,
    )
    return torch.cat(
        [
            3 * histograms,
            4 * shares @ colors,
            4 * shares @ (colors - light),
            (variances.clamp(min=0) + 2e-3).log() + 3,
            sizes.clamp(min=1).log()[..., None] - 6,
        ],
        -1,
    )


def partner_log_probabilities(
    logits: Float[Tensor, "b n n"], stages: Int[Tensor, "b n"], count: int
) -> tuple[Float[Tensor, "b n n"], Float[Tensor, "b n count"]]:
    """For each segment and stage, a softmax over that stage's segments and over none.

    Gives the log-probability of each partner, and of none in each stage. Padding has stage -1.
    """
    in_stage = stages[:, None, :, None] == torch.arange(count, device=stages.device)
    candidates = torch.where(in_stage, logits[..., None], -1e4)
    totals = F.pad(candidates, (0, 0, 0, 1)).logsumexp(2)
    columns = stages.clamp(min=0)[:, None].expand_as(logits)
    return logits - totals.gather(2, columns), -totals
