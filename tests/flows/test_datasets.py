"""The whole flow on the layouts of 3RScan and ScanNet, and with a baseline and a new class."""

import json

import numpy as np
import pytest

from perdure.components.datasets.layouts import open_scans
from tests.helpers import TINY, editing_index, editing_scan, perdure, perdure_json

pytestmark = pytest.mark.slow


def test_3rscan_with_scannet_mixed_in(run, rscan_root, scannet_root, tmp_path):
    settings = [*TINY, "train.steps=200", "gate.floor=0.02"]
    perdure("init", "ws", "--data", rscan_root, "--extra", scannet_root, *settings, cwd=tmp_path)
    result = perdure_json("retrain", cwd=tmp_path / "ws")
    assert (result["promoted"], result["metrics"]["scenes"]) == (True, 2)
    model = tmp_path / "ws" / "artifacts" / "model"
    scenes = {scan["scene"] for scan in json.loads((model / "trained_on.json").read_text())}
    expected = {f"extra/{name}" for name in open_scans(scannet_root).split("train")}
    assert scenes == expected | set(open_scans(rscan_root).split("train"))

    # Test rescans have neither labels nor a transform, and are predicted all the same.
    assert len(run("predict", rscan_root, "--model", model, "--out", "saved")["files"]) == 7
    saved = run("evaluate", rscan_root, "--predictions", "saved")
    assert saved["t_map25"] > 0.02
    assert len(run("evaluate", rscan_root, "--model", model, "--stages", 3)["by_stage"]) == 3


def test_perfect_predictions_score_one_by_scene_or_by_sequence(run, rscan_root, tmp_path):
    dataset = open_scans(rscan_root)
    by_scene = {name: scene.scans for name, scene in dataset.split("val").items()}
    by_sequence = {episode.name: episode.scans for episode in dataset.episodes("val")}
    for folder, files in (("scenes", by_scene), ("sequences", by_sequence)):
        (tmp_path / folder).mkdir()
        for name, paths in files.items():
            scans = [dataset.read(path) for path in paths]
            instances, labels = (
                np.concatenate([getattr(s, k) for s in scans]) for k in ("instances", "labels")
            )
            ids, first = np.unique(instances * (labels > 0), return_index=True)
            masks = instances == ids[1:, None]
            np.savez(
                tmp_path / folder / name,
                masks=masks,
                scores=np.ones(len(masks)),
                labels=labels[first[1:]],
            )
        assert run("evaluate", rscan_root, "--predictions", folder)["t_map"] == 1


def test_scannet_alone_with_a_ptv3_baseline_and_the_benchmarks_format(run, scannet_root, tmp_path):
    settings = [
        "model.method=semantic",
        "model.st_serialization=false",
        "prepare.use_segments=true",
    ]
    settings += ["train.steps=60", "gate.floor=0"]
    perdure("init", "ws", "--data", scannet_root, "--preset", "small-ptv3", *settings, cwd=tmp_path)
    assert perdure_json("retrain", cwd=tmp_path / "ws")["promoted"]
    model = tmp_path / "ws" / "artifacts" / "model"
    run("predict", scannet_root, "--model", model, "--out", "arrays")
    run("predict", scannet_root, "--model", model, "--out", "benchmark", "--format", "scannet")
    arrays = np.load(tmp_path / "arrays" / "scene7000_00.npz")
    lines = [
        line.split(" ")
        for line in (tmp_path / "benchmark" / "scene7000_00.txt").read_text().splitlines()
    ]
    assert [int(label) for _, label, _ in lines] == arrays["labels"].tolist() != []
    np.testing.assert_allclose([float(score) for *_, score in lines], arrays["scores"], atol=1e-6)
    masks = [np.loadtxt(tmp_path / "benchmark" / path, int) for path, *_ in lines]
    np.testing.assert_array_equal(masks, arrays["masks"])


def test_a_warm_start_with_an_added_class(workspace):
    source = workspace.parent / "rooms"
    with editing_index(source) as index:
        index["classes"][10] = "cushion"
    for path in source.rglob("*.ply"):
        with editing_scan(path) as table:
            table["label"][table["label"] == 9] = 10
    done = perdure(
        "retrain",
        "train.warm_start=champion",
        "train.steps=10",
        "--json",
        cwd=workspace,
        status=(0, 3),
    )
    result = json.loads(done.stdout)
    assert result["metrics"]["by_class"]["cushion"]["objects"] > 0
    assert result["metrics"]["t_map50"] > 0.1  # Far beyond ten steps from scratch.
    card = json.loads((workspace / "artifacts" / "model" / "bundle.json").read_text())
    assert (len(card["ancestors"]), len(card["classes"]), result["verdict"]["champion"]) == (
        1,
        10,
        1,
    )
