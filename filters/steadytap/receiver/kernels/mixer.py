"""Mixing the signal down to zero, a block at a time."""

from math import cos, floor, pi, sin

from steadytap.compiler.jit import inline, routine
from steadytap.compiler.simd import f32, fma, load, next_vector, splat, store
from steadytap.receiver.kernels.state import Stages


@inline
def backwards(cycles: float) -> complex:
    """`exp(-2 pi j cycles)`"""
    return complex(cos(2 * pi * cycles), -sin(2 * pi * cycles))


@inline
def wrapped(cycles: float) -> float:
    return cycles - floor(cycles + 0.5)


@routine
def tune_oscillator(stages: Stages) -> None:
    turn, value = backwards(stages.plan.nominal_frequency + stages.mixer.frequency), 1 + 0j
    for i in range(stages.plan.block):
        stages.oscillator[0, i], stages.oscillator[1, i] = value.real, value.imag
        value *= turn


@inline
def mix(stages: Stages) -> None:
    """Take the older block, less its DC, to the end of `mixed`."""
    blocks, mixed, mixer, size = stages.blocks, stages.mixed, stages.mixer, stages.plan.block
    start = backwards(mixer.phase)
    mixer.phase = wrapped(mixer.phase + size * (stages.plan.nominal_frequency + mixer.frequency))
    start_real, start_imag = splat(f32(start.real)), splat(f32(start.imag))
    dc_real, dc_imag = splat(f32(stages.dc.real)), splat(f32(stages.dc.imag))
    first, k = mixed.shape[1] - size, 0
    while k < size:
        table_real, table_imag = load(stages.oscillator, 0, k), load(stages.oscillator, 1, k)
        turn_real = fma(start_real, table_real, -(start_imag * table_imag))
        turn_imag = fma(start_real, table_imag, start_imag * table_real)
        real, imag = load(blocks, 0, k) - dc_real, load(blocks, 1, k) - dc_imag
        store(mixed, 0, first + k, fma(real, turn_real, -(imag * turn_imag)))
        store(mixed, 1, first + k, fma(real, turn_imag, imag * turn_real))
        k = next_vector(k)
