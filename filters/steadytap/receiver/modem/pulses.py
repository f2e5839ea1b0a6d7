"""Pulse shapes, as functions of time in symbols."""

from collections.abc import Callable
from math import ceil

import numpy as np

from steadytap.arrays import Doubles, Floats, aligned_zeros

# Polyphase filters place a sample to this fraction of a symbol, which keeps their error near -60 dB.
_PHASES_PER_SYMBOL = 512
# Their length is a whole number of the kernels' vectors.
_VECTOR = 8


def root_raised_cosine(t: Doubles, rolloff: float) -> Doubles:
    """The pulse of unit energy whose square in frequency is a raised cosine."""
    # This form of the inverse transform has no poles to treat apart.
    pulse: Doubles = (1 - rolloff) * np.sinc((1 - rolloff) * t) + rolloff * (
        np.cos(np.pi * (t + 0.25)) * np.sinc(rolloff * t + 0.25)
        + np.cos(np.pi * (t - 0.25)) * np.sinc(rolloff * t - 0.25)
    )
    return pulse


def windowed_sinc(t: Doubles, half_length: float, beta: float) -> Doubles:
    """`sinc(t)` under a Kaiser window that ends at `half_length`."""
    inside = np.clip(1 - (t / half_length) ** 2, 0, None)
    pulse: Doubles = np.sinc(t) * np.i0(beta * np.sqrt(inside)) / np.i0(beta) * (inside > 0)
    return pulse


def polyphase(pulse: Callable[[Doubles], Doubles], symbols: float, samples_per_symbol: float) -> Floats:
    """`[phase, tap]` of a pulse, centred on tap `taps / 2 - 1` plus the phase. At one sample a symbol, a delay."""
    if samples_per_symbol == 1:
        return np.eye(1, _VECTOR, _VECTOR // 2 - 1, dtype=np.float32)
    taps, phases = _VECTOR * ceil(symbols * samples_per_symbol / _VECTOR), ceil(_PHASES_PER_SYMBOL / samples_per_symbol)
    offsets = np.arange(taps) - (taps // 2 - 1) - np.arange(phases + 1)[:, None] / phases
    bank = aligned_zeros(phases + 1, taps, np.float32)
    bank[:] = pulse(offsets / samples_per_symbol) / samples_per_symbol
    return bank
