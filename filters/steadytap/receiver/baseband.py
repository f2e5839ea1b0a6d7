"""The baseband: what the front end writes, and what acquisition and the demodulator read.

It has two samples for each nominal symbol (one, if the input has one, and eight for FSK), and zero frequency is the
user's `frequency_offset`. It is long enough to go back to the start of a transmission. A position counts its samples
from the start of the stream, and may lie between two.
"""

from functools import lru_cache
from math import ceil, cos, floor, pi, sin
from typing import Annotated

import numpy as np

from steadytap.arrays import Floats, Samples, aligned_zeros
from steadytap.compiler.bundle import Bundle
from steadytap.compiler.jit import inline, kernel, routine
from steadytap.compiler.pairs import Pair, load_pair, splat_pair, store_pair, times
from steadytap.compiler.record import Range, Record, new
from steadytap.compiler.scalar import clamp
from steadytap.compiler.simd import LANES, c64, fma, load, next_vector, total
from steadytap.receiver.modem.pulses import polyphase, root_raised_cosine, windowed_sinc

Position = Annotated[float, Range(-1e9, 1e18)]
Cycles = Annotated[float, Range(-1e4, 1e4)]
Power = Annotated[float, Range(0, 1e38)]
Value = Annotated[float, Range(-1e17, 1e17)]

# The most outputs that one pass through `derotated` gives.
_PIECE = 64
# Room for one block of the front end.
_HEADROOM = 320


class Shape(Record):
    per_symbol: int
    kept: int  # samples that stay when the buffer moves back


class Span(Record):
    first: Position  # of the buffer's first sample
    filled: int


class Baseband(Bundle):
    shape: Shape
    span: Span
    samples: Floats  # two rows: real and imaginary
    derotated: Floats
    matched: Floats  # [phase, tap]


def whole_vectors(count: float) -> int:
    return LANES * ceil(count / LANES)


@lru_cache(maxsize=16)
def matched_filter(rolloff: float, per_symbol: int) -> Floats:
    return polyphase(lambda t: root_raised_cosine(t, rolloff), min(max(4.2 / rolloff, 12), 48), per_symbol)


def new_baseband(per_symbol: int, matched: Floats, symbols: float) -> Baseband:
    """One that remembers this many symbols."""
    kept = whole_vectors(symbols * per_symbol)
    return Baseband(
        shape=new(Shape, per_symbol=per_symbol, kept=kept),
        span=new(Span, first=-kept, filled=kept),
        samples=aligned_zeros(2, kept + whole_vectors(kept / 4) + _HEADROOM, np.float32),
        derotated=aligned_zeros(2, 2 * _PIECE + matched.shape[1], np.float32),
        matched=matched,
    )


@lru_cache(maxsize=1)
def _interpolator() -> Floats:
    return polyphase(lambda t: 2 * windowed_sinc(2 * t, 12, 4.0), 12, 2)


def through(baseband: Baseband, bank: Floats) -> Baseband:
    """The same samples, to be read through another filter that is no longer."""
    shared = {name: getattr(baseband, name) for name in ("shape", "span", "samples", "derotated")}
    return Baseband(**shared, matched=bank)


def unfiltered(baseband: Baseband) -> Baseband:
    return through(baseband, _interpolator())


def rows_between(baseband: Baseband, start: float, stop: float) -> Floats:
    """A view of the samples between two positions, as far as they exist."""
    span = baseband.span
    return baseband.samples[:, max(int(start - span.first), 0) : min(max(int(stop - span.first), 0), span.filled)]


def joined(rows: Floats) -> Samples:
    samples = np.empty(rows.shape[1], np.complex64)
    samples.real, samples.imag = rows
    return samples


@inline
def backwards(cycles: float) -> complex:
    """`exp(-2 pi j cycles)`"""
    return complex(cos(2 * pi * cycles), -sin(2 * pi * cycles))


@inline
def wrapped(cycles: float) -> float:
    return cycles - floor(cycles + 0.5)


@inline
def oscillate(scratch: Floats, start: complex, turn: complex) -> tuple[Pair, Pair]:
    """`start * turn**lane`, and the factor that takes it to the next vector."""
    stride = 1 + 0j
    for lane in range(LANES):
        scratch[0, lane], scratch[1, lane] = (start * stride).real, (start * stride).imag
        stride *= turn
    return load_pair(scratch, 0, 0), splat_pair(stride)


@inline
def interpolate(signal: Floats, bank: Floats, time: float) -> tuple[float, float]:
    """The filter whose first tap lies at `time`. The bank's last row is its first, one sample on."""
    start = int(time)
    phase = int((time - start) * (bank.shape[0] - 1) + 0.5)
    taps = load(bank, phase, 0)
    real, imag = taps * load(signal, 0, start), taps * load(signal, 1, start)
    k = LANES
    while k < bank.shape[1]:
        taps = load(bank, phase, k)
        real, imag = fma(taps, load(signal, 0, start + k), real), fma(taps, load(signal, 1, start + k), imag)
        k = next_vector(k)
    return total(real), total(imag)


@inline
def move_back(rows: Floats, count: int, distance: int) -> None:
    """Copy `count` samples, a whole number of vectors, from `distance` on to the start."""
    k = 0
    while k < count:
        store_pair(rows, 0, k, load_pair(rows, 0, k + distance))
        k = next_vector(k)


@inline
def make_room(baseband: Baseband) -> None:
    span, kept = baseband.span, baseband.shape.kept
    if span.filled + _HEADROOM > baseband.samples.shape[1]:
        move_back(baseband.samples, kept, span.filled - kept)
        span.first, span.filled = span.first + span.filled - kept, kept


@routine
def read_matched(
    baseband: Baseband, position: float, step: float, frequency: float, phase: float, gain: float, out: Samples
) -> None:
    """`out[i]` is the matched filter's output at `position + i * step`, derotated from `phase` on."""
    taps, turn, derotated = baseband.matched.shape[1], backwards(frequency), baseband.derotated
    position -= baseband.span.first
    length = _PIECE if step < 1.5 else _PIECE // 2
    for done in range(0, len(out), length):
        piece = out[done : done + length]
        count = int(len(piece) * step) + taps + 2
        # Only a damaged snapshot can point outside the buffer.
        time = clamp(position + done * step - (taps // 2 - 1), 0.0, baseband.samples.shape[1] - count - LANES + 0.0)
        first, k = int(time), 0
        wave, stride = oscillate(derotated, gain * backwards(phase + frequency * (first - position)), turn)
        while k < count:
            store_pair(derotated, 0, k, times(load_pair(baseband.samples, 0, first + k), wave))
            wave, k = times(wave, stride), next_vector(k)
        time -= first
        for i in range(len(piece)):
            real, imag = interpolate(derotated, baseband.matched, time)
            piece[i] = c64(complex(real, imag))
            time += step


@kernel
def read(
    baseband: Baseband, position: float, step: float, frequency: float, phase: float, gain: float, out: Samples
) -> None:
    read_matched(baseband, position, step, frequency, phase, gain, out)
