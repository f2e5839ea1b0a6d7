"""One band of the excerpt, moved to zero frequency and resampled."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import fft

from steadytap.arrays import Samples
from steadytap.surveying.detection.bands import Band
from steadytap.surveying.excerpt import Excerpt
from steadytap.surveying.spans import Span

#: A stretch has about this many samples for each cycle of the band's width, so that its square does not alias.
OVERSAMPLING = 4
# Spans longer than this belong to narrow bands, which are cheaper to cut from one transform of everything.
_LONGEST_ALONE = 1 << 18


class Stretch(NamedTuple):
    samples: Samples
    rate: float  # its samples for each of the excerpt's
    centre: float  # the frequency that is now zero, in cycles for each of the excerpt's samples
    span: Span

    def within(self, span: Span) -> "Stretch":
        first, last = (int((edge - self.span.start) * self.rate) for edge in span)
        return self._replace(samples=self.samples[first:last], span=span)

    def loudest(self, length: int) -> "Stretch":
        """The part that has most power, of this length in the excerpt."""
        if (count := int(length * self.rate)) >= len(self.samples):
            return self
        energy = np.cumsum(np.abs(self.samples) ** 2, dtype=np.float64)
        start = self.span.start + int(np.argmax(energy[count:] - energy[:-count]) / self.rate)
        return self.within(Span(start, start + length))


class Tuner:
    def __init__(self, excerpt: Excerpt) -> None:
        self._excerpt = excerpt

    @cached_property
    def _whole_spectrum(self) -> Samples:
        return _spectrum(self._excerpt.samples)

    def stretches(self, band: Band, spans: list[Span]) -> list[Stretch]:
        if max(span.length for span in spans) <= _LONGEST_ALONE:
            return [Stretch(*self._cut(_spectrum(self._excerpt.samples[slice(*span)]), band), span) for span in spans]
        samples, rate, centre = self._cut(self._whole_spectrum, band)
        return [Stretch(samples[int(span.start * rate) : int(span.stop * rate)], rate, centre, span) for span in spans]

    def _cut(self, spectrum: Samples, band: Band) -> tuple[Samples, float, float]:
        size, middle = len(spectrum), round(band.centre * len(spectrum))
        count = fft.next_fast_len(max(round(OVERSAMPLING * band.width * size), 16))
        offsets = np.fft.ifftshift(np.arange(count) - count // 2)
        # A gentle edge keeps a strong neighbour from ringing through the whole stretch.
        gains = np.clip(5 - 10 * np.abs(offsets) / count, 0, 1) * (np.abs(offsets) < size / 2)
        if self._excerpt.is_real and band.low > 0:
            gains *= (middle + offsets > 0) & (middle + offsets < size / 2)
        bins = spectrum.take(middle + offsets, mode="wrap") * gains.astype(np.float32)
        return fft.ifft(bins, norm="forward").astype(np.complex64), count / size, middle / size


def _spectrum(samples: Samples) -> Samples:
    return fft.fft(samples, fft.next_fast_len(len(samples)), norm="forward").astype(np.complex64, copy=False)
