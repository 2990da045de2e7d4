"""The retraining flow: version, the stages of `dvc.yaml`, gate."""

from pathlib import Path

from prefect import flow, task
from prefect.cache_policies import NO_CACHE

from perdure.components.promotion import Outcome, Promotion
from perdure.components.versioning import CONFIGURE, open_pipeline
from perdure.components.workspace import Workspace
from perdure.core.progress import say


# DVC decides what is cached, so Prefect must not. Tasks are called, not submitted: a stage uses
# every core, and a call raises where an unread future would not.
@task(name="version", cache_policy=NO_CACHE)
def _version(workspace: Workspace, overrides: list[str]) -> str:
    with open_pipeline(workspace) as pipeline:
        changes = pipeline.version(workspace.settings(overrides)[1])
    say(f"version: data is {workspace.data_hash()}" + (f", with {changes}" if changes else ""))
    return workspace.data_hash()


@task(cache_policy=NO_CACHE)
def _stage(workspace: Workspace, name: str, overrides: list[str]) -> bool:
    with open_pipeline(workspace) as pipeline:
        if name == CONFIGURE:
            pipeline.configure(overrides)
            return False
        reasons = pipeline.reasons(name, workspace.resolved(overrides))
        say(f"{name}: {'; '.join(reasons) or 'up to date'}")
        return pipeline.run(name)


@task(name="push", cache_policy=NO_CACHE)
def _push(workspace: Workspace) -> None:
    with open_pipeline(workspace) as pipeline:
        pipeline.push()


@task(name="gate", cache_policy=NO_CACHE)
def _gate(workspace: Workspace) -> Outcome:
    return Promotion(workspace, *workspace.configured()).run()


@flow(name="retrain", persist_result=False)
def retrain(root: Path, overrides: list[str]) -> tuple[Outcome, list[str]]:
    """Version, validate, prepare, train, evaluate, gate and promote, skipping what is current."""
    workspace = Workspace(root)
    with workspace.run_lock():
        _version(workspace, overrides)
        with open_pipeline(workspace) as pipeline:
            graph = pipeline.graph()
        ran = [name for name in graph if _stage.with_options(name=name)(workspace, name, overrides)]
        # Before the gate, so that no champion's data exists only in the local cache.
        _push(workspace)
        return _gate(workspace), ran
