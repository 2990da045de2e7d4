import os

import pytest

from perdure.components.creation import init_workspace
from perdure.components.mirror import Mirror
from perdure.components.versioning import open_pipeline
from perdure.core.errors import InputError
from tests.helpers import editing_index


def snapshot(folder):
    files = [path for path in folder.rglob("*") if path.is_file()]
    return {
        p: (p.read_bytes(), p.stat().st_mode, p.stat().st_mtime_ns, p.stat().st_nlink)
        for p in files
    }


@pytest.fixture
def workspace(own_rooms, tmp_path):
    return init_workspace(tmp_path / "ws", own_rooms, "small")[0]


def version(workspace):
    with open_pipeline(workspace) as pipeline:
        return pipeline.version(Mirror(workspace, workspace.settings()[1]))


@pytest.mark.parametrize("inside", [False, True])
def test_the_users_data_is_left_as_it_was(inside, own_rooms, tmp_path):
    data = own_rooms.rename(tmp_path / "data")
    before = snapshot(data)
    workspace, preset = init_workspace(tmp_path if inside else tmp_path / "ws", data, None)
    assert (snapshot(data), preset) == (before, "small")
    assert not any(path.is_symlink() for path in data.rglob("*"))
    assert workspace.data_hash().endswith(".dir")


def test_the_version_follows_content_not_timestamps(workspace, own_rooms):
    scan, first = own_rooms / "val000" / "0.ply", workspace.data_hash()
    scan.touch()
    (own_rooms / "notes.txt").write_text("not part of the dataset")
    assert not version(workspace)
    times, content = scan.stat(), scan.read_bytes()
    scan.write_bytes(content[:-3] + bytes([content[-3] ^ 1]) + content[-2:])
    os.utime(scan, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert version(workspace).copied == ["val000/0.ply"]
    assert workspace.data_hash() != first
    scan.write_bytes(content)
    version(workspace)
    assert workspace.data_hash() == first


def test_a_scene_that_is_unlisted_leaves_the_copy(workspace, own_rooms):
    with editing_index(own_rooms) as index:
        del index["scenes"]["val000"]
    assert version(workspace).removed == ["val000/0.ply", "val000/1.ply"]
    assert not list(workspace.data.glob("val000/*"))


@pytest.mark.parametrize("name", ["new.ply", "dataset.yaml"])
def test_work_done_in_the_copy_is_never_lost(name, workspace, own_rooms):
    (workspace.data / name).write_text("mine")
    with pytest.raises(InputError, match="by hand"):
        version(workspace)
    assert (workspace.data / name).read_text() == "mine"


def test_init_overwrites_nothing(workspace, own_rooms):
    with pytest.raises(InputError, match="already there"):
        init_workspace(workspace.root, own_rooms, "small")
    with pytest.raises(InputError, match="inside the dataset"):
        init_workspace(own_rooms / "ws", own_rooms, "small")


def test_a_scan_outside_the_dataset_is_not_copied_outside_the_workspace(workspace, own_rooms):
    with editing_index(own_rooms) as index:
        index["scenes"]["val000"]["scans"][0] = "../params.yaml"
    with pytest.raises(InputError, match="outside"):
        version(workspace)
