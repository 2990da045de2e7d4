"""Prefect's settings for a one-shot run, which it reads when it is imported."""

import os

from perdure.components.offline import switch_off_telemetry
from perdure.components.workspace import Workspace


def use_embedded_prefect(workspace: Workspace) -> None:
    """Keep run history in the workspace, on a loopback server that lives as long as the run."""
    home = workspace.internal / "prefect"
    home.mkdir(parents=True, exist_ok=True)
    # Settings meant for another Prefect server or for Prefect Cloud must not draw this run there.
    for name in [name for name in os.environ if name.startswith("PREFECT_")]:
        del os.environ[name]
    switch_off_telemetry()
    os.environ.update(
        PREFECT_HOME=str(home),
        PREFECT_API_URL="",
        PREFECT_SERVER_ALLOW_EPHEMERAL_MODE="true",
        PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS="300",
        # Perdure prints its own progress and errors; Prefect's would add tracebacks.
        PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL="CRITICAL",
        PREFECT_SERVER_LOGGING_LEVEL="CRITICAL",
    )
