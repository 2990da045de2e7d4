"""ScanNet v2, as it is downloaded."""

import csv
import re
import zlib
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from perdure.components.datasets import nyu40
from perdure.components.datasets.base import ScanDataset, Scene
from perdure.components.scans.formats import read_scan
from perdure.components.scans.ply import vertex_table
from perdure.components.scans.ply_file import load_ply
from perdure.core.errors import InputError
from perdure.core.files import value_digest
from perdure.core.records import Scan

MESH, LABELS = "_vh_clean_2.ply", "_vh_clean_2.labels.ply"
SEGMENTS, OBJECTS = "_vh_clean_2.0.010000.segs.json", ".aggregation.json"
TABLE = "scannetv2-labels.combined.tsv"

_SCAN_FOLDERS = (".", "scans", "scans_test")
_LIST_FOLDERS = (".", "tasks", "splits", "Tasks/Benchmark")
_DEFECTS = {
    "scene0217_00": "lists its objects twice",
    **dict.fromkeys(("scene0270_00", "scene0270_02", "scene0384_00"), "has labels out of range"),
    **dict.fromkeys(("scene0154_00", "scene0636_00"), "has no objects to learn"),
}


def _scan_folders(root: Path) -> list[Path]:
    found = (path for folder in _SCAN_FOLDERS for path in (root / folder).glob("scene*_*"))
    return sorted(p for p in found if re.fullmatch(r"scene\d{4}_\d\d", p.name) and p.is_dir())


def _find(root: Path, name: str) -> Path | None:
    return next((p for folder in _LIST_FOLDERS if (p := root / folder / name).is_file()), None)


@dataclass
class ScanNet(ScanDataset):
    """Each scan is a scene of its own, since scans of one room share neither frame nor ids."""

    published = True
    _index: list[str] = field(default_factory=list)
    _table: dict[str, int] = field(default_factory=dict)

    @staticmethod
    def recognises(path: Path) -> bool:
        return bool(_scan_folders(path))

    @classmethod
    def open(cls, root: Path) -> Self:
        dataset = cls(root, nyu40.CLASSES, {})
        if table := _find(root, TABLE):
            dataset._table = _read_table(table)
        lists = {s: p for s in ("train", "val", "test") if (p := _find(root, f"scannetv2_{s}.txt"))}
        listed = {n: s for s, path in lists.items() for n in path.read_text("utf-8-sig").split()}
        dataset._index = [p.relative_to(root).as_posix() for p in (table, *lists.values()) if p]

        folders, incomplete = _scan_folders(root), []
        for folder in folders:
            name, scan = folder.name, folder.relative_to(root).as_posix()
            has = {
                s for s in (MESH, LABELS, SEGMENTS, OBJECTS) if (folder / f"{name}{s}").is_file()
            }
            unlabelled = folder.parent.name == "scans_test" or listed.get(name) == "test"
            has_labels = {SEGMENTS, OBJECTS} <= has and (LABELS in has or bool(table))
            if name in _DEFECTS:
                dataset.notes.append(
                    f"Left out {name}, which is known to be faulty: it {_DEFECTS[name]}."
                )
            elif has & {MESH, LABELS} and (unlabelled or has_labels):
                split = "test" if unlabelled else listed.get(name, "train")
                dataset.scenes[name] = Scene(split, (scan,), name[:-3])
            else:
                incomplete.append(name)
        needs = f"its {MESH}, {SEGMENTS} and {OBJECTS}, and either {LABELS} or the root's {TABLE}"
        if not dataset.scenes:
            raise InputError(f"{root} has no usable ScanNet scan. Each needs {needs}.")
        if incomplete:
            dataset.notes.append(
                f"Left out {len(incomplete):,} scans, such as {incomplete[0]}: each needs {needs}."
            )
        if absent := len(listed.keys() - {folder.name for folder in folders}):
            dataset.notes.append(f"{absent:,} of the {len(listed):,} listed scans are not present.")
        if "val" not in lists:
            dataset._hold_out_rooms()
        return dataset

    def _hold_out_rooms(self) -> None:
        """The download has no split lists. A room's name decides, so new scans move no room."""
        rooms = sorted({self.room(n) for n, scene in self.scenes.items() if scene.split == "train"})
        held = {room for room in rooms if zlib.crc32(room.encode()) % 5 == 0} or set(rooms[-1:])
        for name, scene in self.scenes.items():
            if scene.room in held and scene.split == "train":
                self.scenes[name] = replace(scene, split="val")
        if held:
            self.notes.append(
                f"There is no scannetv2_val.txt, so {len(held):,} of {len(rooms):,} rooms are held "
                "out as val. For the official split, put that list in the root."
            )

    def index_files(self) -> list[str]:
        return self._index

    def scan_files(self, scan: str) -> list[str]:
        names = (f"{scan}/{Path(scan).name}{end}" for end in (MESH, LABELS, SEGMENTS, OBJECTS))
        return [name for name in names if (self.root / name).is_file()]

    def scan_context(self, scan: str) -> Any:
        return value_digest(self._table)

    def read(self, scan: str, *, labelled: bool = True) -> Scan:
        stem = self.root / scan / Path(scan).name
        mesh, labels, segments, objects = (
            Path(f"{stem}{e}") for e in (MESH, LABELS, SEGMENTS, OBJECTS)
        )
        if mesh.is_file():
            content = read_scan(mesh, labelled=False)
        else:
            # The labels file is coloured by class, which would give the answer away.
            content = replace(read_scan(labels, labelled=False), colors=None)
        if not segments.is_file():
            return content
        parts = nyu40.read_segments(segments, len(content.points))
        content = replace(content, segments=parts)
        if not (labelled and objects.is_file() and (self._table or labels.is_file())):
            return content

        names, rows = np.unique(parts, return_inverse=True)
        owners, classes = np.zeros((2, len(names)), np.int64)
        try:
            for group in nyu40.read_key(objects, "segGroups"):
                own = np.isin(names, group["segments"])
                owners[own], classes[own] = (
                    group["objectId"] + 1,
                    self._table.get(group["label"], 0),
                )
        except (KeyError, TypeError) as error:
            raise InputError(f"{objects} is damaged ({error!r}). Download it again.") from error
        if self._table:
            return nyu40.with_targets(content, owners[rows], classes[rows])
        table = vertex_table(load_ply(labels), labels)
        if len(table) != len(rows) or "label" not in (table.dtype.names or ()):
            raise InputError(f"{labels} does not label each vertex of its mesh. Download it again.")
        return nyu40.with_targets(content, owners[rows], table["label"])


def _read_table(path: Path) -> dict[str, int]:
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            rows = csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE)
            return {row["raw_category"]: int(row["nyu40id"] or 0) for row in rows}
    except (KeyError, ValueError) as error:
        raise InputError(f"{path} is not ScanNet's label table. Download it again.") from error
