"""Finding the delay between two streams, by their cross-correlation with both spectra made flat."""

from typing import NamedTuple

import numpy as np
from scipy import fft
from scipy.ndimage import uniform_filter1d

from steadytap.arrays import Doubles, Samples
from steadytap.compiler.blas import single_threaded

# A lag counts if its power is this many times the median over all lags. Chance gives that to one lag of real signals
# in a hundred million.
_SIGNIFICANT = 72.0
# Below this, the signals are also compared in a way that a carrier offset does not spoil.
_BEYOND_DOUBT = 500.0
# Lags below this many times the median, or this share of the peak, are left out of the response.
_FLOOR, _FAINT = 30.0, 1e-3
# The spectra are smoothed over this many bins, and flattened only down to _DEEPEST of their mean.
_SMOOTHING, _DEEPEST = 17, 0.03
_ROWS, _MOST_COLUMNS = 2048, 96


class Response(NamedTuple):
    """The power of the response at each lag from `-reach` to `reach`; zero where there is none."""

    power: Doubles
    reach: int

    @property
    def peak(self) -> int:
        return int(self.power.argmax()) - self.reach

    def covered(self, taps: int) -> Doubles:
        """The share of the power that these taps would cover, for each delay from `-reach` on."""
        sums = np.cumsum(np.r_[0, self.power, np.zeros(taps - 1)])
        shares: Doubles = (sums[taps:] - sums[:-taps]) / sums[-1]
        return shares


def _tamed(signal: Samples) -> Samples:
    """Without invalid values, and with impulses cut down to the signal's size."""
    size = np.nan_to_num(np.abs(signal.astype(np.complex128)), nan=np.inf)
    heard = size[(size > 0) & (size < 1e15)]
    limit = 2 * np.quantile(heard, 0.9) if len(heard) else 1.0
    tamed: Samples = (np.where(size < 1e15, signal, 0) / np.maximum(size, limit)).astype(np.complex64)
    return tamed


def _flattened(signal: Samples, size: int) -> Samples:
    """The spectrum of a signal that is faded in and out, so that its ends look like no event."""
    ramp = np.minimum(np.arange(1, len(signal) + 1), np.arange(len(signal), 0, -1)) / max(len(signal) // 16, 1)
    spectrum = fft.fft(_tamed(signal) * (np.sin(np.pi / 2 * np.minimum(ramp, 1)) ** 2).astype(np.float32), size)
    power = uniform_filter1d(np.abs(spectrum).astype(np.float64) ** 2, _SMOOTHING, mode="wrap").clip(0)
    flat: Samples = (spectrum / np.sqrt(power + _DEEPEST * power.mean() + 1e-30)).astype(np.complex64)
    return flat


def _lags(early: Samples, late: Samples, reach: int) -> Doubles:
    """How much `late` is like each column of `early`, 0 to `reach` samples before. They end at the same sample."""
    size = fft.next_fast_len(len(early) + reach)
    power = np.zeros(reach + 1)
    for column in late.T:
        latest = _flattened(column, size)
        for other in early.T:
            correlation = fft.ifft(latest * _flattened(other, size).conj())
            power += np.abs(correlation[np.arange(reach + 1) + len(late) - len(early)]) ** 2
    # Where the stream has only just begun, far lags have too little overlap to say what chance gives.
    overlapping = power[: max(len(early) - len(late) // 2, 64)]
    return power / (np.median(overlapping) + 1e-30)


def _changes(signal: Samples) -> Samples:
    """Each sample times the conjugate of the one before, in which a carrier offset is only a constant phase."""
    tamed = _tamed(signal)
    products = tamed[1:] * tamed[:-1].conj()
    changes: Samples = products - products.mean(axis=0)
    return changes


def _both_ways(x: Samples, d: Samples, reach: int, latest: int) -> Doubles:
    before, after = (_lags(early, late[-latest:], reach) for early, late in ((d, x), (x, d)))
    return np.concatenate([before[:0:-1], after])


def find_response(x: Samples, d: Samples, reach: int, latest: int) -> Response | None:
    """From the `latest` samples of each stream and what came before them in the other. `x` has columns."""
    x, d = x[-latest - reach :], d[-latest - reach :, None]
    power = _both_ways(x, d, reach, latest)
    if power.max() < _BEYOND_DOUBT:
        power = max(power, _both_ways(_changes(x), _changes(d), reach, latest), key=np.max)
    if not power.max() > _SIGNIFICANT:
        return None
    return Response(np.where(power > max(_FLOOR, _FAINT * power.max()), power, 0), reach)


@single_threaded()
def residual(x: Samples, d: Samples, delay: int, taps: int) -> float:
    """What a least-squares fit at this delay, which is not positive, leaves of the latest samples of `d`."""
    taps = min(taps, max(_MOST_COLUMNS // x.shape[1], 1))
    x, d = (np.where(np.abs(signal) < 1e15, signal, 0) for signal in (x, d))
    rows = np.arange(max(len(d) - _ROWS, taps, -delay), len(d))
    features = x[rows[:, None] - np.arange(taps)].reshape(len(rows), taps * x.shape[1]).astype(np.complex128)
    errors = d[rows + delay] - features @ np.linalg.lstsq(features, d[rows + delay], rcond=1e-6)[0]
    return float(np.mean(np.abs(errors) ** 2)) if len(rows) else 0.0
