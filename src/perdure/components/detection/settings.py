"""The settings of a detection workspace."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from perdure.components.settings import Settings, SteadyGateConfig, TrainConfig
from perdure.core.config import Config
from perdure.models.detany4d.config import DetAny4DConfig, FramesConfig

_Share = Annotated[float, Field(ge=0, le=1)]
_Accuracy = Literal[
    "ap3d",
    "ap3d_15",
    "ap3d_25",
    "ap3d_50",
    "ap3d_near",
    "ap3d_medium",
    "ap3d_far",
    "ap3d_seen",
    "ap3d_unseen",
    "ar3d",
    "f1_25",
    "f1_50",
]
_Jitter = Literal["var_v", "var_c", "var_v_constant", "var_c_constant", "id_switches"]


class AugmentConfig(Config):
    """Each share is of the clips or of the prompts in training."""

    single_frames: _Share = 0.2
    flip: _Share = 0.0
    recolor: _Share = 0.0
    """These two change pixels, so they do not apply to the cached features of frozen encoders."""
    noise: NonNegativeFloat = 0.03
    """On the sides of a box prompt, as a share of its size."""
    points: _Share = 0.1
    guesses: _Share = 0.3
    drop_intrinsics: _Share = 0.2
    drop_poses: _Share = 0.2


class DetectionTraining(TrainConfig):
    steps: PositiveInt = 1_000_000
    lr: PositiveFloat = 1e-4
    warmup: float = Field(0.01, gt=0, lt=1)
    clip: PositiveFloat | None = 10
    batch_size: PositiveInt = 4
    """In clips of `frames`. Shorter crops fill a batch with as many frames."""
    frames: int = Field(10, ge=1, le=256)
    objects: int = Field(32, ge=1, le=1000)
    """The most that are prompted in a clip."""
    unseen: tuple[str, ...] = ()
    """Classes that are kept out of training, to measure how the model does on new ones."""


class DetectionGate(SteadyGateConfig):
    metric: _Accuracy = "ap3d"
    floor_metric: _Accuracy = "ap3d"
    jitter: _Jitter = "var_v"
    held: tuple[_Accuracy, ...] = ("ap3d", "ar3d")


class TextConfig(Config):
    detector: str = "google/owlvit-base-patch32"
    """The 2D detector of transformers that turns words into prompts, by hub name or folder."""
    threshold: float = Field(0.1, gt=0, lt=1)
    every: PositiveInt = 10
    """It runs on one in this many frames."""


class DetectionSettings(Settings):
    task: str = "detection"
    prepare: FramesConfig = FramesConfig()
    model: DetAny4DConfig = DetAny4DConfig()
    augment: AugmentConfig = AugmentConfig()
    train: DetectionTraining = DetectionTraining()
    gate: DetectionGate = DetectionGate()
    text: TextConfig = TextConfig()
