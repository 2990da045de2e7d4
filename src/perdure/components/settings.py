"""The settings that every task shares. A task adds its own sections to them."""

from typing import Literal, Self
from urllib.parse import parse_qs, urlsplit

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationInfo,
    field_validator,
    model_validator,
)

from perdure.core.config import Config

WORKSPACE_FORMAT = 1
EXTRA = "extra"
"""The folder of a workspace's `data` that holds `data.extra`."""


class DataConfig(Config):
    source: str = "data"
    """A folder, from the workspace's, or an S3 prefix. Unless it is `data`, it is copied there."""
    extra: str | None = None
    """A second dataset, whose training split is mixed into training."""


_SCHEMES = {
    "storage": ("s3",),
    "s3_endpoint": ("http", "https"),
    "mlflow": ("postgresql",),
    "prefect": ("postgresql", "http", "https"),
}


class ServicesConfig(Config):
    """Shared services in place of the embedded ones. Credentials come from the environment."""

    storage: str | None = None
    """An S3 prefix for DVC's remote, MLflow's artifacts and the trials of grids."""
    s3_endpoint: str | None = None
    mlflow: str | None = None
    """The Postgres database of runs and models."""
    prefect: str | None = None
    """The Postgres database of Prefect, or the API of a running Prefect server."""
    ray: str | None = None
    """The address of a Ray cluster."""
    model_name: str | None = Field(None, pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,99}$")
    """The registered model and its experiment. Workspaces that share it share a champion."""

    @field_validator(*_SCHEMES)
    @classmethod
    def _is_a_url(cls, url: str | None, field: ValidationInfo) -> str | None:
        if url is None:
            return None
        parts, schemes = urlsplit(url), _SCHEMES[str(field.field_name)]
        if parts.password is not None or "password" in parse_qs(parts.query):
            raise ValueError(
                "a password here would reach git and logs; give it in PGPASSWORD, ~/.pgpass or "
                "PREFECT_API_AUTH_STRING"
            )
        if parts.scheme not in schemes or not (parts.netloc or parts.path):
            raise ValueError(f"it must start with {' or '.join(f'{s}://' for s in schemes)}")
        return url.rstrip("/")


class RunConfig(Config):
    """How runs are looked after. Nothing here changes a model."""

    checkpoint_seconds: NonNegativeFloat = 30
    settle_seconds: NonNegativeFloat = 30
    """How long the source must have been left alone before a scheduled run takes from it."""
    notify_on: tuple[Literal["promoted", "refused", "failed"], ...] = (
        "promoted",
        "refused",
        "failed",
    )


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
    devices: int = Field(1, ge=1, le=64)
    """GPUs, or CPU processes, that share the batches of each step."""

    @model_validator(mode="after")
    def _shares_evenly(self) -> Self:
        if self.accumulate % self.devices:
            raise ValueError("devices share a step's batches, so must divide train.accumulate")
        return self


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
    max_seconds: PositiveFloat | None = None
    """The challenger's median time for one sequence or clip, on the machine that judges."""
    max_gigabytes: PositiveFloat | None = None


class SteadyGateConfig(GateConfig):
    """A gate on two metrics. A challenger may win on either, if it does not lose on the other."""

    jitter: str
    """The metric of which less is better."""
    jitter_tolerance: NonNegativeFloat = 0.1
    """The share by which jitter may rise when `metric` does."""
    held: tuple[str, ...]
    """The metrics that may not fall at all when the win is on jitter."""


class Settings(Config):
    """The content of a workspace's `params.yaml`."""

    format: int = Field(WORKSPACE_FORMAT, ge=1, le=WORKSPACE_FORMAT)
    task: str
    data: DataConfig = DataConfig()
    services: ServicesConfig = ServicesConfig()
    run: RunConfig = RunConfig()
    check: CheckConfig = CheckConfig()
    prepare: Config
    model: Config
    augment: Config
    train: TrainConfig
    evaluate: EvaluateConfig = EvaluateConfig()
    gate: GateConfig
