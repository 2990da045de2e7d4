"""Running a flow once, on a Prefect server that lives only as long as the run."""

import os
from collections.abc import Sequence

from perdure.components.offline import switch_off_telemetry
from perdure.components.plan import plan
from perdure.components.promotion import Outcome, Promotion
from perdure.components.versioning import open_pipeline
from perdure.components.workspace import Workspace


def retrain_now(workspace: Workspace, overrides: Sequence[str]) -> tuple[Outcome, list[str]]:
    """Retrain, and give the gate's outcome and the stages that were not up to date."""
    with workspace.run_lock():
        # Starting Prefect takes several times as long as finding that there is nothing to do.
        if not any(plan(workspace, overrides).values()):
            with open_pipeline(workspace) as pipeline:
                pipeline.configure(overrides)
                pipeline.push()
            return Promotion(workspace, *workspace.settings(overrides)).run(), []
    _use_embedded_prefect(workspace)
    from perdure.flows.retrain import retrain

    return retrain(workspace.root, list(overrides))


def _use_embedded_prefect(workspace: Workspace) -> None:
    """Prefect reads its settings when it is imported."""
    # Settings meant for another Prefect server or for Prefect Cloud must not draw this run there.
    for name in [name for name in os.environ if name.startswith("PREFECT_")]:
        del os.environ[name]
    switch_off_telemetry()
    bypassed = os.environ.get("no_proxy", os.environ.get("NO_PROXY"))
    os.environ.update(
        PREFECT_HOME=str(workspace.internal / "prefect"),
        PREFECT_SERVER_ALLOW_EPHEMERAL_MODE="true",
        PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS="300",
        # Perdure prints its own progress and errors; Prefect's would add tracebacks.
        PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL="CRITICAL",
        PREFECT_SERVER_LOGGING_LEVEL="CRITICAL",
        no_proxy=f"{bypassed},127.0.0.1" if bypassed else "127.0.0.1",
    )
