import itertools
from dataclasses import fields, replace

import numpy as np
import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from perdure.components.recipe import untrained
from perdure.components.task import open_dataset
from perdure.components.tuning.grid import read_grid
from perdure.core import boxes
from perdure.core.config import override
from perdure.metrics import box_iou
from perdure.models.baselines.smoothing import Kalman, Lifted
from perdure.models.detany4d.losses import soft_dimensions
from perdure.models.detany4d.overlap import paired_iou
from perdure.models.detany4d.records import Footage, Prompts
from perdure.models.detany4d.stream import Prompt, Stream
from tests.metrics.boxes_reference import UNIT, random_boxes


@pytest.fixture
def start(clips, tmp_path):
    def make(*overrides):
        task, dataset = open_dataset(clips)
        settings = override(task.preset("small"), ["model.width=32", "train.frames=4", *overrides])
        training = untrained(task, dataset, settings, tmp_path, None)
        # The heads start at zero, which would hide whatever goes wrong before them.
        for parameter in training.model.parameters():
            parameter.data += 0.05 * torch.randn_like(parameter)
        return training

    return make


def random_clip(frames, objects=3, posed=True):
    torch.manual_seed(1)
    poses = torch.eye(4).repeat(1, frames, 1, 1)
    poses[0, :, :3, 3] = torch.randn(frames, 3).cumsum(0) / 10
    lens = torch.tensor([100.0, 100, 64, 48]).repeat(1, frames, 1)
    footage = Footage(torch.rand(1, frames, 3, 96, 128), lens, poses, *torch.full((2, 1), posed))
    low = torch.rand(1, frames, objects, 2) * 50
    given = torch.rand(1, frames, objects) < 0.8
    return footage, Prompts(torch.cat([low, low + 30], -1), torch.zeros_like(given).long(), given)


def frames_of(record, span):
    own = {f.name: getattr(record, f.name) for f in fields(record)}
    return replace(record, **{name: v[:, span] for name, v in own.items() if v.ndim > 1})


@pytest.mark.parametrize(("posed", "fused"), list(itertools.product([True, False], repeat=2)))
@torch.no_grad()
def test_no_frame_sees_a_later_one_and_streaming_equals_the_batch(start, posed, fused):
    model = start(f"model.fused={fused}", "model.window=4").model.eval()
    footage, prompts = random_clip(9, posed=posed)
    whole = model(footage, prompts)[1].shapes.corners()[0]
    early = model(frames_of(footage, slice(5)), frames_of(prompts, slice(5)))[1].shapes.corners()[0]
    torch.testing.assert_close(early, whole[:5], atol=1e-4, rtol=0)
    alone = model(frames_of(footage, slice(8, 9)), frames_of(prompts, slice(8, 9)))[1]
    assert (alone.shapes.corners()[0, 0] - whole[8]).abs().max() > 1e-3
    stream = Stream(model, follow=False, discover=False)
    for time, (rectangles, given) in enumerate(
        zip(prompts.rectangles[0], prompts.given[0], strict=True)
    ):
        asked = {slot: Prompt(rectangles[slot].numpy()) for slot in given.nonzero()[:, 0].tolist()}
        found = stream.step(frames_of(footage, slice(time, time + 1)), (128, 96), asked).detections
        assert {own.id for own in found} == set(asked)
        for own in found:
            assert own.in_camera == pytest.approx(whole[time, own.id].numpy(), abs=1e-4)


def test_frame_1000_takes_the_work_and_memory_of_frame_20(start):
    """With an object that is new in every frame, as well as two that stay."""
    model = start("model.patience=5", "prepare.width=32", "prepare.height=32").model.eval()
    stream, costs = Stream(model, follow=False, discover=False), []
    footage = random_clip(1)[0]
    footage.inputs = footage.inputs[..., :32, :32]
    for time in range(1, 1001):
        prompts = {id_: Prompt(np.array([4, 4, 20, 20.0])) for id_ in (0, 1, 1 + time)}
        if time in (20, 1000):
            with FlopCounterMode(display=False) as counter:
                stream.step(footage, (32, 32), prompts)
            held = [*stream.past.objects.values(), *stream.past.frames.values()]
            costs.append(
                (
                    counter.get_total_flops(),
                    sum(t.untyped_storage().nbytes() for t in held),
                    len(stream._tracks),
                )
            )
        else:
            stream.step(footage, (32, 32), prompts)
    assert costs[0] == costs[1]
    assert min(costs[0]) > 0


def test_padded_queries_add_nothing_to_the_loss(start):
    training = start()
    batch = next(b for n in range(20) if (b := training.batches[n]).prompts.given.shape[1] > 1)
    before = training.losses(batch)

    def padded(record, names):
        own = {name: getattr(record, name) for name in names}
        extra = {
            n: (9 * torch.rand(v.shape) * v.is_floating_point()).to(v.dtype) for n, v in own.items()
        }
        return replace(record, **{n: torch.cat([v, extra[n]], 2) for n, v in own.items()})

    batch.prompts = padded(batch.prompts, ("rectangles", "kinds", "given"))
    batch.targets = padded(
        batch.targets, ("corners", "rectangles", "labels", "visible", "supervised")
    )
    torch.testing.assert_close(training.losses(batch), before, atol=1e-4, rtol=1e-4)


