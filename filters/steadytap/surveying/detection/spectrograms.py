"""The power of an excerpt over time and frequency, at several resolutions."""

import numpy as np
from scipy import fft

from steadytap.arrays import Floats, Samples

# Each transform is this many times as long as the one before. Merging bins gives the resolutions between.
STEP = 8
# Under Hann's window, about this share of the cells is independent.
INDEPENDENT = 0.5
# Rounding errors lie this far below the strongest power.
DEEPEST = 1e-11
_SHORTEST, _LONGEST, _FEWEST_ROWS = 128, 1 << 16, 8
# Samples that are transformed at a time, so that they stay in the cache.
_BATCH = 1 << 16
# Up to this many samples, segments overlap by half. A longer excerpt can spare what the window takes away.
_OVERLAPPED = 1 << 21


class Spectrogram:
    """`power[row, bin]`, from the lowest frequency to the highest. White noise gives its power in each cell."""

    def __init__(self, samples: Samples, bins: int) -> None:
        self.bins, self.hop = bins, bins // 2 if len(samples) <= _OVERLAPPED else bins
        padded = samples if len(samples) >= bins else np.pad(samples, (0, bins - len(samples)))
        segments = np.lib.stride_tricks.sliding_window_view(padded, bins)[:: self.hop]
        window = np.hanning(bins + 1)[:-1]
        # Alternating signs put zero frequency in the middle.
        window = (window / np.linalg.norm(window) * (-1) ** np.arange(bins)).astype(np.complex64)
        self.power: Floats = np.empty(segments.shape, np.float32)
        rows = max(_BATCH // bins, 1)
        for at in range(0, len(segments), rows):
            spectra = fft.fft(segments[at : at + rows] * window, overwrite_x=True)
            np.square(np.abs(spectra), out=self.power[at : at + rows])

    def columns(self, low: float, high: float) -> slice:
        """The bins between two frequencies, in cycles a sample."""
        first = min(max(round((low + 0.5) * self.bins), 0), self.bins - 1)
        return slice(first, max(round((high + 0.5) * self.bins) + 1, first + 1))


def spectrograms_of(samples: Samples) -> list[Spectrogram]:
    """From the coarsest in frequency to the finest."""
    finest = min(max(1 << (len(samples) // _FEWEST_ROWS).bit_length() >> 1, _SHORTEST), _LONGEST)
    sizes = [_SHORTEST]
    while sizes[-1] < finest:
        sizes.append(min(sizes[-1] * STEP, finest))
    return [Spectrogram(samples, bins) for bins in sizes]


def merged(power: Floats, count: int, axis: int = 0) -> Floats:
    """The means of each `count` neighbours along an axis. What is left over at the end is dropped."""
    lines = np.moveaxis(power, axis, 0)
    total = lines[: len(lines) // count * count : count].copy(order="K")
    for k in range(1, count):
        total += lines[k : len(total) * count : count]
    total /= count
    return np.moveaxis(total, 0, axis)
