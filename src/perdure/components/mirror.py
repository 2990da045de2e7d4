"""Keeping a workspace's `data` equal to its source, which is only ever read."""

import os
import posixpath
import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from perdure.components.settings import EXTRA, Settings
from perdure.components.task import Dataset, open_dataset
from perdure.components.workspace import Workspace
from perdure.core.errors import BusyError, InputError
from perdure.core.files import Stamp, file_digest, read_cached_json, replacing, stamp, write_json
from perdure.core.progress import progress_bar


@dataclass(frozen=True)
class Changes:
    copied: list[str]
    removed: list[str]

    def __bool__(self) -> bool:
        return bool(self.copied or self.removed)

    def __str__(self) -> str:
        parts = [
            f"{len(names)} {'file' if len(names) == 1 else 'files'} {verb} "
            f"({', '.join(names[:3])}{', ...' if len(names) > 3 else ''})"
            for verb, names in (("new or changed", self.copied), ("gone", self.removed))
            if names
        ]
        return " and ".join(parts)


def _is_own_source(workspace: Workspace, datasets: dict[str, Dataset]) -> bool:
    in_place = {d.root.resolve() == (workspace.data / to).resolve() for to, d in datasets.items()}
    if len(in_place) > 1:
        raise InputError(
            f"Either keep both datasets outside {workspace.data}, or set data.source to `data` "
            f"and data.extra to `data/{EXTRA}`."
        )
    return True in in_place


def _source_files(datasets: dict[str, Dataset], copied: bool) -> dict[str, str]:
    """Where each file of `data` comes from. Text is several times faster than `Path`."""
    files = {}
    for folder, dataset in datasets.items():
        for name in dataset.files():
            inside = posixpath.normpath(name)
            if copied and inside.partition("/")[0] in ("", ".."):
                raise InputError(
                    f"{name} lies outside {dataset.root}, so it cannot be versioned with the "
                    "dataset. Move it or link to it in there, and list it by a relative path."
                )
            files[posixpath.join(folder, inside)] = posixpath.join(dataset.root, inside)
    return files


class Mirror:
    def __init__(self, workspace: Workspace, settings: Settings) -> None:
        sources = {"": settings.data.source, EXTRA: settings.data.extra}
        datasets = {to: open_dataset(workspace.locate(p))[1] for to, p in sources.items() if p}
        self.datasets = datasets
        self.notes = [note for dataset in datasets.values() for note in dataset.notes]
        """What the sources lack or hold back, which the copy can no longer tell."""
        self._is_source = _is_own_source(workspace, datasets)
        self._files = _source_files(datasets, not self._is_source)
        self._source, self._copy = settings.data.source, workspace.data
        self._record = workspace.internal / "mirror.json"
        self._equal: dict[str, list[Stamp | None]] = read_cached_json(self._record)
        """The stamps that the source and the copy of each file had when last found equal."""
        self._seen = {name: own for name, path in self._files.items() if (own := stamp(path))}
        """A missing file is left for validation, which names its scene."""

    def quiet_seconds(self) -> float:
        """The time since a file of the source was last written."""
        newest = max((changed for *_, changed in self._seen.values()), default=0)
        return time.time() - newest / 1e9

    def require_unchanged(self) -> None:
        """Only the source as it was when this looked at it may be versioned."""
        for name, path in self._files.items():
            if self._seen.get(name) != stamp(path):
                raise BusyError(f"{path} is still being written. Run again later.")

    def changes(self) -> Changes:
        if self._is_source:
            return Changes([], [])
        held = {
            f"{folder}/{name}".removeprefix(f"{self._copy}/")
            for folder, _, names in os.walk(self._copy)
            for name in names
        }
        copied = [name for name in self._seen if name not in held or not self._is_equal(name)]
        return Changes(copied, sorted(held.difference(self._seen)))

    def _is_equal(self, name: str) -> bool:
        stamps = [self._seen[name], stamp(f"{self._copy}/{name}")]
        if self._equal.get(name) != stamps:
            if len({own and own[0] for own in stamps}) > 1 or (
                file_digest(Path(self._files[name])) != file_digest(self._copy / name)
            ):
                return False
            self._equal[name] = stamps
        return True

    def update(self, is_versioned: Callable[[Path], bool]) -> Changes:
        """Bring the copy up to date, unless that would lose something that was put in it."""
        changes = self.changes()
        for name in (*changes.copied, *changes.removed):
            path = self._copy / name
            ours = not path.exists() or self._equal.get(name, [None, None])[1] == stamp(path)
            if not ours and not path.name.startswith(".") and not is_versioned(path):
                raise InputError(
                    f"{path} was changed or added by hand, but {self._copy} is only a copy of "
                    f"{self._source}. Move the file there, or set data.source to `data` in "
                    "params.yaml to work in the copy from now on."
                )
        try:
            for name in changes.removed:
                (self._copy / name).unlink()
                self._equal.pop(name, None)
            for name in progress_bar("Copying data", len(changes.copied), changes.copied):
                before = stamp(self._files[name])
                with replacing(self._copy / name) as scratch:
                    shutil.copyfile(self._files[name], scratch)
                self._equal[name] = [before, stamp(self._copy / name)]
        finally:
            write_json(self._record, self._equal, indent=None)
        self.require_unchanged()
        return changes
