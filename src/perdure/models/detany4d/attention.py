"""The causal attention block, of which the decoder has three."""

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float, Int
from torch import Tensor, nn

from perdure.models.detany4d.config import DetAny4DConfig
from perdure.models.detany4d.records import Past


def mlp(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.GELU(), nn.Linear(hidden, outputs))


class Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads, self.norm = heads, nn.LayerNorm(width)
        self.query, self.out = nn.Linear(width, width), nn.Linear(width, width)
        self.key_value = nn.Linear(width, 2 * width)

    def forward(
        self,
        tokens: Float[Tensor, "*sets q d"],
        context: Float[Tensor, "*sets k d"] | None = None,
        mask: Tensor | None = None,
    ) -> Float[Tensor, "*sets q d"]:
        """`mask` is `[*sets, heads, q, k]`, or broadcasts to that in its last three axes."""
        own = self.norm(tokens)
        parts = (self.query(own), *self.key_value(own if context is None else context).chunk(2, -1))
        queries, keys, values = (
            p.flatten(0, -3).unflatten(-1, (self.heads, -1)).transpose(1, 2) for p in parts
        )
        mask = None if mask is None else mask.flatten(0, -4)
        attended = F.scaled_dot_product_attention(queries, keys, values, mask)
        return self.out(attended.transpose(1, 2).reshape(tokens.shape))  # type: ignore[no-any-return]


def reach(
    given: Bool[Tensor, "b s n"], frames: int, window: int
) -> tuple[Int[Tensor, "t s"], Bool[Tensor, "b n t s"]]:
    """For the last `frames` of `s`: the age of each frame, and whether an object may look at it."""
    times = torch.arange(given.shape[1], device=given.device)
    ages = times[-frames:, None] - times
    allowed = ((ages > 0) & (ages < window) & given.mT[:, :, None]) | (ages == 0)
    return ages.clamp(0, window - 1), allowed


class CausalBlock(nn.Module):
    """An object attends to its own past and to its frame's objects, then both ways with the frame.

    Earlier frames reach it only through earlier tokens, which keeps a stream's memory small.
    """

    def __init__(self, config: DetAny4DConfig, name: str, *, writes: bool) -> None:
        super().__init__()
        self.name, width, heads = name, config.width, config.heads
        self.earlier = Attention(width, heads) if config.temporal else None
        self.by_age = nn.Parameter(torch.zeros(heads, config.window)) if config.temporal else None
        self.others, self.read = Attention(width, heads), Attention(width, heads)
        self.mlp = nn.Sequential(nn.LayerNorm(width), mlp(width, config.feedforward, width))
        self.write = Attention(width, heads) if writes else None
        self.image_norm, self.token_norm = nn.LayerNorm(width), nn.LayerNorm(width)

    def forward(
        self,
        tokens: Float[Tensor, "b t n d"],
        image: Float[Tensor, "b t p d"],
        given: Bool[Tensor, "b s n"],
        past: Past,
    ) -> tuple[Tensor, Tensor]:
        """Token 0 is the camera's, which is always given."""
        frames = tokens.shape[1]
        if self.earlier is not None and self.by_age is not None:
            ages, allowed = reach(given, frames, past.window)
            history = past.extend(self.name, self.earlier.norm(tokens)).transpose(1, 2)
            bias = self.by_age[:, ages].masked_fill(~allowed[:, :, None], -torch.inf)
            tokens = tokens + self.earlier(tokens.transpose(1, 2), history, bias).transpose(1, 2)
        present = given[:, -frames:, None, None]
        tokens = tokens + self.others(tokens, mask=present)
        tokens = tokens + self.read(tokens, self.image_norm(image))
        tokens = tokens + self.mlp(tokens)
        if self.write is not None:
            image = image + self.write(image, self.token_norm(tokens), present)
        return tokens, image
