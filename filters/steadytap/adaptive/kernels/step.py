"""The step of the sample loop: the given one or, for an equalizer, one that falls with the age of its weights."""

from steadytap.adaptive.kernels.recursive import restart_inverse
from steadytap.adaptive.kernels.state import GRADIENT, RECURSIVE, Core
from steadytap.compiler.jit import inline, routine
from steadytap.compiler.scalar import clamp

# `2 * weights / age` is near the best schedule for a system that stands still.
_SCHEDULE = 2.0
# The recursive update forgets this much more slowly than a gradient filter of the same age.
_RECURSIVE_PATIENCE = 6.5
_TINY = 1e-30


@inline
def scheduled_step(core: Core) -> float:
    settings = core.settings
    return clamp(_SCHEDULE * settings.weights / max(core.state.age, 1.0), settings.last_step, settings.first_step)


@inline
def set_step(core: Core) -> None:
    """Put the given or the scheduled step into the terms of `learn`."""
    settings, state, loop = core.settings, core.state, core.main
    step = settings.step_size if settings.step_size > 0 else scheduled_step(core)
    share, floor = 1.0, state.feature_power
    if settings.update == RECURSIVE:
        automatic = 1 - step / (_SCHEDULE * _RECURSIVE_PATIENCE * settings.weights)
        loop.forgetting = automatic if settings.automatic else settings.forgetting_factor
        step = 1.0
    elif settings.update == GRADIENT and settings.automatic:
        # A plain gradient step, cut short only where it would overshoot.
        share = step if state.periods > 0 else 1.0
    elif settings.update == GRADIENT:
        # The user's step is in the units of x, and linear features are x / scale.
        step, share, floor = min(step * (state.scale**2 if settings.scale_free else 1.0), 1e6), 0.0, 1.0
    elif not settings.automatic:
        floor *= 0.01
    loop.step = 0.0 if settings.frozen or state.diverged or core.pause.active else step
    loop.share = share
    loop.floor = clamp(floor, _TINY, 1e37)


@routine
def restart_learning(core: Core) -> None:
    """Start the width, the input power and the step afresh, from the present weights."""
    state = core.state
    core.main.measured = core.main.capped = 0
    restart_inverse(core)
    state.periods = state.worse_periods = 0
    state.age = state.feature_power = 0.0
    set_step(core)


@routine
def start_over(core: Core) -> None:
    """Clear the weights too."""
    core.weights[:] = 0
    core.state.explains = core.pause.active = False
    core.pause.working_power = 0.0
    restart_learning(core)