def test_batches_mix_lengths_and_stay_true_when_flipped(start):
    batches = [start("augment.flip=0.5").batches[number] for number in range(12)]
    assert {1, 4} <= {batch.prompts.given.shape[1] for batch in batches}
    for batch in batches:
        footage, targets = batch.footage, batch.targets
        for clip, time, slot in targets.supervised.nonzero().tolist():
            fx, fy, cx, cy = footage.intrinsics[clip, time].tolist()
            corners = targets.corners[clip, time, slot].numpy()
            outline = boxes.outline(np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]]), corners)
            cells = 4 * (targets.owners[clip, time] == slot).nonzero().flip(1).numpy() + 2
            for low, high in (
                outline.reshape(2, 2),
                targets.rectangles[clip, time, slot].view(2, 2).numpy(),
            ):
                assert ((cells > low - 2) & (cells < high + 2)).all()
            assert np.linalg.det(boxes.halves_of(corners)) > 0


def test_every_row_of_table_3_trains(clips, tmp_path):
    task, dataset = open_dataset(clips)
    design = read_grid("paper", task, override(task.preset("small"), ["train.frames=4"]), [])
    counts = []
    for trial in design.trials:
        training = untrained(task, dataset, trial.settings, tmp_path, None)
        terms = [training.losses(training.batches[number]) for number in range(3)]
        sum(term for own in terms for term in own.values()).backward()
        assert all(p.grad is None or p.grad.isfinite().all() for p in training.model.parameters())
        counts.append(max(map(len, terms)))
    assert np.diff(counts).tolist() == [0, 0, 1, 2, 3]


def test_the_differentiable_iou_has_the_exact_values_and_gradients():
    rng = np.random.default_rng(0)
    a, b = random_boxes(rng, 40), random_boxes(rng, 40)
    b[:3] = a[0], a[1] + 0.1, a[2] + 9

    def changed(corners, step):
        x, y, z = step[3:6]
        turn = torch.linalg.matrix_exp(
            torch.stack([0 * x, -z, y, z, 0 * x, -x, -y, x, 0 * x]).view(3, 3)
        )
        return torch.tensor(corners) @ turn * (1 + step[6]) + step[:3]

    step = torch.zeros(7, dtype=torch.float64, requires_grad=True)
    found = paired_iou(changed(a, step), torch.tensor(b))
    assert found.detach().numpy() == pytest.approx(box_iou(a, b).diagonal(), abs=1e-4)
    ends = [
        [box_iou(changed(a[3:], s * own).numpy(), b[3:]).trace() for s in (1e-5, -1e-5)]
        for own in torch.eye(7).double()
    ]
    slopes = [(high - low) / 2e-5 for high, low in ends]
    assert torch.autograd.grad(found[3:].sum(), step)[0].tolist() == pytest.approx(slopes, abs=1e-3)


def test_soft_dimensions_forgive_swapping_length_and_width_but_not_height():
    true, found = torch.tensor([[2.0, 0.5, 1]] * 2), torch.tensor([[1, 0.5, 2.0], [0.5, 2, 1]])
    swapped, wrong = soft_dimensions(found, true).tolist()
    assert (swapped < 1e-6, wrong > 2.9) == (True, True)


def test_the_baselines_fuse():
    rng, kalman, lifted = np.random.default_rng(0), Kalman(0), Lifted()
    true = UNIT * [2, 1, 0.5] + [0, 0, 4]
    shifts = rng.normal(0, 0.1, (30, 3))
    for shift in shifts:
        smoothed = kalman.update(true + shift, 0.1)
    assert smoothed == pytest.approx(true + shifts.mean(0))
    points = rng.uniform(true[0], true[6], (3000, 3))
    for half in (points[points[:, 0] < 0], points[points[:, 0] > 0]):
        fused = lifted.update(half, np.array([0, -1.0, 0]))
    assert box_iou(fused[None], true[None]).item() > 0.85


@pytest.mark.slow
def test_the_real_frozen_encoders_train_and_are_cached(clips, tmp_path, monkeypatch):
    from perdure.components.detection.frames import PreparedFrames
    from perdure.models.detany4d import foundation

    task, dataset = open_dataset(clips)
    labels = dataset.splits["train"]
    rows = labels.rows(range(4))
    cut = replace(
        labels.boxes, **{name: column[rows] for name, column in vars(labels.boxes).items()}
    )
    dataset.splits["train"] = replace(
        labels,
        images=labels.images[:4],
        boxes=cut,
        **{n: getattr(labels, n)[rows] for n in ("prompts", "ignored", "unlearned")},
    )
    settings = override(
        task.preset("base"), ["prepare.width=128", "prepare.height=128", "train.frames=4"]
    )
    features = PreparedFrames(clips, dataset.splits["train"], settings.prepare, tmp_path).chunk(0)[
        "inputs"
    ]
    assert features.shape == (4, 256 + 384, 8, 8)
    monkeypatch.setattr(foundation, "foundation", lambda _: pytest.fail("the cache was not used"))
    training = untrained(task, dataset, settings, tmp_path, None)
    optimizer, losses = torch.optim.AdamW(training.model.parameters(), 1e-3), []
    for _ in range(12):
        optimizer.zero_grad()
        losses.append(sum(training.losses(training.batches[0]).values()))
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < 0.8 * losses[0]
