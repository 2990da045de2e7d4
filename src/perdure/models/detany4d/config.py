"""DetAny4D's settings. The defaults are the paper's. Reading them does not import torch."""

from typing import Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveInt, model_validator

from perdure.core.config import Config

FINE = 4
"""The stride of depth maps and masks."""


class FramesConfig(Config):
    """How a frame reaches the network."""

    width: int = Field(448, ge=32, le=2048, multiple_of=16)
    height: int = Field(448, ge=32, le=2048, multiple_of=16)
    sam: str | None = "facebook/sam-vit-huge"
    dino: str | None = "facebook/dinov2-large"
    """Frozen encoders, by hub name or folder. With neither, a small one is trained."""

    @model_validator(mode="after")
    def _both_or_neither(self) -> Self:
        if (self.sam is None) != (self.dino is None):
            raise ValueError("sam and dino go together; set both or neither")
        if self.sam is not None and self.width != self.height:
            raise ValueError("SAM takes square frames; make width and height equal")
        return self


class LossConfig(Config):
    depth: NonNegativeFloat = 1.0
    camera: NonNegativeFloat = 1.0
    boxes: NonNegativeFloat = 1.0
    pose: NonNegativeFloat = 1.0
    spatial: NonNegativeFloat = 1.0
    temporal: NonNegativeFloat = 1.0
    proposals: NonNegativeFloat = 1.0


class DetAny4DConfig(Config):
    method: Literal["detany4d", "frames", "kalman", "lifted"] = "detany4d"
    """DetAny4D, or one of the baselines on the same network without time."""
    width: PositiveInt = 256
    heads: PositiveInt = 8
    feedforward: PositiveInt = 2048
    window: int = Field(10, ge=1, le=256)
    """The frames that an object attends to, its own included."""
    causal: bool = True
    soft_dimensions: bool = True
    vertices: bool = True
    depth_camera: bool = True
    pose_consistency: bool = True
    fused: bool = False
    """Departure: end with an attention whose values are the object's earlier boxes."""
    kalman_noise: NonNegativeFloat = 0.05
    """How far, in metres, the Kalman baseline expects a box to change in a frame."""
    threshold: float = Field(0.5, gt=0, lt=1)
    """The least confidence at which an object is picked up, or taken as still in view."""
    patience: PositiveInt = 60
    """The frames for which an object that is out of view keeps its id."""
    loss: LossConfig = LossConfig()

    @property
    def temporal(self) -> bool:
        return self.causal and self.method == "detany4d"

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if self.width % self.heads or self.width % 8:
            raise ValueError("width must be a multiple of heads and of 8")
        if self.method == "lifted" and not self.depth_camera:
            raise ValueError("the lifted baseline needs depth; set model.depth_camera=true")
        return self
