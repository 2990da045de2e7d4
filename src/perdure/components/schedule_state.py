"""What the schedules were last seen to be, so that showing them needs no Prefect server."""

from typing import Any

from perdure.components.workspace import Workspace
from perdure.core.files import is_locked, read_cached_json, write_json


def is_served(workspace: Workspace) -> bool:
    return is_locked(workspace.internal / "schedule.lock")


def save_schedules(workspace: Workspace, state: dict[str, Any]) -> None:
    write_json(workspace.internal / "schedules.json", state)


def saved_schedules(workspace: Workspace) -> dict[str, Any]:
    state = read_cached_json(workspace.internal / "schedules.json")
    return {"schedules": [], "ticks": []} | state | {"serving": is_served(workspace)}
