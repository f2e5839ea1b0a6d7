"""The symbol clock, the centre of the band and the noise, from the correlation between the band's two edges.

A linear modulation sends the same thing at frequencies one symbol rate apart, so its two roll-offs are coherent. The
phase of that coherence is the timing, and where it occurs is the carrier. Noise has none, nor has a signal at another
rate, and a neighbour's edge has none with ours, however strong it is.
"""

from functools import lru_cache
from math import atan2, log, pi
from typing import NamedTuple

import numpy as np

from steadytap.arrays import Floats, Samples
from steadytap.receiver.acquisition.coherence import BINS, LEVELS, SUMMARY_ROWS, measure_clock, search_clock
from steadytap.receiver.acquisition.reading import Reading, Signal, powers_of

_CENTRES = np.clip(np.arange(-15, 17), -15, 15) / BINS
# The log-likelihood ratios, beyond what the search explains, for a clock and for one that is off its nominal rate.
_SEEN, _OFF_RATE = 7.0, 3.0
# The correlation of the products in neighbouring bins, and the rms width of a bin, under Hann's window.
_NEIGHBOURS, _BIN_WIDTH = 4 / 9, 0.58


class Clock(NamedTuple):
    reading: Reading | None  # from the first symbol, at the centre of the band
    levels: Floats  # the spectrum, whether there is a clock or not
    noise: float = 0.0  # roughly, at the matched filter's output
    certain: bool = False  # a signal at another rate can pass for a faint clock, but not for this


@lru_cache(maxsize=8)
def _hann(size: int) -> Floats:
    """At unit energy."""
    window: Floats = (np.sin(pi * np.arange(size) / size) ** 2 / (3 * size / 8) ** 0.5).astype(np.float32)
    return window


@lru_cache(maxsize=32)
def _transform(shift: int) -> Floats:
    """For each sample of a segment: a row for the lower bins and one for the upper, real parts first."""
    bins = np.arange(shift - BINS // 2, shift + BINS // 2)
    rows = (_hann(BINS)[:, None] * np.exp(-2j * pi * np.outer(np.arange(BINS), bins) / BINS)).reshape(2 * BINS, -1)
    return np.hstack([rows.real, rows.imag]).astype(np.float32)


@lru_cache(maxsize=16)
def _edge_weights(rolloff: float) -> Floats:
    """`[pair of bins, centre]`, scaled so that noise gives unit variance."""
    offsets = np.arange(-8, 8)[:, None] / 16 - _CENTRES
    weights = np.cos(pi * np.clip(offsets / (min(rolloff, 0.6) + 1 / 8), -0.5, 0.5))
    variance = np.sum(weights**2, axis=0) + 2 * _NEIGHBOURS * np.sum(weights[1:] * weights[:-1], axis=0)
    scaled: Floats = (weights / np.sqrt(variance)).astype(np.float32)
    return scaled


def find_clock(signal: Signal, start: float, count: int, middle: float) -> Clock:
    """Search `count` symbols from the position `start`, within half a symbol rate of the frequency `middle`."""
    span, shift, weights = signal.baseband.span, round(16 * middle), _edge_weights(signal.rolloff)
    first = min(max(int(start - span.first), 0), span.filled - 2 * BINS)
    segments, summary = (
        min(2 * count, span.filled - first) // (BINS // 2) - 1,
        np.empty((SUMMARY_ROWS, BINS), np.float32),
    )
    stretch = signal.baseband.samples, first, _transform(shift % BINS)
    powers, lines = np.empty((segments, BINS), np.float32), np.zeros((2 << segments.bit_length(), BINS), np.float32)
    strength, nominal, centre, excess = search_clock(*stretch, weights, powers, lines, summary)
    if not strength > (chance := _SEEN + 1.5 * log(segments)):
        return Clock(None, summary[LEVELS])
    excess *= strength - nominal > _OFF_RATE
    line, between, noise = measure_clock(*stretch, weights[:, centre], segments, excess, summary)
    # A rate that is off by one cycle in each hop looks the same, except in the segments half way between.
    if not abs(line - between) < 0.7 * abs(line := line + between):
        return Clock(None, summary[LEVELS])
    reading = Reading(signal, span.first + first, 1 / (1 + excess), (shift / 16 + float(_CENTRES[centre])) / 2)
    return Clock(
        reading.later((0.5 - atan2(line.imag, line.real) / (2 * pi)) % 1 - 0.5),
        summary[LEVELS],
        noise / 2,
        strength > 2 * chance,
    )


def _spectra(samples: Samples, size: int) -> Samples:
    """`[segment, bin]`, of segments that overlap by half."""
    shape, strides = (len(samples) // (size // 2) - 1, size), (samples.itemsize * size // 2, samples.itemsize)
    return np.fft.fft(np.ndarray(shape, samples.dtype, samples, 0, strides) * _hann(size)).astype(np.complex64)


def measure_noise(reading: Reading, count: int) -> tuple[float, float]:
    """The noise at the matched filter's output, whatever the symbols are, and its relative uncertainty."""
    rolloff, size = reading.signal.rolloff, min(max(1 << (count.bit_length() - 3), 32), 256)
    spectra = _spectra(reading.samples(2 * count, filtered=False), size)
    # The interpolator is flat to 0.8 of the symbol rate.
    reach, segments = int(min(rolloff, 0.5) * size / 4), len(spectra)
    upper, lower = (spectra[:, at - reach : at + reach + 1] for at in (size // 4, 3 * size // 4))
    above, below = powers_of(upper).mean(axis=0), powers_of(lower).mean(axis=0)
    # The smaller eigenvalue of each pair of bins: no signal, through any channel, can explain it.
    noise = float(
        np.mean((above + below) / 2 - np.hypot((above - below) / 2, np.abs(np.mean(upper * lower.conj(), 0))))
    )
    # The balance between the two edges changes across a bin, which leaks some of the signal.
    leak = min((_BIN_WIDTH * pi / (rolloff * size)) ** 2, 0.2) * max(float(np.mean(above + below)) - 2 * noise, 0)
    return max(noise * segments / (segments - 1) - leak, 0) / 2, (2 / (segments * (2 * reach + 1))) ** 0.5
