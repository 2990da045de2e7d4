import json
import os
import shutil
from pathlib import Path

import pytest

from perdure.cli.main import main
from perdure.components.rooms.generate import RoomsConfig, generate_rooms
from perdure.components.task import task_named

if "PYTEST_XDIST_WORKER" in os.environ:
    # Each worker has one core. torch reads this when it is imported, which is later.
    os.environ["OMP_NUM_THREADS"] = "1"

SHARED = Path(__file__).parents[2] / "shared"


@pytest.fixture(scope="session")
def shared():
    if not (SHARED / "data" / "tabletop").is_dir():
        pytest.skip("needs the reference cases and real scans in a `shared` folder beside this one")
    return SHARED


@pytest.fixture(scope="session")
def rooms(tmp_path_factory):
    """A small generated dataset. Tests that change it take `own_rooms`."""
    folder = tmp_path_factory.mktemp("rooms")
    generate_rooms(folder, RoomsConfig(train=10, val=6, spacing=0.06, objects=6))
    return folder


@pytest.fixture
def own_rooms(rooms, tmp_path):
    return Path(shutil.copytree(rooms, tmp_path / "rooms"))


@pytest.fixture(scope="session")
def rscan_root(tmp_path_factory):
    folder = tmp_path_factory.mktemp("3RScan")
    config = RoomsConfig(layout="3rscan", train=4, val=2, test=1, scans=3, spacing=0.07, objects=6)
    generate_rooms(folder, config)
    return folder


@pytest.fixture(scope="session")
def scannet_root(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scannet")
    config = RoomsConfig(layout="scannet", seed=1, train=3, val=1, test=1, spacing=0.07, objects=6)
    generate_rooms(folder, config)
    return folder


@pytest.fixture(scope="session")
def clips(tmp_path_factory):
    """A small generated dataset of clips. Tests that change it take `own_clips`."""
    folder = tmp_path_factory.mktemp("clips")
    task_named("detection").generate(
        folder, ["train=8", "val=3", "frames=6", "length=4", "stride=2"]
    )
    return folder


@pytest.fixture
def own_clips(clips, tmp_path):
    return Path(shutil.copytree(clips, tmp_path / "clips"))


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command in the test's own process, for speed, and gives its JSON."""

    def call(*arguments, status=0, cwd=tmp_path):
        monkeypatch.chdir(cwd)
        code = main([*map(str, arguments), "--json"])
        output = capsys.readouterr()
        assert code == status, output.err
        return json.loads(output.out)

    return call
