"""Running a flow once, on a Prefect server that lives only as long as the run."""

from collections.abc import Sequence
from typing import Any

from perdure.components.plan import plan
from perdure.components.tuning.grid import read_grid
from perdure.components.versioning import open_pipeline
from perdure.components.workspace import Workspace
from perdure.flows.server import prefect_server


def retrain_now(workspace: Workspace, overrides: Sequence[str]) -> dict[str, Any]:
    with workspace.run_lock():
        # Starting Prefect takes several times as long as finding that there is nothing to do.
        if not any(plan(workspace, overrides).values()):
            from perdure.components.retraining import conclude

            with open_pipeline(workspace) as pipeline:
                pipeline.configure(overrides)
                pipeline.push()
            return conclude(workspace, "retrain", [])
        with prefect_server(workspace):
            from perdure.flows.retrain import retrain

            return retrain(workspace.root, list(overrides))


def ablate_now(
    workspace: Workspace, grid: str, overrides: list[str], promote: bool
) -> dict[str, Any]:
    read_grid(grid, *workspace.settings(overrides), overrides)
    with prefect_server(workspace):
        from perdure.flows.ablate import ablate

        return ablate(workspace.root, grid, overrides, promote)
