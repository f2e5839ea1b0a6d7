"""The drive for which an amplifier's model gives a wanted output, and a predistorter that makes that drive."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy import fft
from scipy.linalg import cho_factor, cho_solve

from steadytap.arrays import Complexes, Samples, limited
from steadytap.config import FilterConfig
from steadytap.identification.model import Model
from steadytap.identification.predistortion.amplifier import Amplifier
from steadytap.identification.regression.design import Design
from steadytap.identification.regression.spread import powers

_BINS = 128
# More steps would chase the errors that a weak or uncertain gain leaves, with ever more drive.
_STEPS, _STEP, _WEAK_GAIN = 4, 0.8, 0.1
# (order, cross_degree, cross_lags), from the smallest. A larger one must leave this share of the error.
_SIZES, _BETTER = ((2, 0, 1), (6, 0, 1), (4, 3, 2), (6, 5, 2)), 0.9
_MOST_TAPS, _RIDGE = 48, 1e-8


def mean_power(samples: Samples) -> float:
    return float(powers(samples).mean(dtype=np.float64))


class Inversion:
    def __init__(self, amplifier: Amplifier, signal: Samples, peak_drive: float, on_pass: Callable[[], None]) -> None:
        self._amplifier, self._signal, self._peak_drive, self._on_pass = amplifier, signal, peak_drive, on_pass
        self._signal_peak = float(np.abs(signal).max())

    @cached_property
    def _equalizer(self) -> Complexes:
        """Undoes the gain that a small change of the drive meets at each frequency."""
        signal = limited(self._signal[: len(self._signal) // _BINS * _BINS], 0.9 * self._amplifier.peak)
        turns = np.random.default_rng(0).random(len(signal))
        probe = (0.01 * self._amplifier.peak * np.exp(2j * np.pi * turns)).astype(np.complex64)
        change = self._amplifier(signal + probe) - self._amplifier(signal)
        sent, heard = (fft.fft(values.reshape(-1, _BINS) * np.hanning(_BINS)) for values in (probe, change))
        gain = (heard * sent.conj()).sum(axis=0) / (np.abs(sent) ** 2).sum(axis=0)
        return np.asarray(fft.fftshift(fft.ifft(gain.conj() / (np.abs(gain) ** 2 + _WEAK_GAIN))), np.complex128)

    @cached_property
    def linear_gain(self) -> float:
        """The largest gain at which the signal's peaks can still be reached."""
        drive = limited(self._signal * np.float32(1.5 * self._peak_drive / self._signal_peak), self._peak_drive)
        reached = np.abs(self._amplifier(drive))[np.abs(drive) > 0.999 * self._peak_drive]
        return float(np.quantile(reached, 0.1)) / self._signal_peak

    def _drive_for(self, wanted: Samples) -> Samples:
        drive = limited(wanted, self._peak_drive)
        for _ in range(_STEPS):
            self._on_pass()
            change = np.convolve(wanted - self._amplifier(drive), self._equalizer)[_BINS // 2 :][: len(drive)]
            drive = limited(drive + (_STEP * change).astype(np.complex64), self._peak_drive)
        return drive

    def predistorter(self, gain: float, like: Model | None = None) -> tuple[Model, Samples]:
        """For this gain, with the amplifier's output. It is the smallest that does well, or has the size of `like`."""
        wanted, count = self._signal * np.float32(gain), len(self._signal)
        drive, amplifier = self._drive_for(wanted), self._amplifier
        before = min(max(-amplifier.delay, 4), _MOST_TAPS // 4)
        taps = min(before + amplifier.delay + amplifier.shape.taps + 4, _MOST_TAPS)
        common = {"features": "polynomial", "taps": taps, "conjugate": amplifier.shape.conjugate, "frozen": True}
        shapes = [
            FilterConfig(order=order, cross_degree=degree, cross_lags=lags, input_scale=self._signal_peak, **common)
            for order, degree, lags in _SIZES
        ]
        shapes = [like.config] if like else shapes[:1] + [s for s in shapes[1:] if s.weight_count < count / 20]
        fitted = []
        for shape in shapes:
            self._on_pass()
            design = Design(shape, self._signal[:, None], -before, [range(count)])
            gram = design.gram() + _RIDGE * count * np.eye(design.size)
            # Like the amplifier's model, it stays a flat gain where the signal says nothing.
            weights = cho_solve(cho_factor(gram), design.project(drive - wanted)).reshape(taps, -1)[::-1].copy()
            weights[before, 0] += gain * self._signal_peak
            model = Model(
                shape,
                -before,
                weights,
                0j,
                0.0,
                self._signal_peak,
                input_limit=self._signal_peak,
                output_limit=self._peak_drive,
            )
            output = amplifier(model.predict(self._signal))
            fitted.append((mean_power((output - wanted)[taps:-taps]), model, output))
        least = min(error for error, _, _ in fitted)
        return next((model, output) for error, model, output in fitted if error * _BETTER <= least)
