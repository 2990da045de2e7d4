"""The settings of a segmentation workspace."""

from typing import Literal

from pydantic import Field, NonNegativeFloat, PositiveInt

from perdure.components.scans.prepare import PrepareConfig
from perdure.components.segmentation.augment import AugmentConfig
from perdure.components.settings import GateConfig, Settings, TrainConfig
from perdure.models.rescene4d.config import ReScene4DConfig

_Metric = Literal["t_map", "t_map50", "t_map25", "t_mrec", "t_sim", "map", "map50", "map25"]


class SegmentationTraining(TrainConfig):
    stages: tuple[PositiveInt, ...] = Field((2,), min_length=1)
    """The number of scans in a training sequence is drawn from this list."""
    extra_share: NonNegativeFloat = 0.8
    """Draws from `data.extra` for each draw from `data.source`."""
    voxel_budget: int = Field(1_200_000, ge=1000)
    """The most voxels in a batch. A sequence that alone has more is cropped."""
    views: PositiveInt | None = None
    """Train on this many fixed, augmented sequences, whose frozen encoder's features are cached."""


class SegmentationGate(GateConfig):
    metric: _Metric = "t_map"
    floor_metric: _Metric = "t_map50"


class SegmentationSettings(Settings):
    task: str = "segmentation"
    prepare: PrepareConfig = PrepareConfig()
    model: ReScene4DConfig = ReScene4DConfig()
    augment: AugmentConfig = AugmentConfig()
    train: SegmentationTraining = SegmentationTraining()
    gate: SegmentationGate = SegmentationGate()
