"""Between the adaptive core's memory and the learnt layer of a snapshot."""

from math import inf, isclose

import numpy as np

from steadytap.adaptive.core import AdaptiveCore
from steadytap.adaptive.kernels.control import EXPLAINED
from steadytap.adaptive.kernels.features import refresh_line
from steadytap.adaptive.kernels.level import LEVEL_PERIODS
from steadytap.adaptive.kernels.loop import apply_settings
from steadytap.adaptive.kernels.state import DIVERGED, NO_EVENT, PERIOD, RESCALED, SMALLEST
from steadytap.arrays import Samples
from steadytap.state.errors import require
from steadytap.state.learnt import Adaptation

_EVENTS = {None: NO_EVENT, "rescale": RESCALED, "diverged": DIVERGED}


def save_adaptation(core: AdaptiveCore, weights: Samples | None = None, samples: float | None = None) -> Adaptation:
    """`weights` and the `samples` behind them take the place of the core's own."""
    state, main = core.memory.state, core.memory.main
    measured = state.periods * PERIOD
    return Adaptation.of(
        weights=core.weights if weights is None else weights,
        input_scale=state.scale or None,
        samples_behind_weights=state.age if samples is None else samples,
        error_spread=main.spread if main.measured else None,
        kernel_width=main.width if main.width < inf else None,
        delay_line=core.delay_line,
        blind_outputs=state.hold,
        rejected=main.rejected,
        diverged=state.diverged,
        unreported_event=next(name for name, code in _EVENTS.items() if code == state.event),
        samples_measured=measured,
        feature_power=state.feature_power,
        working_power=core.memory.pause.working_power,
        error_power=state.error_power,
        reference_power=state.reference_power,
        robust_error_power=state.calm_error_power,
        robust_reference_power=state.calm_reference_power,
    )


def _check(core: AdaptiveCore, saved: Adaptation) -> None:
    config, settings, given_scale = core.config, core.memory.settings, core.memory.state.scale
    require(
        saved.weights.shape == (config.taps, settings.frame),
        "filter.weights",
        f"must be {config.taps} taps of {settings.frame} channels for these settings",
    )
    require(saved.input_scale or not saved.weights.any(), "filter.input_scale", "is needed, since there are weights")
    require(
        not given_scale or isclose(saved.input_scale or 0, given_scale, rel_tol=1e-6),
        "filter.input_scale",
        f"must be {given_scale:.9g} for these settings",
    )
    longest = settings.memory + (config.max_delay if config.delay == "auto" else max(config.delay, 0))
    require(saved.blind_outputs <= longest, "filter.blind_outputs", f"must be at most {longest} for these settings")
    require(config.step_size or not saved.diverged, "filter.diverged", "must be false without a step_size")
    require(
        not (config.receiver and saved.unreported_event == "rescale"), "filter.unreported_event", "is no receiver's"
    )


def load_adaptation(core: AdaptiveCore, saved: Adaptation, outputs: int) -> None:
    """Make a new core go on from what was learnt. Its next output has the index `outputs`."""
    _check(core, saved)
    memory, state, main = core.memory, core.memory.state, core.memory.main
    core.skip_to(outputs)
    core.write_weights(saved.weights)
    line = core.delay_line
    line[:] = np.concatenate([np.zeros_like(line), saved.delay_line])[-len(line) :]
    heard = np.flatnonzero(np.abs(line.real) + np.abs(line.imag) >= SMALLEST)
    state.quiet = (len(line) - 1 - int(heard.max(initial=-1))) // core.config.inputs
    state.hold, main.rejected = saved.blind_outputs, saved.rejected
    state.diverged, state.event = saved.diverged, _EVENTS[saved.unreported_event]

    state.periods, state.feature_power = saved.samples_measured // PERIOD, saved.feature_power
    state.error_power, state.reference_power = saved.error_power, saved.reference_power
    state.calm_error_power, state.calm_reference_power = saved.robust_error_power, saved.robust_reference_power
    state.scale = state.scale or saved.input_scale or 0.0
    # A scale that has stood must not be taken for a first guess, which is given up more readily.
    state.levels_seen, memory.levels[:] = min(state.periods, LEVEL_PERIODS), state.scale**2

    state.age = saved.samples_behind_weights
    state.explains = 0 < state.calm_error_power < EXPLAINED * state.calm_reference_power
    memory.pause.working_power = max(saved.working_power, state.feature_power)
    core.restart_inverse(state.age)
    main.width = saved.kernel_width or inf
    main.spread = saved.error_spread or 0.0
    # A fixed width is set from the first measurement, and kept from the second on.
    main.measured = 0 if saved.error_spread is None else 1 if saved.kernel_width is None else 2
    apply_settings(memory)
    refresh_line(memory)
