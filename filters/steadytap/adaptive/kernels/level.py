"""The input's scale. Features see `x / scale`, so that no default carries a unit.

The scale stands still while the level stays within the features' range: moving it would move the features
under weights that are already learnt.
"""

from math import inf, log2, sqrt

from steadytap.adaptive.kernels.features import rewrite_line, slot_of
from steadytap.adaptive.kernels.recursive import restart_inverse
from steadytap.adaptive.kernels.state import GAUSSIAN, LARGEST, NO_WIDTH, PERIOD, RESCALED, SMALLEST, Core
from steadytap.adaptive.kernels.step import set_step, start_over
from steadytap.compiler.jit import inline, routine
from steadytap.compiler.scalar import clamp
from steadytap.compiler.simd import LANES, f32, fma, load, splat, total
from steadytap.config.terms import UNIT_KERNEL_PARAMETER

# The level is judged over this many periods.
LEVEL_PERIODS = 8
# The features' range, as power over scale squared: while the scale is first measured, and afterwards.
_FIRST_RANGE = 1.4
_LOUD, _OVERLOADED, _FAINT = 2.25, 100.0, 1 / 16
# Checks in a row outside the range. A faint signal may be a pause, and is waited for longer.
_LOUD_CHECKS, _FAINT_CHECKS = 2, 16
# Linear features only have to stay clear of the number format's limits.
_LINEAR_RANGE = 2.0**24
# Beside a constant feature, they must also stay of its size, or one of the two would take all of a step.
_CONSTANT_RANGE = 4.0


@routine
def set_scale(core: Core, rms: float) -> None:
    settings, state = core.settings, core.state
    rms = clamp(rms, SMALLEST, LARGEST)
    # A power of two changes no digit of a linear filter's arithmetic.
    state.scale = 2.0 ** float(round(log2(rms))) if settings.scale_free and settings.input_scale == 0 else rms
    if settings.width_rule == NO_WIDTH:
        gaussian = settings.basis == GAUSSIAN
        core.main.width = state.scale / sqrt(2 * UNIT_KERNEL_PARAMETER) if gaussian else inf
    rewrite_line(core)
    set_step(core)


@inline
def _typical_level(core: Core, count: int) -> float:
    """The mean power of the latest periods, without those that an impulse lifts far above their median."""
    levels, median = core.levels, inf
    for i in range(count):
        not_above = 0
        for j in range(count):
            not_above += levels[j] <= levels[i]
        if 2 * not_above >= count and levels[i] < median:
            median = levels[i]
    energy, kept = 0.0, 0
    for i in range(count):
        if levels[i] <= 8 * median:
            energy += levels[i]
            kept += 1
    return energy / max(kept, 1)


@routine
def rescale_weights(core: Core, change: float) -> None:
    """Keep the output as it was, after the scale of linear features has been multiplied by `change`."""
    settings, padding = core.settings, core.weights.shape[1] - core.settings.weights
    for k in range(settings.weights):
        if not (settings.constant and k % settings.channels == settings.channels - 1):
            for part in range(2):
                core.weights[part, padding + k] = clamp(core.weights[part, padding + k] * change, -1e30, 1e30)


@inline
def _rescale_linear(core: Core, level: float) -> None:
    state, before = core.state, core.state.scale
    set_scale(core, sqrt(level))
    change = state.scale / before
    rescale_weights(core, change)
    state.feature_power /= change**2
    core.pause.working_power /= change**2
    restart_inverse(core)
    set_step(core)


@routine
def _judge_level(core: Core) -> None:
    settings, state, seen = core.settings, core.state, core.state.levels_seen
    level = _typical_level(core, min(seen, LEVEL_PERIODS))
    ratio = level / state.scale**2
    if settings.scale_free:
        tight = settings.constant and (seen <= LEVEL_PERIODS or not settings.automatic)
        span = _CONSTANT_RANGE if tight else _LINEAR_RANGE
        if not 1 / span < ratio < span:
            _rescale_linear(core, level)
        return
    if seen <= LEVEL_PERIODS:
        if 1 / _FIRST_RANGE < ratio < _FIRST_RANGE:
            return
    else:
        state.loud_checks = state.loud_checks + 1 if ratio > _LOUD else 0
        # Weights that hold for the loud signal hold for the faint one too.
        state.faint_checks = state.faint_checks + 1 if ratio < _FAINT and not state.explains else 0
        if ratio < _OVERLOADED and state.loud_checks < _LOUD_CHECKS and state.faint_checks < _FAINT_CHECKS:
            return
        state.levels_seen = state.loud_checks = state.faint_checks = 0
        state.event = RESCALED
    set_scale(core, sqrt(level))
    start_over(core)


@inline
def follow_level(core: Core) -> None:
    """At the end of a period: note the input's power, and set the scale again if it has left the features' range."""
    state, energy, count = core.state, splat(f32(0)), PERIOD * core.settings.columns
    if core.settings.input_scale > 0 or state.scale == 0:
        return
    end = 2 * core.settings.columns * (slot_of(core, state.outputs - 1) + 1)
    for k in range(end - 2 * count, end, LANES):
        parts = load(core.input_parts, 0, k)
        energy = fma(parts, parts, energy)
    if not total(energy) > SMALLEST**2:
        return
    core.levels[state.levels_seen % LEVEL_PERIODS] = total(energy) / count
    state.levels_seen += 1
    seen = state.levels_seen
    if seen % LEVEL_PERIODS == 0 or seen in (1, 3):
        _judge_level(core)
