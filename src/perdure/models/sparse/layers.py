"""Sparse convolution as a module."""

import torch
from jaxtyping import Float
from torch import Tensor, nn

from perdure.models.sparse.engine import ENGINES
from perdure.models.sparse.maps import KernelMap


class SparseConv(nn.Module):
    """The map makes a convolution submanifold, strided or transposed."""

    def __init__(
        self, inputs: int, outputs: int, kernel_size: int, engine: str, bias: bool = False
    ) -> None:
        super().__init__()
        self.engine = engine
        bound = (inputs * kernel_size**3) ** -0.5
        self.weight = nn.Parameter(
            torch.empty(kernel_size**3, inputs, outputs).uniform_(-bound, bound)
        )
        self.bias = nn.Parameter(torch.zeros(outputs)) if bias else None

    def forward(
        self, features: Float[Tensor, "sources a"], pairs: KernelMap
    ) -> Float[Tensor, "targets b"]:
        result = ENGINES[self.engine](features, self.weight, pairs)
        return result if self.bias is None else result + self.bias
