"""The GPU kernels: implicit GEMM in Triton, which gathers rows as it multiplies them.

Sums are in float32 and use no atomics, so a result does not vary between runs.
"""

import torch
import triton
import triton.language as tl
from jaxtyping import Float
from torch import Tensor

from perdure.models.sparse.maps import KernelMap

_PROGRAMS = 1024
"""About how many the weight gradient is split into, to fill a large GPU."""


@triton.jit
def convolve_kernel(
    x, weight, y, sources, order, targets, taps, inputs, outputs,
    ROWS: tl.constexpr, INS: tl.constexpr, OUTS: tl.constexpr,
):  # fmt: skip
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    columns = tl.program_id(1) * OUTS + tl.arange(0, OUTS)
    total = tl.zeros((ROWS, OUTS), tl.float32)
    for tap in range(taps):
        own = tl.load(sources + tap * targets + rows, rows < targets, -1).to(tl.int64)
        if tl.max(own) >= 0:
            for start in range(0, inputs, INS):
                channels = start + tl.arange(0, INS)
                wanted = (own >= 0)[:, None] & (channels < inputs)[None, :]
                gathered = tl.load(x + own[:, None] * inputs + channels[None, :], wanted, 0.0)
                places = (tap * inputs + channels[:, None]) * outputs + columns[None, :]
                inside = (channels < inputs)[:, None] & (columns < outputs)[None, :]
                panel = tl.load(weight + places, inside, 0.0)
                total = tl.dot(gathered, panel, total, input_precision="ieee")
    places = tl.load(order + rows, rows < targets, 0).to(tl.int64)[:, None] * outputs
    inside = (rows < targets)[:, None] & (columns < outputs)[None, :]
    tl.store(y + places + columns[None, :], total.to(y.dtype.element_ty), inside)


@triton.jit
def gradient_kernel(
    x, dy, parts, sources, order, targets, taps, inputs, outputs,
    ROWS: tl.constexpr, INS: tl.constexpr, OUTS: tl.constexpr,
):  # fmt: skip
    tap, part = tl.program_id(0) % taps, tl.program_id(0) // taps
    channels = tl.program_id(1) * INS + tl.arange(0, INS)
    columns = tl.program_id(2) * OUTS + tl.arange(0, OUTS)
    total = tl.zeros((INS, OUTS), tl.float32)
    # The parts take tiles in turn, because the tiles that have a given tap lie together.
    for start in range(part * ROWS, targets, tl.num_programs(0) // taps * ROWS):
        rows = start + tl.arange(0, ROWS)
        own = tl.load(sources + tap * targets + rows, rows < targets, -1).to(tl.int64)
        if tl.max(own) >= 0:
            wanted = (own >= 0)[:, None] & (channels < inputs)[None, :]
            gathered = tl.load(x + own[:, None] * inputs + channels[None, :], wanted, 0.0)
            places = tl.load(order + rows, rows < targets, 0).to(tl.int64)[:, None] * outputs
            wanted = (own >= 0)[:, None] & (columns < outputs)[None, :]
            gradient = tl.load(dy + places + columns[None, :], wanted, 0.0)
            total = tl.dot(tl.trans(gathered), gradient, total, input_precision="ieee")
    cells = (tl.program_id(0) * inputs + channels[:, None]) * outputs + columns[None, :]
    tl.store(parts + cells, total, (channels < inputs)[:, None] & (columns < outputs)[None, :])


def tiles(inputs: int, outputs: int) -> dict[str, int]:
    """The largest that waste little, between the least that a product takes and 64 or 128."""

    def side(channels: int, most: int) -> int:
        fitting = (n for n in (128, 64, 32) if n <= most and 4 * (-channels % n) <= n)
        return next(fitting, 16)

    return {"ROWS": 64, "INS": side(inputs, 64), "OUTS": side(outputs, 128)}


def convolve(
    features: Float[Tensor, "sources a"], weight: Float[Tensor, "taps a b"], pairs: KernelMap
) -> Float[Tensor, "targets b"]:
    table, sizes, count = pairs.table(features.device), tiles(*weight.shape[1:]), pairs.target_count
    result = features.new_empty(count, weight.shape[2])
    grid = triton.cdiv(count, sizes["ROWS"]), triton.cdiv(weight.shape[2], sizes["OUTS"])
    tensors = features.contiguous(), weight.contiguous(), result, table.sources, table.order
    with torch.cuda.device_of(features):
        convolve_kernel[grid](*tensors, count, *weight.shape, **sizes)
    return result


def weight_gradient(
    features: Float[Tensor, "sources a"], gradient: Float[Tensor, "targets b"], pairs: KernelMap
) -> Float[Tensor, "taps a b"]:
    table, count = pairs.table(features.device), pairs.target_count
    shape = pairs.tap_count, features.shape[1], gradient.shape[1]
    sizes = tiles(*shape[1:])
    across = triton.cdiv(shape[1], sizes["INS"]), triton.cdiv(shape[2], sizes["OUTS"])
    splits = min(
        triton.cdiv(_PROGRAMS, shape[0] * across[0] * across[1]),
        triton.cdiv(count, 4 * sizes["ROWS"]),
    )
    parts = features.new_empty(splits, *shape, dtype=torch.float32)
    tensors = features.contiguous(), gradient.contiguous(), parts, table.sources, table.order
    with torch.cuda.device_of(features):
        gradient_kernel[(splits * shape[0], *across)](*tensors, count, *shape, **sizes)
    return parts.sum(0).to(features.dtype)
