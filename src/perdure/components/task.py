"""The interface between the platform and a task. Flows and the registry see nothing else.

A task is found through the entry point group `perdure.tasks`.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Protocol, TypeVar

from perdure.components.settings import EXTRA, Settings
from perdure.core.config import parse, read_yaml
from perdure.core.errors import InputError

if TYPE_CHECKING:
    import numpy as np
    import torch

    from perdure.components.bundle import Bundle
    from perdure.components.training import Losses
    from perdure.components.validation import Inspection
    from perdure.metrics.bootstrap import Key, Scores


class Dataset(Protocol):
    @property
    def root(self) -> Path: ...

    @property
    def classes(self) -> Mapping[int, str]: ...

    @property
    def notes(self) -> Sequence[str]:
        """What was missing or left out."""

    def files(self) -> list[str]:
        """Every file that belongs to the dataset, from `root`. These are what DVC versions."""


@dataclass(frozen=True)
class Manifest:
    """What one split holds. Stages rerun when this changes, and only then."""

    content: Any
    """JSON that changes whenever the split's data or labels do."""
    fingerprints: list[Any]
    """JSON by which `Task.shared_data` knows the split's data again, under any name.

    Each item also has its `scene`, a `digest` of its content, and a `profile` of named numbers
    in which drift is looked for.
    """
    cached: Sequence[str] = ()
    """The files of the cache that hold the split."""


@dataclass(frozen=True)
class Training:
    model: torch.nn.Module
    losses: Losses
    batches: torch.utils.data.Dataset[Any]


@dataclass(frozen=True)
class View:
    """What one panel of a task's viewer shows."""

    document: dict[str, Any]
    arrays: Mapping[str, np.ndarray]


_Settings = TypeVar("_Settings", bound=Settings)
_Dataset = TypeVar("_Dataset", bound=Dataset)


