import re

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from perdure.components.bundle import Bundle, Card, weights_of
from perdure.components.checkpoints import Checkpoints
from perdure.components.datasets.cache import PreparedScans
from perdure.components.datasets.layouts import open_scans
from perdure.components.recipe import untrained
from perdure.components.segmentation.augment import AugmentConfig, augment
from perdure.components.segmentation.batches import Batches
from perdure.components.store import Store
from perdure.components.task import open_dataset, task_named
from perdure.components.training import Hooks, fit
from perdure.components.weights import class_keys
from perdure.core.config import override
from perdure.core.errors import InputError, PerdureError
from perdure.core.records import Cloud, Sample
from perdure.metrics import summarize
from tests.helpers import TINY, editing_index

TASK = task_named("segmentation")


def settings_with(*overrides):
    return override(TASK.preset("small"), [*TINY, "train.steps=4", *overrides])


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


def batches_of(folder, cache, *overrides):
    settings = settings_with(*overrides)
    return Batches(PreparedScans(open_scans(folder), settings.prepare, cache), settings)


def trained(folder, cache, *overrides, reports=None):
    settings = settings_with(*overrides)
    torch.manual_seed(0)
    training = TASK.training(open_scans(folder), settings, cache, None)
    reports = [] if reports is None else reports
    reports += [(values, step) for step, values in fit(training, settings.train)]
    return training.model


@pytest.mark.parametrize("budget", [1000, 12_000])
def test_batches_obey_the_voxel_budget(budget, rooms, cache):
    batches = batches_of(rooms, cache, "train.batch_size=8", f"train.voxel_budget={budget}")
    sizes = [len(batches[number].grid) for number in range(10)]
    assert budget / 3 < min(sizes) <= max(sizes) <= budget


def test_training_never_opens_a_validation_scan(own_rooms, tmp_path):
    for scan in own_rooms.glob("val*/*.ply"):
        scan.unlink()
    batches = batches_of(own_rooms, tmp_path / "cache", "augment.synthesis.probability=1")
    assert all(len(batches[number].grid) for number in range(30))


def test_a_sequence_is_warped_as_a_whole_and_its_normals_follow():
    rng = np.random.default_rng(0)
    points = rng.random((500, 3), np.float32) * np.float32([2, 2, 0])
    normals = np.tile(np.float32([0, 0, 1]), (500, 1))
    cloud = Cloud(points, points / 2, normals, np.zeros(500, np.int32), np.ones(1, int))
    first, second = augment(Sample([cloud, cloud]), AugmentConfig(recolor=1), rng).clouds
    assert np.abs(first.points - points).mean() > 0.1
    np.testing.assert_allclose(first.points, second.points, atol=1e-6)
    np.testing.assert_array_equal(first.colors, second.colors)
    [flat] = augment(Sample([cloud]), AugmentConfig(elastic=(), scale=0.5, tilt=40), rng).clouds
    np.testing.assert_allclose((flat.points - flat.points[0]) @ flat.normals[0], 0, atol=1e-5)


def test_synthesis_adds_objects_that_move_stay_and_vanish(rooms, cache):
    still = ("tilt=0", "yaw=0", "flip=0", "scale=0", "synthesis.probability=1")
    batches, fates = batches_of(rooms, cache, *(f"augment.{s}" for s in still)), set()
    for seed in range(30):
        sample = batches.draw(np.random.default_rng(seed))
        newest = max(sample.classes)
        views = [c.points[(c.owners == newest)[c.superpoints]] for c in sample.clouds]
        if not all(map(len, views)):
            fates.add("absent")
        else:
            fates.add("stays" if np.allclose(*(v.max(0) for v in views), atol=1e-4) else "moves")
    assert fates == {"absent", "stays", "moves"}


def test_some_sequences_keep_their_whole_background(rooms, cache):
    def share_kept(sample):
        cloud = sample.clouds[0]
        return len(np.unique(cloud.superpoints)) / len(cloud.owners)

    batches = batches_of(rooms, cache)
    whole = [share_kept(batches.draw(np.random.default_rng(seed))) == 1 for seed in range(40)]
    assert 0.1 < np.mean(whole) < 0.5


def test_the_seed_fixes_the_weights_with_or_without_workers(rooms, cache):
    runs = [(), ("train.workers=1",), ("train.seed=1",)]
    same, again, other = (trained(rooms, cache, *run).state_dict() for run in runs)
    torch.testing.assert_close(same, again, atol=0, rtol=0)
    assert not torch.equal(same["classes.weight"], other["classes.weight"])


@pytest.mark.parametrize("steps", [1, 3])
def test_steps_are_optimiser_steps(steps, rooms, cache):
    reports = []
    model = trained(rooms, cache, f"train.steps={steps}", "train.accumulate=2", reports=reports)
    assert reports[-1][1] == steps
    assert model.state_dict()["backbone.stem.norm.num_batches_tracked"] == 2 * steps


def test_divergence_is_an_error(rooms, cache):
    with pytest.raises(PerdureError, match="diverged"):
        trained(rooms, cache, "train.lr=1e30", "train.clip=null", "train.steps=20")


def bundle_of(model, rooms, folder):
    classes = tuple(open_scans(rooms).classes.items())
    settings = settings_with().model_dump(mode="json")
    card = Card(run_id="r", data_hash="d", code={}, classes=classes, settings=settings)
    Bundle.write(folder, card, weights_of(model), [])
    return Bundle.open(folder)


@pytest.fixture
def bundle(rooms, cache, tmp_path):
    return bundle_of(trained(rooms, cache), rooms, tmp_path / "model")


