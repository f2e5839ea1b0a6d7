"""The clock and the carrier of real symbols, from the two edges of their band.

The spectrum of real symbols is its own mirror image about each edge. So the square of what lies around an edge has a
line at twice its frequency. The two lines are a symbol rate apart for GMSK, and two for OQPSK and NRZ. Their middle is
the carrier, and their distance the clock. Noise has no such lines, and nor has QPSK.
"""

from cmath import phase
from functools import lru_cache
from math import log, pi
from typing import NamedTuple

import numpy as np

from steadytap.arrays import Floats, Samples
from steadytap.receiver.acquisition.carrier import FASTEST_DRIFT, chirps
from steadytap.receiver.acquisition.coherence import CLOCK_REACH
from steadytap.receiver.acquisition.reading import Reading, Signal, powers_of
from steadytap.receiver.baseband import joined, rows_between

# The spectrum is made flat in this many bands, and carriers are tried at every other one.
_BANDS, _CARRIERS = 32, np.arange(-3, 4) / 8
# The log-likelihood ratios, beyond what the search explains, for a pair of lines and for one that is off its rate.
_SEEN, _OFF_RATE = 8.0, 4.0
_MOST_DRIFTS = 8


class Edges(NamedTuple):
    #: From a level on the real axis, without the drift.
    reading: Reading | None = None
    drift: float = 0.0  # cycles a symbol, for each symbol, about the middle of the stretch
    #: Whether the band holds more than flat noise.
    occupied: bool = False


class _Lines(NamedTuple):
    strength: float
    carrier: int
    upper: int
    lower: int


def _flattened(samples: Samples, audio: bool) -> tuple[Samples, bool]:
    """The spectrum, in which no neighbour, tone or impulse stands out. Also whether it had a shape before."""
    samples = samples * np.float32(1 / (float(np.abs(samples).max()) + 1e-30))
    powers = powers_of(samples)
    usual = powers.reshape(-1, _BANDS).mean(axis=1).repeat(_BANDS)
    samples *= np.minimum(6 * usual / (powers + 1e-30), 1)
    # An FM receiver is louder without a signal than with one.
    spectrum = np.fft.fft(samples / np.sqrt(usual + 1e-4 * usual.max() + 1e-30) if audio else samples).reshape(
        _BANDS, -1
    )
    powers = powers_of(spectrum)
    levels = powers.mean(axis=1, keepdims=True)
    passed = np.sort(np.roll(levels[:, 0], 12)[:24])
    occupied = bool(passed[-6:].sum() > (1.2 + 3 / powers.shape[1] ** 0.5) * passed[:6].sum())
    flat: Samples = (spectrum / np.sqrt(np.maximum(levels, powers / 4) + 1e-4 * levels.max() + 1e-30)).ravel()
    return flat, occupied


@lru_cache(maxsize=16)
def _window(count: int, width: float) -> Floats:
    """Over the bins around an edge, scaled so that noise gives lines of unit power."""
    window = np.cos(pi * np.clip(np.fft.fftfreq(count) / width, -0.5, 0.5))
    scaled: Floats = (window * (count**2 / (2 * np.sum(window**4))) ** 0.25).astype(np.float32)
    return scaled


def _strongest_pair(powers: Floats, reach: int) -> _Lines:
    """In `[edge, carrier, bin]`. A line counts for no more than three times its partner."""
    upper, lower = powers

    def strength(upper: Floats, lower: Floats) -> Floats:
        both: Floats = np.minimum(upper + lower, 4 * np.minimum(upper, lower))
        return both

    nominal = strength(upper, lower)
    carrier, at = map(int, np.unravel_index(nominal.argmax(), nominal.shape))
    best = _Lines(float(nominal[carrier, at]), carrier, at, at)
    for edge in range(2):
        carrier, at = map(int, np.unravel_index(powers[edge].argmax(), nominal.shape))
        first = max(at - reach, 0)
        other = first + int(powers[1 - edge, carrier, first : at + reach + 1].argmax())
        places = (other, at) if edge else (at, other)
        found = float(strength(upper[carrier, places[0]], lower[carrier, places[1]])) - _OFF_RATE * (
            abs(at - other) > 1
        )
        best = max(best, _Lines(found, carrier, *places))
    return best


