"""The two recordings, made safe to compute with."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from steadytap.adaptive.kernels.state import LARGEST, SMALLEST
from steadytap.arrays import Floats, Integers, Samples, as_samples
from steadytap.identification.settings import MAX_SAMPLES, IdentificationError, TooLargeError

# Levels and widths are judged on at most about this many samples.
ENOUGH = 1 << 16


def thinned(values: Samples | Floats) -> slice:
    # An odd stride cannot lock on to one phase of an oversampled signal.
    return slice(None, None, len(values) // ENOUGH | 1)


def typical_rms(values: Samples) -> float:
    """The rms without impulses, of the part that is not silent."""
    power = np.abs(values[thinned(values)]).astype(np.float64) ** 2
    if not (power > SMALLEST**2).any():
        power = np.abs(values).astype(np.float64) ** 2
    power = power[power > SMALLEST**2]
    return float(np.sqrt(power[power <= 12 * np.quantile(power, 0.9)].mean())) if len(power) else 0.0


def rotation(cycles_per_sample: float, first: int, count: int) -> Samples:
    """`exp(2 pi j f n)` for `count` samples from `first` on, without an exponential for each."""
    fine = np.exp(2j * np.pi * cycles_per_sample * np.arange(1024)).astype(np.complex64)
    coarse = np.exp(2j * np.pi * (cycles_per_sample * np.arange(first, first + count, 1024) % 1))
    return np.outer(coarse.astype(np.complex64), fine).ravel()[:count]


def without_invalid(samples: Samples) -> tuple[Samples, Integers]:
    """The samples with zeros for the invalid ones, and where those are."""
    invalid = np.flatnonzero(~((np.abs(samples.real) <= LARGEST) & (np.abs(samples.imag) <= LARGEST)))
    if len(invalid):
        samples = samples.copy()
        samples[invalid] = 0
    return samples, invalid


@dataclass(frozen=True)
class Records:
    x: Samples
    d: Samples
    invalid_x: Integers
    invalid_d: Integers
    x_rms: float

    @classmethod
    def of(cls, x: ArrayLike, d: ArrayLike) -> Self:
        cleaned = []
        for name, values in (("x", x), ("d", d)):
            samples = as_samples(values, name)
            if not len(samples):
                raise IdentificationError(f"{name} is empty")
            if len(samples) > MAX_SAMPLES:
                raise TooLargeError(f"{name} has {len(samples)} samples, and the limit is {MAX_SAMPLES}")
            cleaned.append(without_invalid(samples))
            if typical_rms(cleaned[-1][0]) == 0:
                raise IdentificationError(f"{name} has no signal: all its samples are zero or invalid")
        (inputs, invalid_x), (outputs, invalid_d) = cleaned
        return cls(inputs, outputs, invalid_x, invalid_d, typical_rms(inputs))

    def overlap(self, delay: int, span: int) -> range:
        """The samples of `d` for which `x` covers all `span` taps from `delay` on."""
        return range(max(delay + span - 1, 0), max(min(len(self.d), len(self.x) + delay), 0))

    def liveliest(self, rows: range, delay: int, count: int) -> range:
        """The `count` successive rows in which the input is most active."""
        if len(rows) <= count:
            return rows
        step = max(count // 8, 1)
        inputs = self.x[rows.start - delay : rows.stop - delay][: len(rows) // step * step].reshape(-1, step)
        activity = np.minimum(np.abs(inputs[:, :: step // 256 | 1]), self.x_rms).mean(axis=1)
        totals = np.convolve(activity, np.ones(count // step), "valid")
        start = rows.start + step * int(np.argmax(totals >= 0.9 * totals.max()))
        return range(start, min(start + count, rows.stop))
