"""The automatic step.

The step falls as `2 * weights / age`, which is near the best schedule for a system that stands still. To
notice one that moves, a challenger runs trials: it copies the weights, learns with a larger step, and takes
over if its errors prove smaller. It rests while it keeps losing, so a settled filter pays little for it. A
sudden rise of the error wakes it at once, with a width of its own. The filter itself therefore never has to
open its kernel to find out whether it faces a burst or a new channel.
"""

from math import inf

from steadytap.adaptive.kernels.recursive import loosen_inverse, restart_inverse
from steadytap.adaptive.kernels.state import GRADIENT, PERIOD, RECURSIVE, Core, Lane
from steadytap.adaptive.kernels.width import measure_spread, start_width
from steadytap.arrays import Floats
from steadytap.compiler.jit import inline, routine
from steadytap.compiler.scalar import clamp, greater, lesser
from steadytap.compiler.simd import f32

_SCHEDULE = 2.0
# The recursive update forgets this much more slowly than a gradient filter of the same age.
_RECURSIVE_PATIENCE = 6.0
_BOLDNESS = 6.0
_ALARM_PERIODS = 2
# The log-likelihood ratio at which the challenger has won.
_PROOF = 9.0
_SHORTEST_TRIAL = 256
_LONGEST_REST = 24
# Samples whose errors have this many times the recent spread know less than the weights do, and count for less.
_NOISY = 10.0
# Noise that stays becomes the usual noise, at this factor a period.
_QUIET_RISE = 1.01
# The challenger's rest ends early if the error's power leaves this range about what it was.
_STEADY = (0.5, 1.25)
_TINY = 1e-30


@inline
def scheduled_step(core: Core) -> float:
    settings = core.settings
    return clamp(_SCHEDULE * settings.weights / max(core.state.age, 1.0), settings.last_step, settings.first_step)


@inline
def set_age(core: Core, step: float) -> None:
    """Go to the point of the schedule that has this step."""
    core.state.age = _SCHEDULE * core.settings.weights / step


@inline
def set_step(core: Core) -> None:
    """Put the given or the scheduled step into the terms of `learn`."""
    settings, state, lane = core.settings, core.state, core.main
    step = settings.step_size if settings.step_size > 0 else scheduled_step(core)
    share, floor = 1.0, state.feature_power
    if settings.update == RECURSIVE:
        patience = 0.5 + _RECURSIVE_PATIENCE / (1 + state.wins) ** 2
        automatic = 1 - step / (_SCHEDULE * patience * settings.weights)
        lane.forgetting = automatic if settings.automatic else settings.forgetting_factor
        step = 1.0
    elif settings.update == GRADIENT and settings.automatic:
        # A plain gradient step, cut short only where it would overshoot.
        share = step if state.periods > 0 else 1.0
    elif settings.update == GRADIENT:
        # The user's step is in the units of x, and linear features are x / scale.
        step, share, floor = min(step * (state.scale**2 if settings.scale_free else 1.0), 1e6), 0.0, 1.0
    elif not settings.automatic:
        floor *= 0.01
    if settings.automatic and lane.spread > _NOISY * state.quiet_spread > 0:
        step = max(step * (_NOISY * state.quiet_spread / lane.spread) ** 2, _TINY)
    lane.step = 0.0 if settings.frozen or state.diverged else step
    lane.share = share
    lane.floor = clamp(floor, _TINY, 1e37)


@inline
def copy_weights(source: Floats, target: Floats) -> None:
    for part in range(2):
        for k in range(source.shape[1]):
            target[part, k] = source[part, k]


@inline
def _copy_width(source: Lane, target: Lane) -> None:
    target.width, target.sharpness, target.spread = source.width, source.sharpness, source.spread
    target.measured, target.capped = source.measured, 0


@inline
def _trial_length(core: Core) -> int:
    return int(clamp(2.0 * core.settings.weights / core.challenger.step, float(_SHORTEST_TRIAL), 1e6))


