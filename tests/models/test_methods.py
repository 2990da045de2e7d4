"""The object memory, and the baselines."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from lightning.pytorch.utilities import move_data_to_device

from perdure.components.task import task_named
from perdure.core.config import override
from perdure.core.records import Sample
from perdure.models.methods import METHODS
from perdure.models.rescene4d.memory import Memory
from perdure.models.rescene4d.views import View
from tests.models.test_rescene4d import LINKED, PUBLISHED, blobs, build, sample
from tests.models.test_sparse import needs_gpu

PLACES = np.array([(2, 0, 0), (0, 2, 0), (2, 2, 0), (1, 3, 0)])


def scan(rng, order=None, without=()):
    """Three coloured objects at some of four places."""
    cloud = blobs(rng, [(0, 0, 0), *PLACES[rng.permutation(4)[:3] if order is None else order]])
    kept = ~np.isin(cloud.owners, without)
    cloud = cloud.select(kept[cloud.superpoints])
    numbers = (kept.cumsum() - 1).astype(np.int32)
    return replace(cloud, superpoints=numbers[cloud.superpoints], owners=cloud.owners[kept])


@cache
def trained(method, linked=True):
    config = override(LINKED if linked else PUBLISHED, ["st_masking=false", f"method={method}"])
    model, rng = build(config), np.random.default_rng(0)
    runner, optimizer = METHODS[method](model), torch.optim.AdamW(model.parameters(), 1.5e-3)
    steps = 350 if linked else 1000
    for _ in range(steps):
        clouds = [scan(rng, without=[rng.integers(1, 9)]) for _ in range(2)]
        optimizer.param_groups[0]["lr"] *= 1 - 2 / steps
        optimizer.zero_grad()
        sum(
            runner.losses(runner.batch([Sample(clouds, {1: 0, 2: 0, 3: 1})], config)).values()
        ).backward()
        optimizer.step()
    model.eval()
    return runner


def identities(runner, clouds):
    """For each predicted object, the true object that it covers in each scan, or 0."""
    masks = np.split(
        runner.segment(clouds).objects.masks, np.cumsum([len(c.owners) for c in clouds])[:-1], 1
    )
    return sorted(
        tuple(int(c.owners[m[row]].max(initial=0)) for c, m in zip(clouds, masks, strict=True))
        for row in range(len(masks[0]))
    )


@pytest.mark.parametrize(
    ("method", "linked"),
    [
        ("rescene4d", True),
        ("rescene4d", False),
        ("semantic", True),
        ("propagated", True),
        ("superimposed", True),
    ],
)
def test_an_object_that_left_is_known_when_it_comes_back(method, linked):
    rng = np.random.default_rng(1)
    orders = [[0, 1, 2], [0, 3, 2], [0, 3, 2], [0, 3, 2], [0, 3, 1]]
    clouds = [scan(rng, o, without=[3] if t in (2, 3) else []) for t, o in enumerate(orders)]
    assert identities(trained(method, linked), clouds) == [(1,) * 5, (2,) * 5, (3, 3, 0, 0, 3)]


@pytest.mark.parametrize("linked", [True, False])
def test_geometric_matching_follows_places_not_objects(linked):
    model, rng = trained("semantic").model, np.random.default_rng(2)
    runner = METHODS["geometric"](model)
    runner.config = model.config.model_copy(update={"linked": linked})
    assert identities(runner, [scan(rng, [0, 1, 2]), scan(rng, [1, 0, 2])]) == [
        (1, 2),
        (2, 1),
        (3, 3),
    ]


def test_baselines_see_no_time():
    items = {
        name: method.batch([sample()], PUBLISHED)
        for name, method in METHODS.items()
        if name != "rescene4d"
    }
    assert items["semantic"].sequences.tolist() == [0, 1]
    assert items["superimposed"].sequences.tolist() == [0]
    assert [batch.sequences.tolist() for batch in items["propagated"]] == [[0], [0]]


def test_a_scan_costs_one_pass_over_two_scans_and_the_memory_does_not_grow():
    runner, rng, passes = trained("rescene4d"), np.random.default_rng(3), []
    hook = runner.model.register_forward_pre_hook(
        lambda _, args: passes.append(len(args[0].sequences))
    )
    memories = [memory for memory, _ in runner.follow([scan(rng) for _ in range(12)])]
    hook.remove()
    assert passes == [2] * 11
    assert memories[-1].descriptors.shape == memories[1].descriptors.shape


def view_of(count):
    return View(
        np.eye(count, dtype=bool),
        *[np.ones(s) for s in (count, (count, 1), count, (count, 2), count)],
    )


def test_lookalikes_pair_one_to_one_and_a_newcomer_stays_alone():
    cloud = sample().clouds[0]
    memory = Memory.of(cloud, view_of(2)).extended(
        cloud, view_of(3), np.array([[5, 4, -6], [4.5, 1, -6]])
    )
    assert memory.last.owners.tolist() == [2, 1, 3]
    assert memory.scores[2] > 0.99 > memory.scores[:2].max()


@pytest.mark.parametrize("method", METHODS)
def test_scans_without_objects(method):
    runner, rng = (
        METHODS[method](trained("semantic" if method == "geometric" else method).model),
        np.random.default_rng(4),
    )
    empty = scan(rng, without=[1, 2, 3])
    assert identities(runner, [empty, empty, empty]) == []
    assert identities(runner, [empty, scan(rng), empty]) == [(0, 1, 0), (0, 2, 0), (0, 3, 0)]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
@pytest.mark.parametrize("method", ["rescene4d", "propagated"])
@pytest.mark.parametrize("backbone", ["small", "small-ptv3"])
@pytest.mark.parametrize("base", [PUBLISHED, LINKED], ids=["published", "linked"])
def test_a_step_in_mixed_precision(base, backbone, method, device):
    chosen = task_named("segmentation").preset(backbone).model.backbone
    config = base.model_copy(update={"backbone": chosen, "method": method})
    runner = METHODS[method](build(config).to(device))
    batch = move_data_to_device(runner.batch([sample(), sample(1)], config), torch.device(device))
    with torch.autocast(device, torch.bfloat16):
        loss = sum(runner.losses(batch).values())
    loss.backward()
    assert (loss.dtype, loss.isfinite().item()) == (torch.float32, True)
