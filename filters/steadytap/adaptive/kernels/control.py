"""Slow control, once a period: averages, the step, the scale, and the watch for divergence."""

from steadytap.adaptive.kernels.features import rewind_line
from steadytap.adaptive.kernels.level import follow_level
from steadytap.adaptive.kernels.recursive import tend_inverse
from steadytap.adaptive.kernels.state import (
    CVKW,
    DIVERGED,
    GRADIENT,
    NO_WIDTH,
    RECURSIVE,
    SEGMENT,
    SMALLEST,
    Core,
    Lane,
)
from steadytap.adaptive.kernels.step import judge_trial, restart_learning, set_step
from steadytap.adaptive.kernels.width import follow_errors
from steadytap.arrays import Floats
from steadytap.compiler.jit import inline, routine

_AVERAGED_PERIODS = 32
# Without a challenger, errors that outrun the width this long are taken for a change, not a burst.
_STALLED_PERIODS = 12
_WRECKED = 1e17
# A period whose error power is below this many times the usual one held no impulse.
_CALM = 4.0
# Keeps the averages of exact zeros from decaying into denormal numbers.
_TRACE = 1e-60


@inline
def _may_diverge(core: Core) -> bool:
    """Only a gradient step that the user chose can be too large."""
    return core.settings.update == GRADIENT and not core.settings.automatic


@inline
def _give_up(core: Core) -> None:
    core.weights[:] = 0
    if _may_diverge(core):
        core.state.diverged, core.state.event = True, DIVERGED
    restart_learning(core)


@routine
def check_weights(core: Core, weights: Floats) -> None:
    """After a prediction out of range: clear the weights if they are to blame, and not the input."""
    size = 0.0
    for k in range(weights.shape[1]):
        size += abs(weights[0, k]) + abs(weights[1, k])
    if not size < _WRECKED:
        weights[:] = 0
        if _may_diverge(core):
            _give_up(core)


@inline
def _guard_given_step(core: Core) -> None:
    settings, state, main = core.settings, core.state, core.main
    unstable = _may_diverge(core) and main.step * main.feature_energy > main.count
    worse = unstable and main.error_energy > 100 * main.reference_energy
    state.worse_periods = state.worse_periods + 1 if worse else 0
    width_is_ours = settings.width_rule == CVKW or (settings.width_rule != NO_WIDTH and settings.kernel_width == 0)
    if state.worse_periods >= settings.diverging_periods:
        _give_up(core)
    elif main.capped >= _STALLED_PERIODS and width_is_ours:
        if main.error_energy > 2 * main.reference_energy:
            core.weights[:] = 0
        restart_learning(core)


@inline
def _average(core: Core) -> None:
    state, main = core.state, core.main
    state.periods += 1
    share = 1 / min(state.periods, _AVERAGED_PERIODS)
    power = min(main.feature_energy / main.count, 1e37)
    if state.feature_power > 0:
        # One wild input must not hold the step down for long.
        power = min(power, 16 * state.feature_power)
    state.feature_power += share * (power - state.feature_power)
    error = min(main.error_energy / main.count, 1e37) + _TRACE
    reference = min(main.reference_energy / main.count, 1e37) + _TRACE
    state.error_power += share * (error - state.error_power)
    state.reference_power += share * (reference - state.reference_power)
    if state.periods == 1 or error < _CALM * main.spread * main.spread:
        state.calm_error_power += share * (error - state.calm_error_power)
        state.calm_reference_power += share * (reference - state.calm_reference_power)


@inline
def _clear_sums(lane: Lane) -> None:
    lane.count = 0
    lane.imaginary = lane.error_energy = lane.reference_energy = lane.feature_energy = 0


@routine
def end_period(core: Core) -> None:
    settings, state, main = core.settings, core.state, core.main
    if main.count > 0:
        _average(core)
        follow_errors(settings, main, core.squares[0])
        if core.challenger.count > 0:
            follow_errors(settings, core.challenger, core.squares[1])
    if main.count > 0 and main.step > 0:
        if settings.automatic:
            judge_trial(core)
        else:
            _guard_given_step(core)
        if settings.update == RECURSIVE and (state.periods % 4 == 0 or main.forgetting < 0.98):
            tend_inverse(core)
        # Weights that chase a reference of zero would end as denormal numbers, which are slow.
        if main.reference_energy == 0 and main.error_energy < SMALLEST**2:
            core.weights[:] = 0
        set_step(core)
        if settings.input_scale == 0 and state.scale > 0:
            follow_level(core)
    _clear_sums(main)
    _clear_sums(core.challenger)
    if state.outputs % SEGMENT == 0:
        rewind_line(core)