@routine
def _start_trial(core: Core, alarmed: bool) -> None:
    state, challenger, first_step = core.state, core.challenger, core.settings.first_step
    copy_weights(core.weights, core.challenger_weights)
    _copy_width(core.main, challenger)
    challenger.step = first_step if alarmed else min(_BOLDNESS * scheduled_step(core), first_step)
    challenger.share = 1
    if alarmed:
        start_width(core.settings, challenger, measure_spread(core.main, core.squares[0]))
        if core.main.error_energy > 2 * core.main.reference_energy:
            core.challenger_weights[:] = 0
    state.trial_left, state.alarmed, state.evidence = _trial_length(core), alarmed, 0.0


@inline
def _weigh_evidence(core: Core) -> float:
    """How much better the challenger predicted in this period. An impulse hits both, and so counts little."""
    spread = lesser(core.main.spread, core.challenger.spread)
    noise, evidence = greater(spread * spread, f32(_TINY)), f32(0)
    # Young least squares has an excess error that goes by itself, and that a takeover would keep renewing.
    allowance = f32(1 / (1 + 2 * scheduled_step(core)) if core.settings.update == RECURSIVE else 1)
    for i in range(PERIOD):
        ours, theirs = allowance * core.squares[0, i], core.squares[1, i]
        if ours + theirs < f32(inf):
            evidence += (ours - theirs) / (noise + f32(0.25) * (ours + theirs))
    return evidence


@inline
def judge_trial(core: Core) -> None:
    """At the end of a period: age the step, then end, continue or start the challenger's trial."""
    state, main, challenger = core.state, core.main, core.challenger
    # A system that has had to be caught up with several times is likely to keep moving.
    state.age += main.count / (1 + state.wins)
    recent_power = main.feature_energy / main.count
    start = False
    if core.settings.update == RECURSIVE and state.periods == 1:
        # Least squares overfits until it has seen a few samples for each weight, and then soon leads.
        state.rest_left = 4 * core.settings.weights
    if state.trial_left > 0:
        state.trial_left = max(state.trial_left - main.count, 0)
        state.evidence = greater(state.evidence + _weigh_evidence(core), 0.0)
        if state.evidence > _PROOF:
            copy_weights(core.challenger_weights, core.weights)
            _copy_width(challenger, main)
            age = state.age
            set_age(core, greater(challenger.step, core.settings.last_step))
            loosen_inverse(core, clamp(age / state.age, 1.0, 1e4))
            if state.feature_power > 16 * recent_power:
                state.feature_power = recent_power
                restart_inverse(core)
            state.quiet_spread = main.spread
            state.wins, state.losses, start = min(state.wins + 1, 8.0), 0, True
        elif state.trial_left == 0:
            state.wins, state.alarmed = state.wins / 2 if state.wins > 0.1 else 0.0, False
            state.rest_left = _trial_length(core) * min(state.losses, _LONGEST_REST)
            state.losses, state.rest_error_power = state.losses + 1, state.calm_error_power
    elif state.losses == 0 or _STEADY[0] < state.calm_error_power / state.rest_error_power < _STEADY[1]:
        state.rest_left = max(state.rest_left - main.count, 0)
    else:
        state.rest_left = 0
    state.quiet_spread = min(main.spread, state.quiet_spread * _QUIET_RISE) if state.quiet_spread > 0 else main.spread
    alarmed = main.capped >= _ALARM_PERIODS and not state.alarmed
    if start or alarmed or state.trial_left == state.rest_left == 0:
        _start_trial(core, alarmed)
    if state.trial_left > 0:
        challenger.floor = clamp(lesser(state.feature_power, recent_power), _TINY, 1e37)


@routine
def restart_learning(core: Core) -> None:
    """Start the width, the input power and the step afresh, from the present weights."""
    state = core.state
    core.main.measured = core.main.capped = 0
    restart_inverse(core)
    state.periods = state.losses = state.trial_left = state.rest_left = state.worse_periods = 0
    state.age = state.wins = state.feature_power = state.quiet_spread = 0.0
    state.alarmed = False
    set_step(core)
