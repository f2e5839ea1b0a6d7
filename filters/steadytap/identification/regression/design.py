"""The regression matrix of a model, which is never built: its rows are windows of one line of features."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from steadytap.adaptive.core import feature_channels
from steadytap.arrays import Complexes, Doubles, Integers, Samples
from steadytap.compiler.simd import DOUBLE_LANES
from steadytap.config import FilterConfig
from steadytap.config.terms import count_channels
from steadytap.identification.kernels.passes import convolve, correlate
from steadytap.identification.records import excerpt

# Features are computed about this many at a time, and kept between passes up to the second number.
_PIECE_FEATURES = 1 << 17
_KEPT_FEATURES = 1 << 22


def span_of(shape: FilterConfig) -> int:
    """How many inputs one output depends on."""
    return shape.taps + (shape.cross_lags if shape.cross_degree else 0)


class Design:
    """Row `n` holds the features of `x[n - delay - k]`, oldest tap first. `x` has a column for each input.

    It is zero outside its record. The rows are those of `ranges`, one range after another.
    """

    def __init__(self, shape: FilterConfig, x: Samples, delay: int, ranges: Sequence[range]) -> None:
        self.shape, self._x, self._delay = shape, x, delay
        self.channels = count_channels(shape) * shape.inputs
        self._one_input = shape.model_copy(update={"inputs": 1})
        self.size, self.rows = shape.taps * self.channels, sum(map(len, ranges))
        step = max(_PIECE_FEATURES // self.channels, 4 * shape.taps)
        self._pieces = [rows[start : start + step] for rows in ranges for start in range(0, len(rows), step)]
        self._lines: dict[range, Doubles] = {}
        self._padded = self.size + -self.size % DOUBLE_LANES

    def _line(self, rows: range) -> Doubles:
        if rows in self._lines:
            return self._lines[rows]
        first, stop = rows.start - self._delay - span_of(self.shape) + 1, rows.stop - self._delay
        each = [feature_channels(self._one_input, column) for column in excerpt(self._x, first, stop).T]
        features = (np.hstack(each) if len(each) > 1 else each[0])[span_of(self.shape) - self.shape.taps :].ravel()
        line = np.zeros((2, len(features) + DOUBLE_LANES))
        line[0, : len(features)], line[1, : len(features)] = features.real, features.imag
        if self.rows * self.channels <= _KEPT_FEATURES:
            self._lines[rows] = line
        return line

    def _parts(self) -> Iterator[tuple[slice, Doubles]]:
        bounds = np.cumsum([0, *map(len, self._pieces)])
        for rows, (start, stop) in zip(self._pieces, pairwise(bounds), strict=True):
            yield slice(start, stop), self._line(rows)

    def _features(self, line: Doubles) -> Complexes:
        features: Complexes = line[0, :-DOUBLE_LANES] + 1j * line[1, :-DOUBLE_LANES]
        return features

    def predict(self, weights: Complexes) -> Samples:
        """`X w`"""
        parts, out = np.zeros((2, self._padded)), np.empty(self.rows, np.complex64)
        parts[:, : self.size] = weights.real, weights.imag
        for rows, line in self._parts():
            convolve(line, self.channels, parts, out[rows])
        return out

    def project(self, values: Samples) -> Complexes:
        """`X^H values`"""
        sums = np.zeros((2, self._padded))
        for rows, line in self._parts():
            correlate(line, self.channels, values[rows], sums)
        projection: Complexes = sums[0, : self.size] + 1j * sums[1, : self.size]
        return projection

    def gram(self) -> Complexes:
        """`X^H X`, in `taps` times fewer steps than the product.

        Moving down a diagonal of blocks shifts all rows by one sample, which only changes the ends of the sum.
        """
        taps, channels = self.shape.taps, self.channels
        first_row, ends = np.zeros((taps, channels, channels), np.complex128), []
        for rows, line in self._parts():
            features, count = self._features(line).reshape(-1, channels), rows.stop - rows.start
            oldest = np.ascontiguousarray(features[:count].conj().T)
            for tap in range(taps):
                first_row[tap] += oldest @ features[tap : tap + count]
            ends.append((features[count:].ravel().copy(), features[: taps - 1].ravel().copy()))
        gained, lost = (np.array(end) for end in zip(*ends, strict=True))
        gram = np.zeros((self.size, self.size), np.complex128)
        gram[:channels] = np.hstack(list(first_row))
        gram[channels:, :channels] = gram[:channels, channels:].conj().T
        gram[channels:, channels:] = gained.conj().T @ gained - lost.conj().T @ lost
        for start in range(channels, self.size, channels):
            gram[start : start + channels, channels:] += gram[start - channels : start, :-channels]
        return gram

    def gram_of(self, chosen: Integers, weights: Doubles) -> Complexes:
        """`X^H diag(weights) X` over a few rows, given in rising order."""
        gram = np.zeros((self.size, self.size), np.complex128)
        for rows, line in self._parts():
            first, stop = np.searchsorted(chosen, [rows.start, rows.stop])
            windows = sliding_window_view(self._features(line), self.size)[:: self.channels]
            for start in range(first, stop, 2048):
                picked = slice(start, min(start + 2048, stop))
                matrix = windows[chosen[picked] - rows.start]
                gram += (matrix.conj().T * weights[picked]) @ matrix
        return gram
