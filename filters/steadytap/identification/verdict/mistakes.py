"""Slips at the bench or at the keyboard that can still give a good-looking fit."""

import numpy as np
from scipy import fft

from steadytap.analysis.spectra import power_spectrum
from steadytap.arrays import Doubles, Samples
from steadytap.config.terms import is_linear
from steadytap.identification.records import Records, without_invalid
from steadytap.identification.verdict.evidence import Evidence
from steadytap.identification.verdict.findings import Finding, finding

_LOOKED_AT = 1 << 14
# Under a Hann window, 99% of a tone's power is in about this many bins.
_TONE_BINS = 3.5


def _is_uniform_noise(values: Doubles) -> bool:
    """Like the low bytes of larger numbers: white, and spread evenly over the full scale."""
    spread = values.std()
    is_white = abs(np.mean((values[1:] - values.mean()) * (values[:-1] - values.mean()))) < 0.15 * spread**2
    counts = np.histogram(values, 8, (-1, 1))[0]
    return bool(is_white and np.abs(values).max() <= 1 and counts.min() > 0.08 * len(values))


def _format_symptom(samples: Samples) -> str | None:
    middle = samples[max(len(samples) // 2 - _LOOKED_AT // 2, 0) :][:_LOOKED_AT]
    if len(middle) < 1024:
        return None
    clean, invalid = without_invalid(middle)
    parts = np.stack([clean.real, clean.imag], axis=1).astype(np.float64)
    values = parts.ravel() if clean.imag.any() else parts[:, 0]
    sizes = np.abs(values[values != 0])
    if len(sizes) > 100:
        low, high = np.quantile(sizes, [0.25, 0.75])
        if high > 1e12 * low or (high < 1e-12 and len(invalid) > len(middle) / 20):
            return (
                "its values are spread over many powers of ten, as when integers or doubles are read as 32-bit floats"
            )
    noisy = [_is_uniform_noise(values[lane::4]) for lane in range(4) if values[lane::4].any()]
    if any(noisy) and not all(noisy):
        return (
            "some of its values, in a fixed pattern, are full-scale noise, as when wide numbers are read as narrow ones"
        )
    sizes = np.abs(values)
    ends, inside = np.mean(sizes > 0.9), np.mean((sizes > 0.8) & (sizes <= 0.9))
    wraps = (values - np.sign(values)).var() < 0.3 * values.var()
    if wraps and ends > inside and 0.98 < sizes.max() <= 1 and len(np.unique(values)) > 8:
        return "its values crowd at both ends of the scale, as when signed and unsigned integers are mixed up"
    return None


def wrong_formats(x: Samples, d: Samples) -> list[Finding]:
    """For the recordings as they were given."""
    return [
        finding("wrong_format", f"{name} seems to have been read in the wrong raw format: {symptom}. Check its format.")
        for name, samples in (("x", x[:, 0]), ("d", d))
        if (symptom := _format_symptom(samples))
    ]


def _same_recording(recorded: Records, lag: int) -> list[Finding]:
    rows = recorded.overlap(lag, 1)
    d = recorded.d[rows.start : rows.stop]
    inputs = recorded.x[rows.start - lag : rows.stop - lag].T
    # Two formats of one recording differ by their rounding.
    close = 1e-4 * recorded.x_rms
    if rows and any(np.abs(x[:256] - d[:256]).max() <= close and np.abs(x - d).max() <= close for x in inputs):
        return [
            finding("same_recording", "x and d hold the same samples: one recording seems to have been given twice.")
        ]
    return []


def _swapped(evidence: Evidence) -> list[Finding]:
    """An amplifier compresses, and it adds noise and distortion outside the band. Backwards, it does the opposite."""
    x, d = evidence.inputs.astype(np.complex128), evidence.measured.astype(np.complex128)
    if len(x) < 2048 or evidence.problem.structure.shape.inputs > 1:
        return []
    # A poor fit shows neither.
    if np.linalg.norm(evidence.errors.astype(np.complex128)) > 0.15 * np.linalg.norm(d):
        return []
    sent, heard, left = (power_spectrum(signal, 128) + 1e-300 for signal in (x, d, evidence.errors))
    band, outside = heard > heard.max() / 10, heard < heard.max() / 300
    floors = [
        np.median(spectrum[outside]) / spectrum[band].mean() if outside.any() else 0 for spectrum in (sent, heard)
    ]
    error = left[band].mean() / heard[band].mean()
    # A low-pass filter also cleans a signal, but then the noise of x is not what limits the fit.
    is_cleaned = floors[0] > 4 * floors[1] and floors[0] / 4 < error and np.mean(outside) > 0.2
    reasons = ["x has more noise outside the band than d"] if is_cleaned and floors[0] < 0.03 else []
    reasons += ["the gain rises at the peaks, where an amplifier's falls"] if evidence.expansion > 1.03 else []
    text = f"x and d may be in the wrong order: {', and '.join(reasons)}. x is what went in, and d is what came out."
    return [finding("swapped_recordings", text)] if reasons else []


def count_tones(x: Samples) -> int | None:
    """None, unless a few lines hold nearly all the power."""
    if len(x) < 256:
        return None
    spectrum = np.abs(fft.fft(x * np.hanning(len(x)))) ** 2
    # Noise on the tones does not make them a better test signal.
    spectrum[spectrum < 20 * np.median(spectrum)] = 0
    ranked = np.cumsum(np.sort(spectrum)[::-1])
    if ranked[-1] < 0.9 * len(x) * np.sum(np.abs(x * np.hanning(len(x))) ** 2):
        return None
    strong = spectrum >= np.sort(spectrum)[::-1][np.searchsorted(ranked, 0.99 * ranked[-1])]
    lines = int(np.count_nonzero(strong & ~np.roll(strong, 1)))
    return lines if lines <= 32 and np.count_nonzero(strong) <= 2 * _TONE_BINS * lines else None


def _poor_test_signal(evidence: Evidence) -> list[Finding]:
    shape, x = evidence.problem.structure.shape, evidence.inputs
    if tones := count_tones(x):
        tones = tones if x.imag.any() else -(-tones // 2)
        text = (
            f"x is only {'one tone' if tones == 1 else f'{tones} tones'}, which cannot determine the model or the "
            "delay. The model holds at those frequencies alone. Use noise or OFDM that fills the band."
        )
        return [finding("test_signal", text)]
    sizes = np.abs(x)
    if not is_linear(shape) and sizes.std() < 0.05 * sizes.mean():
        text = "x has a constant envelope, which cannot determine how the gain depends on the level. Use noise or OFDM."
        return [finding("test_signal", text)]
    if shape.inputs > 1:
        rows = evidence.problem.ranges[0]
        columns = evidence.problem.records.x[max(rows.start - evidence.problem.structure.lag, 0) :][: len(rows)]
        columns = columns / (np.linalg.norm(columns.astype(np.complex128), axis=0) + 1e-300)
        if np.linalg.eigvalsh(columns.conj().T @ columns)[0] < 1e-4:
            text = (
                "An input is silent, or is a mix of the others, so the recordings cannot determine each one's response."
            )
            return [finding("test_signal", text)]
    return []


def mistakes(recorded: Records, evidence: Evidence) -> list[Finding]:
    return _same_recording(recorded, evidence.problem.structure.lag) + _swapped(evidence) + _poor_test_signal(evidence)
