"""Slow control, once a period: averages, the step, the scale, and the watch for divergence."""

from steadytap.adaptive.kernels.features import rewind_line
from steadytap.adaptive.kernels.level import follow_level
from steadytap.adaptive.kernels.recursive import loosest_variance, tend_inverse
from steadytap.adaptive.kernels.state import (
    CVKW,
    DIVERGED,
    GRADIENT,
    NO_WIDTH,
    RECURSIVE,
    SEGMENT,
    SMALLEST,
    Core,
    SampleLoop,
)
from steadytap.adaptive.kernels.step import restart_learning, set_step, start_over
from steadytap.adaptive.kernels.width import follow_errors
from steadytap.arrays import Floats
from steadytap.compiler.jit import inline, routine
from steadytap.compiler.simd import LANES, f32, fma, load, splat, total

_AVERAGED_PERIODS = 32
# With a given step, errors that outrun the width this long are taken for a change, not a burst.
_STALLED_PERIODS = 12
_WRECKED = 1e17
# A period whose error power is below this many times the usual one held no impulse.
_CALM = 4.0
# Keeps the averages of exact zeros from decaying into denormal numbers.
_TRACE = 1e-60
# Errors below this share of the reference show that the weights have learnt something.
EXPLAINED = 0.8


@inline
def _may_diverge(core: Core) -> bool:
    """Only a gradient step that the user chose can be too large."""
    return core.settings.update == GRADIENT and not core.settings.automatic


@inline
def _give_up(core: Core) -> None:
    core.state.diverged, core.state.event = True, DIVERGED
    start_over(core)


@routine
def is_wrecked(weights: Floats) -> bool:
    size = splat(f32(0))
    for k in range(0, weights.shape[1], LANES):
        real, imag = load(weights, 0, k), load(weights, 1, k)
        size = fma(real, real, fma(imag, imag, size))
    return not total(size) < _WRECKED**2


@routine
def check_weights(core: Core, weights: Floats) -> None:
    """After a prediction out of range: clear the weights if they are to blame, and not the input."""
    if is_wrecked(weights):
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
def measure_period(core: Core) -> None:
    """Move the running means and the kernel width, after a period that had something to learn from."""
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
        state.calm_error_real += share * (main.error_real / main.count - state.calm_error_real)
        state.calm_error_imag += share * (main.error_imag / main.count - state.calm_error_imag)
        state.explains |= state.periods > 8 and state.calm_error_power < EXPLAINED * state.calm_reference_power
    follow_errors(core.settings, main, core.squares[0])


@inline
def clear_sums(loop: SampleLoop) -> None:
    loop.count = 0
    loop.imaginary = loop.error_energy = loop.reference_energy = loop.feature_energy = 0
    loop.error_real = loop.error_imag = 0


@inline
def is_spent(loop: SampleLoop) -> bool:
    """Whether the weights chase a reference of zero. They would end as denormal numbers, which are slow."""
    return loop.reference_energy == 0 and loop.error_energy < SMALLEST**2


@inline
def start_period(core: Core) -> None:
    clear_sums(core.main)
    if core.state.outputs % SEGMENT == 0:
        rewind_line(core)


@routine
def end_period(core: Core) -> None:
    settings, state, main = core.settings, core.state, core.main
    if main.count > 0:
        measure_period(core)
    if main.count > 0 and main.step > 0:
        state.age += main.count
        if not settings.automatic:
            _guard_given_step(core)
        if settings.update == RECURSIVE and (state.periods % 4 == 0 or main.forgetting < 0.98):
            tend_inverse(core, loosest_variance(core, state.feature_power))
        if is_spent(main):
            core.weights[:] = 0
        set_step(core)
        follow_level(core)
    start_period(core)
