"""Scalar arithmetic of the sample loops."""

from math import log

from steadytap.compiler.jit import inline
from steadytap.compiler.simd import f32, fma, times_power_of_two

LOG2_E = 1 / log(2)
# Adding this to a float32 rounds it to a whole number, and leaves that number in the low bits.
_ROUNDER = 1.5 * 2**23


@inline
def power_of(value: complex) -> float:
    """`|value|^2`, in the precision of `value`."""
    return fma(value.real, value.real, value.imag * value.imag)


@inline
def lesser(left: float, right: float) -> float:
    """The smaller of two, and `right` if `left` is NaN. One instruction, which `min` is not."""
    return left if left < right else right


@inline
def greater(left: float, right: float) -> float:
    return left if left > right else right


@inline
def clamp(value: float, low: float, high: float) -> float:
    """`value` within its limits; NaN gives `low`."""
    return lesser(greater(value, low), high)


@inline
def exp2(exponent: float) -> float:
    """`2**exponent` to four parts in a million, for a float32 from -120 to 120, without a library call."""
    rounded = exponent + f32(_ROUNDER)
    rest = exponent - (rounded - f32(_ROUNDER))
    square = rest * rest
    low = fma(rest, f32(0.69312420), f32(1.0))
    high = fma(square, f32(0.0095828530), fma(rest, f32(0.055906425), f32(0.24024099)))
    return times_power_of_two(fma(square, high, low), rounded)


@inline
def decay(t: float) -> float:
    """`exp(-t)` to within 2e-5, for a float32 from 0 to 1. Half the latency of `exp2`."""
    square = t * t
    low = fma(t, f32(-0.99960859), f32(1.0))
    high = fma(square, f32(0.02588564), fma(t, f32(-0.15452313), f32(0.49613625)))
    return fma(square, high, low)
