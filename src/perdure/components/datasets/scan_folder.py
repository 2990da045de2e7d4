"""The scan folder: a user's own scans, listed in a `dataset.yaml`."""

import posixpath
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PositiveInt,
    field_validator,
    model_validator,
)

from perdure.components.datasets.base import MAX_SCANS_A_SCENE, Changes, Episode, ScanDataset, Scene
from perdure.components.scans.formats import read_scan
from perdure.components.scans.obj import companions
from perdure.core.config import Config, parse, read_yaml
from perdure.core.records import Scan

INDEX = "dataset.yaml"
Split = Literal["train", "val", "test"]


def _split(value: Any) -> Any:
    spellings = {"training": "train", "valid": "val", "validation": "val", "testing": "test"}
    return spellings.get(value.lower(), value.lower()) if isinstance(value, str) else value


def _file_name(name: str) -> str:
    if not name.strip(". ") or re.search(r"[/\\\x00-\x1f]", name) or len(name.encode()) > 200:
        raise ValueError("a scene's name becomes a file name, so keep it short and without slashes")
    return name


def _blank_as_empty(value: Any) -> Any:
    return () if value in ("", "null", "~") else value


class _Entry(Config):
    """Part of a file that people type: keys may have any case."""

    @model_validator(mode="before")
    @classmethod
    def _lower_keys(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        lowered = {str(key).lower(): item for key, item in value.items()}
        if len(lowered) < len(value):
            raise ValueError("a key stands twice, in different letter case; keep one")
        return lowered


_Ids = Annotated[tuple[PositiveInt, ...], BeforeValidator(_blank_as_empty)]
_IdLists = Annotated[tuple[_Ids, ...], BeforeValidator(_blank_as_empty)]


class _Scene(_Entry):
    split: Annotated[Split, BeforeValidator(_split)]
    scans: tuple[str, ...] = Field(min_length=1, max_length=MAX_SCANS_A_SCENE)
    """Paths from the dataset's folder, in time order."""
    room: str | None = None
    """Scenes that name one room must share a split, and are resampled together."""
    ambiguous: _IdLists = ()
    moved: _IdLists | None = None
    """For each later scan, what moved since the one before. Inferred if absent."""
    deformed: _IdLists = ()

    @field_validator("scans")
    @classmethod
    def _forward_slashes(cls, scans: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(scan.replace("\\", "/") for scan in scans)

    @field_validator("moved", "room", mode="before")
    @classmethod
    def _blank_as_absent(cls, value: Any) -> Any:
        return None if _blank_as_empty(value) == () else value

    @model_validator(mode="after")
    def _one_list_a_rescan(self) -> Self:
        for name, lists in (("moved", self.moved), ("deformed", self.deformed)):
            if lists and len(lists) != len(self.scans) - 1:
                raise ValueError(
                    f"{name} has {len(lists)} lists for {len(self.scans)} scans; "
                    "give one for each scan after the first"
                )
        return self


class _Index(_Entry):
    format: int = Field(1, ge=1, le=1)
    classes: dict[PositiveInt, str] = Field(default={}, max_length=4096)
    scenes: dict[Annotated[str, AfterValidator(_file_name)], _Scene] = Field(min_length=1)

    @field_validator("classes")
    @classmethod
    def _names_differ(cls, classes: dict[int, str]) -> dict[int, str]:
        if len({name.casefold() for name in classes.values()}) < len(classes):
            raise ValueError("two classes have one name; give each its own")
        return dict(sorted(classes.items()))


@dataclass
class ScanFolder(ScanDataset):
    _entries: dict[str, _Scene] = field(default_factory=dict)

    @staticmethod
    def recognises(path: Path) -> bool:
        return (path / INDEX).is_file() or (path.name == INDEX and path.is_file())

    @classmethod
    def open(cls, path: Path) -> Self:
        """Open a scan folder, given as the folder or as its index."""
        index = path if path.is_file() else path / INDEX
        content = parse(_Index, read_yaml(index, typed=False), index)
        scenes = {name: Scene(s.split, s.scans, s.room) for name, s in content.scenes.items()}
        return cls(index.parent, content.classes, scenes, [], content.scenes)

    def index_files(self) -> list[str]:
        return [INDEX]

    def scan_files(self, scan: str) -> list[str]:
        return [
            scan,
            *(posixpath.join(posixpath.dirname(scan), n) for n in companions(self.root / scan)),
        ]

    def read(self, scan: str, *, labelled: bool = True) -> Scan:
        return read_scan(self.root / scan, labelled=labelled)

    def changes(self, episode: Episode) -> Changes:
        entry, later = self._entries[episode.scene], slice(len(episode.scans) - 1)
        moved = None if entry.moved is None else sorted(set().union(*entry.moved[later]))
        return Changes(entry.ambiguous, moved, sorted(set().union(*entry.deformed[later])))
