"""A recording as another sample clock would have taken it."""

from functools import lru_cache
from math import ceil, floor

import numpy as np

from steadytap.arrays import Floats, Samples
from steadytap.identification.kernels.interpolation import interpolate
from steadytap.identification.records import ENOUGH, excerpt
from steadytap.receiver.modem.pulses import windowed_sinc

#: How many samples each way a value between samples depends on.
REACH = 16
_FRACTIONS = 4096


@lru_cache(4)
def _pulses(stretch: float) -> Floats:
    """Low-pass pulses for each fraction of a sample, `stretch` times as wide as a sample."""
    reach, fractions = 4 * ceil(REACH * stretch / 4), ceil(_FRACTIONS / stretch)
    times = np.arange(1 - reach, reach + 1) - np.linspace(0, 1, fractions + 1)[:, None]
    return (windowed_sinc(times / stretch, REACH, 7.0) / stretch).astype(np.float32)


def resample(samples: Samples, start: float, step: float, count: int) -> Samples:
    """The values at `start + n * step`, of each column if there are several. The recording is zero outside itself."""
    if step == 1 and start == round(start):
        return excerpt(samples, round(start), round(start) + count)
    if samples.ndim > 1:
        return np.stack([resample(column, start, step, count) for column in samples.T], axis=1)
    pulses, out = _pulses(step if step > 1.01 else 1.0), np.empty(count, np.complex64)
    width = pulses.shape[1]
    for done in range(0, count, ENOUGH):
        piece, position = out[done : done + ENOUGH], start + done * step
        first = floor(position) + 1 - width // 2
        near = excerpt(samples, first, first + ceil(len(piece) * step) + width + 2)
        interpolate(np.stack([near.real, near.imag]), pulses, float(position - floor(position)), float(step), piece)
    return out
