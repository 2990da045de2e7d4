"""The Prefect tasks that the flows share.

DVC decides what is cached, so Prefect must not. Tasks are called, not submitted: a stage uses
every core, and a call raises where an unread future would not.
"""

from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, cast

from prefect import task
from prefect.cache_policies import NO_CACHE

from perdure.components.faults import outage
from perdure.components.mirror import Mirror
from perdure.components.versioning import CONFIGURE, open_pipeline
from perdure.components.workspace import Workspace
from perdure.core.progress import say

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def _is_outage(_task: Any, _run: Any, state: Any) -> bool:
    if passing := isinstance(state.data, Exception) and outage(state.data) is not None:
        say("A service failed. Trying once more.")
    return passing


def step(
    name: str, work: Callable[_Arguments, _Result], *, retry: bool = False
) -> Callable[_Arguments, _Result]:
    """`work` as a task. Its arguments are kept from Prefect, which would search through them."""

    def run(*arguments: _Arguments.args, **options: _Arguments.kwargs) -> _Result:
        results: list[_Result] = []
        task(
            name=name,
            cache_policy=NO_CACHE,
            retries=int(retry),
            retry_delay_seconds=5,
            retry_condition_fn=cast(Any, _is_outage),
        )(lambda: results.append(work(*arguments, **options)))()
        return results[-1]

    return run


def _version(workspace: Workspace, mirror: Mirror) -> None:
    with open_pipeline(workspace) as pipeline:
        changes = pipeline.version(mirror)
    say(f"version: data is {workspace.data_hash()}" + (f", with {changes}" if changes else ""))


def _stage(workspace: Workspace, name: str, overrides: list[str]) -> bool:
    with open_pipeline(workspace) as pipeline:
        if name == CONFIGURE:
            pipeline.configure(overrides)
            return False
        reasons = pipeline.reasons(name, workspace.resolved(overrides), pipeline.status(name))
        say(f"{name}: {'; '.join(reasons) or 'up to date'}")
        return pipeline.run(name)


def _push(workspace: Workspace) -> None:
    with open_pipeline(workspace) as pipeline:
        pipeline.push()


def run_pipeline(
    workspace: Workspace, mirror: Mirror, overrides: list[str], until: str | None = None
) -> list[str]:
    """Version the data, run the stages of `dvc.yaml`, and push. Gives the stages that ran."""
    step("version", _version)(workspace, mirror)
    with open_pipeline(workspace) as pipeline:
        names = list(pipeline.graph())
    names = names[: names.index(until) + 1] if until else names
    ran = [name for name in names if step(name, _stage)(workspace, name, overrides)]
    # Before any gate, so that no champion's data exists only in the local cache.
    step("push", _push, retry=True)(workspace)
    return ran
