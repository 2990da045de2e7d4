"""Convolution in torch's own operations, for the types and devices that have no kernels."""

import torch
from jaxtyping import Float
from torch import Tensor

from perdure.models.sparse.maps import KernelMap


def convolve(
    features: Float[Tensor, "sources a"], weight: Float[Tensor, "taps a b"], pairs: KernelMap
) -> Float[Tensor, "targets b"]:
    # Half-precision products are summed in float32.
    wide = torch.promote_types(features.dtype, torch.float32)
    result = features.new_zeros(pairs.target_count, weight.shape[2], dtype=wide)
    for tap, (sources, targets) in zip(weight, pairs.taps(features.device), strict=True):
        result.index_add_(0, targets, (features.index_select(0, sources) @ tap).to(wide))
    return result.to(features.dtype)


def weight_gradient(
    features: Float[Tensor, "sources a"], gradient: Float[Tensor, "targets b"], pairs: KernelMap
) -> Float[Tensor, "taps a b"]:
    return torch.stack(
        [
            features.index_select(0, sources).T @ gradient.index_select(0, targets)
            for sources, targets in pairs.taps(features.device)
        ]
    )
