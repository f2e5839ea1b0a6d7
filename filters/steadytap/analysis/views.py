"""What an engineer looks at, as small arrays. The live page and the reports draw the same views."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from steadytap.analysis.spectra import power_spectrum
from steadytap.arrays import Complexes, Doubles, Samples, Scalar
from steadytap.config import FilterConfig
from steadytap.output import REJECTED_WIDTHS, Output

_BINS, _POINTS = 256, 400
_SPECTRUM_SAMPLES = 16 * _BINS


def _db(power: ArrayLike) -> Doubles:
    return np.round(10 * np.log10(np.asarray(power, np.float64) + 1e-40), 1)


def _finite(samples: Samples) -> Samples:
    return np.where(np.maximum(np.abs(samples.real), np.abs(samples.imag)) < 1e16, samples, 0).astype(np.complex64)


def _columns(array: NDArray[Scalar]) -> NDArray[Scalar]:
    """A row for each input."""
    return np.atleast_2d(array.T)


def spectrum_view(samples: Samples, sample_rate: float | None) -> dict[str, Any]:
    """Power in dB, from the lowest frequency to the highest. Without a rate, in cycles a sample. Columns add up."""
    return _curve(np.sum([power_spectrum(_finite(signal), _BINS) for signal in _columns(samples)], axis=0), sample_rate)


def response_view(response: Complexes, rate: float | None) -> dict[str, Any]:
    """The power gains of several inputs add up."""
    bins = _BINS * -(-len(response) // _BINS)
    return _curve(np.sum(np.abs(np.fft.fft(_columns(response), bins)[:, :: bins // _BINS]) ** 2, axis=0), rate)


def _curve(power: Doubles, rate: float | None) -> dict[str, Any]:
    return {"span": rate or 1.0, "unit": "Hz" if rate else "cycles/sample", "db": np.fft.fftshift(_db(power))}


def error_view(output: Output, correntropy: bool) -> dict[str, Any]:
    """The typical error and the kernel width of a stretch, and the largest errors that the kernel rejected."""
    sizes, widths = np.abs(output.error.astype(np.complex128)), output.kernel_width.astype(np.float64)
    known = np.isfinite(sizes)
    if not known.any():
        return {"error_db": None, "width_db": None, "rejected_db": []}
    rejected = known & (sizes > REJECTED_WIDTHS * widths) & correntropy
    kept = sizes[known & ~rejected] if (known & ~rejected).any() else sizes[known]
    return {
        "error_db": float(_db(np.mean(kept**2))),
        "width_db": float(_db(widths[-1] ** 2)) if np.isfinite(widths[-1]) else None,
        "rejected_db": _db(np.sort(sizes[rejected])[-4:] ** 2),
    }


def samples_in_view(config: FilterConfig) -> int:
    """How many of the latest inputs fill the `signal_views`, within a bound on the work."""
    per_point = round(config.receiver.samples_per_symbol) if config.receiver else 1
    return min(max(_POINTS * per_point, _SPECTRUM_SAMPLES), 1 << 16)


def signal_views(
    config: FilterConfig,
    x: Samples,
    output: Output,
    response: Complexes,
    metrics: dict[str, Any],
    points: int = _POINTS,
) -> dict[str, Any]:
    """Everything about the latest stretch of a stream but its history.

    Of several inputs, the constellation shows the first, and the other views the power of all together.
    """
    receiver = config.receiver
    # About one input for each symbol, as a receiver without timing recovery would take them.
    picked = np.arange(0, len(x), round(receiver.samples_per_symbol) if receiver else 1)[-points:]
    before = _finite(_columns(x)[0, picked])
    if receiver and before.any():
        before *= np.exp(-2j * np.pi * receiver.frequency_offset / receiver.sample_rate * picked).astype(np.complex64)
        before /= max(np.median(np.abs(before[before != 0])), np.float32(1e-15))
    tap_rate = receiver.symbol_rate * config.inputs_per_output if receiver else None
    return {
        "before": before,
        "after": output.prediction[-points:],
        "taps": np.linalg.norm(_columns(response), axis=0).astype(np.float32),
        # Until an automatic delay is found, the taps start at zero.
        "delay": 0 if receiver else metrics["delay"] or 0,
        "inputs": config.inputs,
        "tap_unit": "half symbols"
        if receiver and config.inputs_per_output > 1
        else "symbols"
        if receiver
        else "samples",
        "response": response_view(response, tap_rate),
        "spectrum": spectrum_view(x[-_SPECTRUM_SAMPLES:], receiver.sample_rate if receiver else None),
    }
