"""The parts of the query decoder: positional encoding and one layer of refinement."""

import math

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float
from torch import Tensor, nn

from perdure.models.rescene4d.batch import Level
from perdure.models.rescene4d.config import DecoderConfig


def mlp(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(inputs, hidden), nn.ReLU(inplace=True), nn.Linear(hidden, outputs)
    )


class FourierEncoding(nn.Module):
    """Sines and cosines of random projections of (x, y, z, t). They are saved with the model."""

    projections: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("projections", torch.randn(4, width // 2))

    def forward(self, positions: Float[Tensor, "*n 4"]) -> Float[Tensor, "*n d"]:
        with torch.autocast(positions.device.type, enabled=False):
            angles = 2 * math.pi * positions @ self.projections
        return torch.cat([angles.sin(), angles.cos()], -1)


@torch.no_grad()
def visible_voxels(
    masks: Float[Tensor, "b q s"], level: Level, across_stages: bool
) -> Bool[Tensor, "v q"]:
    """Where each query may attend: the voxels whose superpoints' mean logit is not negative.

    `across_stages` is ST-masking. It joins the stages by OR, as the paper says; the released code
    averages their logits instead.
    """
    logits = level.from_superpoints(masks.transpose(1, 2).flatten(0, 1).float().contiguous())
    if across_stages:
        places = level.places[:, None].expand_as(logits)
        logits = logits.scatter_reduce(0, places, logits, "amax", include_self=False)[level.places]
    return logits >= 0


class _Attention(nn.Module):
    def __init__(self, config: DecoderConfig) -> None:
        super().__init__()
        self.heads = config.heads
        self.query, self.key, self.value, self.out = (
            nn.Linear(config.width, config.width) for _ in range(4)
        )
        self.norm = nn.LayerNorm(config.width)

    def forward(
        self, state: Tensor, query: Tensor, key: Tensor, value: Tensor, allowed: Tensor | None
    ) -> Tensor:
        query, key, value = (
            projected.unflatten(2, (self.heads, -1)).transpose(1, 2)
            for projected in (self.query(query), self.key(key), self.value(value))
        )
        attended = F.scaled_dot_product_attention(query, key, value, allowed)
        result: Tensor = self.norm(state + self.out(attended.transpose(1, 2).flatten(2)))
        return result


class DecoderLayer(nn.Module):
    """Masked cross-attention to one level, self-attention and a feed-forward step, post-norm."""

    def __init__(self, config: DecoderConfig, inputs: int) -> None:
        super().__init__()
        self.project = nn.Linear(inputs, config.width)
        self.cross = _Attention(config)
        self.among = _Attention(config)
        self.feedforward = mlp(config.width, config.feedforward, config.width)
        self.norm = nn.LayerNorm(config.width)

    def forward(
        self,
        queries: Float[Tensor, "b q d"],
        query_positions: Float[Tensor, "b q d"],
        voxels: Float[Tensor, "b k c"],
        voxel_positions: Float[Tensor, "b k d"],
        allowed: Bool[Tensor, "b q k"],
    ) -> Float[Tensor, "b q d"]:
        values = self.project(voxels)
        queries = self.cross(
            queries, queries + query_positions, values + voxel_positions, values, allowed[:, None]
        )
        placed = queries + query_positions
        queries = self.among(queries, placed, placed, queries, None)
        result: Tensor = self.norm(queries + self.feedforward(queries))
        return result
