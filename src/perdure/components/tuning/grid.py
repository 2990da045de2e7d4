"""A grid's file, and the trials that it stands for."""

import itertools
import json
import math
import random
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, ValidationError, model_validator

from perdure.components.settings import Settings
from perdure.components.task import AnyTask
from perdure.core.config import Config, flatten, override, parse, read_yaml
from perdure.core.errors import InputError

MAX_TRIALS = 2000
SEED = "train.seed"
_FIXED = ("format", "task", "data", "services", "run", "check")
_FROM_PRESET = ("prepare", "model", "augment", "train")


class Space(Config):
    """Where a searched setting is drawn from. Both ends of a range are included."""

    uniform: tuple[float, float] | None = None
    loguniform: tuple[float, float] | None = None
    randint: tuple[int, int] | None = None
    choice: tuple[Any, ...] | None = Field(None, min_length=1)

    @model_validator(mode="after")
    def _is_one_range(self) -> Self:
        if len(self.model_dump(exclude_none=True)) != 1:
            raise ValueError("give one of uniform, loguniform, randint and choice")
        low, high = self.uniform or self.loguniform or self.randint or (0, 1)
        if low > high or (self.loguniform and low <= 0):
            raise ValueError("give the lower end first, and above zero for loguniform")
        return self

    def draw(self, rng: random.Random) -> Any:
        if self.uniform:
            return float(f"{rng.uniform(*self.uniform):.4g}")
        if self.loguniform:
            return float(f"{math.exp(rng.uniform(*map(math.log, self.loguniform))):.4g}")
        return rng.randint(*self.randint) if self.randint else rng.choice(self.choice or ())


class Asha(Config):
    first: float = Field(0.25, ge=0.01, lt=1)
    """The share of its steps after which a trial is first compared."""
    factor: int = Field(2, ge=2)
    """One in this many trials goes on, to this many times the steps."""

    def rungs(self) -> list[int]:
        """When trials are compared, in thousandths of their steps."""
        rungs = (round(1000 * self.first) * self.factor**index for index in range(8))
        return [rung for rung in rungs if rung < 1000]


class Grid(Config):
    format: Literal[1] = 1
    preset: str | None = None
    set: dict[str, Any] = Field(default_factory=dict)
    grid: dict[str, Any] = Field(default_factory=dict)
    seeds: tuple[NonNegativeInt, ...] | None = Field(None, min_length=1)
    search: dict[str, Space] = Field(default_factory=dict)
    samples: int = Field(8, ge=1, le=MAX_TRIALS)
    asha: Asha | None = None
    threads: PositiveInt = 1
    """CPU cores for each device of a trial."""


@dataclass(frozen=True)
class Trial:
    cell: dict[str, Any]
    """The level of each axis, and the value of each searched setting."""
    overrides: dict[str, Any]
    settings: Settings

    @property
    def name(self) -> str:
        cell = self.cell | {"seed": self.settings.train.seed}
        return " ".join(f"{key.rpartition('.')[2]}={label(value)}" for key, value in cell.items())


@dataclass(frozen=True)
class Design:
    name: str
    grid: Grid
    axes: list[str]
    trials: list[Trial]
    left_out: list[dict[str, Any]]
    """The impossible cells, each with its `reason`."""


def label(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, default=str)


