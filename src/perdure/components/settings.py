"""The settings that every task shares. A task adds its own sections to them."""

from typing import Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from perdure.core.config import Config

WORKSPACE_FORMAT = 1
EXTRA = "extra"
"""The folder of a workspace's `data` that holds `data.extra`."""


class DataConfig(Config):
    source: str = "data"
    """The dataset, from the workspace's folder. Unless it is `data`, it is copied there."""
    extra: str | None = None
    """A second dataset, whose training split is mixed into training."""


class CheckConfig(Config):
    waive: tuple[str, ...] = ()
    """Findings to let through, each as `rule` or as `rule:scene`."""


class TrainConfig(Config):
    """The defaults are ReScene4D's."""

    steps: PositiveInt = 29_813
    seed: int = Field(0, ge=0, lt=2**32)
    lr: PositiveFloat = 5e-4
    """The peak of the one-cycle schedule."""
    warmup: float = Field(0.3, gt=0, lt=1)
    """The share of the steps before that peak."""
    weight_decay: NonNegativeFloat = 0.01
    clip: PositiveFloat | None = None
    """The largest norm of the gradient."""
    batch_size: PositiveInt = 4
    accumulate: PositiveInt = 8
    """How many batches make one step."""
    warm_start: int | str | None = None
    """A model whose weights training starts from: an alias, a version or an exported folder."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    workers: NonNegativeInt = 0
    """Processes that make batches. Their number does not change the result."""


class EvaluateConfig(Config):
    draws: int = Field(2000, ge=100, le=100_000)
    confidence: float = Field(0.95, ge=0.5, lt=1)


class GateConfig(Config):
    metric: str
    """What the challenger must be shown to improve."""
    floor_metric: str
    floor: float = 0.1
    confidence: float = Field(0.95, ge=0.5, lt=1)
    """One-sided, both for showing a gain and for showing a regression."""
    tolerance: NonNegativeFloat = 0.02
    """How much worse a class or change type may be, before allowing for its sample size."""
    draws: int = Field(2000, ge=100, le=100_000)


class Settings(Config):
    """The content of a workspace's `params.yaml`."""

    format: int = Field(WORKSPACE_FORMAT, ge=1, le=WORKSPACE_FORMAT)
    task: str
    data: DataConfig = DataConfig()
    check: CheckConfig = CheckConfig()
    prepare: Config
    model: Config
    augment: Config
    train: TrainConfig
    evaluate: EvaluateConfig = EvaluateConfig()
    gate: GateConfig
