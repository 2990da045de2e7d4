"""What every dataset of rescans offers, whatever its layout on disk."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from perdure.core.errors import InputError
from perdure.core.records import Scan

MAX_SCANS_A_SCENE = 24


@dataclass(frozen=True)
class Scene:
    split: str
    scans: tuple[str, ...]
    room: str | None = None
    """Scenes that name one room must share a split, and are resampled together."""


@dataclass(frozen=True)
class Episode:
    """Some scans of a scene, in the order in which they are scored together."""

    name: str
    scene: str
    scans: tuple[str, ...]


@dataclass(frozen=True)
class Changes:
    """What a dataset says happened in an episode. None is left to the labelled geometry."""

    ambiguous: Sequence[Collection[int]] = ()
    moved: Collection[int] | None = None
    deformed: Collection[int] = ()
    added: Collection[int] | None = None
    removed: Collection[int] | None = None


@dataclass
class ScanDataset(ABC):
    root: Path
    classes: dict[int, str]
    scenes: dict[str, Scene]
    notes: list[str] = field(default_factory=list)
    """What was missing or left out, for the user to read."""

    published: ClassVar[bool] = False
    """A published dataset is not the user's to repair, so its oddities are reported and let by."""

    @abstractmethod
    def index_files(self) -> list[str]:
        """The files that describe the dataset as a whole, from `root`."""

    @abstractmethod
    def read(self, scan: str, *, labelled: bool = True) -> Scan:
        """A scan in its scene's frame."""

    def scan_files(self, scan: str) -> list[str]:
        return [scan]

    def locate(self, name: str) -> Path:
        """Where one of `files` lies."""
        return self.root / name

    def scan_context(self, scan: str) -> Any:
        """JSON of whatever, beside its own files, decides what `read` gives."""
        return None

    def is_published(self, scene: str) -> bool:
        return self.published

    def is_registered(self, scan: str) -> bool:
        return True

    def changes(self, episode: Episode) -> Changes:
        return Changes()

    def files(self) -> list[str]:
        scans = (scan for scene in self.scenes.values() for scan in scene.scans)
        own = (name for scan in scans for name in self.scan_files(scan))
        return list(dict.fromkeys([*self.index_files(), *own]))

    def split(self, split: str) -> dict[str, Scene]:
        scenes = {name: scene for name, scene in self.scenes.items() if scene.split == split}
        if not scenes:
            present = sorted({scene.split for scene in self.scenes.values()})
            raise InputError(
                f"{self.root} has no scene in the split '{split}', only in {', '.join(present)}. "
                "Choose one of those, or add scenes to it."
            )
        return scenes

    def episodes(self, split: str, stages: int | None = None) -> list[Episode]:
        """What is scored: each scene whole, or the first `stages` scans of those with enough."""
        return [
            Episode(name, name, scene.scans[:stages])
            for name, scene in self.split(split).items()
            if len(scene.scans) >= (stages or 1)
        ]

    def draw_weights(self, extra_share: float) -> dict[str, float]:
        """How often training draws each of its scenes, relative to the others."""
        return {name: len(scene.scans) for name, scene in self.split("train").items()}

    def room(self, name: str) -> str:
        """The unit of independence that a scene belongs to."""
        return self.scenes[name].room or name