def _peak(sizes: Floats, at: int) -> float:
    before, top, after = (float(sizes[(at + k) % len(sizes)]) for k in (-1, 0, 1))
    return at + min(max((after - before) / (4 * top - 2 * (before + after) + 1e-30), -1), 1)


def find_edges(signal: Signal, start: int, count: int, middle: float) -> Edges:
    """Search `count` symbols, a multiple of 16, from the position `start`, around the frequency `middle`."""
    audio, apart = signal.modulation == "nrz", 0.5 if signal.modulation == "gmsk" else 1.0
    samples = joined(rows_between(signal.baseband, start, start + 2 * count))
    if len(samples) < 2 * count:
        return Edges()
    spectrum, occupied = _flattened(samples, audio)
    carriers = np.zeros(1) if audio else _CARRIERS + round(8 * middle) / 8
    edges = np.array([carriers + apart / 2, carriers - apart / 2])
    width = 0.8 if signal.modulation == "gmsk" else min(signal.rolloff + (0.2 if audio else 0.125), 1.0)
    bins = np.rint(edges * count).astype(int)[..., None] + np.fft.ifftshift(np.arange(count) - count // 2)
    squares = np.fft.ifft(spectrum.take(bins, mode="wrap") * _window(count, width)) ** 2
    # Bins of half a cycle in the stretch, as far as the next carrier and the clock may take a line.
    reach = int(2 * count * (CLOCK_REACH * apart + (0 if audio else 1 / 8))) + 1
    near, slack = np.arange(-reach, reach + 1), int(4 * count * CLOCK_REACH * apart) + 1
    chance, drift = _SEEN + log(len(carriers) * reach), 0
    powers = powers_of(np.fft.fft(squares, 2 * count)[..., near])
    lines = _strongest_pair(powers, slack)
    if audio:
        # Its two edges are one and the same.
        at = int(powers[0, 0].argmax())
        lines = _Lines(float(powers[0, 0, at]) + 2, 0, at, 2 * reach - at)
    elif occupied and lines.strength < 4 * chance:
        most = min(int(FASTEST_DRIFT * count**2) + 1, _MOST_DRIFTS)
        drifting = powers_of(np.fft.fft(squares * chirps(count, most)[:, None, None], 2 * count)[..., near])
        tried = int(np.minimum(drifting[:, 0].max(axis=2), drifting[:, 1].max(axis=2)).max(axis=1).argmax())
        if (found := _strongest_pair(drifting[tried], slack)).strength > lines.strength + log(2 * most) + 1:
            lines, powers, drift = found, drifting[tried], tried - most
            squares, chance = squares * chirps(count, most)[tried], chance + log(2 * most)
    if lines.strength < chance:
        return Edges(occupied=occupied)
    offsets = [
        (_peak(powers[edge, lines.carrier] ** 0.5, at) - reach) / (2 * count) for edge, at in enumerate(lines[2:])
    ]
    upper, lower = (
        phase(squares[edge, lines.carrier] @ np.exp(-2j * pi * offset * np.arange(count))) / (2 * pi)
        for edge, offset in enumerate(offsets)
    )
    rate, carrier = 1 + (offsets[0] - offsets[1]) / (2 * apart), float(carriers[lines.carrier]) + sum(offsets) / 4
    reading = Reading(signal, start, 1.0, 0.0 if audio else carrier / 2, 0.0 if audio else (upper + lower) / 4)
    return Edges(reading.stretched(1 / rate).later((lower - upper) / (2 * apart)), drift / count**2, occupied)
