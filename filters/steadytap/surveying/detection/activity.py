"""When a band is on."""

from math import log

import numpy as np
from scipy import ndimage

from steadytap.surveying.detection.bands import NARROWEST, Band
from steadytap.surveying.detection.spectrograms import DEEPEST, INDEPENDENT, Spectrogram
from steadytap.surveying.spans import Span, runs_of

# The average is long enough for the step from noise to signal to be this many standard deviations.
_STEP = 12.0
# A greater step than this needs no shorter average, and a smaller one is no more than the wander of a radio's gain.
_GREATEST, _LEAST = 5.0, 1.2
_SAMPLED_ROWS = 256


class Activity:
    """The power density in a band over time, and the spans in which it is above its lowest level."""

    def __init__(self, spectrograms: list[Spectrogram], band: Band, samples: int) -> None:
        spectrogram = next((each for each in spectrograms if each.bins * band.width >= NARROWEST), spectrograms[-1])
        cells = spectrogram.power[:, spectrogram.columns(band.low, band.high)]
        # The less flat the band, the fewer of its bins count towards an average.
        shape = cells[:: len(cells) // _SAMPLED_ROWS + 1].mean(axis=0, dtype=np.float64) + 1e-60
        self._hop, self._cells_a_row = spectrogram.hop, float(shape.sum() ** 2 / (shape @ shape)) * INDEPENDENT
        self._power = (cells @ np.full(cells.shape[1], 1 / cells.shape[1], np.float32)).astype(np.float64)
        self.floor, runs = self._runs(band.contrast)
        #: The power while it is on, over the floor.
        self.step = 1.0
        if runs:
            # The band's contrast may be that of a passband, and not of what comes and goes within it.
            self.step = float(np.concatenate([self._power[slice(*run)] for run in runs]).mean()) / self.floor
            self.floor, runs = self._runs(self.step)
        late = (spectrogram.bins - self._hop) // 2
        self.spans = [
            Span(start and start * self._hop + late, samples if stop == len(cells) else stop * self._hop + late)
            for start, stop in runs
        ] or [Span(0, samples)]

    def level(self, span: Span) -> float:
        first = min(span.start // self._hop, len(self._power) - 1)
        return float(self._power[first : max(span.stop // self._hop, first + 1)].mean())

    def _runs(self, step: float) -> tuple[float, list[Span]]:
        """The lowest level, and the rows in which the power is about `step` times that or more."""
        step = min(max(step, _LEAST), _GREATEST)
        rows = min(int(np.ceil((_STEP / log(step)) ** 2 / self._cells_a_row)), len(self._power))
        scatter, smooth = (rows * self._cells_a_row) ** -0.5, ndimage.uniform_filter1d(self._power, rows)
        floor = max(float(np.quantile(smooth, 0.02) * np.exp(2 * scatter)), DEEPEST * float(smooth.max()), 1e-36)
        threshold = floor * max(step**0.5, float(np.exp(2 * scatter)))
        certain = max(threshold, floor * _LEAST * float(np.exp(6 * scatter)))
        runs = []
        for run in runs_of(smooth > threshold):
            if smooth[slice(*run)].max() > certain:
                # The average has spread a strong burst out.
                above = np.flatnonzero(self._power[slice(*run)] > threshold).tolist() or [0, run.length - 1]
                stop = run.stop if run.stop == len(smooth) else run.start + above[-1] + 1
                runs.append(Span(run.start and run.start + above[0], stop))
        return floor, runs
