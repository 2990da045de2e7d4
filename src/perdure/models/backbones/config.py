"""Backbone settings. Reading them does not import torch."""

from typing import Literal, Self

from pydantic import Field, PositiveInt, model_validator

from perdure.core.config import Config


class UNetConfig(Config):
    """A sparse residual U-Net. The defaults are Res16UNet34C."""

    name: Literal["unet"] = "unet"
    engine: Literal["builtin"] = "builtin"
    stem_channels: PositiveInt = 32
    stem_kernel: Literal[1, 3, 5] = 5
    channels: tuple[PositiveInt, ...] = Field(
        (32, 64, 128, 256, 256, 128, 96, 96), min_length=2, max_length=14
    )
    """The width after each halving on the way down, then after each doubling on the way up."""
    blocks: tuple[PositiveInt, ...] = (2, 3, 4, 6, 2, 2, 2, 2)
    norm_momentum: float = Field(0.02, gt=0, le=1)

    @property
    def levels(self) -> int:
        return len(self.channels) // 2 + 1

    @model_validator(mode="after")
    def _is_symmetric(self) -> Self:
        if len(self.channels) % 2 or len(self.blocks) != len(self.channels):
            raise ValueError("channels and blocks need the same, even number of entries")
        return self


BackboneConfig = UNetConfig
