"""Boxes in a form that has no seams: no turn about the vertical makes any number jump."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from jaxtyping import Complex, Float
from torch import Tensor

from perdure.core.boxes import SIGNS


def cross(a: Tensor, b: Tensor) -> Tensor:
    return torch.linalg.cross(*torch.broadcast_tensors(a, b))  # type: ignore[no-any-return]


def corners_of(centres: Tensor, halves: Tensor) -> Tensor:
    return centres[..., None, :] + halves.new_tensor(SIGNS) @ halves


def halves_of(corners: Tensor) -> Tensor:
    return corners.new_tensor(SIGNS).T @ corners / 8


def moved(pose: Float[Tensor, "... 4 4"], points: Float[Tensor, "... p 3"]) -> Tensor:
    return points @ pose[..., :3, :3].mT + pose[..., None, :3, 3]


@dataclass
class Shapes:
    """A box looks the same after a quarter turn that swaps its length and width.

    So its yaw is kept four times over, and the log ratio of those sides along twice the yaw.
    """

    centres: Float[Tensor, "... 3"]
    down: Float[Tensor, "... 3"]
    side: Float[Tensor, "... 3"]
    """The level direction from which yaw is measured."""
    log_sizes: Float[Tensor, "... 2"]
    """The height, and the geometric mean of the other two sides."""
    stretch: Complex[Tensor, "..."]
    turn: Complex[Tensor, "..."]
    """Shorter where the yaw is less sure."""

    def heading(self, directions: Float[Tensor, "... 3"]) -> Complex[Tensor, "..."]:
        """The yaw of other directions, on the unit circle."""
        parts = [(directions * axis).sum(-1) for axis in (self.side, cross(self.side, self.down))]
        return torch.view_as_complex(F.normalize(torch.stack(parts, -1), dim=-1))

    def halves(self) -> Float[Tensor, "... 3 3"]:
        # The angle's gradient grows as the vector shrinks, so it is scaled back by the length.
        still = self.turn.detach()
        yaw = (still + 1e-6 + (self.turn - still) * still.abs().clamp(max=1)).angle() / 4
        ratio = self.stretch.real * (2 * yaw).cos() + self.stretch.imag * (2 * yaw).sin()
        along = yaw.cos()[..., None] * self.side + yaw.sin()[..., None] * cross(
            self.side, self.down
        )
        height, mean = self.log_sizes.unbind(-1)
        sizes = torch.stack([mean + ratio, height, mean - ratio], -1).clamp(-7, 5).exp()
        return torch.stack([along, self.down, cross(along, self.down)], -2) * sizes[..., None] / 2

    def corners(self) -> Float[Tensor, "... 8 3"]:
        return corners_of(self.centres, self.halves())

    def pack(self) -> Float[Tensor, "... 15"]:
        planar = map(torch.view_as_real, (self.stretch, self.turn))
        return torch.cat([self.centres, self.down, self.side, self.log_sizes, *planar], -1)

    @classmethod
    def unpack(cls, packed: Float[Tensor, "... 15"]) -> "Shapes":
        centres, down, side, sizes, stretch, turn = packed.split([3, 3, 3, 2, 2, 2], -1)
        return cls(
            centres, down, side, sizes, *(torch.complex(*v.unbind(-1)) for v in (stretch, turn))
        )
