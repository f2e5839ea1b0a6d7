"""A Kalman filter that moves the weights with every sample: for the first ones, and while the system moves fast.

Its model is a random walk of the weights, which gain the variance `drift` with each sample.
"""

from math import inf, isnan, sqrt

from steadytap.adaptive.automatic.kernels.state import ROTATION, STARTING, Learner
from steadytap.adaptive.kernels.features import slot_of, window_of
from steadytap.adaptive.kernels.loop import WILD, tally, write_record
from steadytap.adaptive.kernels.recursive import (
    MOST_LEVERAGE,
    absorb,
    add_variance,
    is_restarted,
    project,
    restart_inverse,
)
from steadytap.adaptive.kernels.state import PERIOD, SEGMENT
from steadytap.adaptive.kernels.update import no_move, predict
from steadytap.adaptive.kernels.width import weigh
from steadytap.arrays import Floats
from steadytap.compiler.jit import inline, routine
from steadytap.compiler.scalar import power_of
from steadytap.compiler.simd import c64, f32, f64

# A random walk of equal steps leaves weak directions, such as the higher orders of nonlinear features, nearly still.
# So this share of what a sample teaches is forgotten again, in all directions alike, while their mean variance would
# cause less than _MOST_DOUBT times the noise if the input were to excite them as it does the strong ones.
_FORGOTTEN, _MOST_DOUBT = 0.3, 50.0
# The first P, over the power of one feature, and the rise of that power after which it is set again.
_FIRST_VARIANCE, _RISE = 1e3, 30.0


@inline
def _set_prior(learner: Learner, window: int, error: complex, power: float) -> complex:
    """P starts from the input's level. A signal that fades in would leave it far too wide, so then it starts again."""
    core, pace = learner.core, learner.pace
    pace.first_samples += 1
    level = f64(power) / min(pace.first_samples * core.settings.frame, core.settings.weights)
    # The higher powers of a polynomial would make it seem that all weights must be tiny.
    level = level if core.settings.scale_free else min(level, 1.0)
    if level > _RISE * pace.first_level > 0:
        error += predict(core, core.weights, window, no_move())[0]
        core.weights[:] = 0
        restart_inverse(core)
    if is_restarted(core):
        pace.first_level = level
        add_variance(core, _FIRST_VARIANCE / level)
    return error


@inline
def _learn(learner: Learner, window: int, error: complex, square: float, power: float) -> float:
    """Returns the kernel width that the error met."""
    core, pace, main, size = learner.core, learner.pace, learner.core.main, learner.core.settings.weights
    # While starting, nothing is known of the noise, and P is in units of it, as in the recursive update.
    starting = pace.mode == STARTING
    noise = 1.0 if starting else pace.tracker_noise
    if starting:
        error = _set_prior(learner, window, error, power)
    elif is_restarted(core):
        add_variance(core, 1 / pace.information)
    trace = add_variance(core, 0.0 if starting else pace.drift)
    leverage = project(core, window)
    if not 0 <= leverage < MOST_LEVERAGE * noise:
        restart_inverse(core)
        return main.width
    # An error is out of line only if it is beyond what the weights' own uncertainty explains.
    doubt = f32(1 if starting else 1 + leverage / noise)
    weight, width = weigh(core.settings.width_rule, main, square / doubt)
    if not starting:
        weight = max(weight, f32(noise / (noise + square / doubt)))
    gain = weight / (noise + weight * leverage)
    forgets = not starting and trace * core.state.feature_power < _MOST_DOUBT * noise * size * size
    growth = 1 + _FORGOTTEN * gain * leverage / size if forgets else 1.0
    absorb(core, complex(gain * error.real, gain * error.imag), gain, growth)
    return width * sqrt(doubt) if main.measured > 0 and main.sharpness > 0 else width


@routine
def track(learner: Learner, out: Floats) -> None:
    """Filter the next `len(out)` samples, which must lie within one period."""
    core, period = learner.core, learner.period
    first, window = core.state.outputs % SEGMENT, window_of(core, slot_of(core, core.state.outputs))
    offset = c64(complex(learner.offset.real, learner.offset.imag))
    for i in range(len(out)):
        at, target = first % PERIOD + i, core.targets[first + i]
        rotation = c64(complex(period[ROTATION, at], period[ROTATION + 1, at]))
        prediction, power = predict(core, core.weights, window, no_move())
        prediction = prediction * rotation + offset if power_of(prediction) < f32(WILD**2 / 4) else c64(0)
        error, width = (core.references[first + i] if isnan(target.real) else target) - prediction, core.main.width
        square = f32(inf) if isnan(target.real) else power_of(error)
        if square < inf:
            if not core.settings.frozen and power > 0:
                width = _learn(learner, window, error * rotation.conjugate(), square, power)
            tally(core.main, target, error, square, power)
        core.squares[0, at] = square
        write_record(out, i, prediction, error, width)
        window += core.settings.frame
