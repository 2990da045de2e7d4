"""Writing generated rooms as a scan folder."""

from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field, NonNegativeInt

from perdure.components.rooms.furniture import KINDS
from perdure.components.rooms.layout import Room
from perdure.components.rooms.sensor import scan_room
from perdure.components.scans.dataset import INDEX, MAX_SCANS_A_SCENE
from perdure.components.scans.ply_file import write_ply
from perdure.core.config import Config, to_yaml
from perdure.core.errors import InputError
from perdure.core.files import write_text
from perdure.core.progress import map_threads

_SPLITS = ("train", "val", "test")


class RoomsConfig(Config):
    seed: NonNegativeInt = 0
    train: int = Field(80, ge=0, le=100_000)
    """The number of rooms in this split, as are `val` and `test`."""
    val: int = Field(20, ge=0, le=100_000)
    test: int = Field(0, ge=0, le=100_000)
    scans: int = Field(2, ge=1, le=MAX_SCANS_A_SCENE)
    objects: int = Field(9, ge=2, le=100)
    """The mean number of pieces in a room. The floor grows with it."""
    spacing: float = Field(0.04, ge=0.004, le=0.1)
    noise: float = Field(0.005, ge=0, le=0.05)
    misregistration: float = Field(0.015, ge=0, le=10)


def generate_rooms(folder: Path, config: RoomsConfig) -> None:
    """A room depends on the seed, its split and its number alone, so raising a count only adds."""
    rooms = [(split, number) for split in _SPLITS for number in range(getattr(config, split))]
    if not rooms:
        raise InputError("train, val and test are all 0. Ask for at least one room.")
    scenes = map_threads(lambda room: _write_room(folder, *room, config), rooms, "Generating rooms")
    classes = {label: kind.name for label, kind in KINDS.items()}
    write_text(folder / INDEX, to_yaml({"format": 1, "classes": classes, "scenes": dict(scenes)}))


def _write_room(
    folder: Path, split: str, number: int, config: RoomsConfig
) -> tuple[str, dict[str, Any]]:
    rng = np.random.default_rng([config.seed, _SPLITS.index(split), number])
    name = f"{split}{number:03d}"
    history = [Room.furnish(round(config.objects * rng.uniform(0.75, 1.25)), rng)]
    scans, seen = [], set()
    for stage in range(config.scans):
        if stage:
            history.append(history[-1].later(rng))
        offset = config.misregistration if stage else 0.0
        scan = scan_room(history[-1], config.spacing, config.noise, offset, rng)
        assert scan.colors is not None
        assert scan.instances is not None
        assert scan.labels is not None
        columns = dict(zip("xyz", scan.points.round(4).astype(np.float32).T, strict=True))
        colors = (scan.colors * 255).round().astype(np.uint8)
        columns |= zip(("red", "green", "blue"), colors.T, strict=True)
        columns["instance"] = scan.instances.astype(np.uint16)
        columns["label"] = scan.labels.astype(np.uint8)
        scans.append(f"{name}/{stage}.ply")
        write_ply(folder / scans[-1], columns)
        seen |= set(np.unique(scan.instances).tolist())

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
