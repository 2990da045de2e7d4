"""3RScan, as it is downloaded."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from jaxtyping import Float
from pydantic import BaseModel, Field, RootModel

from perdure.components.datasets import nyu40
from perdure.components.datasets.base import Changes, Episode, ScanDataset, Scene
from perdure.components.scans.formats import load_scan_file
from perdure.components.scans.ply import scan_of, vertex_table
from perdure.core.config import parse
from perdure.core.errors import InputError
from perdure.core.geometry import rotation, transformed
from perdure.core.records import Scan

INDEX = "3RScan.json"
LABELS = "labels.instances.annotated.v2.ply"
MESH, MATERIAL, TEXTURE = "mesh.refined.v2.obj", "mesh.refined.mtl", "mesh.refined_0.png"
SEGMENTS = "mesh.refined.0.010000.segs.v2.json"

_SPLITS = {"train": "train", "validation": "val", "test": "test"}
_PROTOCOL_SEED = 45
_PUBLISHED_SCENES = 478
_TOO_PARTIAL = 171
"""The scene whose first rescan ReScene4D's authors leave out."""
_TURNS = {1: 2, 2: 4, 3: 72}
"""How many turns about z leave an object looking the same, by its `symmetry`."""

_Id = Annotated[str, Field(pattern=r"^[\w-]+$")]
_Transform = Annotated[tuple[float, ...], Field(min_length=16, max_length=16)]


class _Rigid(BaseModel):
    instance_reference: int
    symmetry: int = 0
    transform: _Transform
    """From the reference's frame to the rescan's own."""


class _Rescan(BaseModel):
    reference: _Id
    """The rescan's own id."""
    transform: _Transform | None = None
    """From the rescan's frame to the reference's. Test rescans have none."""
    rigid: list[_Rigid | int] = []
    nonrigid: list[int] = []
    removed: list[int] = []


class _Twins(BaseModel):
    instance_source: int
    instance_target: int


class _Room(BaseModel):
    reference: _Id
    type: Literal["train", "validation", "test"]
    ambiguity: list[list[_Twins]] = []
    scans: list[_Rescan] = []


def _rooms(root: Path) -> list[_Room]:
    return parse(RootModel[list[_Room]], nyu40.read_key(root / INDEX), root / INDEX).root


def listed_scans(root: Path) -> list[tuple[str, str, str]]:
    """Each scan of the index, present or not, with its room and its split."""
    return [
        (scan, room.reference, _SPLITS[room.type])
        for room in _rooms(root)
        for scan in (room.reference, *(rescan.reference for rescan in room.scans))
    ]


def _matrix(values: tuple[float, ...] | None) -> Float[np.ndarray, "4 4"]:
    """3RScan's transforms are column-major and, despite its FAQ, in metres."""
    return np.eye(4) if values is None else np.reshape(values, (4, 4)).T


