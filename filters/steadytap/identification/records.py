"""The two recordings, made safe to compute with."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from steadytap.adaptive.kernels.state import LARGEST, SMALLEST
from steadytap.arrays import Flags, Floats, Integers, Samples, as_inputs, as_samples
from steadytap.identification.settings import MAX_SAMPLES, IdentificationError, TooLargeError

# Levels and widths are judged on at most about this many samples.
ENOUGH = 1 << 16
#: Activity is judged on blocks of this many samples.
BLOCK = 64
# A block is idle when it is 30 dB below the working level.
_IDLE = 10 ** (-30 / 20)


def thinned(values: Samples | Floats) -> slice:
    # An odd stride cannot lock on to one phase of an oversampled signal.
    return slice(None, None, len(values) // ENOUGH | 1)


def magnitudes(samples: Samples) -> Floats:
    """Of each sample, or of the largest of its columns."""
    sizes: Floats = np.abs(samples)
    return sizes if sizes.ndim == 1 else sizes[:, 0] if sizes.shape[1] == 1 else sizes.max(axis=1)


def active_blocks(sizes: Floats) -> Flags:
    """Which whole blocks hold signal. The working level is that of most of the energy, however short it lasts."""
    blocks = sizes[: len(sizes) // BLOCK * BLOCK].reshape(-1, BLOCK)
    if not len(blocks):
        return np.zeros(0, np.bool_)
    # A median is not raised by impulses.
    levels = np.sort(np.sort(blocks[:, ::7], axis=1)[:, 5]).astype(np.float64)
    energy = np.cumsum(levels**2)
    working = min(levels[np.searchsorted(energy, energy[-1] / 2)], levels[-min(4, len(levels))])
    active: Flags = blocks.mean(axis=1) > _IDLE * working
    return active


def typical_rms(values: Samples) -> float:
    """The rms without impulses, of the part that is not idle."""
    sizes = magnitudes(values)
    active = active_blocks(sizes)
    if active.any() and not active.all():
        sizes = sizes[: len(active) * BLOCK].reshape(-1, BLOCK)[active].ravel()
    few = sizes[thinned(sizes)]
    power = (few if (few > SMALLEST).any() else sizes).astype(np.float64) ** 2
    power = power[power > SMALLEST**2]
    return float(np.sqrt(power[power <= 12 * np.quantile(power, 0.9)].mean())) if len(power) else 0.0


def runs(flags: Flags) -> list[range]:
    """The stretches in which `flags` holds."""
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False)).tolist()
    return list(map(range, edges[::2], edges[1::2]))


def excerpt(samples: Samples, start: int, stop: int) -> Samples:
    """`samples[start:stop]`, with zeros for what lies outside."""
    if 0 <= start <= stop <= len(samples):
        return samples[start:stop]
    padded, known = np.zeros((stop - start, *samples.shape[1:]), np.complex64), samples[max(start, 0) : max(stop, 0)]
    padded[max(-start, 0) :][: len(known)] = known
    return padded


def rotation(cycles_per_sample: float, first: int, count: int) -> Samples:
    """`exp(2 pi j f n)` for `count` samples from `first` on, without an exponential for each."""
    fine = np.exp(2j * np.pi * cycles_per_sample * np.arange(1024)).astype(np.complex64)
    coarse = np.exp(2j * np.pi * (cycles_per_sample * np.arange(first, first + count, 1024) % 1))
    return np.outer(coarse.astype(np.complex64), fine).ravel()[:count]


def without_invalid(samples: Samples) -> tuple[Samples, Integers]:
    """The samples with zeros for the invalid ones, and where those are."""
    valid = (np.abs(samples.real) <= LARGEST) & (np.abs(samples.imag) <= LARGEST)
    if valid.all():
        return samples, np.zeros(0, np.int64)
    return np.where(valid, samples, np.complex64(0)), np.flatnonzero(~valid.reshape(len(samples), -1).all(axis=1))


def as_columns(x: ArrayLike, inputs: int) -> Samples:
    return as_inputs(x, inputs).reshape(-1, inputs)


@dataclass(frozen=True)
class Records:
    #: `[sample, input]`
    x: Samples
    d: Samples
    invalid_x: Integers
    invalid_d: Integers
    x_rms: float
    #: What `d` has been multiplied by to stop its phase from turning, and so what has become of a DC term of one.
    derotation: Samples | None = None

    @classmethod
    def of(cls, x: ArrayLike, d: ArrayLike, inputs: int = 1) -> Self:
        cleaned, levels = [], []
        for name, samples in (("x", as_columns(x, inputs)), ("d", as_samples(d, "d"))):
            if not len(samples):
                raise IdentificationError(f"{name} is empty")
            if samples.size > MAX_SAMPLES:
                raise TooLargeError(f"{name} has {samples.size} samples, and the limit is {MAX_SAMPLES}")
            cleaned.append(without_invalid(samples))
            levels.append(typical_rms(cleaned[-1][0]))
            if levels[-1] == 0:
                raise IdentificationError(f"{name} has no signal: all its samples are zero or invalid")
        (columns, invalid_x), (outputs, invalid_d) = cleaned
        return cls(columns, outputs, invalid_x, invalid_d, levels[0])

    @property
    def is_real(self) -> bool:
        return not (self.d.imag.any() or self.x.imag.any())

    def overlap(self, delay: int, span: int) -> range:
        """The samples of `d` for which `x` covers all `span` taps from `delay` on."""
        return range(max(delay + span - 1, 0), max(min(len(self.d), len(self.x) + delay), 0))

    def liveliest(self, rows: range, delay: int, count: int) -> range:
        """The `count` successive rows in which the input is most active."""
        if len(rows) <= count:
            return rows
        step = max(count // 8, 1)
        starts = np.arange(rows.start, rows.stop - step + 1, step) - delay
        picked = starts[:, None] + np.arange(0, step, step // 256 | 1)
        activity = np.minimum(magnitudes(self.x[picked.ravel()]), self.x_rms).reshape(picked.shape).mean(axis=1)
        totals = np.convolve(activity, np.ones(count // step), "valid")
        start = rows.start + step * int(np.argmax(totals >= 0.9 * totals.max()))
        return range(start, min(start + count, rows.stop))
