import itertools
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from perdure.components.task import task_named
from perdure.core.config import override
from perdure.core.curves import hilbert_order, z_order
from perdure.core.errors import InputError
from perdure.models.backbones.config import PTv3Config
from perdure.models.backbones.factory import build_backbone
from perdure.models.backbones.serialization import CURVES, Serializer
from perdure.models.rescene4d.batch import collate
from tests.models.test_rescene4d import PUBLISHED, build, losses, sample
from tests.models.test_sparse import dense, index, random_grid

SMALL = task_named("segmentation").preset("small-ptv3").model.backbone
CELLS = np.array(list(itertools.product(range(16), repeat=3)))


def test_z_order_interleaves_bits_with_x_highest():
    cells = np.random.default_rng(0).integers(2**16, size=(200, 3))
    digits = [zip(*(f"{value:016b}" for value in cell), strict=True) for cell in cells]
    assert z_order(cells).tolist() == [int("".join(map("".join, d)), 2) for d in digits]


def test_the_hilbert_curve_is_skillings():
    codes = hilbert_order(CELLS, 4)
    assert sorted(codes) == list(range(len(CELLS)))
    assert (np.abs(np.diff(CELLS[codes.argsort()], axis=0)).sum(1) == 1).all()
    np.testing.assert_array_equal(codes >> 3, hilbert_order(CELLS >> 1, 3))
    # The worked example of "Programming the Hilbert curve" (Skilling, 2004).
    assert hilbert_order(np.array([[5, 10, 20]]), 5).tolist() == [7865]


@pytest.mark.parametrize("curve", CURVES)
@pytest.mark.parametrize("size", [7, 64, 290, 1024])
def test_patches_hold_each_voxel_and_cross_scans_only_when_overlaid(curve, size):
    grid = random_grid(0, items=4)
    serializer = Serializer(grid, 0, np.array([0, 0, 1, 1]), size)
    for overlaid in (False, True):
        patches = serializer.patches(curve, overlaid, torch.device("cpu"))
        assert patches.rows.flatten()[patches.slots].tolist() == list(range(len(grid)))
        valid = torch.ones_like(patches.rows) if patches.valid is None else patches.valid[:, 0, 0]
        items = [set(grid.items[r[v.bool()]]) for r, v in zip(patches.rows, valid, strict=True)]
        assert all(own <= {0, 1} or own <= {2, 3} for own in items)
        assert any(len(own) > 1 for own in items) == overlaid


def test_attention_equals_torchs_own_on_one_patch():
    grid, reference = random_grid(0, items=1), torch.nn.MultiheadAttention(32, 2)
    attention = build_backbone(SMALL, 9).enc.enc1.block0.attn
    attention.qkv.weight, attention.qkv.bias = reference.in_proj_weight, reference.in_proj_bias
    attention.proj = reference.out_proj
    features = torch.randn(len(grid), 32)
    patches = Serializer(grid, 0, np.zeros(1, int), 1024).patches("hilbert", False, features.device)
    torch.testing.assert_close(attention(features, patches), reference(*[features] * 3)[0])


@pytest.mark.parametrize("shared", [False, True])
def test_only_st_serialization_lets_one_stage_reach_another(shared):
    config = PUBLISHED.model_copy(update={"backbone": SMALL, "st_serialization": shared})
    model, original = build(config).eval(), sample()
    first, second = original.clouds
    altered = replace(original, clouds=[first, replace(second, colors=1 - second.colors)])
    batches = [collate([s], config) for s in (original, altered)]
    before, after = (model.backbone(b.features, b.grid, b.sequences) for b in batches)
    grid, unchanged = batches[0].grid, []
    for old, new in zip(before, after, strict=True):
        unchanged.append(torch.equal(old[grid.items == 0], new[grid.items == 0]))
        grid = grid.coarser
    # The coarsest level is the encoder's, which never shares.
    assert unchanged == [not shared] * 3 + [True]


@pytest.mark.parametrize("switches", list(itertools.product([False, True], repeat=3)), ids=str)
def test_every_kind_of_sharing_trains(switches):
    names = ("contrastive", "st_serialization", "st_masking")
    config = PUBLISHED.model_copy(
        update={"backbone": SMALL, **dict(zip(names, switches, strict=True))}
    )
    model = build(config)
    terms = losses(model, collate([sample(), sample(1)], config))
    sum(terms.values()).backward()
    assert ("contrastive" in terms) == switches[0]
    assert all(p.grad is not None and p.grad.isfinite().all() for p in model.parameters())


