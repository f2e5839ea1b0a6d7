"""Spectral lines in the baseband, and the notches that take them out.

A line may be interference, or belong to the data: a run of flags, or bits that are mostly zeros. So one is only
notched if the symbols fit better without it, if it is left over once they are decided, or if it stands alone.
"""

from math import log, pi
from typing import NamedTuple

import numpy as np

from steadytap.analysis.spectra import strongest_line
from steadytap.arrays import Doubles, Floats, Samples
from steadytap.receiver.acquisition.reading import powers_of
from steadytap.receiver.baseband import Baseband, joined, rows_between
from steadytap.receiver.frontend.blanker import BLOCK_SYMBOLS
from steadytap.receiver.frontend.notch import AGE, FIXED, FREQUENCY, IMAG, OLDEST, REAL

# A bin is judged against the others of its band, and must pass them by this log-likelihood ratio.
_BAND, _SIGNIFICANT = 64, 16.0


class Tone(NamedTuple):
    frequency: float  # cycles a sample
    amplitude: complex  # at the position `start`
    start: float
    is_dc: bool


def find_line(samples: Samples) -> float | None:
    """The frequency of the bin that stands out most from its neighbours, if one does."""
    size = 1 << (len(samples).bit_length() - 1)
    samples = samples[-size:] * np.float32(1 / (float(np.abs(samples).max()) + 1e-30))
    bands = powers_of(np.fft.fft(samples)).reshape(-1, _BAND)
    peaks, sums = bands.max(axis=1), bands.sum(axis=1)
    # The skirt of a line is not a line.
    standing = np.where(
        peaks > (_SIGNIFICANT + log(size)) / (_BAND - 1) * (sums - peaks) + 1e-4 * peaks.max(), peaks, 0
    )
    band = int(standing.argmax())
    return (band * _BAND + int(bands[band].argmax())) / size if standing[band] else None


def samples_from(baseband: Baseband, start: float) -> Samples:
    return joined(rows_between(baseband, start, baseband.span.first + baseband.span.filled))


def measure_tone(baseband: Baseband, start: float, near: float, reach: float, dc: float) -> tuple[Tone, float]:
    """The strongest tone within `reach` of `near`, from `start` on, and its power over the variance of that."""
    samples = samples_from(baseband, start).astype(np.complex128)
    start, time = baseband.span.first + baseband.span.filled - len(samples), np.arange(len(samples))
    line = strongest_line(samples * np.exp(-2j * pi * near * time), reach)
    variance = (float(np.mean(np.abs(samples) ** 2)) - abs(line.value) ** 2) / len(
        time
    ) * baseband.shape.per_symbol + 1e-60
    at_dc = complex(np.mean(samples * np.exp(-2j * pi * dc * time)))
    is_dc = abs(at_dc) ** 2 > max(abs(line.value) ** 2 - 4 * variance, abs(line.value) ** 2 / 2)
    tone = Tone(dc, at_dc, start, True) if is_dc else Tone(near + line.frequency, line.value, start, False)
    return tone, abs(tone.amplitude) ** 2 / variance


def subtract(baseband: Baseband, tone: Tone, start: float) -> None:
    rows = rows_between(baseband, start, head := baseband.span.first + baseband.span.filled)
    wave = tone.amplitude * np.exp(2j * pi * tone.frequency * (np.arange(-rows.shape[1], 0) + (head - tone.start)))
    rows -= np.array([wave.real, wave.imag])


def strip_tones(baseband: Baseband, start: float, since: float, most: int, dc: float) -> list[Tone]:
    """Find the lines from `start` on, and subtract them from `since` on."""
    tones: list[Tone] = []
    while len(tones) < most and (near := find_line(samples := samples_from(baseband, start))) is not None:
        tones.append(measure_tone(baseband, start, near, 2 / len(samples), dc)[0])
        subtract(baseband, tones[-1], since)
    return tones


def has_ended(tone: Tone, latest: Floats) -> bool:
    """Whether these samples, from which it has not been taken out, lack the tone. So it is with a packet's lead-in."""
    left = np.mean(joined(latest) * np.exp(-2j * pi * tone.frequency * np.arange(latest.shape[1])))
    return bool(abs(left) < abs(tone.amplitude) / 2)


def engage(notches: Doubles, baseband: Baseband, tone: Tone) -> None:
    """Let an unused notch go on with a tone that has been subtracted so far."""
    length, notch = baseband.span.first + baseband.span.filled - tone.start, notches[notches[:, AGE].argmin()]
    amplitude = tone.amplitude * np.exp(2j * pi * tone.frequency * length)
    age = min(max(length / baseband.shape.per_symbol / BLOCK_SYMBOLS, 1), OLDEST)
    notch[[FREQUENCY, REAL, IMAG, AGE, FIXED]] = tone.frequency, amplitude.real, amplitude.imag, age, tone.is_dc
