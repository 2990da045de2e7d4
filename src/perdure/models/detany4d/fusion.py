"""A departure: one last causal attention, whose values are an object's own earlier boxes."""

from dataclasses import replace

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float
from torch import Tensor, nn

from perdure.models.detany4d.attention import reach
from perdure.models.detany4d.config import DetAny4DConfig
from perdure.models.detany4d.records import Past
from perdure.models.detany4d.shapes import Shapes

_HIDDEN = 32


class Fusion(nn.Module):
    """Moves each earlier box into the present camera, and learns how far to trust it.

    A centre may be trusted more across its viewing ray than along it, which triangulates.
    """

    def __init__(self, config: DetAny4DConfig) -> None:
        super().__init__()
        self.query, self.key = nn.Linear(config.width, _HIDDEN), nn.Linear(config.width, _HIDDEN)
        self.by_age, self.geometry = nn.Embedding(config.window, _HIDDEN), nn.Linear(5, _HIDDEN)
        self.weights = nn.Linear(_HIDDEN, 4)

    def forward(
        self,
        tokens: Float[Tensor, "b t n d"],
        shapes: Shapes,
        world_from_camera: Float[Tensor, "b t 4 4"],
        given: Bool[Tensor, "b s n"],
        past: Past,
    ) -> Shapes:
        ages, allowed = reach(given, tokens.shape[1], past.window)
        poses = past.extend("poses", world_from_camera, of_objects=False)
        turns = world_from_camera[:, :, None, :3, :3].mT @ poses[:, None, :, :3, :3]
        shifts = (
            poses[:, None, :, :3, 3] - world_from_camera[:, :, None, :3, 3]
        ) @ world_from_camera[..., :3, :3]
        # From here on the axes are clip, present frame, earlier frame, object.
        old = Shapes.unpack(past.extend("shapes", shapes.pack())[:, None])
        offsets, down, side = (v @ turns.mT for v in (old.centres, old.down, old.side))
        centres, rays = offsets + shifts[:, :, :, None], F.normalize(offsets, dim=-1)
        now = Shapes.unpack(shapes.pack()[:, :, None])
        scale = now.centres.norm(dim=-1, keepdim=True)
        clues = [
            (centres - now.centres).norm(dim=-1, keepdim=True) / scale,
            (rays - now.centres / scale).norm(dim=-1, keepdim=True),
            (offsets.norm(dim=-1, keepdim=True) / scale).clamp(1e-2).log(),
            old.log_sizes - now.log_sizes,
        ]
        pairs = self.query(tokens)[:, :, None] + past.extend("keys", self.key(tokens))[:, None]
        pairs = (
            pairs + self.by_age(ages)[:, :, None] + self.geometry(4 * torch.cat(clues, -1).detach())
        )
        logits = self.weights(F.gelu(pairs))
        hidden = ~allowed.permute(0, 2, 3, 1)[..., None]
        of_centre, of_size, of_turn = (
            logits[..., :3].masked_fill(hidden, -torch.inf).softmax(2).split(1, -1)
        )

        doubt = 0.98 * logits[..., 3:, None].sigmoid()
        identity = torch.eye(3, device=rays.device)
        trust = of_centre[..., None] * (identity - doubt * rays[..., None] * rays[..., None, :])
        centre = torch.linalg.solve_ex(trust.sum(2), (trust * centres[..., None, :]).sum((2, -1)))[
            0
        ]
        level = F.normalize((of_turn * down).sum(2, keepdim=True), dim=-1)
        across = F.normalize(now.side - (now.side * level).sum(-1, keepdim=True) * level, dim=-1)
        twice = replace(now, down=level, side=across).heading(side).square()
        return Shapes(
            centre,
            level[:, :, 0],
            across[:, :, 0],
            (of_size * old.log_sizes).sum(2),
            (of_size[..., 0] * old.stretch * twice).sum(2),
            (of_turn[..., 0] * old.turn * twice.square()).sum(2),
        )
