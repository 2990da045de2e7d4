"""What ReScene4D asks of a backbone."""

from abc import ABC, abstractmethod

from jaxtyping import Float
from torch import Tensor, nn

from perdure.models.sparse.grid import Grid


class Backbone(nn.Module, ABC):
    widths: list[int]
    """The channels of each level that `forward` returns."""

    @abstractmethod
    def forward(self, features: Float[Tensor, "v c"], grid: Grid) -> list[Float[Tensor, "_ _"]]:
        """Features for `grid`, `grid.coarser` and so on. Each scan is an item of its own."""