def test_a_warm_start_follows_classes_by_name(bundle, own_rooms, cache):
    with editing_index(own_rooms) as index:
        index["classes"] = {1: "plant", 2: "piano", 3: "chair", 20: "rug"}
    model = TASK.training(open_scans(own_rooms), settings_with(), cache, bundle).model
    old, new = bundle.weights(), model.state_dict()
    assert torch.equal(new["backbone.stem.conv.weight"], old["backbone.stem.conv.weight"])
    for head in ("classes.weight", "anchor.classes.weight"):
        assert torch.equal(new[head][[0, 2, 4]], old[head][[7, 0, 9]])
    with pytest.raises(InputError, match="do not fit"):
        TASK.training(open_scans(own_rooms), settings_with("model.decoder.width=32"), cache, bundle)


def test_classes_are_matched_by_name_then_by_key():
    own = {1: "box", 2: "round"}
    assert class_keys(own, {5: "Round", 9: "box"}) == [9, 5]
    assert class_keys(own, {1: "box", 2: "cylinder"}) == [1, 2]
    assert class_keys(own, {1: "chair", 2: "table"}) == [None, None]


def test_a_damaged_or_newer_bundle_is_refused(bundle):
    weights, card = bundle.folder / "model.safetensors", bundle.folder / "bundle.json"
    weights.write_bytes(weights.read_bytes()[:-1] + b"x")
    with pytest.raises(InputError, match="damaged"):
        bundle.weights()
    card.write_text(card.read_text().replace('"format": 1', '"format": 2', 1))
    with pytest.raises(InputError, match="Upgrade"):
        Bundle.open(bundle.folder)


def resumable(rooms, cache, folder, stop_at=None, *overrides):
    def stop():
        raise KeyError("stopped")

    settings = settings_with("train.steps=45", *overrides)
    training = untrained(TASK, open_scans(rooms), settings, cache, None)
    hooks = Hooks(checkpoints=Checkpoints(Store(str(folder)), 0), milestones={stop_at: stop})
    return fit(training, settings.train, hooks), training.model.state_dict()


@pytest.mark.parametrize("damaged", [0, 1, 2])
def test_resuming_gives_the_unbroken_result_despite_damaged_checkpoints(
    damaged, rooms, cache, tmp_path, capsys
):
    curve, weights = resumable(rooms, cache, cache / "unbroken")
    with pytest.raises(KeyError, match="stopped"):
        resumable(rooms, cache, tmp_path, 43)
    for path in sorted(tmp_path.iterdir(), reverse=True)[:damaged]:
        path.write_bytes(path.read_bytes()[:-9] + bytes(9 * [7]))
    capsys.readouterr()
    again, resumed = resumable(rooms, cache, tmp_path)
    torch.testing.assert_close(resumed, weights, atol=0, rtol=0)
    assert again == curve
    said = capsys.readouterr().err
    assert said.count("is damaged") == damaged
    assert re.findall(r"from step (\d+)", said) == [["40"], ["20"], []][damaged]


@pytest.mark.slow
def test_two_processes_train_the_model_that_one_does(rooms, cache):
    threads, models = torch.get_num_threads(), []
    torch.set_num_threads(1)
    try:
        for devices in (1, 2):
            shared = ("train.steps=60", "train.accumulate=2", f"train.devices={devices}")
            models.append(trained(rooms, cache, *shared))
    finally:
        torch.set_num_threads(threads)
    one, two = models
    torch.testing.assert_close(*(dict(m.named_parameters()) for m in models), atol=0, rtol=0)
    torch.testing.assert_close(one.state_dict(), two.state_dict(), atol=1e-5, rtol=1e-5)
    reports = []
    for model in models:
        bundle = bundle_of(model, rooms, cache / "ddp")
        reports.append(summarize(TASK.score_model(bundle, open_scans(rooms), "val", cache)))
    assert reports[0]["t_map25"] > 0
    for metric in TASK.headline:
        assert reports[0][metric] == pytest.approx(reports[1][metric], abs=1e-6)


def test_devices_must_divide_a_steps_batches():
    with pytest.raises(InputError, match="must divide"):
        settings_with("train.devices=2")


def test_cached_views_give_the_frozen_encoders_features_to_every_seed(rooms, tmp_path):
    task, dataset = open_dataset(rooms)
    plain = override(
        task.preset("small-ptv3"),
        ["model.geometry=false", "model.anchored=false", "model.linked=false"],
    )
    state = untrained(task, dataset, plain, tmp_path, None).model.backbone.state_dict()
    save_file(
        {n: v for n, v in state.items() if not n.startswith("dec.")}, tmp_path / "e.safetensors"
    )
    frozen = [f"model.backbone.pretrained={tmp_path}/e.safetensors", "model.backbone.frozen=true"]
    first, second = (
        untrained(
            task,
            dataset,
            override(plain, [*frozen, "train.views=2", f"train.seed={seed}"]),
            tmp_path,
            None,
        )
        for seed in (0, 1)
    )
    for number in range(8):
        first.losses(first.batches[number])
    assert len(list(tmp_path.glob("encoded/*/*"))) == 4
    batch, backbone = second.batches[0], second.model.backbone.train()
    wanted = first.model.backbone.train()._encode(batch.features, batch.grid)
    found = backbone.cache(lambda *_: pytest.fail("not cached"), batch.features, batch.grid)
    torch.testing.assert_close(found, wanted, atol=1e-3, rtol=1e-2)
