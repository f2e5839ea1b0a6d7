"""What a signal's spectrum tells: its centre, width, roll-off and level, and whether it is only a carrier."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from steadytap.analysis.spectra import power_spectrum
from steadytap.arrays import Doubles
from steadytap.surveying.recognition.channel import OVERSAMPLING, Stretch

_BINS = 256
_ROLLOFFS = np.arange(0.05, 1.001, 0.01)


class Spectrum(NamedTuple):
    offsets: Doubles  # from the signal's centre, in cycles for each of the excerpt's samples
    density: Doubles  # power for each such cycle


def spectrum_of(stretches: list[Stretch], centres: list[float]) -> Spectrum:
    """The mean over stretches, each around its own centre, so that Doppler does not blur it."""
    offsets, total = (np.arange(_BINS) / _BINS - 0.5) * stretches[0].rate, np.zeros(_BINS)
    for stretch, centre in zip(stretches, centres, strict=True):
        bins = min(_BINS, max(1 << (len(stretch.samples) // 8).bit_length(), 16))
        density = np.fft.fftshift(power_spectrum(stretch.samples, bins)) / stretch.rate
        places = (np.arange(bins) / bins - 0.5) * stretch.rate + stretch.centre - centre
        total += np.interp(offsets, places, density) * len(stretch.samples)
    return Spectrum(offsets, total / sum(len(stretch.samples) for stretch in stretches) + 1e-30)


def find_centre(stretch: Stretch, width: float, near: float | None = None) -> float:
    """Where a signal of this width has most of its power, within the band or else `near` a frequency."""
    middle = stretch.centre if near is None else near
    offsets, density = spectrum_of([stretch], [middle])
    reach = max(stretch.rate / OVERSAMPLING - width, 0) / 2 + width / 8 if near is None else width / 3
    # Neither lines nor a stronger neighbour may pull it their way.
    density = ndimage.median_filter(density, 2 * int(width / stretch.rate * _BINS / 16) + 1)
    density = np.minimum(density, density[np.abs(offsets) <= reach + width / 8].max())
    window = np.cos(np.pi / 2 * np.clip((offsets[:, None] - offsets) / (0.6 * width), -1, 1))
    return middle + float(offsets[np.where(np.abs(offsets) <= reach, window @ density, 0).argmax()])


def find_rolloff(spectrum: Spectrum, symbol_rate: float) -> float:
    """That of the raised cosine which, over some noise, fits the spectrum best. Neighbours count as outliers."""
    near = np.abs(spectrum.offsets) < 1.05 * symbol_rate
    distance, density = np.abs(spectrum.offsets[near]) / symbol_rate, spectrum.density[near]
    shapes = np.cos(np.pi / 2 * np.clip((distance - 0.5) / _ROLLOFFS[:, None] + 0.5, 0, 1)) ** 2
    inner = distance < 0.4
    # Errors far below the signal's level say more about the transmitter's amplifier than about its pulse.
    slack = 0.03 * np.median(density[inner])
    noises = np.quantile(density[distance > 0.5], np.linspace(0.02, 0.7, 12))[:, None, None]
    levels = np.maximum(np.median(density[inner]) - noises, slack) / np.median(shapes[:, inner], axis=1)[:, None]
    errors = np.log((density + slack) / (levels * shapes + noises + slack))
    return round(float(_ROLLOFFS[np.log1p((errors / 0.2) ** 2).sum(axis=2).min(axis=0).argmin()]), 2)


class Extent(NamedTuple):
    centre: float  # an offset, like the spectrum's
    width: float  # that holds 95% of the power
    power: float
    noise: float  # a density
    higher_foot: float


def _foot(outwards: Doubles, step: int) -> int:
    """Where a signal's edge first stops falling. Beyond may be a neighbour, or the stopband of the radio's filter."""
    is_level = outwards[:-step] - outwards[step:] < np.minimum(0.3 * outwards[:-step], 0.05 * outwards[0])
    return int(np.argmax(np.append(is_level, True))) + step // 2


def measure_extent(spectrum: Spectrum, width: float) -> Extent:
    """Of a signal of any shape, whose edges fall from about this width on."""
    offsets, bins = spectrum.offsets, min(width / (spectrum.offsets[1] - spectrum.offsets[0]), _BINS / 2)
    smooth, step = ndimage.uniform_filter1d(spectrum.density, 5), max(round(bins / 8), 2)
    first, last, margin = _BINS // 2 - int(bins / 2), _BINS // 2 + int(bins / 2), _BINS // 8
    first, last = first - _foot(smooth[first:margin:-1], step), last + _foot(smooth[last:-margin], step)
    noise = float(smooth[first] + smooth[last]) / 2
    excess = np.cumsum(np.maximum(spectrum.density[first : last + 1] - noise, 1e-3 * noise))
    low, high = np.interp([0.025, 0.975], excess / excess[-1], offsets[first : last + 1])
    return Extent(
        (low + high) / 2,
        high - low,
        float(excess[-1] * (offsets[1] - offsets[0])),
        noise,
        max(smooth[first], smooth[last]),
    )


def is_carrier(stretch: Stretch, noise: float) -> bool:
    """Whether the band holds lines at each moment, and between them only noise of this density, or next to nothing."""
    bins = min(32 * OVERSAMPLING, len(stretch.samples))
    segments, window = stretch.samples[: len(stretch.samples) // bins * bins].reshape(-1, bins), np.hanning(bins)
    power = np.abs(np.fft.fft(segments * window)) ** 2 / (window @ window * stretch.rate)
    power = np.fft.fftshift(power, 1)[:, np.abs(np.arange(bins) / bins - 0.5) < 0.7 / OVERSAMPLING]
    between, mean = float(np.median(power, axis=1).mean() / np.log(2)), float(power.mean())
    return between < min(0.5 * mean, 2 * noise + 0.02 * mean)
