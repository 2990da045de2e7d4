"""Who moved the champion, when and why. It is kept as tags of the registered model."""

import getpass
import json
import platform
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from typing import Literal

from perdure.core.errors import InputError

HISTORY_FORMAT = 1
MAX_REASON = 1000
"""Characters. MLflow keeps 5,000 in a tag, and JSON may need several for one."""

Action = Literal["promote", "refuse", "force", "rollback", "external"]


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


@dataclass(frozen=True)
class Event:
    action: Action
    version: int | None
    """The version acted on. Unless it was refused, it became the champion."""
    previous: int | None
    """The champion before."""
    reason: str
    via: str
    """The command that did it."""
    by: str | None = field(default_factory=lambda: f"{getpass.getuser()}@{platform.node()}")
    time: str = field(default_factory=now)

    @property
    def champion(self) -> int | None:
        return self.previous if self.action == "refuse" else self.version

    def encode(self) -> str:
        reason = "".join(c if c.isprintable() else " " for c in self.reason[:MAX_REASON])
        document = {"format": HISTORY_FORMAT} | asdict(self) | {"reason": reason}
        return json.dumps(document, ensure_ascii=False)

    @classmethod
    def decode(cls, text: str) -> "Event":
        document = json.loads(text)
        if document.pop("format") != HISTORY_FORMAT:
            raise InputError("The registry's history was written by a newer Perdure. Upgrade it.")
        return cls(**document)


def line_of_champions(events: list[Event]) -> list[int]:
    """The champions that have not been rolled back, oldest first."""
    line: list[int] = []
    for event in events:
        if event.action == "rollback":
            line = [version for version in line if version != event.previous]
        elif event.action != "refuse" and event.version is not None:
            line = [*(version for version in line if version != event.version), event.version]
    return line
