"""Writing generated rooms as a dataset."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.random import Generator
from pydantic import Field, NonNegativeInt

from perdure.components.datasets import rscan, scan_folder
from perdure.components.datasets.base import MAX_SCANS_A_SCENE
from perdure.components.rooms import published
from perdure.components.rooms.furniture import KINDS
from perdure.components.rooms.layout import Room
from perdure.components.rooms.sensor import Capture, scan_room
from perdure.components.scans.ply_file import make_ply, write_ply
from perdure.core.config import Config, to_yaml
from perdure.core.errors import InputError
from perdure.core.files import write_json, write_text
from perdure.core.progress import map_threads

_SPLITS = ("train", "val", "test")


class RoomsConfig(Config):
    layout: Literal["scans", "3rscan", "scannet"] = "scans"
    seed: NonNegativeInt = 0
    train: int = Field(80, ge=0, le=3000)
    """The number of rooms in this split, as are `val` and `test`."""
    val: int = Field(20, ge=0, le=3000)
    test: int = Field(0, ge=0, le=3000)
    scans: int = Field(2, ge=1, le=MAX_SCANS_A_SCENE)
    objects: int = Field(9, ge=2, le=100)
    """The mean number of pieces in a room. The floor grows with it."""
    spacing: float = Field(0.04, ge=0.003, le=0.1)
    noise: float = Field(0.005, ge=0, le=0.05)
    misregistration: float = Field(0.015, ge=0, le=10)


def generate_rooms(folder: Path, config: RoomsConfig) -> None:
    """A room depends on the seed, its split and its number alone, so raising a count only adds."""
    rooms = [(split, number) for split in _SPLITS for number in range(getattr(config, split))]
    if not rooms:
        raise InputError("train, val and test are all 0. Ask for at least one room.")

    def write(room: tuple[str, int]) -> Any:
        split, number = room
        rng = np.random.default_rng([config.seed, _SPLITS.index(split), number])
        history, captures = simulate(config, rng)
        if config.layout == "3rscan":
            return published.write_rscan_room(folder, split, history, captures, rng)
        if config.layout == "scannet":
            # From 1000 up, where no name is that of a real scan with a known fault.
            number += 1000 + 3000 * _SPLITS.index(split)
            return published.write_scannet_room(folder, number, split, captures)
        return _write_scene(folder, f"{split}{number:03d}", split, history, captures)

    entries = map_threads(write, rooms, "Generating rooms")
    if config.layout == "3rscan":
        write_json(folder / rscan.INDEX, entries)
    elif config.layout == "scannet":
        names: dict[str, list[str]] = {split: [] for split in _SPLITS}
        for (split, _), scans in zip(rooms, entries, strict=True):
            names[split] += scans
        published.write_scannet_index(folder, names)
    else:
        classes = {label: kind.name for label, kind in KINDS.items()}
        index = {"format": 1, "classes": classes, "scenes": dict(entries)}
        write_text(folder / scan_folder.INDEX, to_yaml(index))


def simulate(config: RoomsConfig, rng: Generator) -> tuple[list[Room], list[Capture]]:
    """A room at each time, and what was captured of it."""
    history = [Room.furnish(round(config.objects * rng.uniform(0.75, 1.25)), rng)]
    captures, meshed = [], config.layout != "scans"
    for stage in range(config.scans):
        if stage:
            history.append(history[-1].later(rng))
        offset = config.misregistration if stage else 0.0
        captures.append(scan_room(history[-1], config.spacing, config.noise, offset, rng, meshed))
    return history, captures


def write_capture(path: Path, capture: Capture) -> None:
    columns = dict(zip("xyz", capture.points.round(4).astype(np.float32).T, strict=True))
    colors = (capture.colors * 255).round().astype(np.uint8)
    columns |= zip(("red", "green", "blue"), colors.T, strict=True)
    columns["instance"] = capture.instances.astype(np.uint16)
    columns["label"] = capture.labels.astype(np.uint8)
    write_ply(path, make_ply(columns))


def _write_scene(
    folder: Path, name: str, split: str, history: Sequence[Room], captures: Sequence[Capture]
) -> tuple[str, dict[str, Any]]:
    scans = [f"{name}/{stage}.ply" for stage in range(len(captures))]
    for scan, capture in zip(scans, captures, strict=True):
        write_capture(folder / scan, capture)
    seen = {instance for capture in captures for instance in np.unique(capture.instances).tolist()}

    def visible(ids: list[int]) -> list[int]:
        return [id_ for id_ in ids if id_ in seen]

    twins = visible(history[0].twins)
    return name, {
        "split": split,
        "scans": scans,
        "ambiguous": [twins] if len(twins) > 1 else [],
        "moved": [visible(room.moved) for room in history[1:]],
        "deformed": [visible(room.deformed) for room in history[1:]],
    }
