"""Schedules, on a real Prefect server."""

import json
import re
import shutil
import signal
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx
import pytest

from perdure.components.admission import admit
from perdure.components.notices import WEBHOOK, notify
from perdure.components.rooms.generate import RoomsConfig, generate_rooms
from perdure.components.schedule_state import saved_schedules
from perdure.components.workspace import Workspace
from perdure.core.errors import BusyError, InputError
from tests.flows.versions import add_versions
from tests.helpers import editing_index, editing_scan, perdure, perdure_json, started, wait_for

pytestmark = pytest.mark.slow


@pytest.fixture
def webhook():
    notices = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            notices.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(500 if "broken" in self.path else 204)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/hunter2", notices
        server.shutdown()


def add_scene(source, folder):
    """A new training scene from a darker camera. Gives its last scan."""
    generate_rooms(folder, RoomsConfig(train=1, val=0, spacing=0.06, objects=6, seed=9))
    for stage in range(2):
        with editing_scan(folder / "train000" / f"{stage}.ply") as table:
            for channel in ("red", "green", "blue"):
                table[channel] //= 8
    shutil.copytree(folder / "train000", source / "new")
    with editing_index(source) as index:
        index["scenes"]["new"] = {"split": "train", "scans": ["new/0.ply", "new/1.ply"]}
    return source / "new" / "1.ply"


def test_only_a_source_that_is_at_rest_and_sound_is_admitted(workspace, tmp_path):
    space, now = Workspace(workspace), ["run.settle_seconds=0"]
    assert admit(space, []) is None
    scan = add_scene(workspace.parent / "rooms", tmp_path / "more")
    whole = scan.read_bytes()
    with pytest.raises(BusyError, match="arriving"):
        admit(space, ["run.settle_seconds=3600"])
    scan.write_bytes(whole[: len(whole) // 2])
    with pytest.raises(InputError, match=r"new/1\.ply"):
        admit(space, now)
    scan.write_bytes(whole)
    mirror = admit(space, now)
    scan.write_bytes(whole[:100])
    with pytest.raises(BusyError, match="still being written"):
        mirror.update(lambda _: True)


def test_real_ticks_wait_report_and_promote(run, workspace, trained, webhook, audited, tmp_path):
    url, notices = webhook
    add_versions(workspace, trained, [3])
    run("promote", 2, "--force", "--reason", "a poor champion", cwd=workspace)
    scan = add_scene(workspace.parent / "rooms", tmp_path / "more")
    whole, version = scan.read_bytes(), Workspace(workspace).data_hash()
    scan.write_bytes(whole[: len(whole) // 2])
    settings = ("run.settle_seconds=0", "train.warm_start=1", "train.steps=20", "train.lr=1e-4")
    command = ("schedule", "--cron", "* * * * * */15", "--webhook", url, *settings)

    def said(word):
        return re.findall(rf"Z {word}: ", (workspace / "output.txt").read_text())

    with started(*command, cwd=workspace, env=audited) as process:
        with Workspace(workspace).run_lock():
            wait_for(lambda: said("skipped"), process)
        wait_for(lambda: len(said("failed")) > 1, process)
        assert Workspace(workspace).data_hash() == version
        scan.write_bytes(whole)
        wait_for(lambda: said("promoted"), process)
        wait_for(lambda: said("unchanged"), process)
        seen = saved_schedules(Workspace(workspace))
        assert (seen["serving"], seen["schedules"][0]["name"]) == (True, "retrain")
        assert seen["ticks"]
        output = (workspace / "output.txt").read_text()
        api = re.search(r"Prefect is at (\S+),", output)[1]
        assert httpx.post(f"{api}/api/deployments/filter", trust_env=False).status_code == 401
        process.send_signal(signal.SIGTERM)
        assert process.wait() == 0
    assert ("hunter2" in output, "Traceback" in output) == (False, False)
    failed, promoted = notices
    assert (failed["event"], "new/1.ply" in failed["text"]) == ("failed", True)
    assert (promoted["event"], promoted["version"], promoted["champion"]) == ("promoted", 3, 3)
    assert promoted["drift"]["train"]["measures"]["brightness"]["drifted"]
    assert not promoted["drift"]["val"]["measures"]["brightness"]["drifted"]
    assert run("history", cwd=workspace)[-1]["via"] == "schedule"

    state = perdure_json("schedule", "pause", cwd=workspace)
    assert [(s["name"], s["paused"], s["next"]) for s in state["schedules"]] == [
        ("retrain", True, None)
    ]
    assert ("Promoted" in [tick["state"] for tick in state["ticks"]], state["serving"]) == (
        True,
        False,
    )
    assert "No schedules" in perdure("schedule", "remove", "retrain", cwd=workspace).stdout


def test_a_broken_webhook_is_retried_and_never_shown(webhook, monkeypatch, capsys):
    monkeypatch.setenv(WEBHOOK, f"{webhook[0]}/broken")
    monkeypatch.setattr("time.sleep", lambda _: None)
    assert (notify({"event": "failed"}), len(webhook[1])) == (False, 3)
    assert "hunter2" not in capsys.readouterr().err
