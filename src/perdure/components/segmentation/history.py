"""A saved prediction, to which scans can be added. It holds arrays and JSON, and no pickle."""

import json
import zipfile
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Self

import numpy as np

from perdure.components.scans.plausibility import Outline
from perdure.core.errors import InputError
from perdure.core.files import replacing
from perdure.core.records import Cloud, Scan
from perdure.models.rescene4d.memory import Memory

HISTORY_FORMAT = 1
FILE = "memory.npz"


@dataclass(frozen=True)
class History:
    memory: Memory
    origin: np.ndarray
    """What the memory's coordinates are relative to."""
    first: Outline
    """The first scan, to align later ones to."""
    record: dict[str, Any]
    """`model`, `units`, `up`, `colored`, `world_from_first`, `scans`, `sightings`, `changes`."""

    def save(self, folder: Path) -> None:
        arrays = {f"memory.{k}": v for k, v in vars(self.memory).items() if k != "last"}
        arrays |= {f"last.{name}": value for name, value in vars(self.memory.last).items()}
        arrays |= {"origin": self.origin, "first.points": self.first.points}
        if self.first.colors is not None:
            arrays["first.colors"] = self.first.colors
        text = json.dumps({"format": HISTORY_FORMAT, **self.record})
        with replacing(folder / FILE) as scratch:
            np.savez(scratch, record=np.frombuffer(text.encode(), np.uint8), **arrays)

    @classmethod
    def load(cls, folder: Path) -> Self:
        path = folder / FILE
        if not path.is_file():
            raise InputError(f"{folder} holds no earlier result to add to. Leave out --append.")
        try:
            with path.open("rb") as file, np.load(file, allow_pickle=False) as stored:
                record = json.loads(stored["record"].tobytes())
                if record.pop("format") != HISTORY_FORMAT:
                    raise ValueError("a newer release of Perdure wrote it")
                last = Cloud(*(stored[f"last.{field.name}"] for field in fields(Cloud)))
                memory = Memory(last, *(stored[f"memory.{f.name}"] for f in fields(Memory)[1:]))
                first = Outline.of(Scan(stored["first.points"], stored.get("first.colors")))
                return cls(memory, stored["origin"], first, record)
        except (zipfile.BadZipFile, EOFError, KeyError, ValueError) as error:
            raise InputError(
                f"{path} cannot be read: {error}. Predict all the scans again."
            ) from error
