"""Spectral estimates."""

from typing import NamedTuple

import numpy as np

from steadytap.arrays import Complexes, Doubles, Samples


class Line(NamedTuple):
    frequency: float  # cycles a sample
    value: complex  # the signal's mean, with that frequency removed


def strongest_line(signal: Complexes, reach: float = 0.5) -> Line:
    """Where `signal` has most power, within `reach` of zero."""
    size = 4 << (len(signal) - 1).bit_length()
    spectrum = np.abs(np.fft.fft(signal, size))
    edge = int(reach * size) + 1
    peak = int(np.argmax(np.where(np.minimum(np.arange(size), np.arange(size, 0, -1)) < edge, spectrum, 0)))
    before, at, after = spectrum[peak - 1], spectrum[peak], spectrum[(peak + 1) % size]
    between = np.clip((after - before) / (2 * (2 * at - before - after) + 1e-30), -0.5, 0.5)
    frequency = float(((peak + between) / size + 0.5) % 1 - 0.5)
    return Line(frequency, complex(np.mean(signal * np.exp(-2j * np.pi * frequency * np.arange(len(signal))))))


def power_spectrum(signal: Samples | Complexes, bins: int) -> Doubles:
    """The mean periodogram, from zero frequency up. Its mean is the signal's power."""
    padded = np.pad(signal.astype(np.complex128), (0, max(bins - len(signal), 0)))
    window = np.hanning(bins + 2)[1:-1]
    pieces = padded[: len(padded) // bins * bins].reshape(-1, bins)
    spectrum: Doubles = (np.abs(np.fft.fft(pieces * window)) ** 2).mean(axis=0) / np.sum(window**2)
    return spectrum
