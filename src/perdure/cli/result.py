"""What a command hands back for printing."""

from dataclasses import dataclass
from typing import Any

REFUSED = 3


@dataclass(frozen=True)
class Result:
    document: Any = None
    """Printed with `--json`."""
    text: str = ""
    """Printed without it."""
    status: int = 0
    error: str | None = None

    @classmethod
    def failure(cls, message: str, status: int) -> "Result":
        return cls({"ok": False, "error": message}, status=status, error=message)
