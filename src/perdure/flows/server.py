"""Pointing Prefect at a workspace's server: one that is already running, or a new one."""

import os
import secrets
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from perdure.components.offline import switch_off_telemetry
from perdure.components.postgres import advisory_lock, with_driver
from perdure.components.workspace import Workspace
from perdure.core.errors import InputError, PerdureError
from perdure.core.files import locked

_CREDENTIALS = "PREFECT_API_AUTH_STRING"
_START_SECONDS = 300


def credentials_file(workspace: Workspace) -> Path:
    return workspace.internal / "prefect" / "credentials"


def _own_credentials(workspace: Workspace) -> str:
    """Whoever can reach a Prefect server can run code through it, so loopback is not enough."""
    path = credentials_file(workspace)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch(0o600)
    if not path.read_text():
        path.write_text(f"perdure:{secrets.token_urlsafe(24)}")
    return path.read_text()


def _configure(workspace: Workspace) -> None:
    # Settings meant for another Prefect server or for Prefect Cloud must not draw a run there.
    for name in [name for name in os.environ if name.startswith("PREFECT_")]:
        if name != _CREDENTIALS:
            del os.environ[name]
    switch_off_telemetry()
    bypassed = os.environ.get("no_proxy", os.environ.get("NO_PROXY"))
    os.environ.update(
        PREFECT_HOME=str(workspace.internal / "prefect"),
        PREFECT_SERVER_ALLOW_EPHEMERAL_MODE="false",
        # Perdure prints its own progress and errors; Prefect's would add tracebacks.
        PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL="CRITICAL",
        PREFECT_SERVER_LOGGING_LEVEL="CRITICAL",
        PREFECT_CLIENT_SERVER_VERSION_CHECK_ENABLED="false",
        no_proxy=f"{bypassed},127.0.0.1" if bypassed else "127.0.0.1",
    )


@contextmanager
def prefect_server(workspace: Workspace, *, lasting: bool = False, port: int = 0) -> Iterator[str]:
    """Give the server's API. Prefect reads its settings on import, so import it in the block.

    Only a `lasting` server fires schedules and has a UI. Several may share one database.
    """
    _configure(workspace)
    shared = workspace.services().prefect
    with ExitStack() as stack:
        if shared is not None and shared.startswith("http"):
            os.environ["PREFECT_API_URL"] = shared
            _await_api(f"Check the server, services.prefect and {_CREDENTIALS}.", 15)
        else:
            # Two servers that create the database at once break its migrations.
            holder = "the start of another Prefect server"
            lock = workspace.internal / "prefect.lock"
            with advisory_lock(shared, "prefect", holder) if shared else locked(lock, holder):
                stack.enter_context(_started(workspace, shared, lasting, port))
                log = workspace.internal / "prefect" / "server.log"
                _await_api(
                    f"Its log is {log}. Check the disk, or delete that folder.", _START_SECONDS
                )
        try:
            yield os.environ["PREFECT_API_URL"]
        finally:
            from prefect.events.worker import EventsWorker
            from prefect.logging.handlers import APILogWorker

            for worker in (APILogWorker, EventsWorker):
                worker.drain_all(timeout=5)


@contextmanager
def _started(
    workspace: Workspace, database: str | None, lasting: bool, port: int
) -> Iterator[None]:
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise InputError(
            f"Port {port} cannot be used: {error.strerror}. Choose another."
        ) from error
    credentials, url = _own_credentials(workspace), f"http://127.0.0.1:{listener.getsockname()[1]}"
    os.environ.update({"PREFECT_API_URL": f"{url}/api", _CREDENTIALS: credentials})
    environment = os.environ | {
        "PREFECT_SERVER_API_AUTH_STRING": credentials,
        "PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS": url,
        "PREFECT_SERVER_UI_ENABLED": str(lasting),
        "PREFECT_SERVER_UI_API_URL": f"{url}/api",
        "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(workspace.internal / "prefect" / "ui"),
        "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
        "PREFECT_SERVER_SERVICES_SCHEDULER_LOOP_SECONDS": "10",
    }
    if database:
        environment["PREFECT_SERVER_DATABASE_CONNECTION_URL"] = with_driver(database, "asyncpg")
    mode = "lasting" if lasting else "brief"
    with listener, (workspace.internal / "prefect" / "server.log").open("w") as log:
        process = subprocess.Popen(
            [sys.executable, "-m", "perdure.flows.api", str(listener.fileno()), mode],
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            env=environment,
            pass_fds=[listener.fileno()],
            # Ctrl-C is for the flow, which still has its state to report.
            start_new_session=True,
        )
    try:
        yield
    finally:
        with suppress(subprocess.TimeoutExpired):
            process.communicate(timeout=10)
        process.kill()


def _await_api(fix: str, seconds: float) -> None:
    """A request waits in the socket's queue while the server starts, and fails if it dies."""
    import httpx
    from prefect import flow  # noqa: F401  Imported here so that it loads while the server does.

    url = os.environ["PREFECT_API_URL"]
    user, _, password = os.environ.get(_CREDENTIALS, "").partition(":")
    try:
        httpx.get(f"{url}/admin/version", auth=(user, password), timeout=seconds).raise_for_status()
    except httpx.HTTPError as error:
        cause = str(error).partition("\n")[0]
        raise PerdureError(f"Prefect does not answer at {url}: {cause}. {fix}") from error
