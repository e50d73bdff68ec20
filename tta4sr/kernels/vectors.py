"""SIMD vectors of float32 for kernels, since Numba cannot keep an array in registers.

LLVM splits a vector into the registers that the CPU has. In `+ - * /` one side may be a number,
which then stands in every lane. Nothing here checks bounds.
"""

# ruff: noqa: E402

import operator
from collections.abc import Callable
from typing import Any

from tta4sr import kernels

kernels.require()  # before Numba is imported

from llvmlite import binding, ir
from numba import extending
from numba.core import cgutils, types
from numba.extending import lower_builtin, models, register_model, type_callable

LANES = 16
# Lanes of a product's running sums. Six rows of them must fit the registers, with some to spare.
PANEL = 64 if binding.get_host_cpu_features().get("avx512f") else 16

intrinsic: Any = extending.intrinsic  # its result takes one argument less than its types say
_FLOAT, _INT = ir.FloatType(), ir.IntType(32)


class _Vector(types.Type):
    def __init__(self, lanes: int) -> None:
        self.lanes = lanes
        super().__init__(f"Vector{lanes}")


@register_model(_Vector)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: _Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(_FLOAT, vector.lanes))


def _splat(builder: Any, value: Any, lanes: int) -> Any:
    one = builder.insert_element(ir.VectorType(value.type, lanes)(None), value, _INT(0))
    return builder.shuffle_vector(one, one, ir.VectorType(_INT, lanes)(None))


def _operands(context: Any, builder: Any, signature: Any, values: Any) -> list[Any]:
    """The arguments, with each number spread over the result's lanes."""
    lanes = signature.return_type.lanes
    return [
        value
        if isinstance(kind, _Vector)
        else _splat(builder, context.cast(builder, value, kind, types.float32), lanes)
        for kind, value in zip(signature.args, values, strict=True)
    ]


def _call(builder: Any, name: str, result: Any, *values: Any) -> Any:
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values)


def _lanewise(builder: Any, name: str, *values: Any) -> Any:
    return _call(builder, f"llvm.{name}.v{values[0].type.count}f32", values[0].type, *values)


def _address(context: Any, builder: Any, signature: Any, values: Any, pointee: Any) -> Any:
    """Of `array[row, column]`, which are the first three arguments."""
    array = context.make_array(signature.args[0])(context, builder, values[0])
    row, column = (context.cast(builder, values[n], signature.args[n], types.intp) for n in (1, 2))
    index = builder.add(builder.mul(row, builder.extract_value(array.shape, 1)), column)
    return builder.bitcast(builder.gep(array.data, [index]), pointee.as_pointer())


def _inside(context: Any, builder: Any, signature: Any, values: Any, lanes: int) -> Any:
    """Which of the lanes from `column` on are columns of the array."""
    array = context.make_array(signature.args[0])(context, builder, values[0])
    width, first = (
        _splat(builder, builder.trunc(number, _INT), lanes)
        for number in (builder.extract_value(array.shape, 1), values[2])
    )
    columns = builder.add(first, ir.VectorType(_INT, lanes)(list(range(lanes))))
    return builder.icmp_unsigned("<", columns, width)  # a negative column is a huge one


def _is_matrix(array: Any) -> bool:
    return (array.dtype, array.ndim, array.layout) == (types.float32, 2, "C")


def _loader(lanes: int, is_masked: bool = False) -> Any:
    vector = ir.VectorType(_FLOAT, lanes)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = _address(context, builder, signature, values, vector)
        if not is_masked:
            return builder.load(address, align=4)
        mask, name = _inside(context, builder, signature, values, lanes), f"v{lanes}f32.p0"
        return _call(
            builder, f"llvm.masked.load.{name}", vector, address, _INT(4), mask, vector(None)
        )

    def load(_: Any, array: Any, row: Any, column: Any) -> Any:
        return (_Vector(lanes)(array, row, column), generate) if _is_matrix(array) else None

    return intrinsic(load)


