"""Complex vectors, as a pair of real and imaginary parts. In memory they are two rows of an array."""

from steadytap.arrays import Floats
from steadytap.compiler.jit import inline
from steadytap.compiler.simd import Vector, f32, fma, load, splat, store

Pair = tuple[Vector, Vector]


@inline
def load_pair(rows: Floats, row: int, k: int) -> Pair:
    return load(rows, row, k), load(rows, row + 1, k)


@inline
def store_pair(rows: Floats, row: int, k: int, pair: Pair) -> None:
    store(rows, row, k, pair[0])
    store(rows, row + 1, k, pair[1])


@inline
def splat_pair(value: complex) -> Pair:
    return splat(f32(value.real)), splat(f32(value.imag))


@inline
def times(left: Pair, right: Pair) -> Pair:
    return fma(left[0], right[0], -(left[1] * right[1])), fma(left[0], right[1], left[1] * right[0])


@inline
def dot(left: Pair, right: Pair) -> Vector:
    """`Re(left conj(right))`"""
    return fma(left[0], right[0], left[1] * right[1])
