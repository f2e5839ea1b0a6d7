"""Between the weighting of samples and the learnt layer of a snapshot."""

import numpy as np

from steadytap.receiver.demodulators.state import MAIN_TAP, RESPONSE_TAPS, SETTLED_RESPONSE, Weighting
from steadytap.receiver.demodulators.weighting import ALERT_RUNS
from steadytap.state.errors import require
from steadytap.state.learnt import SampleWeights

_PRECURSOR = RESPONSE_TAPS - 1 - MAIN_TAP


def save_weighting(weighting: Weighting) -> SampleWeights | None:
    vigil, rows = weighting.vigil, weighting.response
    if not vigil.age:
        return None
    return SampleWeights.of(
        response=(rows[::2] + 1j * rows[1::2]).T[::-1].ravel(),
        precursor_samples=_PRECURSOR * len(rows) // 2,
        symbols_behind_response=vigil.age,
        residual_power=vigil.spread,
        symbol_noise_power=vigil.share * vigil.spread,
        impulsive=vigil.alert > 0,
    )


def load_weighting(weighting: Weighting, saved: SampleWeights | None) -> None:
    """The weighting must just have been started."""
    if not saved:
        return
    vigil, phases = weighting.vigil, len(weighting.response) // 2
    require((np.abs(saved.response) < 1e3).all(), "receiver.sample_weights.response", "is far too large")
    padded = np.pad(saved.response, (phases * _PRECURSOR, saved.precursor_samples + phases * RESPONSE_TAPS))
    taps = padded[saved.precursor_samples :][: phases * RESPONSE_TAPS].reshape(-1, phases)[::-1].T
    weighting.response[::2], weighting.response[1::2] = taps.real, taps.imag
    vigil.age, vigil.alert = int(min(saved.symbols_behind_response, SETTLED_RESPONSE)), ALERT_RUNS * saved.impulsive
    vigil.spread, vigil.share = saved.residual_power, np.clip(saved.symbol_noise_power / saved.residual_power, 1e-3, 10)
