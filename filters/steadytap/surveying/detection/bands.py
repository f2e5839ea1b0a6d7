"""Where signals may be: the bands that stand out from their surroundings.

A burst shows best in an average as long as itself, and any signal at a resolution of some bins across it. So the peaks
of a peak-hold spectrum are taken at every resolution and for every length of average. No noise floor is assumed. Each
peak gives its contours at several depths, since it may be one tone of FSK, or stand on the noise of a passband.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from steadytap.arrays import Doubles, Floats
from steadytap.surveying.detection.spectrograms import DEEPEST, INDEPENDENT, STEP, Spectrogram, merged

# What is narrower than this many bins is left to a finer resolution.
NARROWEST = 5
_FIRST_AVERAGE, _LONGER = 8, 4
# A peak must stand this many standard deviations above its surroundings, and higher than a filter's ripple.
_SIGNIFICANT, _RIPPLE_DB = 4.5, 0.7
# The scatter is measured in this many bins on each side. Its median second difference is this many deviations.
_AROUND, _MEDIAN_BEND = 32, 1.65
_DEPTHS_DB = (1.0, 3.0, 8.0, 18.0)
# Two bands are the same if they share this much of what they cover together.
_SAME = 0.7


class Band(NamedTuple):
    low: float  # cycles a sample
    high: float
    contrast: float = 1.0  # the power at its peak over that beside it
    merit: float = 0.0  # how well its edges are known
    is_half_power: bool = False  # its edges are where a signal's would be

    @property
    def centre(self) -> float:
        return (self.low + self.high) / 2

    @property
    def width(self) -> float:
        return self.high - self.low

    def shared(self, other: "Band") -> float:
        return max(min(self.high, other.high) - max(self.low, other.low), 0.0)


def _crossing(outwards: Doubles, level: float) -> float:
    """How far from its start a slope falls to `level`."""
    at = int(np.argmax(outwards <= level))
    return at - float((level - outwards[at]) / (outwards[at - 1] - outwards[at]))


def _contours(spectrum: Floats, cells: float, widest: int) -> Iterator[Band]:
    """Of a spectrum with this many independent cells in each bin."""
    bins, least = len(spectrum), 10 / np.log(10) / cells**0.5
    rough = 10 * np.log10(spectrum.astype(np.float64) + DEEPEST * float(spectrum.max()) + 1e-60)
    # The wide median takes out bare carriers, and the narrow one keeps the notch between two adjacent channels.
    levels = np.minimum(*(ndimage.median_filter(rough, size, mode="wrap") for size in (2 * NARROWEST - 1, 3)))
    standing = levels - ndimage.minimum_filter1d(levels, 4 * widest + 1, mode="wrap") > _SIGNIFICANT * least
    for peak in np.flatnonzero(standing & (levels >= np.roll(levels, 1)) & (levels > np.roll(levels, -1))).tolist():
        # A short burst, or data that repeats, has a more ragged spectrum than that many cells of noise would.
        around = rough.take(np.arange(peak - _AROUND, peak + _AROUND), mode="wrap")
        scatter = max(least, float(np.median(np.abs(around[4:] + around[:-4] - 2 * around[2:-2]))) / _MEDIAN_BEND)
        needed = max(_SIGNIFICANT * scatter, _RIPPLE_DB)
        top, sides = levels[peak], []
        for direction in (-1, 1):
            side = levels.take(peak + direction * np.arange(min(2 * widest, bins)), mode="wrap")
            sides.append(side[: int(np.argmax(np.append(side, np.inf) > top))])
        if (height := top - max(side.min() for side in sides)) < needed:
            continue
        half = -10 * np.log10((1 + 10 ** (-height / 10)) / 2)
        for depth in (half, *(depth for depth in _DEPTHS_DB if needed / 2 < depth < height - needed / 2)):
            low, high = peak - _crossing(sides[0], top - depth), peak + _crossing(sides[1], top - depth)
            if NARROWEST <= high - low <= widest:
                merit = min(height, 10.0) / (scatter + 0.1) * min(high - low, 16) * (1 if depth == half else 1e-3)
                yield Band(low / bins, high / bins, 10 ** (height / 10), merit, depth == half)


def _bands_in(spectrogram: Spectrogram, is_coarsest: bool) -> Iterator[Band]:
    rows = min(_FIRST_AVERAGE, len(spectrogram.power))
    power = merged(spectrogram.power, rows)
    while True:
        coarse = power
        for joined in (1 << k for k in range(STEP.bit_length() - 1)):
            coarse = merged(coarse, 2, axis=1) if joined > 1 else coarse
            cells = rows * max(joined * INDEPENDENT, 1) * (0.9 if spectrogram.hop < spectrogram.bins else 1)
            shift = (joined - 1) / 2 / spectrogram.bins - 0.5
            for band in _contours(coarse.max(axis=0), cells, coarse.shape[1] if is_coarsest else 12 * NARROWEST):
                turns = round(band.centre + shift)
                yield band._replace(low=band.low + shift - turns, high=band.high + shift - turns)
        if len(power) == 1:
            return
        longer = _LONGER if len(power) >= 2 * _LONGER else len(power)
        power, rows = merged(power, longer), rows * longer


def find_bands(spectrograms: list[Spectrogram]) -> list[Band]:
    """Those that stand out most come first."""
    found = [band for each in spectrograms for band in _bands_in(each, each is spectrograms[0])]
    bands: list[Band] = []
    for band in sorted(found, key=lambda band: -band.merit):
        for index, other in enumerate(bands):
            if band.shared(other) > _SAME * (band.width + other.width - band.shared(other)):
                bands[index] = other._replace(contrast=max(other.contrast, band.contrast))
                break
        else:
            bands.append(band)
    return sorted(bands, key=lambda band: (not band.is_half_power, -band.contrast))
