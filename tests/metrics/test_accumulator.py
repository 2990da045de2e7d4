import json
import sys

import pytest
import torch
import torch.distributed as distributed
from torch.utils.data import DistributedSampler

from perdure.metrics import Prediction, TemporalMAP, summarize, t_map
from tests.metrics.cases import CLASSES, random_cases

CASES = random_cases(0, 5)


def feed(metric, indices):
    for index in indices:
        tensors = {name: torch.as_tensor(v) for name, v in vars(CASES[0][index]).items()}
        metric.update(Prediction(**tensors), CASES[1][index], str(index))


def test_equals_the_function_and_resets():
    metric = TemporalMAP(CLASSES).half()
    feed(metric, [0])
    metric.reset()
    feed(metric, range(1, 5))
    expected = t_map(CASES[0][1:], CASES[1][1:], CLASSES)
    values = metric.compute()
    assert values["t_map"].item() == pytest.approx(expected["t_map"])
    assert values["by_class/five/t_ap"].item() == pytest.approx(
        expected["by_class"]["five"]["t_ap"]
    )
    assert "t_sim" not in values


def work(rank, folder):
    distributed.init_process_group("gloo", f"file://{folder}/store", world_size=2, rank=rank)
    padded, lopsided = TemporalMAP(CLASSES), TemporalMAP(CLASSES)
    feed(padded, DistributedSampler(range(5)))
    feed(lopsided, range(5) if rank else [])
    values = [metric.compute()["t_map"].item() for metric in (padded, lopsided)]
    values.append(summarize(padded.scores())["t_map"])
    (folder / f"{rank}.json").write_text(json.dumps(values))
    distributed.destroy_process_group()


def test_two_processes_agree_with_one_despite_padding_and_an_idle_rank(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    torch.multiprocessing.spawn(work, (tmp_path,), nprocs=2)
    expected = t_map(*CASES, CLASSES)["t_map"]
    for rank in range(2):
        assert json.loads((tmp_path / f"{rank}.json").read_text()) == pytest.approx([expected] * 3)