def read_grid(reference: str, task: AnyTask, base: Settings, overrides: list[str]) -> Design:
    """A grid from its file or its shipped name. `overrides` go into every trial."""
    shipped = {path.stem: path for path in sorted(task.grids.glob("*.yaml"))}
    path = Path(reference) if Path(reference).is_file() else shipped.get(reference)
    if path is None:
        raise InputError(f"There is no grid {reference}. Give a file, or {' or '.join(shipped)}.")
    grid = parse(Grid, read_yaml(path), path)
    if grid.preset is not None:
        preset = task.preset(grid.preset)
        base = base.model_copy(update={name: getattr(preset, name) for name in _FROM_PRESET})
    axes = dict(_axes(grid.grid, flatten(base.model_dump()), path))
    if SEED in axes and grid.seeds is not None:
        raise InputError(f"{path} has both seeds and {SEED}. Keep only seeds.")
    seeds = [level for level, _ in axes.pop(SEED, [])] or grid.seeds
    searches = [
        {key: space.draw(random.Random(f"{key} {index}")) for key, space in grid.search.items()}
        for index in range(grid.samples if grid.search else 1)
    ]
    count = math.prod(map(len, axes.values())) * len(searches) * len(seeds or [0])
    if count > MAX_TRIALS:
        raise InputError(
            f"{path} has {count:,} trials, over the limit of {MAX_TRIALS:,}. Split it."
        )
    for key in {item.partition("=")[0] for item in overrides} & {*axes, *grid.search}:
        raise InputError(f"{path} varies {key}, so it cannot be set on the command line.")
    trials, left_out = [], []
    for levels, searched in itertools.product(itertools.product(*axes.values()), searches):
        cell = {axis: level for axis, (level, _) in zip(axes, levels, strict=True)} | searched
        varied = {key: value for _, own in levels for key, value in own.items()} | searched
        for seed in seeds or [None]:
            own = varied if seed is None else varied | {SEED: seed}
            assignments = [
                *_assignments(_flat(grid.set), path),
                *overrides,
                *_assignments(own, path),
            ]
            try:
                settings = override(base, assignments, path)
            except InputError as error:
                if not _is_impossible(error):
                    raise
                left_out.append({"cell": cell, "reason": str(error).removeprefix(f"{path}: ")})
                break
            trials.append(Trial(cell, own | {SEED: settings.train.seed}, settings))
    if not trials:
        raise InputError(f"{path}: no cell is possible. {left_out[0]['reason']}")
    return Design(path.stem, grid, list(axes), trials, left_out)


def _is_impossible(error: InputError) -> bool:
    """Whether each value is sound, and only their combination is not."""
    cause = error.__cause__
    return isinstance(cause, ValidationError) and all(
        fault["type"] == "value_error" for fault in cause.errors()
    )


def _assignments(values: Mapping[str, Any], path: Path) -> list[str]:
    for key in (key for key in values if key.partition(".")[0] in _FIXED):
        raise InputError(f"{path}: all trials share {key}. Set it in params.yaml.")
    return [f"{key}={json.dumps(value, default=str)}" for key, value in values.items()]


def _flat(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested keys as dotted ones. A section that is given a `name` is replaced as a whole."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        nested = isinstance(value, Mapping) and "name" not in value
        flat |= _flat(value, f"{prefix}{key}.") if nested else {f"{prefix}{key}": value}
    return flat


def _axes(
    axes: Mapping[str, Any], known: Mapping[str, Any], path: Path, prefix: str = ""
) -> Iterator[tuple[str, list[tuple[Any, dict[str, Any]]]]]:
    """Each axis with its levels, and what each level sets."""
    for name, levels in ((f"{prefix}{name}", levels) for name, levels in axes.items()):
        is_mapping = isinstance(levels, Mapping) and bool(levels)
        if isinstance(levels, list) and levels:
            yield (
                name,
                [(v, {name: v}) for v in {json.dumps(v, default=str): v for v in levels}.values()],
            )
        elif is_mapping and any(key.startswith(f"{name}.{next(iter(levels))}") for key in known):
            yield from _axes(levels, known, path, f"{name}.")
        elif is_mapping and all(isinstance(own or {}, Mapping) for own in levels.values()):
            yield name, [(str(level), _flat(own or {})) for level, own in levels.items()]
        else:
            raise InputError(
                f"{path}: grid.{name} needs a list of values, such as [false, true], or named "
                "groups of settings. A single value belongs under `set`."
            )
