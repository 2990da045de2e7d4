import os
import shutil
from pathlib import Path

import pytest

from perdure.components.creation import init_workspace
from tests.flows.servers import Minio, Postgres
from tests.helpers import TINY, perdure, perdure_json

SETTINGS = [*TINY, "train.steps=400", "data.source=../rooms"]

# Records every address that any Python process binds, looks up or sends to, and refuses all but
# loopback, so that a regression fails the test instead of reaching out.
AUDIT = """
import os, sys

def audit(event, arguments):
    if event in ("socket.connect", "socket.bind", "socket.sendto"):
        host = arguments[1][0] if isinstance(arguments[1], tuple) else "127.0.0.1"
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = os.fsdecode(arguments[0] or "0.0.0.0")
    else:
        return
    host = "127.0.0.1" if host in ("localhost", "::1") else host or "0.0.0.0"
    with open(os.environ["AUDIT_LOG"], "a") as log:
        print(host, file=log)
    if host != "127.0.0.1":
        raise OSError("refused by the test")

sys.addaudithook(audit)
"""


@pytest.fixture(scope="session")
def audit_log(tmp_path_factory):
    folder = tmp_path_factory.mktemp("audit")
    (folder / "sitecustomize.py").write_text(AUDIT)
    return folder / "hosts.txt"


@pytest.fixture(scope="session")
def audited(audit_log):
    """A user's shell, with none of the switches that importing Perdure set in this process."""
    return {
        name: os.environ[name] for name in ("PATH", "HOME", "OMP_NUM_THREADS") if name in os.environ
    } | {
        "PYTHONPATH": str(audit_log.parent),
        "AUDIT_LOG": str(audit_log),
        "AWS_SECRET_ACCESS_KEY": "hunter2",
    }


@pytest.fixture(scope="session")
def trained(rooms, audited, tmp_path_factory):
    """A workspace after its first retraining, and what that printed. Tests must not change it."""
    folder = tmp_path_factory.mktemp("trained")
    shutil.copytree(rooms, folder / "rooms")
    perdure("init", "ws", "--data", "rooms", *SETTINGS, cwd=folder, env=audited)
    return folder / "ws", perdure_json("retrain", cwd=folder / "ws", env=audited)


@pytest.fixture
def minio(monkeypatch):
    with Minio(monkeypatch) as server:
        yield server


@pytest.fixture
def postgres(monkeypatch):
    with Postgres(monkeypatch) as server:
        yield server


@pytest.fixture
def workspace(trained, own_rooms):
    """A copy of the trained workspace, beside its own source."""
    return Path(shutil.copytree(trained[0], own_rooms.parent / "ws"))


@pytest.fixture
def fresh(own_rooms):
    return init_workspace(own_rooms.parent / "ws", own_rooms, "small", SETTINGS)[0].root


@pytest.fixture(scope="session")
def exported(trained, tmp_path_factory):
    folder = tmp_path_factory.mktemp("exported") / "model"
    perdure("export", "1", folder, cwd=trained[0])
    return folder
