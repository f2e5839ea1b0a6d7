"""What a survey shows of the whole band: the picture, and the bare carriers."""

from typing import Any

import numpy as np
from scipy import ndimage

from steadytap.surveying.detection.spectrograms import Spectrogram
from steadytap.surveying.excerpt import Excerpt
from steadytap.surveying.spans import Span

_ROWS, _COLUMNS = 256, 512
# A carrier stands this many standard deviations above the bins around it, and at least twice as high.
_SIGNIFICANT, _AROUND = 8.0, 33


def picture(excerpt: Excerpt, spectrograms: list[Spectrogram], rate: float) -> dict[str, Any]:
    """`db[row][column]`, with each row's time. Of a real signal, only the positive frequencies."""
    spectrogram = spectrograms[min(1, len(spectrograms) - 1)]
    power = spectrogram.power[:, spectrogram.bins // 2 if excerpt.is_real else 0 :]
    starts = np.unique(np.arange(_ROWS) * len(power) // _ROWS)
    rows = np.array([part.mean(axis=0) for part in np.split(power, starts[1:])], np.float64)
    rows = rows.reshape(len(rows), min(_COLUMNS, rows.shape[1]), -1).mean(axis=2)
    places = excerpt.in_recording([Span(start, start + 1) for start in (starts * spectrogram.hop).tolist()])
    return {
        "low": 0.0 if excerpt.is_real else -rate / 2,
        "high": rate / 2,
        "times": [place.start / rate for place in places],
        "duration": excerpt.total / rate,
        "db": np.round(10 * np.log10((rows + 1e-12 * rows.max()) * excerpt.scale**2 + 1e-90), 1).tolist(),
    }


def find_carriers(spectrogram: Spectrogram) -> list[tuple[float, float]]:
    """The frequency and the power of each steady line."""
    spectrum = spectrogram.power.mean(axis=0, dtype=np.float64)
    floor = ndimage.median_filter(spectrum, _AROUND, mode="wrap") + 1e-11 * spectrum.max()
    # The top of a hump of noise is no line, so a line must also stand above the feet of its own peak.
    feet = ndimage.uniform_filter1d(spectrum, 3, mode="wrap")
    floor = np.maximum(floor, np.minimum(np.roll(feet, 4), np.roll(feet, -4)))
    needed = max((1 + _SIGNIFICANT / 3 / (len(spectrogram.power) / 2) ** 0.5) ** 3, 2)
    is_peak = spectrum == ndimage.maximum_filter1d(spectrum, 7, mode="wrap")
    carriers = []
    for peak in np.flatnonzero(is_peak & (spectrum > needed * floor)).tolist():
        near = np.arange(peak - 2, peak + 3)
        excess = np.maximum(spectrum.take(near, mode="wrap") - floor[peak], 0)
        carriers.append((float(near @ excess / excess.sum()) / len(spectrum) - 0.5, excess.sum() / len(spectrum)))
    return carriers
