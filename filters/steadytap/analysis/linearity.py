"""How linear a transmitter is: its leakage into the neighbouring channels, and its error within its own."""

from typing import NamedTuple

import numpy as np
from scipy import fft

from steadytap.analysis.spectra import power_spectrum
from steadytap.arrays import Doubles, Samples

_BINS = 1024


class Channel(NamedTuple):
    """In cycles a sample."""

    centre: float
    width: float

    def offsets(self, bins: int) -> Doubles:
        """Of each bin of a transform from the centre, in channel widths."""
        offsets: Doubles = ((fft.fftfreq(bins) - self.centre + 0.5) % 1 - 0.5) / self.width
        return offsets

    def only(self, samples: Samples) -> Samples:
        inside = np.abs(self.offsets(len(samples))) <= 0.5
        return np.asarray(fft.ifft(fft.fft(samples) * inside), np.complex64)


def _spectrum(samples: Samples) -> Doubles:
    return power_spectrum(samples, min(_BINS, max(len(samples) // 8, 16)))


def channel_of(samples: Samples) -> Channel:
    """The band between the outermost frequencies that are within 12 dB of the signal's typical density."""
    spectrum = fft.fftshift(_spectrum(samples))
    typical = float(np.sum(spectrum**2) / np.sum(spectrum))
    inside = np.flatnonzero(spectrum > typical / 16)
    first, last = (fft.fftshift(fft.fftfreq(len(spectrum)))[at] for at in inside[[0, -1]])
    return Channel(float(first + last) / 2, float(last - first) + 1 / len(spectrum))


def acpr_db(samples: Samples, channel: Channel) -> float | None:
    """Of the worse neighbour, over the middle 90% of its width. None, if the sampled band does not reach them."""
    spectrum = _spectrum(samples)
    offsets = channel.offsets(len(spectrum))
    neighbours = [spectrum[np.abs(offsets - side) < 0.45] for side in (-1, 1)]
    if not all(map(len, neighbours)) or not (inside := spectrum[np.abs(offsets) <= 0.5].sum()):
        return None
    return float(10 * np.log10(max(map(np.sum, neighbours)) / inside + 1e-20))


def evm_db(samples: Samples, wanted: Samples, channel: Channel) -> float:
    """The error within the channel against the best multiple of `wanted`."""
    got, sent = (channel.only(signal).astype(np.complex128) for signal in (samples, wanted))
    sent *= np.vdot(sent, got) / (np.vdot(sent, sent) + 1e-300)
    return float(10 * np.log10(np.vdot(got - sent, got - sent).real / (np.vdot(sent, sent).real + 1e-300) + 1e-20))
