"""What a model gives beyond the largest input that it was fitted on.

The series that follows a saturated amplifier up to that peak runs wild just past it, while the amplifier stays flat.
"""

from dataclasses import replace

import numpy as np

from steadytap.arrays import Samples
from steadytap.config.terms import is_linear
from steadytap.identification.model import Model
from steadytap.identification.records import ENOUGH, Records, magnitudes

# A system is saturated if its output at the peaks rises by less than this many dB for each dB of input.
_FLAT, _BACK_OFF = 0.25, 0.95
# What lies this far beyond the input's usual peaks is an impulse in the recording, which never reached the system.
_IMPULSE = 1.6


def measured_peak(x: Samples, model: Model) -> float:
    sizes = magnitudes(x)
    return float(sizes[sizes <= _IMPULSE * model.input_peak].max())


def held_at_saturation(model: Model, records: Records, lag: int) -> Model:
    """The model with an `input_limit` at the input's peak, if it is flat there. `lag` is that of the strongest path."""
    if is_linear(model.config) or model.config.inputs > 1:
        return model
    plain = replace(model, delay=model.delay - lag, dc=0j, input_peak=np.inf)
    rows = records.liveliest(range(len(records.x)), 0, ENOUGH)
    part = records.x[rows.start : rows.stop]
    peaks = np.abs(magnitudes(part) / model.input_peak - 1) < 0.1
    full, reduced = (np.linalg.norm(plain.predict(gain * part, carrier=False)[peaks]) for gain in (1, _BACK_OFF))
    is_flat = reduced > full * _BACK_OFF**_FLAT
    return replace(model, input_limit=measured_peak(records.x, model)) if is_flat else model
