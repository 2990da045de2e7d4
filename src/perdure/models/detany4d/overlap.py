"""Differentiable overlaps of rectangles, and of boxes in any rotation."""

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from perdure.models.detany4d.shapes import cross, halves_of

# A turn too small to matter, about no special axis, so that no two faces are ever parallel.
_NUDGE = (0.31e-6, 0.53e-6, 0.79e-6)


def generalised_iou(a: Float[Tensor, "... 4"], b: Float[Tensor, "... 4"]) -> Float[Tensor, "..."]:
    least, most = torch.minimum(a, b), torch.maximum(a, b)
    shared = (least[..., 2:] - most[..., :2]).clamp(min=0).prod(-1)
    union = sum((r[..., 2:] - r[..., :2]).prod(-1) for r in (a, b)) - shared + 1e-6
    hull = (most[..., 2:] - least[..., :2]).prod(-1) + 1e-6
    return shared / union - (hull - union) / hull


def paired_iou(a: Float[Tensor, "n 8 3"], b: Float[Tensor, "n 8 3"]) -> Float[Tensor, " n"]:
    """The IoU of each pair of boxes.

    The shared volume changes with a plane by the area and first moment of its face, so those are
    found without gradient, and only the planes carry one.
    """
    origin, normals, offsets, volumes = b.double().mean(1, keepdim=True).detach(), [], [], []
    for corners, scale in ((a.double() - origin, 1), (b.double() - origin, 0)):
        halves = halves_of(corners)
        axes = F.normalize(halves + scale * cross(halves, halves.new_tensor(_NUDGE)), dim=-1)
        lengths, outward = halves.norm(dim=-1), torch.cat([axes, -axes], 1)
        normals.append(outward)
        offsets.append((outward * corners.mean(1, keepdim=True)).sum(-1) + lengths.repeat(1, 2))
        volumes.append(8 * lengths.prod(-1))
    normal, offset = torch.cat(normals, 1), torch.cat(offsets, 1)
    areas, moments = _faces(normal.detach(), offset.detach())
    change = (areas * offset - (moments * normal).sum(-1)).sum(1)
    shared = (areas * offset.detach()).sum(1) / 3 + change - change.detach()
    return (shared / (volumes[0] + volumes[1] - shared)).to(a.dtype)  # type: ignore[no-any-return]


def _faces(
    normals: Float[Tensor, "n 12 3"], offsets: Float[Tensor, "n 12"]
) -> tuple[Tensor, Tensor]:
    """Each pair of planes meets in a line, which the other planes cut down to an edge."""
    i, j = torch.triu_indices(12, 12, 1, device=normals.device)
    distinct = (i // 6 != j // 6) | (j - i != 3)
    i, j = i[distinct], j[distinct]
    along = cross(normals[:, i], normals[:, j])
    sine = along.norm(dim=-1, keepdim=True).clamp(min=1e-15)
    along, cosine = along / sine, (normals[:, i] * normals[:, j]).sum(-1, keepdim=True)
    first, second = offsets[:, i, None], offsets[:, j, None]
    distances = (second - cosine * first) / sine, (first - cosine * second) / sine
    points = first * normals[:, i] + distances[0] * cross(along, normals[:, i])
    own = (F.one_hot(i, 12) + F.one_hot(j, 12)).bool()
    slack, rate = (
        (offsets[:, None] - points @ normals.mT).masked_fill(own, torch.inf),
        along @ normals.mT,
    )
    limits = slack / rate.abs().clamp(min=1e-30)
    high = limits.masked_fill(rate < 0, torch.inf).amin(-1, keepdim=True).clamp(-1e9, 1e9)
    low = -limits.masked_fill(rate >= 0, torch.inf).amin(-1, keepdim=True).clamp(-1e9, 1e9)
    lengths, middles = (high - low).clamp(min=0), points + along * (high + low) / 2
    sums = normals.new_zeros(len(normals), 12, 4)
    for face, distance in zip((i, j), distances, strict=True):
        centroids = (offsets[:, face, None] * normals[:, face] + 2 * middles) / 3
        sums.index_add_(1, face, distance * lengths / 2 * F.pad(centroids, (1, 0), value=1))
    return sums[..., 0], sums[..., 1:]
