"""SIMD vectors of float32 for kernels, since Numba cannot keep an array in registers.

LLVM splits a vector into the registers that the CPU has. In `+ - * /` one side may be a number,
which then stands in every lane. Nothing here checks bounds.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending
from numba.core import cgutils, types
from numba.extending import lower_builtin, models, register_model, type_callable

from tta4sr.kernels.compiling import LANES, PANEL, helper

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
load_within = _loader(LANES, is_masked=True)  # as `load_edge`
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
def zipped(_: Any, left: Any, right: Any) -> Any:
    """Twice as many lanes, from the two in turn."""
    lanes = left.lanes
    picks = [lane + side for lane in range(lanes) for side in (0, lanes)]

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.shuffle_vector(*values, ir.VectorType(_INT, 2 * lanes)(picks))

    return _Vector(2 * lanes)(left, right), generate


@intrinsic
def reaches(_: Any, vector: Any, least: Any) -> Any:
    """Whether any lane is not below this float32."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        found = builder.fcmp_unordered(">=", values[0], _splat(builder, values[1], vector.lanes))
        bits = ir.IntType(vector.lanes)
        return builder.icmp_unsigned("!=", builder.bitcast(found, bits), bits(0))

    return types.boolean(vector, types.float32), generate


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

# Functions of each lane, as exact as float32 allows.

_LN2_HIGH = 0.693359375  # few bits, so that its product with a whole number is exact
_LN2_LOW = math.log(2) - _LN2_HIGH
# The normal CDF is 1/2 + z P(z^2) / Q(z^2) within 1e-7: a minimax fit on |z| <= 5.4.
_LIMIT = 5.4
_P = 6.76245934e-6, 3.73086875e-4, 5.90622049e-3, 0.0548985166, 0.398941715
_Q = 5.63372421e-7, 1.33875522e-4, 3.04655521e-3, 0.0405324186, 0.304267786


@helper
def exp(x: Any) -> Any:
    """2^n e^r with a small r, by Taylor's series. It stops at e^±60, where nothing is subnormal."""
    x = clamp(x, -60, 60)
    n = rounded(x * math.log2(math.e))
    r = multiply_add(n, -_LN2_LOW, multiply_add(n, -_LN2_HIGH, x))
    high = ((r * (1 / 5040) + 1 / 720) * r + 1 / 120) * r + 1 / 24
    return ((((high * r + 1 / 6) * r + 0.5) * r + 1) * r + 1) * power_of_two(n)


@helper
def log(x: Any) -> Any:
    """Of 2^n m with m near 1, by the series of 2 artanh. For x up to 2^126, and exactly 0 at 1."""
    n = binary_exponent(x * math.sqrt(2))
    m = x * power_of_two(0 - n)
    s = (m - 1) / (m + 1)
    u = s * s
    return s * ((((u * (2 / 9) + 2 / 7) * u + 2 / 5) * u + 2 / 3) * u + 2) + n * math.log(2)


@helper
def sigmoid(x: Any) -> Any:
    return 1 / (1 + exp(0 - x))


@helper
def gelu(x: Any) -> Any:
    z = clamp(x, -_LIMIT, _LIMIT)
    u = z * z
    p = (((_P[0] * u + _P[1]) * u + _P[2]) * u + _P[3]) * u + _P[4]
    q = ((((_Q[0] * u + _Q[1]) * u + _Q[2]) * u + _Q[3]) * u + _Q[4]) * u + 1
    return x * (0.5 + z * p / q)
