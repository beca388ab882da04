"""A SIMD vector type for numba, so that a kernel written for one bound computes LANES of them.

`load(array, i)` reads row i of a C-ordered (rows, LANES) array. Arithmetic, comparisons, `min`,
`max`, `abs` and `where` then work lane by lane, and scalars are repeated across the lanes. A flat array
has just one lane, so the same kernel also serves a single problem.
"""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from milpverify.activations.interfaces import where as where
from milpverify.arrays import Floats

# Two registers of float32, so that four rows of a product keep eight multiply-adds in flight.
LANES = 32 if binding.get_host_cpu_features().get("avx512f") else 16

GROUP = 8
"""Where a problem's values are short vectors, each takes this many neighbouring lanes."""

Vector: TypeAlias = Any


class _VectorType(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")


def _row_type(array: Any) -> _VectorType:
    return _VectorType(array.dtype, LANES if array.ndim == 2 else 1)


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: _VectorType) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def aligned(planes: int, rows: int, dtype: type[np.floating[Any]]) -> Floats:
    """Zeros of shape (planes, rows, LANES) whose rows start on a cache line."""
    size = planes * rows * LANES
    # A product reads a whole block of rows, so there are a few to spare after the last.
    buffer = np.zeros(size + 4 * LANES, dtype)
    skip = -buffer.ctypes.data % 64 // buffer.itemsize
    return buffer[skip : skip + size].reshape(planes, rows, LANES)


def _widen(context: Any, builder: Any, value: Any, kind: Any, vector: _VectorType) -> Any:
    """A scalar repeated, or a vector converted, to the given vector type."""
    target = context.get_value_type(vector)
    if not isinstance(kind, _VectorType):
        scalar = context.cast(builder, value, kind, vector.dtype)
        first = builder.insert_element(target(ir.Undefined), scalar, ir.IntType(32)(0))
        return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), vector.lanes)(None))
    if kind == vector:
        return value
    return (builder.fpext if vector.dtype == types.float64 else builder.fptrunc)(value, target)


def _row(context: Any, builder: Any, kind: Any, array: Any, index: Any, index_kind: Any) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    rows = builder.bitcast(data, context.get_value_type(_row_type(kind)).as_pointer())
    return builder.gep(rows, [context.cast(builder, index, index_kind, types.intp)])


@intrinsic  # type: ignore[untyped-decorator]
def load(typing: Any, array: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        row = _row(context, builder, array, values[0], values[1], index)
        return builder.load(row, align=4, typ=context.get_value_type(signature.return_type))

    return _row_type(array)(array, index), emit


@intrinsic  # type: ignore[untyped-decorator]
def store(typing: Any, array: Any, index: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = _widen(context, builder, values[2], value, _row_type(array))
        builder.store(vector, _row(context, builder, array, values[0], values[1], index), align=4)

    return types.none(array, index, value), emit


@intrinsic  # type: ignore[untyped-decorator]
def spread(typing: Any, array: Any, value: Any) -> Any:
    """The scalar in every lane, with the array's precision."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _widen(context, builder, values[1], value, signature.return_type)

    return _row_type(array)(array, value), emit


@lower_builtin(where, _VectorType, types.Any, types.Any)  # type: ignore[untyped-decorator]
def _emit_where(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    sides = [_widen(context, builder, values[i], signature.args[i], signature.return_type) for i in (1, 2)]
    return builder.select(values[0], *sides)


type_callable(where)(lambda context: lambda mask, yes, no: yes if isinstance(yes, _VectorType) else no)


@intrinsic  # type: ignore[untyped-decorator]
def every(typing: Any, mask: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        bits = ir.IntType(mask.lanes)
        return builder.icmp_signed("==", builder.bitcast(values[0], bits), bits(-1))

    return types.boolean(mask), emit


def _shuffled(builder: Any, vector: Any, source: Callable[[int], int]) -> Any:
    lanes = [source(lane) for lane in range(vector.type.count)]
    return builder.shuffle_vector(vector, vector, ir.VectorType(ir.IntType(32), len(lanes))(lanes))


@intrinsic  # type: ignore[untyped-decorator]
def group_first(typing: Any, vector: Any) -> Any:
    """In each lane, the first entry of its group."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _shuffled(builder, values[0], lambda lane: lane - lane % GROUP)

    return vector(vector), emit


@intrinsic  # type: ignore[untyped-decorator]
def group_sum(typing: Any, vector: Any) -> Any:
    """In each lane, the sum of its group."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        total = values[0]
        for bit in range(GROUP.bit_length() - 1):
            total = builder.fadd(total, _shuffled(builder, total, partial(operator.xor, 1 << bit)))
        return total

    return vector(vector), emit


def _define(function: Any, arity: int, build: Callable[..., Any], gives_mask: bool = False) -> None:
    def result(*kinds: Any) -> Any:
        vector = next((kind for kind in kinds if isinstance(kind, _VectorType)), None)
        return _VectorType(types.boolean, vector.lanes) if vector and gives_mask else vector

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = next(kind for kind in signature.args if isinstance(kind, _VectorType))
        pairs = zip(values, signature.args, strict=True)
        return build(builder, *(_widen(context, builder, value, kind, vector) for value, kind in pairs))

    if arity == 1:
        type_callable(function)(lambda context: lambda a: result(a))
        lower_builtin(function, _VectorType)(emit)
        return
    type_callable(function)(lambda context: lambda a, b: result(a, b))
    for kinds in ((_VectorType, _VectorType), (_VectorType, types.Number), (types.Number, _VectorType)):
        lower_builtin(function, *kinds)(emit)


def _arithmetic(name: str) -> Callable[..., Any]:
    return lambda builder, a, b: getattr(builder, name)(a, b, flags=("contract",))


def _comparison(symbol: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.fcmp_ordered(symbol, a, b)


def _choice(symbol: str) -> Callable[..., Any]:
    # As on x86, the second operand is the result if either is NaN.
    return lambda builder, a, b: builder.select(builder.fcmp_ordered(symbol, a, b), a, b)


def _llvm(name: str) -> Callable[..., Any]:
    def build(builder: Any, a: Any) -> Any:
        symbol = f"llvm.{name}.v{a.type.count}{a.type.element.intrinsic_name}"
        kind = ir.FunctionType(a.type, [a.type])
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, symbol), [a])

    return build


for _name, _instruction in (("add", "fadd"), ("sub", "fsub"), ("mul", "fmul"), ("truediv", "fdiv")):
    _define(getattr(operator, _name), 2, _arithmetic(_instruction))
    _define(getattr(operator, "i" + _name), 2, _arithmetic(_instruction))
for _name, _symbol in (("lt", "<"), ("le", "<="), ("gt", ">"), ("ge", ">=")):
    _define(getattr(operator, _name), 2, _comparison(_symbol), gives_mask=True)
_define(operator.and_, 2, lambda builder, a, b: builder.and_(a, b))
_define(operator.or_, 2, lambda builder, a, b: builder.or_(a, b))
_define(operator.neg, 1, lambda builder, a: builder.fneg(a))
_define(min, 2, _choice("<"))
_define(max, 2, _choice(">"))
_define(abs, 1, _llvm("fabs"))
_define(math.sqrt, 1, _llvm("sqrt"))
