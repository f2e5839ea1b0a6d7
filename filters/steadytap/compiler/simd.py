"""Vectors for the kernels: 256 bits in loops that wait for each sample, and 512 for work on whole blocks.

LLVM's own vectorizer puts checks and remainder loops around every loop, which cost more than a 16-tap dot
product, and it reorders sums. These types compile to whatever the processor has: without AVX-512, a wide vector
is two narrow ones.
"""

import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol, TypeVar, cast

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numpy.typing import NDArray

LANES = 8
DOUBLE_LANES = 4
WIDE = 16

Number = TypeVar("Number")


class Vector(Protocol):
    def __add__(self, other: "Vector") -> "Vector": ...
    def __sub__(self, other: "Vector") -> "Vector": ...
    def __mul__(self, other: "Vector") -> "Vector": ...
    def __truediv__(self, other: "Vector") -> "Vector": ...
    def __neg__(self) -> "Vector": ...


class _VectorType(types.Type):  # type: ignore[misc]
    def __init__(self, element: Any, bits: int) -> None:
        self.element = element
        self.count = bits // element.bitwidth
        super().__init__(name=f"Vector({element} x {self.count})")


class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: _VectorType) -> None:
        element = manager.lookup(vector.element).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.count))


register_model(_VectorType)(_VectorModel)


def _define_operator(operation: Callable[..., Any], instruction: str) -> None:
    type_callable(operation)(
        lambda context: lambda left, right: left if isinstance(left, _VectorType) and left == right else None
    )
    lower_builtin(operation, _VectorType, _VectorType)(
        lambda context, builder, signature, values: getattr(builder, instruction)(*values)
    )


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")
type_callable(operator.neg)(lambda context: lambda value: value if isinstance(value, _VectorType) else None)
lower_builtin(operator.neg, _VectorType)(lambda context, builder, signature, values: builder.fneg(*values))


def _address(context: Any, builder: Any, signature: Any, values: Any, vector: _VectorType) -> Any:
    array_type = signature.args[0]
    array = context.make_array(array_type)(context, builder, values[0])
    place = [context.cast(builder, values[i], signature.args[i], types.intp) for i in (1, 2)]
    pointer = cgutils.get_item_pointer(context, builder, array_type, array, place, wraparound=False)
    return builder.bitcast(pointer, context.get_value_type(vector).as_pointer())


def _shuffle(builder: Any, vector: Any, order: list[int], other: Any = None) -> Any:
    return builder.shuffle_vector(
        vector, other or vector, ir.Constant(ir.VectorType(ir.IntType(32), len(order)), order)
    )


def _loader(bits: int) -> Any:
    def load(typing: Any, array: Any, row: Any, column: Any) -> Any:
        vector = _VectorType(array.dtype, bits)

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return builder.load(_address(context, builder, signature, values, vector), align=4)

        return vector(array, types.intp, types.intp), generate

    return intrinsic(load)


