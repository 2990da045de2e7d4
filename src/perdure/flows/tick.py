"""The flow that a schedule runs: retrain if the source has changed, is at rest, and is sound."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from prefect import flow
from prefect.client.schemas.objects import State
from prefect.states import Completed, Failed

from perdure.components import drift
from perdure.components.admission import admit
from perdure.components.faults import explain
from perdure.components.history import now
from perdure.components.notices import notify
from perdure.components.settings import RunConfig
from perdure.components.workspace import Workspace
from perdure.core.errors import BusyError
from perdure.core.files import read_cached_json, write_json
from perdure.core.progress import say
from perdure.flows.retrain import retrain_from
from perdure.flows.steps import step


@flow(name="scheduled-retrain", persist_result=False)
def tick(root: Path, overrides: list[str]) -> State[Any]:
    """Pick up new scans and retrain. With nothing new, or another run going, do nothing."""
    workspace = Workspace(root)
    try:
        # Prefect's own concurrency limit would stay taken after a run is killed.
        with workspace.run_lock(wait=False):
            mirror = step("admit", admit)(workspace, overrides)
            result = retrain_from(workspace, mirror, overrides, "schedule") if mirror else None
    except BusyError as error:
        return _ended("Skipped", str(error))
    except Exception as error:
        _notify(workspace, "failed", message := str(explain(error)), {})
        return _ended("Failed", message)
    if result is None or not result["judged"]:
        _failure_record(workspace).unlink(missing_ok=True)
        return _ended("Unchanged", "There is no new model to judge.")
    event = "promoted" if result["promoted"] else "refused"
    checks = [c["reason"] for c in result["verdict"]["checks"] if c["passed"] == result["promoted"]]
    message = " ".join([f"Version {result['version']} was {event}.", *checks])
    _notify(workspace, event, "\n".join([message, *drift.describe(result["drift"])]), result)
    return _ended(event.capitalize(), message)


def _ended(name: str, message: str) -> State[Any]:
    say(f"{now()[:19]}Z {name.lower()}: {message}")
    return Failed(message=message) if name == "Failed" else Completed(name=name, message=message)


def _failure_record(workspace: Workspace) -> Path:
    return workspace.internal / "last-failure.json"


def _notify(workspace: Workspace, event: str, message: str, result: dict[str, Any]) -> None:
    """A failure that every tick repeats is told once."""
    record, wanted = _failure_record(workspace), RunConfig().notify_on
    with suppress(Exception):  # Broken settings may be the very failure to tell of.
        wanted = workspace.settings()[1].run.notify_on
    if event not in wanted or read_cached_json(record).get("message") == message:
        return
    notice = {"event": event, "workspace": workspace.root.name, "time": now(), **result}
    if notify(notice | {"text": f"Perdure, {workspace.root.name}: {message}"}):
        with suppress(OSError):
            write_json(record, {"message": message})
