"""Backbone settings. Reading them does not import torch."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, PositiveInt, model_validator

from perdure.core.config import Config

EngineName = Literal["builtin", "spconv"]


class UNetConfig(Config):
    """A sparse residual U-Net. The defaults are Res16UNet34C."""

    name: Literal["unet"] = "unet"
    engine: EngineName = "builtin"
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


class PTv3Config(Config):
    """Point Transformer V3. The defaults are the size of Sonata and of Concerto base."""

    name: Literal["ptv3"] = "ptv3"
    engine: EngineName = "builtin"
    pretrained: str | None = None
    """The encoder's checkpoint: `hf://owner/repository/file`, or a path."""
    frozen: bool = False
    encoder_depths: tuple[PositiveInt, ...] = Field((3, 3, 3, 12, 3), min_length=2, max_length=8)
    encoder_channels: tuple[PositiveInt, ...] = (48, 96, 192, 384, 512)
    encoder_heads: tuple[PositiveInt, ...] = (3, 6, 12, 24, 32)
    decoder_depths: tuple[PositiveInt, ...] = (3, 3, 3, 3)
    """From fine to coarse, as for the encoder, with one level fewer."""
    decoder_channels: tuple[PositiveInt, ...] = (96, 96, 192, 384)
    decoder_heads: tuple[PositiveInt, ...] = (6, 6, 12, 32)
    patch_size: PositiveInt = 1024
    mlp_ratio: PositiveInt = 4
    drop_path: float = Field(0.3, ge=0, lt=1)

    @property
    def levels(self) -> int:
        return len(self.encoder_depths)

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if self.frozen and self.pretrained is None:
            raise ValueError("a frozen encoder would stay random; set pretrained, or frozen=false")
        encoder = self.encoder_channels, self.encoder_heads
        decoder = self.decoder_depths, self.decoder_channels, self.decoder_heads
        if {len(part) for part in encoder} | {len(part) + 1 for part in decoder} != {self.levels}:
            raise ValueError("the encoder's lists need one length, and the decoder's one less")
        pairs = zip(encoder[0] + decoder[1], encoder[1] + decoder[2], strict=True)
        if any(channels % heads for channels, heads in pairs):
            raise ValueError("each level's channels must be a multiple of its heads")
        return self


def _unet_unless_named(value: object) -> object:
    return {"name": "unet"} | value if isinstance(value, dict) else value


BackboneConfig = Annotated[
    UNetConfig | PTv3Config, Field(discriminator="name"), BeforeValidator(_unet_unless_named)
]