def checkpoint(depths, channels, heads):
    """Random weights with the names and shapes of Sonata's and Concerto's files."""
    shapes = {"embedding.stem.linear": (channels[0], 9), "embedding.stem.norm": (channels[0],)}
    for level, (depth, c) in enumerate(zip(depths, channels, strict=True)):
        if level:
            shapes[f"enc.enc{level}.down.proj"] = (c, channels[level - 1])
            shapes[f"enc.enc{level}.down.norm.0"] = (c,)
        block = {
            "cpe.0": (c, 3, 3, 3, c),
            "cpe.1": (c, c),
            "attn.qkv": (3 * c, c),
            "attn.proj": (c, c),
        }
        block |= dict.fromkeys(("cpe.2", "norm1.0", "norm2.0"), (c,))
        block |= {"mlp.0.fc1": (4 * c, c), "mlp.0.fc2": (c, 4 * c)}
        shapes |= {
            f"enc.enc{level}.block{i}.{n}": s for i in range(depth) for n, s in block.items()
        }
    weights = {"embedding.mask_token": torch.zeros(1, channels[0])}
    for name, shape in shapes.items():
        weights[f"{name}.weight"] = torch.randn(shape) / np.prod(shape[1:]) ** 0.5
        weights[f"{name}.bias"] = torch.randn(shape[0]) / 10
    config = {"enc_depths": depths, "enc_channels": channels, "enc_num_head": heads}
    return {"config": config, "state_dict": weights}


def test_a_checkpoint_of_the_published_shape_loads_and_stays_frozen(tmp_path):
    published = checkpoint((3, 3, 3, 12, 3), (48, 96, 192, 384, 512), (3, 6, 12, 24, 32))
    assert sum(value.numel() for value in published["state_dict"].values()) == 108_461_376
    torch.save(published, tmp_path / "concerto.pth")
    changes = [f"backbone.pretrained={tmp_path / 'concerto.pth'}", "voxel_size=0.1"]
    config = override(task_named("segmentation").preset("concerto").model, changes)
    model = build(config)
    model.backbone.load_pretrained()
    name = "enc.enc3.block11.attn.qkv.weight"
    assert torch.equal(model.backbone.state_dict()[name], published["state_dict"][name])

    batch = collate([sample()], config)
    assert batch.features.shape[1] == 9
    sum(losses(model.train(), batch).values()).backward()
    assert not model.backbone.enc.training
    for name, parameter in model.backbone.named_parameters():
        assert (parameter.grad is not None) == name.startswith("dec."), name


TINY = {
    "encoder_depths": (1, 1),
    "encoder_channels": (8, 16),
    "encoder_heads": (1, 2),
    "decoder_depths": (1,),
    "decoder_channels": (8,),
    "decoder_heads": (1,),
}


def loaded(content, path):
    torch.save(content, path)
    backbone = build_backbone(PTv3Config(pretrained=str(path), frozen=True, **TINY), 9)
    backbone.load_pretrained()
    return backbone


def test_a_checkpoints_convolution_is_read_in_spconvs_layout(tmp_path):
    content, grid = checkpoint((1, 1), (8, 16), (1, 2)), random_grid(0)
    conv = loaded(content, tmp_path / "a.pth").enc.enc0.block0.cpe[0]
    weight, bias = (content["state_dict"][f"enc.enc0.block0.cpe.0.{n}"] for n in ("weight", "bias"))
    features = torch.randn(len(grid), 8)
    expected = F.conv3d(dense(features, grid, 0), weight.permute(0, 4, 1, 2, 3), bias, padding=1)
    torch.testing.assert_close(conv(features, grid.neighbours(3)), expected[index(grid, 0)])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda c: c["state_dict"].pop("enc.enc1.down.proj.bias"), "down.proj.bias"),
        (lambda c: c["state_dict"].update(extra=torch.zeros(1)), "extra"),
        (lambda c: c["config"].update(enc_num_head=(2, 2)), "encoder_heads"),
        (lambda c: c.update(code=itertools.chain), "holds more than"),
    ],
)
def test_checkpoints_load_strictly_and_run_no_code(damage, message, tmp_path):
    content = checkpoint((1, 1), (8, 16), (1, 2))
    damage(content)
    with pytest.raises(InputError, match=message):
        loaded(content, tmp_path / "a.pth")


def test_the_hub_is_asked_by_name_and_failure_is_never_silent(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    backbone = build_backbone(PTv3Config(pretrained="hf://a/b/c.pth", frozen=True, **TINY), 9)
    with pytest.raises(InputError, match="could not be downloaded"):
        backbone.load_pretrained()

    repository, content = tmp_path / "models--a--b", checkpoint((1, 1), (8, 16), (1, 2))
    for folder in ("refs", f"snapshots/{'0' * 40}"):
        (repository / folder).mkdir(parents=True)
    (repository / "refs" / "main").write_text("0" * 40)
    torch.save(content, repository / "snapshots" / ("0" * 40) / "c.pth")
    backbone.load_pretrained()
    expected = content["state_dict"]["embedding.stem.linear.weight"]
    assert torch.equal(backbone.embedding.stem.linear.weight, expected)
