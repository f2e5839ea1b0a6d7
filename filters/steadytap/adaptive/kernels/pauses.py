"""The guard against pauses, for a given step or forgetting factor.

When `x` falls far below its working level and the noise in `d` does not, a normalized or recursive update fits that
noise with enormous weights. So learning stops, until the level returns or the quiet input proves worth learning from.
"""

from math import inf

from steadytap.adaptive.kernels.state import PERIOD, Core
from steadytap.adaptive.kernels.step import set_step
from steadytap.arrays import Floats
from steadytap.compiler.jit import inline, routine

# A period this far below the working level begins a pause.
_QUIET = 0.01
# The sums over a pause remember this many periods.
_MEMORY = 16
# Errors of which the predictions explain this share come from wrong weights. Chance gives 1 / (2 _MEMORY PERIOD).
_CHANGED = 0.05


@routine
def listen(core: Core, out: Floats) -> None:
    """During a pause, add these outputs to its sums."""
    pause, squares = core.pause, core.squares[0, core.state.outputs % PERIOD :]
    for i in range(len(out)):
        if squares[i] < inf:
            prediction = complex(float(out[i, 0]), float(out[i, 1]))
            product = prediction.conjugate() * complex(out[i, 2], out[i, 3])
            pause.prediction_energy += (prediction.conjugate() * prediction).real
            pause.error_energy += squares[i]
            pause.product_real += product.real
            pause.product_imag += product.imag


@inline
def _weigh_past(core: Core, kept: float) -> None:
    pause = core.pause
    pause.prediction_energy *= kept
    pause.error_energy *= kept
    pause.product_real *= kept
    pause.product_imag *= kept


@inline
def watch_for_pause(core: Core) -> None:
    """At the end of a period that had something to learn from."""
    pause, power = core.pause, core.main.feature_energy / core.main.count
    quiet = core.state.explains and power < _QUIET * pause.working_power
    if quiet and pause.active:
        pause.periods += 1
        explained = pause.product_real**2 + pause.product_imag**2
        changed = pause.periods >= _MEMORY and explained > _CHANGED * pause.prediction_energy * pause.error_energy
        if changed or pause.prediction_energy > pause.error_energy:
            pause.working_power = core.state.feature_power = power
            quiet = False
        _weigh_past(core, 1 - 1 / _MEMORY)
    elif quiet:
        pause.periods = 0
        _weigh_past(core, 0.0)
    pause.working_power = max(pause.working_power, core.state.feature_power)
    if quiet != pause.active:
        pause.active = quiet
        set_step(core)
