"""The symbol rates that a stretch suggests.

Every keyed signal has a function of its samples with a spectral line at its clock, whatever its carrier is. For a
linear modulation that is the power, and for FSK the change in frequency. OQPSK and MSK have two lines in their square,
and the clock is the distance between them.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from math import log
from typing import Literal

import numpy as np
from scipy import fft, ndimage

from steadytap.arrays import Doubles, Floats, Samples
from steadytap.surveying.recognition.channel import OVERSAMPLING, Stretch

Feature = Literal["power", "square", "frequency"]

# A line is judged against this many bins around it, and must pass chance by this log-likelihood ratio.
_NEIGHBOURS, _SIGNIFICANT = 64, 9.0
# Clocks, over the band's width. A signal that drifts covers a band that is wider than itself.
_SLOWEST, _FASTEST = 1 / 12, 1.9
# In samples. Each shows the changes of FSK whose symbols are up to four times as long.
_LAGS = (2, 4, 8, 16)
_SHORTEST = 2 * _NEIGHBOURS
#: Rates that differ by less than this share are the same.
SAME_RATE = 0.004


@dataclass(eq=False)
class Clock:
    feature: Feature
    frequency: float  # cycles for each of the excerpt's samples
    evidence: float
    clearest: float  # the evidence of one stretch
    stretches: list[Stretch]  # that show it, the clearest first

    def is_at(self, frequency: float) -> bool:
        return abs(frequency / self.frequency - 1) < SAME_RATE


def _floor(power: Floats) -> Doubles:
    """The mean power around each bin, if there were no lines."""
    medians = np.median(power[: len(power) // _NEIGHBOURS * _NEIGHBOURS].reshape(-1, _NEIGHBOURS), axis=1)
    middles = (np.arange(len(medians)) + 0.5) * _NEIGHBOURS
    floor: Doubles = np.interp(np.arange(len(power)), middles, medians / log(2) + 1e-9 * power.mean() + 1e-36)
    return floor


def _standing(spectrum: Samples) -> Doubles:
    """Each bin's power over its floor, or that of a line half way to the next bin if that is more."""
    power = np.abs(spectrum) ** 2
    between = np.abs(spectrum - np.roll(spectrum, -1)) ** 2 / 2
    standing: Doubles = np.maximum(power, between) / _floor(power)
    return standing


def _chance(bins: int) -> float:
    """The floor is only an estimate, so noise gets further than the logarithm of the number of bins."""
    return 1.25 * (log(2 * bins) + _SIGNIFICANT)


def _strongest(values: Floats, slowest: float, fastest: float) -> Iterator[tuple[float, float]]:
    """The frequency and the evidence of the strongest line in that range, if there is one."""
    size = fft.next_fast_len(len(values), real=True)
    standing = _standing(fft.rfft(values - values.mean(), size).astype(np.complex64))
    first = max(int(slowest * size), _NEIGHBOURS // 4)
    if len(part := standing[first : int(fastest * size)]) and part.max() > _chance(len(part)):
        yield (first + int(part.argmax()) + 0.25) / size, float(part.max())


def _pair(values: Samples) -> Iterator[tuple[float, float]]:
    """The distance between the two strongest lines, and the evidence of the weaker."""
    size = fft.next_fast_len(len(values))
    standing = _standing(fft.fftshift(fft.fft(values, size)).astype(np.complex64))
    first = int(standing.argmax())
    others = np.where(np.abs(np.arange(size) - first) > 2 * _SLOWEST / OVERSAMPLING * size, standing, 0)
    if others.max() > _chance(size):
        yield abs(int(others.argmax()) - first) / size, float(others.max())


def _isolated(samples: Samples) -> tuple[Samples, Samples]:
    """The band alone, and the same with its lines and any stronger neighbours cut down. Both have a steady level."""
    spectrum = fft.fft(samples, fft.next_fast_len(len(samples))).astype(np.complex64)
    distance = np.abs(fft.fftfreq(len(spectrum), 1 / OVERSAMPLING)).astype(np.float32)
    spectrum *= np.sin(np.pi / 2 * np.clip((0.9 - distance) / 0.4, 0, 1))
    power = np.abs(spectrum) ** 2
    ceiling = np.float32(4 * np.quantile(power[distance < 0.5], 0.75) + 1e-30)
    both = fft.ifft([spectrum, spectrum / np.sqrt(np.maximum(power / ceiling, 1))])[:, : len(samples)]
    levels = ndimage.uniform_filter1d(np.abs(both) ** 2, 64 * OVERSAMPLING)
    plain, flat = (both / np.sqrt(np.abs(levels) + 0.03 * levels.mean() + 1e-36)).astype(np.complex64)
    return plain, flat


def _lines(stretch: Stretch, is_baseband: bool) -> Iterator[tuple[Feature, float, float]]:
    plain, flat = _isolated(stretch.samples)
    for line in _strongest(np.abs(flat) ** 2, _SLOWEST / OVERSAMPLING, _FASTEST / OVERSAMPLING):
        yield "power", *line
    if is_baseband:
        return
    for line in _pair(flat**2):
        yield "square", *line
    phase = np.cumsum(np.angle(plain[1:] * plain[:-1].conj()), dtype=np.float64)
    for lag in _LAGS:
        if len(phase) > _SHORTEST + 2 * lag:
            change = np.abs(phase[2 * lag :] - 2 * phase[lag:-lag] + phase[: -2 * lag]).astype(np.float32)
            change = np.minimum(change, np.quantile(change[::7], 0.9)) * np.abs(plain[lag + 1 : -lag])
            for line in _strongest(change, 0.25 / lag, min(0.9 / lag, _FASTEST / OVERSAMPLING)):
                yield "frequency", *line


def find_clocks(stretches: list[Stretch], is_baseband: bool) -> list[Clock]:
    """The lines that the stretches agree on, the most evident first."""
    lines = [
        Clock(feature, frequency * stretch.rate, evidence, evidence, [stretch])
        for stretch in stretches
        if len(stretch.samples) >= _SHORTEST
        for feature, frequency, evidence in _lines(stretch, is_baseband)
    ]
    clocks: list[Clock] = []
    for line in sorted(lines, key=lambda line: -line.evidence):
        same = next((clock for clock in clocks if clock.feature == line.feature and clock.is_at(line.frequency)), None)
        if not same:
            clocks.append(line)
        elif all(stretch is not line.stretches[0] for stretch in same.stretches):
            same.evidence += line.evidence
            same.stretches += line.stretches
    return sorted(clocks, key=lambda clock: -clock.evidence)
