"""What ReScene4D asks of a backbone."""

from abc import ABC, abstractmethod

import numpy as np
from jaxtyping import Float, Int
from torch import Tensor, nn

from perdure.models.sparse.grid import Grid


class Backbone(nn.Module, ABC):
    widths: list[int]
    """The channels of each level that `forward` returns."""

    @abstractmethod
    def forward(
        self, features: Float[Tensor, "v c"], grid: Grid, sequences: Int[np.ndarray, " items"]
    ) -> list[Float[Tensor, "_ _"]]:
        """Features for `grid`, `grid.coarser` and so on.

        Each scan is an item of the grid, and `sequences` says which sequence it belongs to.
        """

    def load_pretrained(self) -> None:
        """Fetch the weights that training starts from, if the settings name any."""