def _store(typing: Any, array: Any, row: Any, column: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store(values[3], _address(context, builder, signature, values, vector), align=4)
        return context.get_dummy_value()

    return (types.none(array, types.intp, types.intp, vector), generate) if vector.element == array.dtype else None


def _splatter(bits: int) -> Any:
    def splat(typing: Any, value: Any) -> Any:
        vector = _VectorType(value, bits)

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            empty = ir.Constant(context.get_value_type(vector), ir.Undefined)
            return _shuffle(builder, builder.insert_element(empty, values[0], ir.IntType(32)(0)), [0] * vector.count)

        return vector(value), generate

    return intrinsic(splat)


def _converter(element: Any, instruction: str) -> Any:
    def convert(typing: Any, vector: Any) -> Any:
        result = _VectorType(element, vector.count * element.bitwidth)

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return getattr(builder, instruction)(values[0], context.get_value_type(result))

        return result(vector), generate

    return intrinsic(convert)


def _dealer(source_of: Callable[[int, int], int]) -> Any:
    """Two vectors in, two out. `source_of(place, lanes)` numbers the lanes of both as one row."""

    def deal(typing: Any, first: Any, second: Any) -> Any:
        order = [source_of(place, first.count) for place in range(2 * first.count)]

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            halves = (order[: first.count], order[first.count :])
            return context.make_tuple(
                builder, signature.return_type, [_shuffle(builder, values[0], h, values[1]) for h in halves]
            )

        return types.UniTuple(first, 2)(first, first), generate

    return intrinsic(deal)


def _if_below(typing: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", *values[:2]), *values[2:])

    return left(left, left, left, left), generate


def _root(typing: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind, name = (
            ir.FunctionType(values[0].type, [values[0].type]),
            f"llvm.sqrt.v{vector.count}f{vector.element.bitwidth}",
        )
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values)

    return vector(vector), generate


def _float_bits(typing: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.sitofp(builder.bitcast(values[0], ir.VectorType(ir.IntType(32), vector.count)), values[0].type)

    return vector(vector), generate


def _fma(typing: Any, left: Any, right: Any, addend: Any) -> Any:
    name = f"v{left.count}f{left.element.bitwidth}" if isinstance(left, _VectorType) else f"f{left.bitwidth}"

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = ir.FunctionType(values[0].type, [values[0].type] * 3)
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.fmuladd.{name}"), values)

    return left(left, left, left), generate


def _maximum(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", left, right), left, right)


def _larger(typing: Any, left: Any, right: Any) -> Any:
    return left(left, left), lambda context, builder, signature, values: _maximum(builder, *values)


def _fold(vector: _VectorType, combine: Callable[[Any, Any, Any], Any]) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        folded, count = values[0], vector.count
        while count > 1:
            count //= 2
            low, high = (_shuffle(builder, folded, list(range(start, start + count))) for start in (0, count))
            folded = combine(builder, low, high)
        return builder.extract_element(folded, ir.IntType(32)(0))

    return vector.element(vector), generate


def _total(typing: Any, vector: Any) -> Any:
    return _fold(vector, ir.IRBuilder.fadd)


def _highest(typing: Any, vector: Any) -> Any:
    return _fold(vector, _maximum)


def _times_power_of_two(typing: Any, value: Any, rounded: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        # Integer work on a vector stays in the floating-point registers; on a scalar it would not.
        words, first = ir.VectorType(ir.IntType(32), 4), ir.IntType(32)(0)
        floats = ir.Constant(ir.VectorType(ir.FloatType(), 4), None)
        bits, exponent = (builder.bitcast(builder.insert_element(floats, v, first), words) for v in values)
        scaled = builder.add(bits, builder.shl(exponent, ir.Constant(words, [23] * 4)))
        return builder.extract_element(builder.bitcast(scaled, floats.type), first)

    return types.float32(types.float32, types.float32), generate


def _next_vector(typing: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        word = values[0].type
        return builder.asm(ir.FunctionType(word, [word]), "", "=r,0", [builder.add(values[0], word(LANES))], False)

    return types.intp(types.intp), generate


class _Fma(Protocol):
    def __call__(self, left: Number, right: Number, addend: Number, /) -> Number: ...


#: The vector that starts at `array[row, column]`.
load = cast(Callable[[NDArray[Any], int, int], Vector], _loader(256))
load_wide = cast(Callable[[NDArray[Any], int, int], Vector], _loader(512))
store = cast(Callable[[NDArray[Any], int, int, Vector], None], intrinsic(_store))
#: One value in every lane.
splat = cast(Callable[[float], Vector], _splatter(256))
splat_wide = cast(Callable[[float], Vector], _splatter(512))
#: The same lanes as float64, or as float32.
doubled = cast(Callable[[Vector], Vector], _converter(types.float64, "fpext"))
halved = cast(Callable[[Vector], Vector], _converter(types.float32, "fptrunc"))
_Dealer = Callable[[Vector, Vector], tuple[Vector, Vector]]
#: `a0 b0 a1 b1 ...` in two vectors, and back.
interleave = cast(_Dealer, _dealer(lambda place, lanes: place // 2 + lanes * (place % 2)))
deinterleave = cast(_Dealer, _dealer(lambda place, lanes: 2 * (place % lanes) + place // lanes))
#: `then if left < right else otherwise`, in each lane. NaN gives `otherwise`.
if_below = cast(Callable[[Vector, Vector, Vector, Vector], Vector], intrinsic(_if_below))
root = cast(Callable[[Vector], Vector], intrinsic(_root))
#: The bits of each float32, read as a whole number: a rough logarithm, for one instruction.
float_bits = cast(Callable[[Vector], Vector], intrinsic(_float_bits))
#: `left * right + addend` in one instruction, on vectors or scalars.
fma = cast(_Fma, intrinsic(_fma))
#: The sum of the lanes.
total = cast(Callable[[Vector], float], intrinsic(_total))
#: The larger of two in each lane, and the largest lane of one.
larger = cast(Callable[[Vector, Vector], Vector], intrinsic(_larger))
highest = cast(Callable[[Vector], float], intrinsic(_highest))
#: `index + LANES`, hidden from LLVM, which would otherwise unroll a loop of two rounds eight times.
next_vector = cast(Callable[[int], int], intrinsic(_next_vector))
#: `value * 2**n`, for the integer `n` that stands in the low bits of a float32.
times_power_of_two = cast(Callable[[float, float], float], intrinsic(_times_power_of_two))

# Numba widens float32 to float64 wherever a plain literal joins it, so kernels narrow their constants.
if TYPE_CHECKING:
    f32 = f64 = float
    c64 = complex
else:
    f32, f64, c64 = np.float32, np.float64, np.complex64
