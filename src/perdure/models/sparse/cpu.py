"""The CPU kernels: gather, GEMM and scatter fused, on tiles that stay in cache.

Both kernels hold six rows of the result in registers. Where fewer than six remain, the last is
repeated, which writes the same sum twice. Each sum has one order whatever the number of threads.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numba
import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float
from numba import prange
from torch import Tensor

from perdure.core.jit import compiled, compiled_parallel
from perdure.models.sparse.maps import KernelMap
from perdure.models.sparse.simd import WIDEST, add_scaled, load, store

_ROWS = 6
_TILE_FLOATS, _TILE_ROWS = 32_768, 512
_NOTHING = torch.empty(0, 0)
_CHUNK_PAIRS = 64


class Ending(NamedTuple):
    """What follows a convolution in inference, and is done while its tile is still in cache."""

    scale: Float[Tensor, " b"]
    shift: Float[Tensor, " b"]
    residual: Float[Tensor, "targets b"] | None
    rectify: bool


def convolve(
    features: Float[Tensor, "sources a"],
    weight: Float[Tensor, "taps a b"],
    pairs: KernelMap,
    ending: Ending | None = None,
) -> Float[Tensor, "targets b"]:
    taps, inputs, outputs = weight.shape
    lanes = _lanes(outputs)
    # Each block of output channels gets its weights in one contiguous panel.
    panels = _padded(weight, lanes).reshape(taps, inputs, -1, lanes).transpose(1, 2).contiguous()
    result = features.new_empty(pairs.target_count, panels.shape[1] * lanes)
    threads = _match_threads()
    tiles = (
        -(-len(result) // (max(_TILE_FLOATS // result.shape[1], _TILE_ROWS) * threads)) * threads
    )
    edges = np.arange(tiles + 1) * pairs.target_count // max(tiles, 1)
    affine = residual = _NOTHING
    if ending is not None:
        affine = torch.stack([ending.scale, ending.shift])
        residual = _NOTHING if ending.residual is None else ending.residual
    floor = np.float32(0 if ending is not None and ending.rectify else -np.inf)
    arrays = map(_array, (features, panels, result, affine, residual))
    _convolve_kernel(lanes)(*arrays, floor, *pairs.pairs, edges.astype(np.int32))
    return result[:, :outputs]


def weight_gradient(
    features: Float[Tensor, "sources a"], gradient: Float[Tensor, "targets b"], pairs: KernelMap
) -> Float[Tensor, "taps a b"]:
    outputs = gradient.shape[1]
    lanes = _lanes(outputs)
    gradient = _padded(gradient, lanes)
    result = features.new_zeros(pairs.tap_count, features.shape[1], gradient.shape[1])
    _match_threads()
    _gradient_kernel(lanes)(_array(features), _array(gradient), result.numpy(), *pairs.pairs)
    return result[..., :outputs]


def _lanes(channels: int) -> int:
    return WIDEST if channels % WIDEST == 0 else 16


def _padded(tensor: Tensor, lanes: int) -> Tensor:
    missing = -tensor.shape[-1] % lanes
    return F.pad(tensor, (0, missing)) if missing else tensor


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().contiguous().numpy()


def _match_threads() -> int:
    """Use as many threads as torch does."""
    wanted = torch.get_num_threads()
    threads: int = min(wanted, numba.config.NUMBA_NUM_THREADS)
    numba.set_num_threads(threads)
    # Starting numba's pool resets the thread count of the OpenMP runtime that torch shares.
    if torch.get_num_threads() != wanted:
        torch.set_num_threads(wanted)
    return threads


@compiled
def _clear(y: np.ndarray) -> None:
    y[:] = 0


@compiled
def _end(y: np.ndarray, affine: np.ndarray, residual: np.ndarray, floor: float) -> None:
    for row in range(len(y)):
        for column in range(affine.shape[1]):
            value = y[row, column] * affine[0, column] + affine[1, column]
            value = value + residual[row, column] if len(residual) else value
            y[row, column] = floor if value < floor else value


@cache
def _convolve_kernel(lanes: int) -> Callable[..., None]:
    @compiled_parallel
    def kernel(
        x: np.ndarray,
        panels: np.ndarray,
        y: np.ndarray,
        affine: np.ndarray,
        residual: np.ndarray,
        floor: float,
        sources: np.ndarray,
        targets: np.ndarray,
        starts: np.ndarray,
        edges: np.ndarray,
    ) -> None:
        taps, blocks, inputs, _ = panels.shape
        outputs = y.shape[1]
        for tile in prange(len(edges) - 1):
            _clear(y[edges[tile] : edges[tile + 1]])
            for tap in range(taps):
                rows = targets[starts[tap] : starts[tap + 1]]
                first = starts[tap] + np.searchsorted(rows, edges[tile])
                last = starts[tap] + np.searchsorted(rows, edges[tile + 1]) - 1
                for block in range(blocks):
                    panel, column = (tap * blocks + block) * inputs * lanes, block * lanes
                    for p0 in range(first, last + 1, _ROWS):
                        p1, p2, p3 = min(p0 + 1, last), min(p0 + 2, last), min(p0 + 3, last)
                        p4, p5 = min(p0 + 4, last), min(p0 + 5, last)
                        x0, y0 = sources[p0] * inputs, targets[p0] * outputs + column
                        x1, y1 = sources[p1] * inputs, targets[p1] * outputs + column
                        x2, y2 = sources[p2] * inputs, targets[p2] * outputs + column
                        x3, y3 = sources[p3] * inputs, targets[p3] * outputs + column
                        x4, y4 = sources[p4] * inputs, targets[p4] * outputs + column
                        x5, y5 = sources[p5] * inputs, targets[p5] * outputs + column
                        s0, s1, s2 = load(y, y0, lanes), load(y, y1, lanes), load(y, y2, lanes)
                        s3, s4, s5 = load(y, y3, lanes), load(y, y4, lanes), load(y, y5, lanes)
                        for c in range(inputs):
                            w = load(panels, panel + c * lanes, lanes)
                            s0, s1 = add_scaled(s0, w, x, x0 + c), add_scaled(s1, w, x, x1 + c)
                            s2, s3 = add_scaled(s2, w, x, x2 + c), add_scaled(s3, w, x, x3 + c)
                            s4, s5 = add_scaled(s4, w, x, x4 + c), add_scaled(s5, w, x, x5 + c)
                        store(y, y0, s0), store(y, y1, s1), store(y, y2, s2)
                        store(y, y3, s3), store(y, y4, s4), store(y, y5, s5)
            if len(affine):
                own = slice(edges[tile], edges[tile + 1])
                _end(y[own], affine, residual[own], floor)

    return kernel


@cache
def _gradient_kernel(lanes: int) -> Callable[..., None]:
    @compiled_parallel
    def kernel(
        x: np.ndarray,
        dy: np.ndarray,
        dw: np.ndarray,
        sources: np.ndarray,
        targets: np.ndarray,
        starts: np.ndarray,
    ) -> None:
        taps, inputs, outputs = dw.shape
        last = inputs - 1
        for tap in prange(taps):
            for first in range(starts[tap], starts[tap + 1], _CHUNK_PAIRS):
                end = min(first + _CHUNK_PAIRS, starts[tap + 1])
                for column in range(0, outputs, lanes):
                    base = np.int64(tap) * inputs * outputs + column
                    for c0 in range(0, inputs, _ROWS):
                        c1, c2, c3 = min(c0 + 1, last), min(c0 + 2, last), min(c0 + 3, last)
                        c4, c5 = min(c0 + 4, last), min(c0 + 5, last)
                        w0, w1, w2 = base + c0 * outputs, base + c1 * outputs, base + c2 * outputs
                        w3, w4, w5 = base + c3 * outputs, base + c4 * outputs, base + c5 * outputs
                        s0, s1, s2 = load(dw, w0, lanes), load(dw, w1, lanes), load(dw, w2, lanes)
                        s3, s4, s5 = load(dw, w3, lanes), load(dw, w4, lanes), load(dw, w5, lanes)
                        for pair in range(np.uint64(first), np.uint64(end)):
                            g = load(dy, targets[pair] * outputs + column, lanes)
                            r = sources[pair] * inputs
                            s0, s1 = add_scaled(s0, g, x, r + c0), add_scaled(s1, g, x, r + c1)
                            s2, s3 = add_scaled(s2, g, x, r + c2), add_scaled(s3, g, x, r + c3)
                            s4, s5 = add_scaled(s4, g, x, r + c4), add_scaled(s5, g, x, r + c5)
                        store(dw, w0, s0), store(dw, w1, s1), store(dw, w2, s2)
                        store(dw, w3, s3), store(dw, w4, s4), store(dw, w5, s5)

    return kernel
