import itertools
import math
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from perdure.components.task import task_named
from perdure.core.config import override
from perdure.core.records import NO_CLASS, Cloud, Sample
from perdure.models.methods import METHODS
from perdure.models.rescene4d.batch import collate, count_voxels
from perdure.models.rescene4d.config import LossConfig, ReScene4DConfig
from perdure.models.rescene4d.decoder import visible_voxels
from perdure.models.rescene4d.losses import contrastive_loss, hungarian, mask_costs
from perdure.models.rescene4d.network import ReScene4D
from perdure.models.rescene4d.views import rank_objects
from tests.helpers import TINY

LINKED = override(task_named("segmentation").preset("small"), TINY).model
PUBLISHED = override(
    LINKED, ["linked=false", "anchored=false", "geometry=false", "st_masking=true"]
)
both = pytest.mark.parametrize("config", [PUBLISHED, LINKED], ids=["published", "linked"])


def blobs(rng, places):
    """Coloured blobs of four superpoints each. The first is background."""
    colors = np.array([[0.5, 0.5, 0.5], [0.9, 0.1, 0.1], [0.1, 0.9, 0.1], [0.1, 0.1, 0.9]])
    owners = np.repeat(np.arange(len(places)), 4)
    superpoints = np.repeat(np.arange(len(owners), dtype=np.int32), 40)
    points = np.array(places)[owners[superpoints]] + rng.normal(0, 0.12, (len(superpoints), 3))
    normals = np.tile([0, 0, 1], (len(points), 1))
    arrays = (array.astype(np.float32) for array in (points, colors[owners[superpoints]], normals))
    return Cloud(*arrays, superpoints, owners)


def sample(seed=0):
    """Objects 1 and 2 swap places, and object 3 is removed."""
    rng = np.random.default_rng(seed)
    first = blobs(rng, [(0, 0, 0), (2, 0, 0), (0, 2, 0), (2, 2, 0)])
    return Sample([first, blobs(rng, [(0, 0, 0), (0, 2, 0), (2, 0, 0)])], {1: 0, 2: 0, 3: 1})


def losses(model, batch):
    return METHODS[model.config.method](model).losses(batch)


def build(config):
    torch.manual_seed(0)
    return ReScene4D(config, 2)


def test_the_papers_model_trains_with_thirteen_predictions():
    config = ReScene4DConfig(voxel_size=0.05, contrastive=True, st_masking=True)
    model, batch = build(config), collate([sample()], config)
    assert model(batch).masks.shape == (13, 1, 100, 28)
    sum(losses(model, batch).values()).backward()
    assert all(p.grad is not None and p.grad.isfinite().all() for p in model.parameters())


@both
def test_it_learns_to_follow_objects_that_swap_places(config):
    model = build(config)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, total_steps=600)
    for step in range(600):
        optimizer.zero_grad()
        sum(losses(model, collate([sample(step)], config)).values()).backward()
        optimizer.step()
        schedule.step()
    followed = []
    for unseen in map(sample, range(1000, 1010)):
        objects = METHODS["rescene4d"](model.eval()).segment(unseen.clouds).objects
        owners = np.concatenate([cloud.owners for cloud in unseen.clouds])
        best = set(zip(map(tuple, objects.masks[:3]), objects.labels, strict=False))
        followed += [(tuple(owners == i), label) in best for i, label in unseen.classes.items()]
    # Hungarian matching has not settled by now, and how far it got varies with the processor.
    assert np.mean(followed) >= (0.9 if config.anchored else 0.25)


def test_no_backbone_feature_of_one_stage_depends_on_another():
    model, original = build(PUBLISHED).eval(), sample()
    first, second = original.clouds
    altered = replace(original, clouds=[first, replace(second, colors=1 - second.colors)])
    batches = [collate([s], PUBLISHED) for s in (original, altered)]
    before, after = (
        model.backbone(batch.features, batch.grid, batch.sequences) for batch in batches
    )
    grid = batches[0].grid
    for old, new in zip(before, after, strict=True):
        assert torch.equal(old[grid.items == 0], new[grid.items == 0])
        assert not torch.equal(old[grid.items == 1], new[grid.items == 1])
        grid = grid.coarser
    # The queries are shared, so the first stage's masks do depend on the second.
    assert not torch.allclose(*(model(batch).masks[..., :16] for batch in batches))


@both
def test_a_sequence_gets_the_same_output_in_any_batch(config):
    model, short = build(config).eval(), replace(sample(1), clouds=sample(1).clouds[1:])
    config = override(config, ["decoder.queries=6"])
    alone, together = (
        model(collate([short], config), 6),
        model(collate([sample(), short], config), 6),
    )
    torch.testing.assert_close(together.masks[:, 1, :, :12], alone.masks[:, 0], atol=1e-4, rtol=0)


