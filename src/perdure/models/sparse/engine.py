"""The interface behind which sparse convolution sits, and the built-in engine."""

from collections.abc import Callable
from functools import cache
from importlib.util import find_spec
from types import ModuleType
from typing import Any, Protocol

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor
from torch.autograd.function import once_differentiable

from perdure.core.errors import PerdureError
from perdure.core.voxels import voxel_keys
from perdure.models.sparse import cpu, gather, spconv
from perdure.models.sparse.grid import Grid
from perdure.models.sparse.maps import KernelMap


class Engine(Protocol):
    def __call__(
        self,
        features: Float[Tensor, "sources a"],
        weight: Float[Tensor, "taps a b"],
        pairs: KernelMap,
    ) -> Float[Tensor, "targets b"]:
        """Sum `features[source] @ weight[tap]` into each pair's target, differentiably."""


def check_fit(features: Tensor, weight: Tensor, pairs: KernelMap) -> None:
    """The kernels check no bounds."""
    if features.shape != (pairs.source_count, weight.shape[1]):
        raise ValueError(f"features {features.shape} fit neither the map nor {weight.shape}")
    if len(weight) != pairs.tap_count:
        raise ValueError(f"{len(weight)} taps of weights for a map of {pairs.tap_count}")


def builtin(
    features: Float[Tensor, "sources a"], weight: Float[Tensor, "taps a b"], pairs: KernelMap
) -> Float[Tensor, "targets b"]:
    """Compiled kernels for float32 on a CPU, Triton's on a GPU, and else torch's operations."""
    check_fit(features, weight, pairs)
    device = features.device.type
    mixed = device == "cuda" and torch.is_autocast_enabled(device)
    dtype = torch.get_autocast_dtype(device) if mixed else weight.dtype
    apply: Callable[..., Tensor] = _Convolution.apply
    return apply(features.to(dtype), weight.to(dtype), pairs, kernels_for(features.device, dtype))


def spconv_on_cuda(
    features: Float[Tensor, "sources a"], weight: Float[Tensor, "taps a b"], pairs: KernelMap
) -> Float[Tensor, "targets b"]:
    """spconv's CPU build cannot train and is wrong on two threads, so it is never used there."""
    return (spconv.convolve if features.is_cuda else builtin)(features, weight, pairs)


ENGINES: dict[str, Engine] = {"builtin": builtin, "spconv": spconv_on_cuda}


class _Convolution(torch.autograd.Function):
    """Keeps only its inputs for the backward pass, where autograd would keep every gather."""

    @staticmethod
    def forward(ctx: Any, features: Tensor, weight: Tensor, pairs: KernelMap, kernels: Any) -> Any:
        ctx.save_for_backward(features, weight)
        ctx.pairs, ctx.kernels = pairs, kernels
        return kernels.convolve(features, weight, pairs).contiguous()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None, None, None]:
        (features, weight), kernels = ctx.saved_tensors, ctx.kernels
        wants_features, wants_weight, *_ = ctx.needs_input_grad
        gradient = gradient.contiguous()
        return (
            kernels.convolve(gradient, weight.mT, ctx.pairs.transposed) if wants_features else None,
            kernels.weight_gradient(features, gradient, ctx.pairs) if wants_weight else None,
            None,
            None,
        )


@cache
def kernels_for(device: torch.device, dtype: torch.dtype) -> ModuleType:
    if device.type == "cpu" and dtype == torch.float32:
        return cpu
    if device.type != "cuda" or dtype == torch.float64 or find_spec("triton") is None:
        return gather
    from perdure.models.sparse import gpu

    require_agreement(gpu, device, dtype)
    return gpu


@torch.no_grad()
def require_agreement(kernels: ModuleType, device: torch.device, dtype: torch.dtype) -> None:
    """Hold a device's kernels, and the maps that it builds, to torch's operations."""
    generator = torch.Generator().manual_seed(0)
    grid = _random_grid(generator)[1]
    for pairs in (
        grid.neighbours(3),
        grid.neighbours(3).transposed,
        grid.down,
        grid.down.transposed,
    ):
        shapes = (pairs.source_count, 40), (pairs.tap_count, 40, 48), (pairs.target_count, 48)
        features, weight, gradient = (torch.randn(s, generator=generator).to(dtype) for s in shapes)
        for name, other in (("convolve", weight), ("weight_gradient", gradient)):
            wanted = getattr(gather, name)(features.double(), other.double(), pairs)
            found = getattr(kernels, name)(features.to(device), other.to(device), pairs)
            error = ((found.cpu() - wanted).abs().max() / wanted.abs().max()).item()
            if not error < max(4 * torch.finfo(dtype).eps, 1e-4):
                raise PerdureError(
                    f"The sparse convolution on {device} is off by {error:.1%} in {dtype}. Install "
                    "the Triton that came with torch, or uninstall it to use torch's operations."
                )


def _random_grid(generator: torch.Generator) -> tuple[Tensor, Grid]:
    cells = (torch.rand(12, 12, 12, generator=generator) < 0.3).nonzero()
    return cells, Grid(voxel_keys(cells.numpy() + 0.5, 1.0, np.zeros(3)))


def largest_error(engine: str, device: str) -> float:
    """How far an engine's values and gradients are from dense convolution's, relatively."""
    generator = torch.Generator().manual_seed(0)
    cells, grid = _random_grid(generator)
    pairs = grid.neighbours(3)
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
