"""Float32 vectors for numba, which by itself will not keep a GEMM's tile in registers.

They compile to plain LLVM vectors, so they run on every processor. Nothing checks bounds.
"""

from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

WIDEST = 32 if binding.get_host_cpu_features().get("avx512f") else 16
"""The most lanes for which six accumulators and their operands still fit in registers."""


class _Vector(types.Type):  # type: ignore[misc]
    def __init__(self, lanes: int) -> None:
        self.lanes = lanes
        self.llvm = ir.VectorType(ir.FloatType(), lanes)
        super().__init__(f"float32x{lanes}")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: _Vector) -> None:
        super().__init__(manager, vector, vector.llvm)


def _address(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [index])


@intrinsic(prefer_literal=True)  # type: ignore[untyped-decorator]
def load(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    """`lanes` values from a contiguous array, starting at a flat index."""
    vector = _Vector(lanes.literal_value)

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        address = _address(context, builder, array, *args[:2])
        return builder.load(builder.bitcast(address, vector.llvm.as_pointer()), align=4)

    return vector(array, types.intp, lanes), generate


@intrinsic  # type: ignore[untyped-decorator]
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        address = _address(context, builder, array, *args[:2])
        builder.store(args[2], builder.bitcast(address, vector.llvm.as_pointer()), align=4)

    return types.void(array, types.intp, vector), generate


@intrinsic  # type: ignore[untyped-decorator]
def add_scaled(_: Any, total: Any, vector: Any, array: Any, index: Any) -> Any:
    """`total + vector * array.flat[index]`, as one fused operation where there is one."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        scalar = builder.load(_address(context, builder, array, *args[2:]))
        first = builder.insert_element(total.llvm(ir.Undefined), scalar, ir.IntType(32)(0))
        everywhere = ir.VectorType(ir.IntType(32), total.lanes)(None)
        fused = cgutils.get_or_insert_function(
            builder.module,
            ir.FunctionType(total.llvm, [total.llvm] * 3),
            f"llvm.fmuladd.v{total.lanes}f32",
        )
        return builder.call(
            fused, [args[1], builder.shuffle_vector(first, first, everywhere), args[0]]
        )

    return total(total, vector, array, types.intp), generate
