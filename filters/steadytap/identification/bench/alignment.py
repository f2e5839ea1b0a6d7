"""One stretch in which the recordings match, with its delay and carrier offset, before there is any model."""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import fft

from steadytap.analysis.spectra import strongest_line
from steadytap.arrays import Complexes, Doubles, Samples
from steadytap.identification.records import (
    BLOCK,
    ENOUGH,
    Records,
    active_blocks,
    excerpt,
    rotation,
    thinned,
    typical_rms,
)
from steadytap.receiver.modem.pulses import windowed_sinc

# A line this many times above the rest of its spectrum ends the search; chance reaches about 30.
CONVINCING = 100.0
_SIGNIFICANT = 25.0
_SINC_REACH = 24
_LEVEL_BLOCK, _ANCHOR = 256, 4096


class Alignment(NamedTuple):
    lag: int  # of the strongest path
    carrier_offset: float  # cycles a sample, once `d` is no longer mirrored
    strength: float = 0.0
    rows: range = range(0)  # of `d`, where the match is best
    mirrored: bool = False
    coherence: float = 0.0


def tamed(samples: Samples, floor: float = 0.0) -> Samples:
    """Without DC, with impulses cut down to the size of a peak, and at unit level wherever it is above `floor`.

    A loud disturbance then counts for no more than the signal.
    """
    few = samples[:: len(samples) // 4096 | 1]
    centred = np.zeros(-(-len(samples) // _LEVEL_BLOCK) * _LEVEL_BLOCK, np.complex64)
    np.subtract(samples, np.complex64(complex(np.median(few.real), np.median(few.imag))), out=centred[: len(samples)])
    blocks = centred.reshape(-1, _LEVEL_BLOCK)
    sizes = np.abs(blocks)
    counts = np.minimum(len(samples) - _LEVEL_BLOCK * np.arange(len(blocks)), _LEVEL_BLOCK).astype(np.float32)[:, None]
    rough = sizes.sum(axis=1, keepdims=True) / counts
    levels = np.minimum(sizes, 3 * rough).sum(axis=1, keepdims=True) / counts
    sizes *= np.float32(1 / 2.8)
    blocks *= np.reciprocal(np.maximum(sizes, np.maximum(levels, np.float32(floor + 1e-30)), out=sizes), out=sizes)
    centred = centred[: len(samples)]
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


def _best_stretch(products: Samples, most: int) -> range:
    """Where the products have the strongest line."""
    size = min(max(len(products) // 4, 256), most, len(products))
    stretches = products[: len(products) // size * size].reshape(-1, size)
    start = size * int(np.abs(fft.fft(stretches, 2 * size)).max(axis=1).argmax())
    return range(start, start + size)


def _judge(x: Samples, d: Samples, lag: int, carrier_offset: float | None) -> Alignment:
    """For tamed recordings, with a given carrier offset taken out."""
    first, stop = max(lag, 0), min(len(d), len(x) + lag)
    if stop - first < 8:
        return Alignment(lag, carrier_offset or 0.0)
    product = d[first:stop] * x[first - lag : stop - lag].conj()
    best = _best_stretch(product, _ANCHOR)
    start = max(min(best.start - ENOUGH // 2, len(product) - ENOUGH), 0)
    products = product[start : start + ENOUGH].astype(np.complex128)
    steady, line = abs(products.mean()) ** 2, strongest_line(products)
    # Neighbouring products are alike in an oversampled signal, so chance is judged on groups of them.
    group = min(16, max(len(products) // 64, 1))
    rest = products * rotation(-line.frequency, 0, len(products)) - line.value
    means = rest[: len(rest) // group * group].reshape(-1, group).mean(axis=1)
    chance = float(np.mean(np.abs(means) ** 2)) / len(means) + 1e-12
    turns = carrier_offset is None and abs(line.value) ** 2 > max(1.05 * steady, steady + _SIGNIFICANT * chance)
    offset, power = (line.frequency, abs(line.value) ** 2) if turns else (carrier_offset or 0.0, steady)
    rows = range(first + best.start, first + best.stop)
    return Alignment(lag, offset, power / chance, rows, coherence=power / (np.mean(np.abs(products)) ** 2 + 1e-30))


def _match(x: Samples, d: Samples, carrier_offset: float | None, lags: range | None) -> Alignment:
    if carrier_offset:
        d = d * rotation(-carrier_offset, 0, len(d))
    judged: dict[int, Alignment] = {}
    if lags:
        near = lags[int(np.argmax(np.abs(_correlation(x, d, lags))))]
        judged[near] = _judge(x, d, near, carrier_offset)
    for lag in _candidate_lags(x, d):
        if lag not in judged and (not lags or lag in lags):
            judged[lag] = _judge(x, d, lag, carrier_offset)
        if any(found.strength > CONVINCING and found.coherence > 0.5 for found in judged.values()):
            break
    # A match at a plain correlation's peak is the simpler story, unless another is far better.
    first, best = next(iter(judged.values())), max(judged.values(), key=lambda alignment: alignment.strength)
    return first if first.strength > best.strength / 2 else best


def _first_active(samples: Samples) -> int:
    active = active_blocks(np.abs(samples))
    return BLOCK * int(active.argmax()) if active.any() else 0


def _align_input(x: Samples, d: Samples, carrier_offset: float | None, lags: range | None, mirror: bool) -> Alignment:
    """Search where the signals start first, and ever more of the recordings until the match is convincing."""
    length, floor, x_start = ENOUGH, typical_rms(x) / 4, _first_active(x)
    d_start = x_start + lags.start if lags else _first_active(d)
    while True:
        x_first, d_first = (max(start - length // 8, 0) for start in (x_start, min(d_start, len(d) - 1)))
        inputs, outputs = tamed(x[x_first : x_first + length], floor), tamed(d[d_first : d_first + length])
        shift = d_first - x_first
        among = range(lags.start - shift, lags.stop - shift) if lags else None
        best = _match(inputs, outputs, carrier_offset, among)
        if mirror and best.coherence < 0.7:
            other = _match(inputs, outputs.conj(), carrier_offset, among)
            if other.strength > max(2 * best.strength, CONVINCING / 2):
                best = other._replace(mirrored=True)
        if best.strength > CONVINCING or (len(inputs), len(outputs)) == (len(x), len(d)):
            return best._replace(lag=best.lag + shift, rows=range(best.rows.start + d_first, best.rows.stop + d_first))
        length *= 8


def align(records: Records, carrier_offset: float | None, lags: range | None, *, mirror: bool) -> Alignment:
    """By the input that matches best. The strongest path is among `lags`, if they are given."""
    mirror = mirror and bool(records.x.imag.any() and records.d.imag.any())
    found = (_align_input(x, records.d, carrier_offset, lags, mirror) for x in records.x.T)
    return max(found, key=lambda alignment: alignment.strength)


def _correlation(x: Samples, d: Samples, lags: range) -> Complexes:
    """The sum of `d[n] conj(x[n - lag])` at each lag."""
    size = fft.next_fast_len(len(d) + len(lags))
    near = excerpt(x, -lags[-1], len(d) - lags.start)
    return np.asarray(fft.ifft(fft.fft(near, size) * fft.fft(d, size).conj())[: len(lags)][::-1].conj(), np.complex128)


def strongest_path(records: Records, lags: range) -> tuple[float, int]:
    """The delay, between samples, at which the recordings are most alike; and the input that has it."""
    centre = (lags.start + lags.stop) // 2
    rows = records.liveliest(records.overlap(centre, 1), centre, ENOUGH)
    wider = range(lags.start - _SINC_REACH - 1, lags.stop + _SINC_REACH + 1)
    d, around = tamed(records.d[rows.start : rows.stop]), range(wider.start - centre, wider.stop - centre)
    inputs = records.x[rows.start - centre : rows.stop - centre].T
    correlations = np.array([_correlation(tamed(x, typical_rms(x[thinned(x)]) / 4), d, around) for x in inputs])
    inner = np.abs(correlations[:, _SINC_REACH + 1 : -_SINC_REACH - 1])
    column, place = divmod(int(inner.argmax()), len(lags))
    peak = _SINC_REACH + 1 + place
    fine, near = 100, np.arange(-_SINC_REACH, _SINC_REACH + 1)
    offsets = np.arange(-8 * fine, 8 * fine) / fine
    between = np.abs(_between_samples() @ correlations[column, peak + near])
    best = 7 * fine + int(np.argmax(between[7 * fine : 9 * fine]))
    # Echoes a whole number of samples away pull the peak aside. Sampled at the true delay, they are fewest.
    clutter = between.reshape(-1, fine).sum(axis=0)
    shift = (int(np.argmin(clutter)) - best + fine // 2) % fine - fine // 2
    if clutter.min() < 0.9 * clutter[best % fine]:
        best += shift
    return float(wider[peak] + offsets[best]), column


@cache
def _between_samples() -> Doubles:
    times = np.arange(-800, 800)[:, None] / 100 - np.arange(-_SINC_REACH, _SINC_REACH + 1)
    return windowed_sinc(times, _SINC_REACH + 1, 6.0)