def test_queries_start_in_every_stage_and_time_is_encoded():
    positions = collate([sample()], PUBLISHED).query_positions[0]
    assert set(positions[:, 3].round().tolist()) == {0, 1}
    assert 0 <= positions.min() <= positions.max() <= 1
    encoding = build(PUBLISHED).encoding
    assert not torch.allclose(encoding(positions), encoding(positions * torch.tensor([1, 1, 1, 0])))


def test_st_masking_opens_a_voxel_that_is_open_in_another_stage():
    cloud = sample().clouds[0]
    level = collate([Sample([cloud, cloud])], PUBLISHED).levels[2]
    masks = torch.full((1, 1, 32), -5.0)
    masks[..., 4:8] = 5
    apart, shared = (visible_voxels(masks, level, on).view(2, -1) for on in (False, True))
    assert apart[0].any()
    assert not apart[1].any()
    assert torch.equal(shared, apart[:1].expand(2, -1))


def test_count_voxels_is_exact():
    assert count_voxels(sample(), 0.1) == len(collate([sample()], PUBLISHED).grid)


def test_mask_costs_equal_their_definitions():
    torch.manual_seed(0)
    masks, truth = torch.randn(1, 1, 3, 12), (torch.rand(1, 2, 12) < 0.4).float()
    bce, dice = mask_costs(masks, truth, (torch.arange(12) < 9).float()[None])
    for query, target in itertools.product(range(3), range(2)):
        logits, wanted = masks[0, 0, query, :9], truth[0, target, :9]
        soft = logits.sigmoid()
        expected = 1 - (2 * (soft * wanted).sum() + 1) / (soft.sum() + wanted.sum() + 1)
        torch.testing.assert_close(dice[0, 0, query, target], expected)
        expected = F.binary_cross_entropy_with_logits(logits, wanted)
        torch.testing.assert_close(bce[0, 0, query, target], expected)


@pytest.mark.parametrize("seed", range(5))
def test_matching_is_the_cheapest_of_all_assignments(seed):
    torch.manual_seed(seed)
    logits, bce, dice = 3 * torch.randn(1, 1, 5, 3), *torch.rand(2, 1, 1, 5, 4)
    classes, real = torch.tensor([[1, 0, NO_CLASS, NO_CLASS]]), torch.arange(4)[None] < 3
    cost = (5 * bce + 2 * dice)[0, 0, :, :3]
    cost[:, :2] -= 2 * logits.softmax(-1)[0, 0][:, [1, 0]]
    best = min(itertools.permutations(range(5), 3), key=lambda rows: cost[rows, range(3)].sum())
    assigned = hungarian(logits, bce, dice, classes, real, LossConfig())[0, 0].tolist()
    assert assigned == [best.index(query) if query in best else -1 for query in range(5)]


def test_contrastive_loss_equals_its_formula():
    torch.manual_seed(0)
    features, targets = torch.randn(9, 5), [0, 0, 0, 1, 1, 2, -1, -1, -1]

    def odds(i, j):
        return math.exp(2 * math.atanh(F.cosine_similarity(features[i], features[j], 0)))

    expected = -np.mean(
        [
            math.log(
                sum(odds(i, j) for j in range(8) if j != i and targets[j] == targets[i])
                / sum(odds(i, j) for j in range(8) if j != i)
            )
            for i in range(5)
        ]
    )
    actual = contrastive_loss(features[None], torch.tensor([targets]), torch.arange(9)[None] < 8)
    assert actual.item() == pytest.approx(expected, rel=1e-5)


@both
@pytest.mark.parametrize("classes", [{}, {1: NO_CLASS}])
def test_sequences_without_classed_objects_give_finite_gradients(config, classes):
    model = build(config)
    single = replace(sample(), clouds=sample().clouds[:1], classes=classes)
    batch = collate([replace(sample(), classes=classes), single], config)
    sum(losses(model, batch).values()).backward()
    assert all(p.grad.isfinite().all() for p in model.parameters() if p.grad is not None)


def test_ranking_scores_class_probability_times_mask_confidence():
    classes, masks = np.array([[0.6, 0.1], [0.9, 0.0]]), np.array([[0.8, 1.0, 0.2], [0.1] * 3])
    objects = rank_objects(classes, masks, np.array([3.0, 1, 5]), 2)
    assert objects.masks.tolist() == [[True, True, False]]
    assert objects.scores == pytest.approx([0.6 * 0.85])
