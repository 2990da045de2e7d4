"""Starting Ray on this machine, or joining a cluster."""

import logging
import os
import secrets
import signal
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

from perdure.core.errors import PerdureError

_OBJECT_STORE_BYTES = 128 * 2**20


@contextmanager
def private_home() -> Iterator[str]:
    """A home folder to start Ray's nodes in, and a token for them.

    Ray asks the metadata addresses of three clouds where it runs, whatever its usage statistics
    are set to, unless its home holds this file. The folder is short because sockets go in it.
    """
    home = os.environ.get("HOME", str(Path.home()))
    with tempfile.TemporaryDirectory(
        prefix="ray", dir="/tmp", ignore_cleanup_errors=True
    ) as folder:
        (Path(folder) / "ray_bootstrap_config.yaml").write_text("{}")
        os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
        os.environ.update(HOME=folder, RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
        try:
            yield folder
        finally:
            os.environ["HOME"] = home


@contextmanager
def ray_session(address: str | None) -> Iterator[None]:
    """Connect to the cluster at `address`, or to a new one on loopback that ends with the block."""
    # Under `uv run`, Ray would copy the project and build a new environment for its workers.
    os.environ["RAY_ENABLE_UV_RUN_RUNTIME_ENV"] = "0"
    if address is not None:
        on_loopback = urlsplit(f"//{address}").hostname in ("127.0.0.1", "localhost")
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0" if on_loopback else "1"
        with _connected(address):
            yield
        return
    home = str(Path.home())
    with (
        private_home() as folder,
        _connected(
            "local",
            include_dashboard=False,
            object_store_memory=_OBJECT_STORE_BYTES,
            runtime_env={"env_vars": {"HOME": home}},
            _temp_dir=folder,
        ),
    ):
        os.environ["HOME"] = home
        yield


@contextmanager
def _connected(address: str, **options: object) -> Iterator[None]:
    import ray

    handler, hook = signal.getsignal(signal.SIGTERM), sys.excepthook
    try:
        try:
            ray.init(address, logging_level=logging.CRITICAL, log_to_driver=False, **options)  # type: ignore[arg-type]
        except Exception as error:
            cause = str(error).partition("\n")[0]
            raise PerdureError(
                f"Ray could not be reached at {address}: {cause}. For a cluster, check "
                "services.ray, and that RAY_AUTH_TOKEN holds its token."
            ) from error
        signal.signal(signal.SIGTERM, handler)
        sys.excepthook = hook
        yield
    finally:
        ray.shutdown()


def cluster_resources(address: str) -> dict[str, float]:
    with ray_session(address):
        import ray

        return dict(ray.cluster_resources())
