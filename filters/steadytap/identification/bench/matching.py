"""The delay of each block of `d`, followed outwards from a stretch that is known to match."""

from typing import NamedTuple

import numpy as np
from scipy import fft

from steadytap.arrays import Complexes, Doubles, Flags, Samples
from steadytap.identification.records import excerpt
from steadytap.receiver.modem.pulses import windowed_sinc

# A block is long enough for a match to stand this many times above chance.
_MARGIN = 100.0
_SHORTEST_BLOCK, _LONGEST_BLOCK = 256, 1 << 14
# Lags this far either way are tried for every block, and the peak is found to this part of a sample.
_NEAR, _FINE = 10, 16
_OFFSETS = np.arange(-6 * _FINE, 6 * _FINE + 1) / _FINE
_BETWEEN = windowed_sinc(_OFFSETS[:, None] - np.arange(-_NEAR, _NEAR + 1), 5, 3.0).astype(np.complex64)


class Matches(NamedTuple):
    """One entry for each block of `d`."""

    size: int
    lags: Doubles  # NaN without a match
    correlations: Complexes
    active: Flags  # the template has signal there
    unrelated: Flags  # `d` has no trace of the template in it


def _energy(samples: Samples) -> float:
    return float(np.vdot(samples, samples).real) + 1e-20


class Matcher:
    """`template` is what a rough model makes of `x`, so that multipath gives one peak. Both signals are tamed."""

    def __init__(self, template: Samples, d: Samples, lag: int, anchor: range) -> None:
        self._template, self._d, self._lag, self._anchor = template, d, lag, anchor
        expected, heard = excerpt(template, anchor.start - lag, anchor.stop - lag), d[anchor.start : anchor.stop]
        self._coherence = abs(complex(np.vdot(expected, heard))) ** 2 / _energy(expected) / _energy(heard)
        self._active = 0.25 * _energy(expected) / len(anchor)
        likeness = np.abs(fft.ifft(np.abs(fft.fft(expected, 2 * len(expected))) ** 2)[:128]) / _energy(expected)
        # How many samples make one independent one.
        self._redundancy = max(2 * float(np.sum(likeness.astype(np.float64) ** 2)) - 1, 1.0)
        needed = _MARGIN * self._redundancy / (self._coherence + 1e-9)
        self.size = int(max(needed, _SHORTEST_BLOCK, min(len(d) // 256, 2048)))

    @property
    def can_follow(self) -> bool:
        return self.size <= min(_LONGEST_BLOCK, min(len(self._d), len(self._template)) // 5)

    def follow(self) -> Matches:
        count = len(self._d) // self.size
        found = Matches(
            self.size, np.full(count, np.nan), np.zeros(count, np.complex128), *np.zeros((2, count), np.bool_)
        )
        middle = min((self._anchor.start + self._anchor.stop) // 2 // self.size, count - 1)
        for blocks in (range(middle, count), range(middle - 1, -1, -1)):
            lag, misses = self._lag, 0
            for block in blocks:
                if not self._try(found, block, lag):
                    # Beyond the ends of x, another match would only be a test signal that repeats.
                    if not 0 <= block * self.size - lag <= len(self._template) - self.size:
                        continue
                    misses += 1
                    # As on a ruler, the longer searches are rarer, so that a long disturbance costs little.
                    if not self._search(found, block, lag, 32 * self.size * (misses & -misses), everywhere=misses == 2):
                        continue
                    # The blocks that were passed over may match at the new lag.
                    for earlier in range(block - blocks.step, block - blocks.step * misses, -blocks.step):
                        if not self._try(found, earlier, round(found.lags[earlier + blocks.step])):
                            break
                lag, misses = round(found.lags[block]), 0
        return found

    def _try(self, found: Matches, block: int, lag: int) -> bool:
        start, size = block * self.size, self.size
        heard, near = (
            self._d[start : start + size],
            excerpt(self._template, start - lag - _NEAR, start - lag + size + _NEAR),
        )
        expected = _energy(near)
        if expected < 0.1 * self._active * size:
            return False
        correlations = _BETWEEN @ np.correlate(near, heard)
        peak = int(np.abs(correlations).argmax())
        coherence = abs(complex(correlations[peak])) ** 2 / expected / _energy(heard)
        faint = coherence < min(12 * self._redundancy / size, self._coherence / 8)
        found.active[block] = expected > self._active * size
        found.unrelated[block] = faint and found.active[block]
        if coherence < self._coherence / 3 or peak in (0, len(correlations) - 1):
            return False
        found.lags[block], found.correlations[block] = lag - _OFFSETS[peak], correlations[peak].conjugate()
        return True

    def _search(self, found: Matches, block: int, lag: int, reach: int, *, everywhere: bool) -> bool:
        """Take the nearest good match, since a test signal may repeat."""
        start, size = block * self.size, self.size
        reach = max(reach, 1 << 20) if everywhere else reach
        first, stop = max(start - lag - reach, 0), min(start - lag + reach + size, len(self._template))
        if stop - first < size:
            return False
        heard, near, length = self._d[start : start + size], self._template[first:stop], fft.next_fast_len(stop - first)
        powers = np.abs(fft.ifft(fft.fft(near, length) * fft.fft(heard, length).conj())[: len(near) - size + 1]) ** 2
        if powers.max() < self._coherence / 3 * self._active * size * _energy(heard):
            return False
        lags = start - first - np.flatnonzero(powers >= 0.8 * powers.max())
        unrelated = found.unrelated[block]
        matched = self._try(found, block, int(lags[np.abs(lags - lag).argmin()]))
        found.unrelated[block] = unrelated and not matched
        return matched
