"""Sparse convolution as a module."""

import torch
from jaxtyping import Float
from torch import Tensor, nn

from perdure.models.sparse.engine import ENGINES, EngineName
from perdure.models.sparse.grid import KernelMap


class SparseConv(nn.Module):
    """A convolution without bias. The map makes it submanifold, strided or transposed."""

    def __init__(self, inputs: int, outputs: int, kernel_size: int, engine: EngineName) -> None:
        super().__init__()
        self.engine = engine
        bound = (inputs * kernel_size**3) ** -0.5
        self.weight = nn.Parameter(
            torch.empty(kernel_size**3, inputs, outputs).uniform_(-bound, bound)
        )

    def forward(
        self, features: Float[Tensor, "sources a"], pairs: KernelMap
    ) -> Float[Tensor, "targets b"]:
        return ENGINES[self.engine](features, self.weight, pairs)
