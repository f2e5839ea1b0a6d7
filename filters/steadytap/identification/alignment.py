"""The delay and the carrier offset between two recordings, before there is any model."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import fft

from steadytap.analysis.spectra import strongest_line
from steadytap.arrays import Complexes, Samples
from steadytap.identification.records import ENOUGH, Records, rotation, thinned, typical_rms
from steadytap.receiver.modem.pulses import windowed_sinc

# A line this many times above the rest of its spectrum ends the search; chance reaches about 30.
_CONVINCING = 100.0
_SIGNIFICANT = 25.0
_SINC_REACH = 24


class Alignment(NamedTuple):
    lag: int  # of the strongest path
    carrier_offset: float  # cycles a sample
    strength: float


def tamed(samples: Samples) -> Samples:
    """At about unit level, without DC, and with impulses cut down to the size of a peak."""
    few = samples[thinned(samples)]
    centred = samples - np.complex64(complex(np.median(few.real), np.median(few.imag)))
    centred *= np.float32(1 / (typical_rms(centred) or 1))
    centred /= np.maximum(np.abs(centred) / 2.5, 1)
    centred -= centred.mean()
    return centred


def _peak_lag(x: Samples, d: Samples) -> int:
    size = fft.next_fast_len(len(x) + len(d))
    spectrum = fft.fft(x, size)
    np.conjugate(spectrum, out=spectrum)
    spectrum *= fft.fft(d, size)
    peak = int(np.argmax(np.abs(fft.ifft(spectrum, overwrite_x=True))))
    return peak if peak < len(d) else peak - size


def _changes(samples: Samples, step: int) -> Samples:
    """What a carrier offset leaves alone but for a fixed turn: the power, or the change of phase."""
    product: Samples = samples[step:] * samples[: len(samples) - step].conj()
    product -= product.mean()
    return product


def _candidate_lags(x: Samples, d: Samples) -> Iterator[int]:
    yield _peak_lag(x, d)
    for step in (0, 1):
        if min(len(x), len(d)) > step:
            yield _peak_lag(_changes(x, step), _changes(d, step))


def _judge(records: Records, lag: int, carrier_offset: float | None) -> Alignment:
    rows = records.liveliest(records.overlap(lag, 1), lag, ENOUGH)
    if len(rows) < 8:
        return Alignment(lag, carrier_offset or 0.0, 0.0)
    product = tamed(records.d[rows.start : rows.stop]) * tamed(records.x[rows.start - lag : rows.stop - lag]).conj()
    products = (product * rotation(-(carrier_offset or 0), 0, len(product))).astype(np.complex128)
    steady, line = abs(products.mean()) ** 2, strongest_line(products)
    # Neighbouring products are alike in an oversampled signal, so chance is judged on groups of them.
    group = min(16, max(len(products) // 64, 1))
    rest = products * rotation(-line.frequency, 0, len(products)) - line.value
    means = rest[: len(rest) // group * group].reshape(-1, group).mean(axis=1)
    chance = float(np.mean(np.abs(means) ** 2)) / len(means) + 1e-12
    if carrier_offset is None and abs(line.value) ** 2 > max(1.05 * steady, steady + _SIGNIFICANT * chance):
        return Alignment(lag, line.frequency, abs(line.value) ** 2 / chance)
    return Alignment(lag, carrier_offset or 0.0, steady / chance)


def align_within(records: Records, carrier_offset: float | None, lags: range) -> Alignment:
    """The same, when the strongest path is known to be among `lags`."""
    near = lags[int(np.argmax(np.abs(cross_correlation(records, lags, carrier_offset or 0))))]
    best = _judge(records, near, carrier_offset)
    if best.strength > _CONVINCING:
        return best
    found = align(records, carrier_offset)
    return found if found.lag in lags and found.strength > best.strength else best


def align(records: Records, carrier_offset: float | None) -> Alignment:
    """Search the starts of the recordings first, and ever more of them until the match is convincing."""
    length, judged = ENOUGH, {}
    while True:
        x, d = tamed(records.x[:length]), tamed(records.d[:length])
        if carrier_offset:
            d *= rotation(-carrier_offset, 0, len(d))
        for lag in _candidate_lags(x, d):
            if lag not in judged:
                judged[lag] = _judge(records, lag, carrier_offset)
        best = max(judged.values(), key=lambda alignment: alignment.strength)
        if best.strength > _CONVINCING or length >= max(len(records.x), len(records.d)):
            # A steady match at a plain correlation's peak is the simpler story, unless another is far better.
            first = next(iter(judged.values()))
            return first if first.strength > best.strength / 2 else best
        length *= 8


def cross_correlation(records: Records, lags: range, carrier_offset: float) -> Complexes:
    """The mean of `d[n] conj(x[n - lag])` at each lag, with impulses cut down."""
    centre = (lags.start + lags.stop) // 2
    rows = records.liveliest(records.overlap(centre, 1), centre, ENOUGH)
    if not rows:
        return np.zeros(len(lags), np.complex128)
    d = tamed(records.d[rows.start : rows.stop]) * rotation(-carrier_offset, rows.start, len(rows))
    x = tamed(records.x[rows.start - centre : rows.stop - centre])
    size = fft.next_fast_len(len(x) + len(lags))
    correlation = fft.ifft(fft.fft(d, size) * fft.fft(x, size).conj())
    return np.asarray(correlation[np.array(lags) - centre] / len(x), np.complex128)


def strongest_path(records: Records, lags: range, carrier_offset: float) -> float:
    """The delay, between samples, at which the recordings are most alike."""
    wider = range(lags.start - _SINC_REACH - 1, lags.stop + _SINC_REACH + 1)
    correlation = cross_correlation(records, wider, carrier_offset)
    peak = _SINC_REACH + 1 + int(np.argmax(np.abs(correlation[_SINC_REACH + 1 : -_SINC_REACH - 1])))
    fine, near = 100, np.arange(-_SINC_REACH, _SINC_REACH + 1)
    offsets = np.arange(-8 * fine, 8 * fine) / fine
    between = np.abs(windowed_sinc(offsets[:, None] - near, _SINC_REACH + 1, 6.0) @ correlation[peak + near])
    best = 7 * fine + int(np.argmax(between[7 * fine : 9 * fine]))
    # Echoes a whole number of samples away pull the peak aside. Sampled at the true delay, they are fewest.
    clutter = between.reshape(-1, fine).sum(axis=0)
    shift = (int(np.argmin(clutter)) - best + fine // 2) % fine - fine // 2
    if clutter.min() < 0.9 * clutter[best % fine]:
        best += shift
    return float(wider[peak] + offsets[best])
