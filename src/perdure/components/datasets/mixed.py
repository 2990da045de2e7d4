"""A dataset with the training scenes of a second one mixed in, as ScanNet is into 3RScan."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from perdure.components.datasets.base import Changes, Episode, ScanDataset
from perdure.components.settings import EXTRA
from perdure.core.errors import InputError
from perdure.core.records import Scan

_PREFIX = f"{EXTRA}/"


@dataclass(init=False)
class Mixed(ScanDataset):
    """The files of the second are named as if in the folder `extra`. Only the first is scored."""

    def __init__(self, main: ScanDataset, extra: ScanDataset) -> None:
        if not extra.classes.items() <= main.classes.items():
            raise InputError(
                f"data.extra has classes that data.source lacks or numbers differently. Give "
                f"both these: {main.classes}."
            )
        scenes = {
            _PREFIX + name: replace(scene, scans=tuple(_PREFIX + scan for scan in scene.scans))
            for name, scene in extra.split("train").items()
        }
        super().__init__(main.root, main.classes, main.scenes | scenes, main.notes + extra.notes)
        self._main, self._extra = main, extra

    def _owner(self, name: str) -> tuple[ScanDataset, str]:
        return (
            (self._extra, name[len(_PREFIX) :]) if name.startswith(_PREFIX) else (self._main, name)
        )

    def is_published(self, scene: str) -> bool:
        return self._owner(scene)[0].published

    def index_files(self) -> list[str]:
        return [*self._main.index_files(), *(_PREFIX + n for n in self._extra.index_files())]

    def scan_files(self, scan: str) -> list[str]:
        owner, name = self._owner(scan)
        return [scan.removesuffix(name) + file for file in owner.scan_files(name)]

    def locate(self, name: str) -> Path:
        owner, own = self._owner(name)
        return owner.locate(own)

    def scan_context(self, scan: str) -> Any:
        owner, name = self._owner(scan)
        return owner.scan_context(name)

    def read(self, scan: str, *, labelled: bool = True) -> Scan:
        owner, name = self._owner(scan)
        return owner.read(name, labelled=labelled)

    def is_registered(self, scan: str) -> bool:
        owner, name = self._owner(scan)
        return owner.is_registered(name)

    def episodes(self, split: str, stages: int | None = None) -> list[Episode]:
        return self._main.episodes(split, stages)

    def changes(self, episode: Episode) -> Changes:
        return Changes() if episode.scene.startswith(_PREFIX) else self._main.changes(episode)

    def draw_weights(self, extra_share: float) -> dict[str, float]:
        main, extra = self._main.draw_weights(0), self._extra.draw_weights(0)
        scale = extra_share * sum(main.values()) / sum(extra.values())
        return main | {_PREFIX + name: weight * scale for name, weight in extra.items()}
