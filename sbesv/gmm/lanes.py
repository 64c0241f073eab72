"""Vectors of LANES float32 values for compiled kernels. LLVM fits them to whatever registers the CPU has.

Numba's own vectoriser does poorly on rows as short as a frame, and cannot turn comparisons into a bit mask.
Numba does not notice a change here: delete its cached kernels after making one.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, register_model

from sbesv.gmm.model import LANES

intrinsic: Callable[[Any], Callable[..., Any]] = extending.intrinsic  # Callers omit the first parameter.

_FLOATS, _INTEGERS = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(ir.IntType(32), LANES)


class _Vector(types.Type):
    pass


@register_model(_Vector)
class _Register(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: _Vector) -> None:
        super().__init__(manager, vector, _FLOATS)


_VECTOR = _Vector("sbesv.lanes")


def _emit(signature: Any, build: Callable[..., Any]) -> tuple[Any, Callable[..., Any]]:
    """An intrinsic whose code is `build(builder, *arguments)`."""
    return signature, lambda context, builder, _, arguments: build(builder, *arguments)


def _call(builder: Any, name: str, result: Any, *arguments: Any, fastmath: tuple[str, ...] = ()) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{LANES}f32")
    return builder.call(function, arguments, fastmath=fastmath)


def _address(context: Any, builder: Any, kind: Any, array: Any, *index: Any) -> Any:
    view = context.make_array(kind)(context, builder, array)
    return builder.bitcast(
        cgutils.get_item_pointer(context, builder, kind, view, index), _FLOATS.as_pointer()
    )


@intrinsic
def load(_: Any, array: Any, row: Any, column: Any) -> Any:
    """array[row, column : column + LANES] of a C-ordered float32 matrix."""

    def build(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, array, *arguments), align=4, typ=_FLOATS)

    return _VECTOR(array, types.intp, types.intp), build


@intrinsic
def store(_: Any, vector: Any, array: Any, row: Any, column: Any) -> Any:
    """The reverse of `load`."""

    def build(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        builder.store(arguments[0], _address(context, builder, array, *arguments[1:]), align=4)

    return types.void(vector, array, types.intp, types.intp), build


@intrinsic
def spread(_: Any, value: Any) -> Any:
    """One number in every lane."""

    def build(builder: Any, number: Any) -> Any:
        first = builder.insert_element(_FLOATS(None), number, ir.IntType(32)(0))
        return builder.shuffle_vector(first, first, _INTEGERS(None))

    return _emit(_VECTOR(types.float32), build)


@intrinsic
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c."""
    return _emit(_VECTOR(a, b, c), lambda builder, *abc: _call(builder, "fmuladd", _FLOATS, *abc))


@intrinsic
def maximum(_: Any, a: Any, b: Any) -> Any:
    """The larger in each lane."""
    return _emit(_VECTOR(a, b), lambda builder, x, y: builder.select(builder.fcmp_ordered(">", x, y), x, y))


@intrinsic
def largest(_: Any, vector: Any) -> Any:
    """The largest lane."""

    def build(builder: Any, x: Any) -> Any:
        return _call(builder, "vector.reduce.fmax", ir.FloatType(), x, fastmath=("nnan",))

    return _emit(types.float32(vector), build)


@intrinsic
def total(_: Any, vector: Any) -> Any:
    """The sum of the lanes."""

    def build(builder: Any, x: Any) -> Any:
        zero = ir.FloatType()(-0.0)
        return _call(builder, "vector.reduce.fadd", ir.FloatType(), zero, x, fastmath=("reassoc",))

    return _emit(types.float32(vector), build)


@intrinsic
def at_least(_: Any, a: Any, b: Any) -> Any:
    """An integer whose bit i tells whether a[i] >= b[i]."""

    def build(builder: Any, x: Any, y: Any) -> Any:
        return builder.zext(
            builder.bitcast(builder.fcmp_ordered(">=", x, y), ir.IntType(LANES)), ir.IntType(64)
        )

    return _emit(types.int64(a, b), build)


@intrinsic
def lowest_bit(_: Any, bits: Any) -> Any:
    """The place of the lowest set bit of an integer; its width if it is 0."""
    return _emit(bits(bits), lambda builder, x: builder.cttz(x, cgutils.false_bit))


# 2^f for f in [0, 1], highest power first, within 2e-7.
_POLYNOMIAL = (1.8775767e-3, 8.9893397e-3, 5.5826318e-2, 2.4015361e-1, 6.9315308e-1, 1.0)


@intrinsic
def exp2(_: Any, vector: Any) -> Any:
    """2^x, for x from -126 to 127."""

    def build(builder: Any, x: Any) -> Any:
        whole = _call(builder, "floor", _FLOATS, x)
        fraction, power = builder.fsub(x, whole), _FLOATS(_POLYNOMIAL[0])
        for coefficient in _POLYNOMIAL[1:]:
            power = _call(builder, "fmuladd", _FLOATS, power, fraction, _FLOATS(coefficient))
        exponent = builder.shl(builder.fptosi(whole, _INTEGERS), _INTEGERS(23))
        return builder.bitcast(builder.add(builder.bitcast(power, _INTEGERS), exponent), _FLOATS)

    return _emit(_VECTOR(vector), build)
