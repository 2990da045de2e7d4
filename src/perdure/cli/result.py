"""What a command hands back for printing."""

from dataclasses import dataclass
from typing import Any

from perdure.cli import text as texts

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


def decided(document: Any, outcome: Any, before: str = "") -> Result:
    """The result of a command that put a model to the gate."""
    promoted = outcome["promoted"]
    decision = "is the new champion" if promoted else f"was refused; {texts.reign(outcome)}"
    summary = f"{texts.verdict(outcome['verdict'])}\nVersion {outcome['version']} {decision}."
    return Result(
        document, f"{before}\n\n{summary}" if before else summary, 0 if promoted else REFUSED
    )
