"""The ablation flow: version, validate, the trials of a grid, and perhaps the gate."""

from pathlib import Path
from typing import Any

from prefect import flow

from perdure.components.exam import Exam
from perdure.components.mirror import Mirror
from perdure.components.promotion import Gatekeeper
from perdure.components.registry import Registry
from perdure.components.tuning.ablation import run_grid
from perdure.components.tuning.grid import read_grid
from perdure.components.workspace import Workspace
from perdure.flows.steps import run_pipeline, step


@flow(name="ablate", persist_result=False)
def ablate(root: Path, grid: str, overrides: list[str], promote: bool) -> dict[str, Any]:
    """Run the trials of a grid that have not been run, and tabulate all of them."""
    workspace = Workspace(root)
    task, settings = workspace.settings(overrides)
    design = read_grid(grid, task, settings, overrides)
    with workspace.run_lock():
        run_pipeline(workspace, Mirror(workspace, settings), overrides, until="validate")
        # The split is the same however it is prepared, and the first trial needs this anyway.
        settings = settings.model_copy(update={"prepare": design.trials[0].settings.prepare})
        exam = step("prepare", Exam.prepare)(workspace, task, settings, "val")
        registry = Registry(workspace)
        result = step("trials", run_grid)(design, exam, registry)
        if not promote or result["winner"] is None:
            return result | {"gate": None}
        gate = step("gate", Gatekeeper(registry, exam, "ablate").run, retry=True)
        winner = registry.get(str(result["winner"]["version"]))
        return result | {"gate": gate(winner, again=True, selected=True).to_json()}
