"""SIMD vector types and operations for kernels, as Numba intrinsics that emit LLVM IR.

Numba vectorises only long loops, and the loops over HMM states or tree nodes are short.
No operation checks bounds. After an edit, delete `__pycache__`, because the callers are cached.
"""

from collections.abc import Callable
from typing import Any, cast

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic, models, register_model

# Numba's cache is keyed on the same CPU features, so cached code always has the right width.
_CPU_FEATURES = cpu_target.target_context.codegen().magic_tuple()[2]
REGISTER_LANES = 16 if "+avx512f" in _CPU_FEATURES else 8  # float32 values in one register.

Intrinsic = Callable[..., Any]
_INT32 = ir.IntType(32)


class _Vector(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any, width: int) -> None:
        super().__init__(f"vector<{width} x {dtype}>")
        self.dtype, self.width = dtype, width


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector_type: _Vector) -> None:
        element_type = manager.lookup(vector_type.dtype).get_value_type()
        super().__init__(manager, vector_type, ir.VectorType(element_type, vector_type.width))


def _define_intrinsic(definition: Callable[..., tuple[Any, Intrinsic]]) -> Intrinsic:
    """`definition` maps the argument types to a signature and a code generator."""
    return cast("Intrinsic", intrinsic(definition))


def make_constructors(width: int) -> tuple[Intrinsic, Intrinsic]:
    """Return `load` and `broadcast` for vectors of `width` lanes. The rest accept any width."""

    @_define_intrinsic
    def load(_: Any, array: Any, row: Any, column: Any) -> Any:
        """`array[row, column : column + width]`, for a C-contiguous array."""

        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return builder.load(_get_pointer(context, builder, array, width, arguments), align=4)

        return _Vector(array.dtype, width)(array, types.intp, types.intp), emit

    @_define_intrinsic
    def broadcast(_: Any, scalar: Any) -> Any:
        """A vector with `scalar` in every lane."""

        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            zeros = ir.VectorType(arguments[0].type, width)(None)
            vector = builder.insert_element(zeros, arguments[0], _INT32(0))
            return builder.shuffle_vector(vector, vector, ir.VectorType(_INT32, width)(None))

        return _Vector(scalar, width)(scalar), emit

    return load, broadcast


@_define_intrinsic
def store(_: Any, array: Any, row: Any, column: Any, vector: Any) -> Any:
    """`array[row, column : column + width] = vector`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = _get_pointer(context, builder, array, vector.width, arguments)
        builder.store(arguments[3], pointer, align=4)

    return types.void(array, types.intp, types.intp, _Vector(array.dtype, vector.width)), emit


@_define_intrinsic
def accumulate(_: Any, array: Any, row: Any, column: Any, vector: Any) -> Any:
    """`array[row, column : column + width] += vector`, for a float64 array and a float32 vector."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = _get_pointer(context, builder, array, vector.width, arguments)
        sums = builder.load(pointer, align=8)
        builder.store(builder.fadd(sums, builder.fpext(arguments[3], sums.type)), pointer, align=8)

    return types.void(array, types.intp, types.intp, vector), emit


@_define_intrinsic
def subtract(_: Any, a: Any, b: Any) -> Any:
    """Elementwise `a - b`."""
    return a(a, a), lambda context, builder, signature, arguments: builder.fsub(*arguments)


@_define_intrinsic
def multiply(_: Any, a: Any, b: Any) -> Any:
    """Elementwise `a * b`."""
    return a(a, a), lambda context, builder, signature, arguments: builder.fmul(*arguments)


@_define_intrinsic
def multiply_add(_: Any, addend: Any, a: Any, b: Any) -> Any:
    """Elementwise `addend + a * b`, fused if the CPU has an FMA instruction."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        function_type = ir.FunctionType(arguments[0].type, [arguments[0].type] * 3)
        name = f"llvm.fmuladd.v{addend.width}f{addend.dtype.bitwidth}"
        function = cgutils.get_or_insert_function(builder.module, function_type, name)
        return builder.call(function, [*arguments[1:], arguments[0]])

    return addend(addend, addend, addend), emit


@_define_intrinsic
def sum_lanes(_: Any, vector: Any) -> Any:
    """The pairwise sum of all lanes."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (sums,) = arguments
        while half := sums.type.count // 2:
            masks = (ir.VectorType(_INT32, half)(list(range(i, i + half))) for i in (0, half))
            sums = builder.fadd(*(builder.shuffle_vector(sums, sums, mask) for mask in masks))
        return builder.extract_element(sums, _INT32(0))

    return vector.dtype(vector), emit


@_define_intrinsic
def compare_greater(_: Any, a: Any, b: Any) -> Any:
    """The int64 bit mask of `a > b`, for vectors of 64 lanes."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(builder.fcmp_ordered(">", *arguments), ir.IntType(64))

    return types.int64(a, a), emit


@_define_intrinsic
def select(_: Any, mask: Any, a: Any, b: Any) -> Any:
    """`a` where the bit of `mask` is set and `b` elsewhere, for vectors of 64 lanes."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        condition = builder.bitcast(arguments[0], ir.VectorType(ir.IntType(1), 64))
        return builder.select(condition, *arguments[1:])

    return a(types.int64, a, a), emit


def _get_pointer(context: Any, builder: Any, array_type: Any, width: int, arguments: Any) -> Any:
    """Return a vector pointer to `array[row, column]`, the first three of `arguments`."""
    array = context.make_array(array_type)(context, builder, arguments[0])
    element = cgutils.get_item_pointer(context, builder, array_type, array, arguments[1:3])
    vector_type = ir.VectorType(context.get_data_type(array_type.dtype), width)
    return builder.bitcast(element, vector_type.as_pointer())
