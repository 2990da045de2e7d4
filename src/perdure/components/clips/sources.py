"""Telling what a folder holds, and listing the recordings that can be made of it."""

import csv
import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.random import Generator
from pydantic import Field, NonNegativeInt, PositiveInt

from perdure.components.clips import recordings, worlds
from perdure.components.clips.labelling import LabelConfig, Thing, View
from perdure.components.clips.render import World, walk
from perdure.components.datasets import layouts, rscan
from perdure.components.datasets.base import ScanDataset
from perdure.components.datasets.scannet import ScanNet
from perdure.core.errors import InputError
from perdure.core.progress import say

_SPLITS = ("train", "val", "test")
Footage = tuple[dict[int, Thing], Iterable[View]]


class ClipsConfig(LabelConfig):
    width: int = Field(128, ge=32, le=2048)
    height: int = Field(96, ge=32, le=2048)
    """Of a rendered frame. A real one is shrunk until its longer side is the larger of these."""
    frames: int = Field(15, ge=1, le=10_000)
    """Of a walk."""
    walks: int = Field(1, ge=1, le=1000)
    every: PositiveInt = 5
    """One in this many frames of a real recording is used."""
    use: Literal["auto", "recordings", "meshes"] = "auto"
    seed: NonNegativeInt = 0
    train: int = Field(400, ge=0, le=100_000)
    """The number of generated scenes in this split, as are `val` and `test`."""
    val: int = Field(30, ge=0, le=100_000)
    test: int = Field(0, ge=0, le=100_000)
    objects: int = Field(9, ge=2, le=100)


@dataclass(frozen=True)
class Source:
    name: str
    scene: str
    split: str
    record: Callable[[], Iterable[Footage]]


def _walks(make: Callable[[Generator], World], name: str, config: ClipsConfig) -> Iterable[Footage]:
    rng = np.random.default_rng([config.seed, *name.encode()])
    world = make(rng)
    for _ in range(config.walks):
        yield world.things, walk(world, config.frames, (config.width, config.height), rng)


def generated(
    config: ClipsConfig, make: Callable[[Generator], World] | None = None
) -> list[Source]:
    """A scene depends on the seed, its split and its number alone."""
    make = make or partial(worlds.room_world, config.objects)
    names = [(f"{s}{number:04d}", s) for s in _SPLITS for number in range(getattr(config, s))]
    if not names:
        raise InputError("train, val and test are all 0. Ask for at least one scene.")
    prefix = f"seed{config.seed}-" * bool(config.seed)
    return [
        Source(name, prefix + name, s, partial(_walks, make, name, config)) for name, s in names
    ]


def find_sources(path: Path, config: ClipsConfig) -> list[Source]:
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    if rscan.RScan.recognises(path) and config.use != "meshes":
        found = _rscan(path.parent if path.is_file() else path, config)
        if found or config.use == "recordings":
            return found
    if layouts.is_dataset(path):
        return _scans(layouts.open_scans(path), config)
    if videos := recordings.arkit_videos(path):
        return _arkit(path, videos, config)
    if files := worlds.find_models(path):
        models = [
            worlds.load_model(f, f.stem if f.parent == path else f.parent.name) for f in files
        ]
        return generated(config, partial(worlds.table_world, models, config.objects))
    raise InputError(
        f"{path} has nothing to record. Give {layouts.HINT}, ARKitScenes, or OBJ or GLB objects."
    )


def _views(
    shots: Iterable[recordings.Shot],
    things: dict[int, Thing],
    mesh: World | None,
    config: ClipsConfig,
) -> list[Footage]:
    return [(things, recordings.views_of(shots, things, mesh, max(config.width, config.height)))]


def _rscan(root: Path, config: ClipsConfig) -> list[Source]:
    def record(folder: Path) -> list[Footage]:
        shots = recordings.rscan_shots(folder, config.every)
        return _views(shots, *recordings.rscan_labels(folder), config)

    home = root / "scans" if (root / "scans").is_dir() else root
    return [
        Source(scan, room, split, partial(record, home / scan))
        for scan, room, split in rscan.listed_scans(root)
        if recordings.has_sequence(home / scan)
    ]


def _scans(dataset: ScanDataset, config: ClipsConfig) -> list[Source]:
    def record(scan: str, name: str) -> Iterable[Footage]:
        content = dataset.read(scan)
        if content.instances is None and dataset.published:
            say(f"Left out {scan}, which has no labels.")
            return []
        world = worlds.scan_world(content, dataset.classes)
        if not real:
            return _walks(lambda _: world, name, config)
        return _views(
            recordings.scannet_shots(dataset.root / scan, config.every), world.things, world, config
        )

    for note in dataset.notes:
        say(note)
    scans = {scan: name for name, scene in dataset.scenes.items() for scan in scene.scans}
    exported = [
        s for s in scans if isinstance(dataset, ScanNet) and recordings.has_frames(dataset.root / s)
    ]
    real = config.use == "recordings" or (config.use == "auto" and bool(exported))
    return [
        Source(
            name,
            dataset.room(scans[scan]),
            dataset.scenes[scans[scan]].split,
            partial(record, scan, name),
        )
        for scan in (exported if real else scans)
        for name in ["".join(c if c.isalnum() or c in "-_" else f"+{ord(c):x}" for c in scan)]
    ]


def _arkit(root: Path, videos: list[Path], config: ClipsConfig) -> list[Source]:
    """Videos of one visit are one scene. Without folders for the splits, a fifth is held out."""

    def record(folder: Path) -> list[Footage]:
        shots = recordings.arkit_shots(folder, config.every)
        return _views(shots, recordings.arkit_things(folder), None, config)

    visits, sources = dict[str | None, str | None](), []
    for table in [*root.glob("metadata.csv"), *root.glob("*/metadata.csv")]:
        with table.open(encoding="utf-8-sig", newline="") as file:
            visits |= {row.get("video_id"): row.get("visit_id") for row in csv.DictReader(file)}
    for folder in (video.resolve() for video in videos):
        visit = (visits.get(folder.name) or "").removesuffix(".0")
        scene = visit if visit.isdecimal() else folder.name
        drawn = "val" if zlib.crc32(scene.encode()) % 5 == 0 else "train"
        split = {"training": "train", "validation": "val"}.get(folder.parent.name.lower(), drawn)
        sources.append(Source(folder.name, scene, split, partial(record, folder)))
    return sources
