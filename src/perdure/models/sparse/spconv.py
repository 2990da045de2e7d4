"""spconv's kernels, run on Perdure's neighbour maps and weights."""

import torch
from jaxtyping import Float
from torch import Tensor

from perdure.core.errors import InputError
from perdure.models.sparse.maps import KernelMap


def convolve(
    features: Float[Tensor, "sources a"], weight: Float[Tensor, "taps a b"], pairs: KernelMap
) -> Float[Tensor, "targets b"]:
    try:
        from spconv.core import ConvAlgo
        from spconv.pytorch.functional import indice_conv
    except ImportError as error:
        raise InputError(
            "model.backbone.engine is spconv, which is not installed. Install Perdure with the "
            "extra spconv-cu126 or spconv-cu120, or set the engine to builtin."
        ) from error
    table, counts = pairs.padded(features.device)
    # spconv has no bfloat16, which is what mixed precision would hand it.
    with torch.autocast(features.device.type, enabled=False):
        filters = weight.permute(2, 0, 1).contiguous()
        result: Tensor = indice_conv(
            features.to(weight.dtype), filters, table, counts, pairs.target_count, ConvAlgo.Native
        )
    return result