class Task(ABC, Generic[_Settings, _Dataset]):
    """Readers, checks, model, metrics and gate defaults for one kind of perception.

    A task's module is imported by every command, so it should import torch only where needed.
    `cache` is a folder in which prepared data may be kept.
    """

    settings_type: type[_Settings]
    presets: ClassVar[Path]
    """A folder of YAML files, each with the settings that differ from the defaults."""
    demo_preset: ClassVar[str]
    command: ClassVar[str]
    """The command that calls `predict`."""
    demo_input: ClassVar[str]
    """Files of the demo's workspace to try it on."""
    viewer: ClassVar[str]
    """The script among the reports' static files that draws its views: scenes or clips."""
    dataset_hint: ClassVar[str]
    """What this task's datasets look like, for the error when none is recognised."""
    headline: ClassVar[Sequence[str]]
    """The metrics to print first."""
    table_columns: ClassVar[Mapping[str, Key]]
    """The heading and the metric of each column of an ablation's table."""
    grids: ClassVar[Path]
    """A folder of the grids that ship with the task."""

    def preset(self, name: str) -> _Settings:
        known = sorted(path.stem for path in self.presets.glob("*.yaml"))
        if name not in known:
            raise InputError(f"There is no preset '{name}'. Choose from {', '.join(known)}.")
        return parse(self.settings_type, read_yaml(self.presets / f"{name}.yaml"), name)

    @abstractmethod
    def code_digests(self) -> dict[str, str]:
        """For each stage, a digest of the code that decides its result."""

    @abstractmethod
    def recognises(self, path: Path) -> bool: ...

    @abstractmethod
    def open(self, path: Path) -> _Dataset: ...

    @abstractmethod
    def mix(self, dataset: _Dataset, extra: _Dataset) -> _Dataset:
        """`dataset`, with the training split of `extra`, as if that lay in its folder `extra`."""

    @abstractmethod
    def default_preset(self, dataset: _Dataset) -> str: ...

    @abstractmethod
    def generate(self, folder: Path, overrides: Sequence[str]) -> None: ...

    @abstractmethod
    def inspect(
        self, dataset: _Dataset, for_training: bool, record: Path | None = None
    ) -> Inspection:
        """Measure the data, and state what is expected of the measurements.

        They may be remembered in the file `record`.
        """

    @abstractmethod
    def prepare(
        self, dataset: _Dataset, settings: _Settings, cache: Path, splits: Sequence[str]
    ) -> dict[str, Manifest]:
        """Fill the cache, and describe these splits."""

    @abstractmethod
    def is_labelled(self, dataset: _Dataset, split: str) -> bool:
        """Whether a split is there and can be scored."""

    @abstractmethod
    def shared_data(self, trained_on: Sequence[Any], held_out: Sequence[Any]) -> list[str]:
        """Given two lists of fingerprints, name each held-out item that was trained on."""

    @abstractmethod
    def training(
        self, dataset: _Dataset, settings: _Settings, cache: Path, start: Bundle | None
    ) -> Training:
        """A model ready to train, with the weights of `start` if given."""

    @abstractmethod
    def score_model(
        self,
        bundle: Bundle,
        dataset: _Dataset,
        split: str,
        cache: Path | None,
        options: Mapping[str, Any] | None = None,
    ) -> Scores:
        """`options` are those of `perdure evaluate`. A task refuses any that are not its own."""

    @abstractmethod
    def score_predictions(
        self,
        predictions: Path,
        dataset: _Dataset,
        split: str,
        options: Mapping[str, Any] | None = None,
    ) -> Scores: ...

    @abstractmethod
    def read_scores(self, document: dict[str, Any]) -> Scores:
        """The inverse of `Scores.to_json`."""

    @abstractmethod
    def workload(
        self, bundle: Bundle, dataset: _Dataset, split: str, cache: Path
    ) -> Iterator[Callable[[], object]]:
        """The model's work on each item of a split, ready to be timed."""

    @abstractmethod
    def serve(self, bundle: Bundle) -> Callable[[Any], Mapping[str, Any]]:
        """The model as a function from a pandas table to the columns of another."""

    @abstractmethod
    def predict(
        self, bundle: Bundle, inputs: Sequence[Path], out: Path, options: Mapping[str, Any]
    ) -> dict[str, Any]:
        """Write the model's results for users' files into `out`, and summarise them."""

    @abstractmethod
    def items(self, dataset: _Dataset, split: str) -> dict[str, list[str]]:
        """For each scene, as the scores name it, what can be shown of it."""

    @abstractmethod
    def show(
        self, dataset: _Dataset, split: str, item: str, bundle: Bundle | None, cache: Path
    ) -> View:
        """An item with its ground truth, or what a model makes of it."""

    def show_result(self, folder: Path) -> View | None:
        """What `predict` wrote into a folder, if this task can show it."""
        return None


AnyTask = Task[Any, Any]


@cache
def all_tasks() -> dict[str, AnyTask]:
    return {entry.name: entry.load()() for entry in metadata.entry_points(group="perdure.tasks")}


def task_named(name: object) -> AnyTask:
    tasks = all_tasks()
    if not isinstance(name, str) or name not in tasks:
        raise InputError(f"There is no task '{name}'. Choose from {', '.join(tasks)}.")
    return tasks[name]


def open_versioned(task: AnyTask, folder: Path, *, mixed: bool) -> Dataset:
    """A version of a workspace's `data`."""
    dataset: Dataset = task.open(folder)
    return task.mix(dataset, task.open(folder / EXTRA)) if mixed else dataset


def open_dataset(path: Path) -> tuple[AnyTask, Dataset]:
    """Open a dataset with the task whose files it has."""
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the dataset's path.")
    tasks = all_tasks().values()
    for task in tasks:
        if task.recognises(path):
            return task, task.open(path)
    raise InputError(
        f"{path} is not a dataset. Give {', or '.join(task.dataset_hint for task in tasks)}."
    )
