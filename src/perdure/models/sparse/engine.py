"""The interface behind which sparse convolution sits, and the built-in engine."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor
from torch.autograd.function import once_differentiable

from perdure.core.voxels import voxel_keys
from perdure.models.sparse import cpu, spconv
from perdure.models.sparse.grid import Grid, KernelMap


class Engine(Protocol):
    def __call__(
        self,
        features: Float[Tensor, "sources a"],
        weight: Float[Tensor, "taps a b"],
        pairs: KernelMap,
    ) -> Float[Tensor, "targets b"]:
        """Sum `features[source] @ weight[tap]` into each pair's target, differentiably."""


def builtin(
    features: Float[Tensor, "sources a"], weight: Float[Tensor, "taps a b"], pairs: KernelMap
) -> Float[Tensor, "targets b"]:
    """Compiled kernels for float32 on the CPU, and torch operations on everything else."""
    if features.shape != (pairs.source_count, weight.shape[1]):
        raise ValueError(f"features {features.shape} fit neither the map nor {weight.shape}")
    if len(weight) != len(pairs.starts) - 1:
        raise ValueError(f"{len(weight)} taps of weights for a map of {len(pairs.starts) - 1}")
    device = features.device.type
    mixed = device == "cuda" and torch.is_autocast_enabled(device)
    dtype = torch.get_autocast_dtype(device) if mixed else weight.dtype
    apply: Callable[..., Tensor] = _Convolution.apply
    return apply(features.to(dtype), weight.to(dtype), pairs)


def spconv_on_cuda(
    features: Float[Tensor, "sources a"], weight: Float[Tensor, "taps a b"], pairs: KernelMap
) -> Float[Tensor, "targets b"]:
    """spconv's CPU build cannot train and is wrong on two threads, so it is never used there."""
    return (spconv.convolve if features.is_cuda else builtin)(features, weight, pairs)


ENGINES: dict[str, Engine] = {"builtin": builtin, "spconv": spconv_on_cuda}


class _Convolution(torch.autograd.Function):
    """Keeps only its inputs for the backward pass, where autograd would keep every gather."""

    @staticmethod
    def forward(ctx: Any, features: Tensor, weight: Tensor, pairs: KernelMap) -> Tensor:
        ctx.save_for_backward(features, weight)
        ctx.pairs = pairs
        return _convolve(features, weight, pairs)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        features, weight = ctx.saved_tensors
        wants_features, wants_weight, _ = ctx.needs_input_grad
        gradient = gradient.contiguous()
        return (
            _convolve(gradient, weight.mT, ctx.pairs.transposed) if wants_features else None,
            _weight_gradient(features, gradient, ctx.pairs) if wants_weight else None,
            None,
        )


def _is_compiled(features: Tensor) -> bool:
    return features.is_cpu and features.dtype == torch.float32


def _convolve(features: Tensor, weight: Tensor, pairs: KernelMap) -> Tensor:
    if _is_compiled(features):
        return cpu.convolve(features, weight, pairs).contiguous()
    # Half-precision products are summed in float32.
    wide = torch.promote_types(features.dtype, torch.float32)
    result = features.new_zeros(pairs.target_count, weight.shape[2], dtype=wide)
    for tap, (sources, targets) in zip(weight, pairs.taps(features.device), strict=True):
        result.index_add_(0, targets, (features.index_select(0, sources) @ tap).to(wide))
    return result.to(features.dtype)


def _weight_gradient(features: Tensor, gradient: Tensor, pairs: KernelMap) -> Tensor:
    if _is_compiled(features):
        return cpu.weight_gradient(features, gradient, pairs)
    return torch.stack(
        [
            features.index_select(0, sources).T @ gradient.index_select(0, targets)
            for sources, targets in pairs.taps(features.device)
        ]
    )


def largest_error(engine: str, device: str) -> float:
    """How far an engine's values and gradients are from dense convolution's, relatively."""
    generator = torch.Generator().manual_seed(0)
    cells = (torch.rand(12, 12, 12, generator=generator) < 0.3).nonzero()
    pairs = Grid(voxel_keys(cells.numpy() + 0.5, 1.0, np.zeros(3))).neighbours(3)
    features = torch.randn(len(cells), 32, generator=generator, requires_grad=True)
    weight = torch.randn(27, 32, 48, generator=generator, requires_grad=True)
    volume = torch.zeros(12, 12, 12, 32).index_put(tuple(cells.T), features).movedim(3, 0)
    dense = torch.conv3d(volume, weight.view(3, 3, 3, 32, 48).permute(4, 3, 0, 1, 2), padding=1)
    outputs = (
        dense.movedim(0, 3)[tuple(cells.T)],
        ENGINES[engine](features.to(device), weight.to(device), pairs).cpu(),
    )
    wanted, found = (
        [out, *torch.autograd.grad(out.square().sum(), [features, weight])] for out in outputs
    )
    errors = [(a - b).abs().max() / a.abs().max() for a, b in zip(wanted, found, strict=True)]
    return torch.stack(errors).max().item()
