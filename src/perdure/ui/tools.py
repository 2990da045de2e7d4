"""MLflow's and Prefect's own UIs, started on request and stopped with this one."""

import os
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress

import httpx
import psutil

from perdure.components.tracking import Tracker
from perdure.core.errors import PerdureError
from perdure.flows.server import prefect_server

TITLES = {"mlflow": "MLflow", "prefect": "Prefect"}
_START_SECONDS = 180


class Tools(ExitStack):
    def __init__(self, tracker: Tracker) -> None:
        super().__init__()
        self._tracker, self.urls = tracker, dict[str, str]()
        if (shared := tracker.services.prefect or "").startswith("http"):
            self.urls["prefect"] = shared.removesuffix("/api")

    def start(self, name: str) -> None:
        if name not in self.urls:
            self.urls[name] = self._mlflow() if name == "mlflow" else self._prefect()

    def _prefect(self) -> str:
        server = prefect_server(self._tracker.workspace, lasting=True)
        return self.enter_context(server).removesuffix("/api")

    def _mlflow(self) -> str:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        url, log = f"http://127.0.0.1:{port}", self._tracker.workspace.internal / "mlflow.log"
        command = [
            sys.executable,
            "-m",
            "mlflow",
            "server",
            "--backend-store-uri",
            self._tracker.uri,
        ]
        command += [
            "--host",
            "127.0.0.1",
            "--port",
            str(port),
            "--workers",
            "1",
            "--no-serve-artifacts",
        ]
        settings = {
            "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
            "MLFLOW_SERVER_ALLOWED_HOSTS": f"127.0.0.1:{port},localhost:{port}",
        }
        if endpoint := self._tracker.services.s3_endpoint:
            settings["MLFLOW_S3_ENDPOINT_URL"] = endpoint
        with log.open("w") as file:
            process = psutil.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                env=os.environ | settings,
                cwd=log.parent,
            )
        self.callback(_stop, process)
        deadline = time.monotonic() + _START_SECONDS
        while process.poll() is None and time.monotonic() < deadline:
            with suppress(httpx.HTTPError):
                httpx.get(f"{url}/health", trust_env=False).raise_for_status()
                return url
            time.sleep(0.3)
        raise PerdureError(f"MLflow's server did not start. Its log is {log}.")


def _stop(process: psutil.Popen) -> None:
    with suppress(psutil.NoSuchProcess):
        for own in [*process.children(recursive=True), process]:
            with suppress(psutil.NoSuchProcess):
                own.terminate()
