"""Triton's kernels: on a GPU if there is one, and else under its interpreter."""

import os
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch

from perdure.core.errors import PerdureError
from perdure.models.backbones.config import PTv3Config, UNetConfig
from perdure.models.methods import METHODS
from perdure.models.rescene4d.batch import collate
from perdure.models.rescene4d.config import ReScene4DConfig
from perdure.models.rescene4d.network import ReScene4D
from perdure.models.sparse import engine, gather
from tests.models.reference import plain, terrain_grid, terrain_sample

triton = pytest.importorskip("triton")
ON_GPU, INTERPRETED = torch.cuda.is_available(), "TRITON_INTERPRET" in os.environ
DEVICE = torch.device("cuda" if ON_GPU else "cpu")
runs_kernels = pytest.mark.skipif(
    not (ON_GPU or INTERPRETED), reason="runs in the next test's process"
)


@runs_kernels
@pytest.mark.parametrize(
    ("kind", "inputs", "outputs"),
    [(1, 96, 128), (3, 37, 48), (3, 64, 96), (5, 3, 32), ("down", 32, 32), ("up", 20, 5)],
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, *[torch.bfloat16] * ON_GPU])
def test_kernels_give_the_references_values_and_gradients(
    kind, inputs, outputs, dtype, monkeypatch
):
    from perdure.models.sparse import gpu

    monkeypatch.setattr(engine, "kernels_for", lambda *_: gpu)
    grid = terrain_grid(20_000 if ON_GPU else 100 if kind == 5 else 280)
    pairs = {"down": grid.down, "up": grid.down.transposed}.get(kind) or grid.neighbours(kind)
    shapes = (
        (pairs.source_count, inputs),
        (pairs.tap_count, inputs, outputs),
        (pairs.target_count, outputs),
    )
    torch.manual_seed(0)
    given, results = [torch.randn(shape).to(dtype) for shape in shapes], []
    for run, place in ((engine.builtin, (DEVICE, dtype)), (plain, ("cpu", torch.float64))):
        features, weight, probe = (tensor.to(*place).requires_grad_() for tensor in given)
        value = run(features, weight, pairs)
        results.append([value, *torch.autograd.grad(value, (features, weight), probe)])
    for found, wanted in zip(*results, strict=True):
        assert (found.cpu() - wanted).abs().max() < max(
            2 * torch.finfo(dtype).eps, 2e-5
        ) * wanted.abs().max()


@pytest.mark.skipif(ON_GPU or INTERPRETED, reason="the test before ran")
def test_under_the_interpreter():
    command = [sys.executable, "-m", "pytest", "--noconftest", "-q", __file__, "-k", "references"]
    done = subprocess.run(
        command, env=os.environ | {"TRITON_INTERPRET": "1"}, capture_output=True, text=True
    )
    assert "12 passed" in done.stdout, done.stdout


@pytest.mark.parametrize("name", ["convolve_kernel", "gradient_kernel"])
def test_they_compile_to_tensor_core_code_for_the_h100(name):
    from triton.backends.compiler import GPUTarget

    from perdure.models.sparse import gpu

    kernel, sizes = getattr(gpu, name), gpu.tiles(128, 256)
    types = [
        "*bf16",
        "*bf16",
        "*fp32" if "gradient" in name else "*bf16",
        "*i32",
        "*i32",
        *["i32"] * 4,
        *["constexpr"] * 3,
    ]
    source = triton.compiler.ASTSource(
        kernel, dict(zip(kernel.arg_names, types, strict=True)), sizes
    )
    compiled = triton.compile(source, target=GPUTarget("cuda", 90, 32))
    assert ("wgmma" in compiled.asm["ptx"], len(compiled.asm["cubin"]) > 0) == (True, True)


def test_kernels_that_are_wrong_are_refused():
    engine.require_agreement(gather, DEVICE, torch.float32)
    for factor in (1.01, torch.nan):
        wrong = SimpleNamespace(
            convolve=gather.convolve,
            weight_gradient=lambda *a, f=factor: f * gather.weight_gradient(*a),
        )
        with pytest.raises(PerdureError, match="is off by"):
            engine.require_agreement(wrong, DEVICE, torch.float32)


@pytest.mark.skipif(not ON_GPU, reason="needs a CUDA device")
@pytest.mark.parametrize("backbone", [UNetConfig(), PTv3Config(drop_path=0)], ids=["unet", "ptv3"])
def test_a_mixed_precision_step_is_close_to_the_cpus(backbone):
    from lightning.fabric.utilities import move_data_to_device

    config, losses = ReScene4DConfig(backbone=backbone, contrastive=True), []
    for device in ("cpu", "cuda"):
        torch.manual_seed(0)
        model = ReScene4D(config, 18).to(device)
        batch = move_data_to_device(collate([terrain_sample(4000)], config), torch.device(device))
        with torch.autocast("cuda", torch.bfloat16, enabled=device == "cuda"):
            losses.append(sum(METHODS["rescene4d"](model).losses(batch).values()))
        losses[-1].backward()
        assert all(weights.grad.isfinite().all() for weights in model.parameters())
    assert losses[1].item() == pytest.approx(losses[0].item(), rel=0.1)
