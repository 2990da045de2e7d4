"""ReScene4D's settings. The defaults are the paper's, with every departure from it off."""

from typing import Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from perdure.core.config import Config
from perdure.models.backbones.config import BackboneConfig, UNetConfig


class DecoderConfig(Config):
    width: PositiveInt = 128
    heads: PositiveInt = 8
    feedforward: PositiveInt = 1024
    queries: int = Field(100, gt=0, le=4096)
    levels: tuple[PositiveInt, ...] = Field((4, 3, 2, 1), min_length=1)
    """The pyramid level that each layer attends to. Level `n` has a stride of `2**n`."""
    keys: tuple[PositiveInt, ...] = (200, 800, 3200, 12800)
    """The most voxels that each layer attends to in training. Inference uses all."""
    rounds: PositiveInt = 3
    """How often the layers run, with shared weights."""

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if self.width % self.heads or self.width % 2:
            raise ValueError("width must be even and a multiple of heads")
        if len(self.keys) != len(self.levels):
            raise ValueError("keys needs one entry for each of levels")
        return self


class LossConfig(Config):
    classes: NonNegativeFloat = 2.0
    bce: NonNegativeFloat = 5.0
    dice: NonNegativeFloat = 2.0
    no_object: NonNegativeFloat = 0.2
    contrastive: NonNegativeFloat = 1.0
    """The weight of the contrastive loss, where `model.contrastive` turns it on."""


class ReScene4DConfig(Config):
    method: Literal["rescene4d", "semantic", "geometric", "superimposed", "propagated"] = (
        "rescene4d"
    )
    """ReScene4D, or one of the baselines on the same network."""
    voxel_size: PositiveFloat = 0.02
    backbone: BackboneConfig = UNetConfig()
    decoder: DecoderConfig = DecoderConfig()
    loss: LossConfig = LossConfig()
    contrastive: bool = False
    """Pull together the features of one object's superpoints, within and across stages."""
    st_masking: bool = False
    """Let a query attend to a voxel if it may attend to that voxel in any stage."""
    st_serialization: bool = False
    """Let PTv3's decoder attend along curves that run through all the stages at once."""
    memory: bool = True
    """Follow three or more scans with the object memory. The paper takes them all at once."""
    match_threshold: float = Field(0.9, ge=-1, le=1)
    """The least cosine at which features alone make two segments one object."""
    top_k: PositiveInt = 100
    """The most objects that inference returns, unless it is `anchored`."""

    geometry: bool = False
    """Departure: give voxels their slope and height, and superpoints their shape and colours."""
    anchored: bool = False
    """Departure: start each query on a superpoint, and have it predict that superpoint's object."""
    linked: bool = False
    """Departure: pair segments across scans as wholes, with a learned head."""

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if max(self.decoder.levels) >= self.backbone.levels:
            raise ValueError(f"decoder.levels must be below the backbone's {self.backbone.levels}")
        if self.st_serialization and self.backbone.name != "ptv3":
            raise ValueError("st_serialization needs a ptv3 backbone; a U-Net has no curves")
        if self.method != "rescene4d" and (self.st_serialization or self.st_masking):
            raise ValueError(
                f"the {self.method} baseline has no stages to share between; set "
                "model.st_serialization and model.st_masking to false"
            )
        if self.anchored and not self.memory:
            raise ValueError("anchored needs the memory; set model.memory=true")
        if self.anchored and not self.geometry:
            raise ValueError("anchored needs geometry; set model.geometry=true")
        if self.linked and not self.anchored:
            raise ValueError("linked needs anchored; set model.linked=false")
        return self