@dataclass
class RScan(ScanDataset):
    """A scene is named by its reference scan, and a scan by its folder."""

    published = True
    _rooms: dict[str, _Room] = field(default_factory=dict)
    _entries: dict[str, _Rescan] = field(default_factory=dict)
    _orders: dict[str, list[str]] = field(default_factory=dict)

    @staticmethod
    def recognises(path: Path) -> bool:
        return (path / INDEX).is_file() or (path.name == INDEX and path.is_file())

    @classmethod
    def open(cls, path: Path) -> Self:
        root = path.parent if path.is_file() else path
        rooms = _rooms(root)
        dataset = cls(root, nyu40.CLASSES, {})
        prefix = "scans/" if (root / "scans").is_dir() else ""
        rng, listed, absent = np.random.default_rng(_PROTOCOL_SEED), 0, 0
        for index, room in enumerate(rooms):
            reference = _Rescan(reference=room.reference, transform=tuple(np.eye(4).flat))
            entries = {prefix + entry.reference: entry for entry in (reference, *room.scans)}
            needed = {LABELS, MESH} if room.type == "test" else {LABELS}
            present = [s for s in entries if any((root / s / name).is_file() for name in needed)]
            listed, absent = listed + len(entries), absent + len(entries) - len(present)
            # Drawn for every scene, present or not, so that a partial download changes no order.
            order = [list(entries)[i] for i in rng.permutation(len(entries))]
            faulty = set()
            if len(rooms) == _PUBLISHED_SCENES and index == _TOO_PARTIAL:
                faulty = {prefix + rescan.reference for rescan in room.scans[:1]}
            dataset._orders[room.reference] = [s for s in order if s in present or s in faulty]
            for scan in faulty.intersection(present):
                present.remove(scan)
                dataset.notes.append(f"Left out {scan}, which is known to be too partial.")
            if present:
                dataset.scenes[room.reference] = Scene(
                    _SPLITS[room.type], tuple(present), room.reference
                )
                dataset._rooms[room.reference] = room
                dataset._entries |= entries
        if not dataset.scenes:
            raise InputError(
                f"None of the scans in {root / INDEX} is beside it. Put their folders there, "
                f"each with its {LABELS}."
            )
        if absent:
            dataset.notes.append(f"{absent:,} of the {listed:,} scans in {INDEX} are not present.")
        return dataset

    def index_files(self) -> list[str]:
        return [INDEX]

    def scan_files(self, scan: str) -> list[str]:
        names = (f"{scan}/{name}" for name in (LABELS, MESH, MATERIAL, TEXTURE, SEGMENTS))
        return [name for name in names if (self.root / name).is_file()]

    def scan_context(self, scan: str) -> Any:
        return self._entries[scan].transform

    def is_registered(self, scan: str) -> bool:
        return self._entries[scan].transform is not None

    def read(self, scan: str, *, labelled: bool = True) -> Scan:
        folder, textured = self.root / scan, None
        has_labels = (folder / LABELS).is_file()
        if (folder / MESH).is_file() and ((folder / TEXTURE).is_file() or not has_labels):
            mesh = load_scan_file(folder / MESH, texture=folder / TEXTURE)
            content = textured = scan_of(mesh, folder / MESH, labelled=False)
        if has_labels:
            ply = load_scan_file(folder / LABELS)
            content = scan_of(ply, folder / LABELS, labelled=False)
            # This file's own colours are one for each instance, which would give the answer away.
            content = replace(content, colors=_colors_at(content.points, textured))
            table = vertex_table(ply, folder / LABELS)
            if not {"objectId", "NYU40"} <= set(table.dtype.names or ()):
                raise InputError(f"{folder / LABELS} lacks objectId or NYU40. Download it again.")
            if labelled:
                content = nyu40.with_targets(content, table["objectId"], table["NYU40"])
            if (folder / SEGMENTS).is_file():
                content = replace(
                    content, segments=nyu40.read_segments(folder / SEGMENTS, len(table))
                )
        return transformed(content, _matrix(self._entries[scan].transform))

    def episodes(self, split: str, stages: int | None = None) -> list[Episode]:
        """The authors' protocol: every cyclic window of one seeded order of a scene's scans."""
        length, episodes = stages or 2, []
        for name, scene in self.split(split).items():
            order = self._orders[name]
            for start in range(len(order) if len(order) >= length else 0):
                scans = tuple((order * 2)[start : start + length])
                if set(scans) <= set(scene.scans):
                    episodes.append(Episode("_".join(Path(s).name for s in scans), name, scans))
        return episodes

    def changes(self, episode: Episode) -> Changes:
        """Each rescan lists its changes from the reference. The first two scans decide."""
        groups = [
            sorted({i for pair in group for i in (pair.instance_source, pair.instance_target)})
            for group in self._rooms[episode.scene].ambiguity
        ]
        if len(episode.scans) == 1:
            return Changes(groups, moved=(), added=(), removed=())
        before, after = (self._entries[scan] for scan in episode.scans[:2])
        first, second = _motions(before), _motions(after)
        moved = first.keys() ^ second.keys()
        moved |= {i for i in first.keys() & second.keys() if _differ(first[i], second[i])}
        return Changes(
            groups,
            moved=sorted(moved),
            deformed=sorted({*before.nonrigid, *after.nonrigid}),
            added=sorted(set(before.removed).difference(after.removed)),
            removed=sorted(set(after.removed).difference(before.removed)),
        )


def _colors_at(points: np.ndarray, textured: Scan | None) -> np.ndarray | None:
    if textured is None or textured.colors is None:
        return None
    if points.shape == textured.points.shape and np.allclose(points, textured.points, atol=1e-3):
        return textured.colors
    from scipy.spatial import KDTree

    return np.asarray(textured.colors[KDTree(textured.points).query(points)[1]])


_Motion = tuple[Float[np.ndarray, "4 4"], int]


def _motions(rescan: _Rescan) -> dict[int, _Motion]:
    """Each listed object's motion in the reference's frame, and its symmetry."""
    motions: dict[int, _Motion] = {}
    for entry in rescan.rigid:
        if isinstance(entry, int):
            motions.setdefault(entry, (np.full((4, 4), np.nan), 0))
        else:
            motion = _matrix(rescan.transform) @ _matrix(entry.transform)
            motions.setdefault(entry.instance_reference, (motion, entry.symmetry))
    return motions


def _differ(first: _Motion, second: _Motion) -> bool:
    """Whether an object that both scans list moved between them by over half its first motion."""
    if np.isnan(first[0] + second[0]).any():
        return True
    relative = second[0] @ np.linalg.pinv(first[0])
    angles = np.linspace(0, 2 * np.pi, _TURNS.get(second[1], 1), endpoint=False)
    turn = min(np.linalg.norm(relative[:3, :3] @ rotation(2, a) - np.eye(3)) for a in angles)
    distance = np.hypot(turn, np.linalg.norm(relative[:3, 3]))
    return bool(distance > np.linalg.norm(first[0] - np.eye(4)) / 2)
