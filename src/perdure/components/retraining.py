"""The end of a retraining: drift, the gate, and the account of both."""

from typing import Any

from perdure.components import drift
from perdure.components.promotion import gate_latest, latest_exam
from perdure.components.registry import Registry
from perdure.components.reports.saving import REPORT, report_runs
from perdure.components.workspace import Workspace
from perdure.core.files import write_json, write_text
from perdure.core.progress import say


def report_drift(workspace: Workspace) -> dict[str, Any]:
    """Compare the data as last prepared with what the champion was trained on."""
    champion, found = Registry(workspace).champion(), {}
    if champion is not None:
        splits = {split: workspace.manifest(split).fingerprints for split in ("train", "val")}
        found = drift.find_drift(champion.bundle().trained_on(), splits)
    write_json(workspace.reports / "drift.json", found)
    for line in drift.describe(found):
        say(f"drift: {line}")
    return found


def conclude(
    workspace: Workspace, via: str, stages: list[str], drifted: dict[str, Any] | None = None
) -> dict[str, Any]:
    """Take the pipeline's model through the gate, and say what the retraining came to."""
    task, settings = workspace.configured()
    registry = Registry(workspace)
    outcome = gate_latest(registry, latest_exam(workspace, task, settings), via)
    if outcome.judged:
        rival = outcome.version.verdict()["champion"]
        runs = [
            registry.get(str(number)).run for number in (rival, outcome.version.number) if number
        ]
        write_text(workspace.reports / REPORT, report_runs(registry, task, runs))
        outcome.version.run.log_path(workspace.reports / REPORT)
    if drifted:
        outcome.version.run.log_json("drift.json", drifted)
    return outcome.to_json() | {"stages": stages, "drift": drifted}