def _storer(is_masked: bool) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        vector = values[3]
        address, lanes = (
            _address(context, builder, signature, values, vector.type),
            vector.type.count,
        )
        if is_masked:
            mask, name = _inside(context, builder, signature, values, lanes), f"v{lanes}f32.p0"
            _call(
                builder, f"llvm.masked.store.{name}", ir.VoidType(), vector, address, _INT(4), mask
            )
        else:
            builder.store(vector, address, align=4)

    def store(_: Any, array: Any, row: Any, column: Any, vector: Any) -> Any:
        return (types.void(array, row, column, vector), generate) if _is_matrix(array) else None

    return intrinsic(store)


def _filler(lanes: int) -> Any:
    def fill(_: Any, number: Any) -> Any:
        return _Vector(lanes)(number), lambda *given: _operands(*given)[0]

    return intrinsic(fill)


# Each takes (array, row, column). The `_edge` forms skip the lanes outside the array's columns.
load, load_panel, load_edge = _loader(LANES), _loader(PANEL), _loader(PANEL, is_masked=True)
store, store_edge = _storer(is_masked=False), _storer(is_masked=True)
filled, filled_panel = _filler(LANES), _filler(PANEL)


@intrinsic
def prefetch(_: Any, array: Any, row: Any, column: Any) -> Any:
    """Ask for the cache line of `array[row, column]`, which need not exist."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = _address(context, builder, signature, values, _FLOAT)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, _INT(0), _INT(2), _INT(1))

    return types.void(array, row, column), generate


def _emitting(emit: Callable[..., Any]) -> Callable[..., Any]:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit(builder, *_operands(context, builder, signature, values))

    return generate


@intrinsic
def multiply_add(_: Any, left: Any, right: Any, added: Any) -> Any:
    """Never reordered, unlike `left * right + added`."""
    return added(left, right, added), _emitting(lambda to, *xs: _lanewise(to, "fmuladd", *xs))


@intrinsic
def clamp(_: Any, vector: Any, low: Any, high: Any) -> Any:
    """NaN stays NaN."""

    def emit(builder: Any, value: Any, low: Any, high: Any) -> Any:
        value = builder.select(builder.fcmp_ordered(">", low, value), low, value)
        return builder.select(builder.fcmp_ordered("<", high, value), high, value)

    return vector(vector, low, high), _emitting(emit)


@intrinsic
def rounded(_: Any, vector: Any) -> Any:
    return vector(vector), _emitting(lambda builder, value: _lanewise(builder, "rint", value))


@intrinsic
def root(_: Any, vector: Any) -> Any:
    return vector(vector), _emitting(lambda builder, value: _lanewise(builder, "sqrt", value))


@intrinsic
def power_of_two(_: Any, vector: Any) -> Any:
    """For whole numbers from -126 to 127."""

    def emit(builder: Any, value: Any) -> Any:
        bits = ir.VectorType(_INT, vector.lanes)
        # The sum's low bits are the biased exponent.
        biased = builder.bitcast(builder.fadd(value, value.type(2.0**23 + 127)), bits)
        return builder.bitcast(builder.shl(biased, bits(23)), value.type)

    return vector(vector), _emitting(emit)


@intrinsic
def binary_exponent(_: Any, vector: Any) -> Any:
    """floor(log2), of positive numbers."""

    def emit(builder: Any, value: Any) -> Any:
        bits = ir.VectorType(_INT, vector.lanes)
        exponent = builder.sub(builder.lshr(builder.bitcast(value, bits), bits(23)), bits(127))
        return builder.sitofp(exponent, value.type)

    return vector(vector), _emitting(emit)


@intrinsic
def total(_: Any, vector: Any) -> Any:
    """The sum of the lanes."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        value = values[0]
        while half := value.type.count // 2:
            picks = (ir.VectorType(_INT, half)([*range(at, at + half)]) for at in (0, half))
            value = builder.fadd(*(builder.shuffle_vector(value, value, pick) for pick in picks))
        return builder.extract_element(value, _INT(0))

    return types.float32(vector), generate


def _define(operation: Any, instruction: str) -> None:
    def result(left: Any, right: Any) -> Any:
        return next((side for side in (left, right) if isinstance(side, _Vector)), None)

    type_callable(operation)(lambda context: result)
    generate = _emitting(lambda builder, *sides: getattr(builder, instruction)(*sides))
    for sides in (_Vector, _Vector), (_Vector, types.Number), (types.Number, _Vector):
        lower_builtin(operation, *sides)(generate)


_define(operator.add, "fadd")
_define(operator.iadd, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")
