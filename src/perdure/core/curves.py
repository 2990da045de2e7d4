"""Positions of grid cells along space-filling curves."""

import numpy as np
from jaxtyping import Int

from perdure.core.jit import compiled, inlined

_SPREAD = (np.arange(256)[:, None] >> np.arange(8) & 1) @ 8 ** np.arange(8)
"""Each byte, with two zeros between its bits."""


@inlined
def _spread(axis: int) -> int:
    return _SPREAD[axis & 255] | _SPREAD[axis >> 8 & 255] << 24  # type: ignore[no-any-return]


@inlined
def _interleave(x: int, y: int, z: int) -> int:
    return _spread(x) << 2 | _spread(y) << 1 | _spread(z)


@compiled
def z_order(cells: Int[np.ndarray, "n 3"]) -> Int[np.ndarray, " n"]:
    """Morton codes of cells with up to 16 bits an axis. The first axis is the highest."""
    codes = np.empty(len(cells), np.int64)
    for row in range(len(cells)):
        codes[row] = _interleave(cells[row, 0], cells[row, 1], cells[row, 2])
    return codes


@compiled
def hilbert_order(cells: Int[np.ndarray, "n 3"], bits: int) -> Int[np.ndarray, " n"]:
    """Hilbert codes by Skilling's method. Each step runs over all cells, so that it vectorises."""
    xs, ys, zs = cells[:, 0].copy(), cells[:, 1].copy(), cells[:, 2].copy()
    for bit in range(bits - 1, 0, -1):
        below = (1 << bit) - 1
        for row in range(len(cells)):
            x, y, z = xs[row], ys[row], zs[row]
            # A set bit inverts the lower bits of x; a clear one exchanges them with that axis's.
            x ^= below if x >> bit & 1 else 0
            swap = 0 if y >> bit & 1 else (x ^ y) & below
            x, y = x ^ (below if y >> bit & 1 else swap), y ^ swap
            swap = 0 if z >> bit & 1 else (x ^ z) & below
            xs[row], ys[row], zs[row] = x ^ (below if z >> bit & 1 else swap), y, z ^ swap
    for row in range(len(cells)):
        code = _interleave(xs[row], ys[row], zs[row])
        for shift in (1, 2, 4, 8, 16, 32):
            code ^= code >> shift
        xs[row] = code
    return xs
