"""What passes into, through and out of the network. `b` clips have `t` frames and `n` objects."""

from dataclasses import dataclass, field
from enum import IntEnum

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor


class Kind(IntEnum):
    """Of a prompt."""

    BOX = 0
    POINT = 1
    GUESS = 2
    """A rough box, from a detector or from the frame before. The object may not be there."""


@dataclass
class Footage:
    inputs: Float[Tensor, "b t c h w"]
    """RGB from 0 to 1, or the frozen encoders' features."""
    intrinsics: Float[Tensor, "b t 4"]
    """fx, fy, cx, cy in the pixels of the padded frame."""
    world_from_camera: Float[Tensor, "b t 4 4"]
    calibrated: Bool[Tensor, " b"]
    """Whether the model may read the focal lengths. If not, it estimates them."""
    posed: Bool[Tensor, " b"]


@dataclass
class Prompts:
    rectangles: Float[Tensor, "b t n 4"]
    """x1, y1, x2, y2. A point has no size."""
    kinds: Int[Tensor, "b t n"]
    given: Bool[Tensor, "b t n"]
    """False for padding."""


@dataclass
class Targets:
    corners: Float[Tensor, "b t n 8 3"]
    rectangles: Float[Tensor, "b t n 4"]
    labels: Int[Tensor, "b t n"]
    visible: Bool[Tensor, "b t n"]
    supervised: Bool[Tensor, "b t n"]
    """Visible, and not to be ignored."""
    depth: Float[Tensor, "b t h w"]
    """0 is unknown."""
    owners: Int[Tensor, "b t h w"]
    """The object at each pixel, -1 for none, and -2 where that is unknown."""


@dataclass
class Batch:
    footage: Footage
    prompts: Prompts
    targets: Targets


@dataclass
class Past:
    """What the last frames of a stream leave for the next. It never outgrows the window."""

    window: int
    objects: dict[str, Float[Tensor, "b p n ..."]] = field(default_factory=dict)
    frames: dict[str, Float[Tensor, "b p ..."]] = field(default_factory=dict)

    def extend(self, name: str, new: Tensor, *, of_objects: bool = True) -> Tensor:
        """The kept entries followed by `new`, of which the last are kept in turn."""
        store = self.objects if of_objects else self.frames
        whole = torch.cat([store[name], new], 1) if name in store else new
        store[name] = whole[:, max(whole.shape[1] - self.window + 1, 0) :]
        return whole

    def keep(self, slots: list[int]) -> None:
        """Reorder the objects. The slot -1 is a new one, without a past."""
        for name, held in self.objects.items():
            blank = held.new_zeros(*held.shape[:2], 1, *held.shape[3:])
            self.objects[name] = torch.cat([held, blank], 2)[:, :, slots]
