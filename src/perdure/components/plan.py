"""What a retraining would run, and why, found without changing anything."""

from collections.abc import Sequence

from perdure.components.bundle import Bundle
from perdure.components.mirror import Mirror
from perdure.components.versioning import CONFIGURE, open_pipeline
from perdure.components.workspace import Workspace


def plan(workspace: Workspace, overrides: Sequence[str]) -> dict[str, list[str]]:
    """Each step with its reasons to run. A step without any is up to date."""
    task, settings = workspace.settings(overrides)
    resolved = workspace.resolved(overrides)
    changes = Mirror(workspace, settings).changes()
    with open_pipeline(workspace) as pipeline, pipeline.held():
        steps = {"version": [f"in the source, {changes}"] if changes else []}
        status = pipeline.status()
        if not changes and pipeline.data_changed(status):
            steps["version"].append("data differs from data.dvc")
        graph = pipeline.graph()
        for name, needs in graph.items():
            if name != CONFIGURE:
                earlier = [need for need in needs if need != CONFIGURE] or ["version"]
                steps[name] = pipeline.reasons(name, resolved, status) or [
                    f"if {need} changes its output" for need in earlier if steps[need]
                ]
    if any(steps[name] for name in graph if name != CONFIGURE):
        return steps | {"gate": ["if the model or its scores are new"]}

    from perdure.components.promotion import Gatekeeper, latest_exam
    from perdure.components.registry import Registry

    registry, exam = Registry(workspace), latest_exam(workspace, task, settings)
    version = registry.find(Bundle.open(workspace.artifacts / "model").card.run_id)
    if version is None:
        return steps | {"gate": ["the model is not registered yet"]}
    reason = Gatekeeper(registry, exam, "plan").reason(version)
    return steps | {"gate": [reason] if reason else []}
