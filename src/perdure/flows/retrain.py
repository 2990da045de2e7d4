"""The retraining flow: version, the stages of `dvc.yaml`, drift, gate."""

from pathlib import Path
from typing import Any

from prefect import flow

from perdure.components.mirror import Mirror
from perdure.components.retraining import conclude, report_drift
from perdure.components.workspace import Workspace
from perdure.flows.steps import run_pipeline, step


def retrain_from(
    workspace: Workspace, mirror: Mirror, overrides: list[str], via: str
) -> dict[str, Any]:
    """Call this in a flow, under the workspace's run lock."""
    ran = run_pipeline(workspace, mirror, overrides)
    drift = step("drift", report_drift, retry=True)(workspace)
    return step("gate", conclude, retry=True)(workspace, via, ran, drift)


@flow(name="retrain", persist_result=False)
def retrain(root: Path, overrides: list[str]) -> dict[str, Any]:
    """Version, validate, prepare, train, evaluate, gate and promote, skipping what is current."""
    workspace = Workspace(root)
    with workspace.run_lock():
        mirror = Mirror(workspace, workspace.settings(overrides)[1])
        return retrain_from(workspace, mirror, overrides, "retrain")
