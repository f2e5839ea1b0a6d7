"""Vectors of 256 bits for the kernels: eight float32 or four float64.

LLVM's own vectorizer puts checks and remainder loops around every loop, which cost more than a 16-tap dot
product, and it reorders sums. These types compile to whatever the processor has.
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

Number = TypeVar("Number")


class Vector(Protocol):
    def __add__(self, other: "Vector") -> "Vector": ...
    def __sub__(self, other: "Vector") -> "Vector": ...
    def __mul__(self, other: "Vector") -> "Vector": ...
    def __neg__(self) -> "Vector": ...


class _VectorType(types.Type):  # type: ignore[misc]
    def __init__(self, element: Any) -> None:
        self.element = element
        self.count = 256 // element.bitwidth
        super().__init__(name=f"Vector({element})")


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
type_callable(operator.neg)(lambda context: lambda value: value if isinstance(value, _VectorType) else None)
lower_builtin(operator.neg, _VectorType)(lambda context, builder, signature, values: builder.fneg(*values))


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    array_type = signature.args[0]
    array = context.make_array(array_type)(context, builder, values[0])
    place = [context.cast(builder, values[i], signature.args[i], types.intp) for i in (1, 2)]
    pointer = cgutils.get_item_pointer(context, builder, array_type, array, place, wraparound=False)
    return builder.bitcast(pointer, context.get_value_type(_VectorType(array_type.dtype)).as_pointer())


def _shuffle(builder: Any, vector: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(ir.IntType(32), len(order)), order))


def _load(typing: Any, array: Any, row: Any, column: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature, values), align=4)

    return _VectorType(array.dtype)(array, types.intp, types.intp), generate


def _store(typing: Any, array: Any, row: Any, column: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store(values[3], _address(context, builder, signature, values), align=4)
        return context.get_dummy_value()

    return types.none(array, types.intp, types.intp, _VectorType(array.dtype)), generate


def _splat(typing: Any, value: Any) -> Any:
    vector = _VectorType(value)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        empty = ir.Constant(context.get_value_type(vector), ir.Undefined)
        return _shuffle(builder, builder.insert_element(empty, values[0], ir.IntType(32)(0)), [0] * vector.count)

    return vector(value), generate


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
load = cast(Callable[[NDArray[Any], int, int], Vector], intrinsic(_load))
store = cast(Callable[[NDArray[Any], int, int, Vector], None], intrinsic(_store))
#: One value in every lane.
splat = cast(Callable[[float], Vector], intrinsic(_splat))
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
