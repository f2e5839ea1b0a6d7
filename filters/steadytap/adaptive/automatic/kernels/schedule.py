"""The automatic update's loop: outputs at once, and learning at the end of each period."""

from math import isnan, log2

from steadytap.adaptive.automatic.kernels.errors import find_errors, weigh_errors
from steadytap.adaptive.automatic.kernels.evidence import clear_window, follow_horizon
from steadytap.adaptive.automatic.kernels.kalman import track
from steadytap.adaptive.automatic.kernels.long import learn_long, mark_weights
from steadytap.adaptive.automatic.kernels.loops import follow_loops, follow_offset, set_rotation
from steadytap.adaptive.automatic.kernels.partitions import constrain, exchange_weights, head_size, reload_inputs
from steadytap.adaptive.automatic.kernels.products import convolve
from steadytap.adaptive.automatic.kernels.short import copy_weights, learn_short, skip_period, take_seed
from steadytap.adaptive.automatic.kernels.state import (
    PARTITIONED,
    PREDICTION,
    ROTATION,
    SOLVING,
    STARTING,
    TRACKING,
    Learner,
    TrackingLoop,
)
from steadytap.adaptive.kernels.control import is_spent, is_wrecked, measure_period, start_period
from steadytap.adaptive.kernels.intake import admit
from steadytap.adaptive.kernels.level import follow_level, rescale_weights
from steadytap.adaptive.kernels.loop import WILD, has_event, next_run, write_record
from steadytap.adaptive.kernels.recursive import restart_inverse
from steadytap.adaptive.kernels.state import PERIOD, SEGMENT
from steadytap.adaptive.kernels.step import start_over
from steadytap.adaptive.kernels.width import widens, width_for
from steadytap.arrays import Floats, Samples
from steadytap.compiler.jit import inline, kernel, routine
from steadytap.compiler.scalar import clamp, power_of
from steadytap.compiler.simd import WIDE, c64, f32, load_wide, store

#: What `request` can be asked for.
PUBLISH, ADOPT, START_OVER, LINE_WILL_CHANGE, LINE_HAS_CHANGED, RESUME = range(6)
# Input of this many times the mean power so far, which the weights do not explain, is the first real input.
_ONSET = 100.0


@inline
def _by_sample(learner: Learner) -> bool:
    return learner.pace.mode == STARTING or learner.pace.mode == TRACKING


@routine
def _predict_period(learner: Learner, first: int) -> None:
    core, parts, period = learner.core, learner.partitions, learner.period
    if learner.pace.mode != PARTITIONED:
        convolve(core, first, learner.held, core.settings.weights, period, PREDICTION)
        return
    convolve(core, first, learner.held, head_size(learner), period, PREDICTION)
    at = parts.layout.block + first % parts.layout.block
    for part in range(2):
        for k in range(0, PERIOD, WIDE):
            store(
                period,
                PREDICTION + part,
                k,
                load_wide(period, PREDICTION + part, k) + load_wide(parts.tail, part, at + k),
            )


@inline
def _give_outputs(learner: Learner, out: Floats) -> None:
    core, period, main = learner.core, learner.period, learner.core.main
    first, at = core.state.outputs % SEGMENT, core.state.outputs % PERIOD
    _predict_period(learner, core.state.outputs - at)
    offset, width, turns = (
        c64(complex(learner.offset.real, learner.offset.imag)),
        main.width,
        learner.carrier.memory > 0,
    )
    targets, real, imag = core.targets[first:], period[PREDICTION, at:], period[PREDICTION + 1, at:]
    for i in range(len(out)):
        prediction = c64(complex(real[i], imag[i]))
        if turns:
            prediction = prediction * c64(complex(period[ROTATION, at + i], period[ROTATION + 1, at + i])) + offset
        error = targets[i] - prediction
        if not power_of(error) < f32(WILD**2):
            prediction = prediction if power_of(prediction) < f32(WILD**2 / 4) else c64(0)
            error = (core.references[first + i] if isnan(targets[i].real) else targets[i]) - prediction
        write_record(out, i, prediction, error, width)
    if widens(core.settings.width_rule):
        for i in range(len(out)):
            if not isnan(targets[i].real):
                out[i, 4] = width_for(core.settings.width_rule, main, out[i, 2] ** 2 + out[i, 3] ** 2)
    if main.measured == 0 and not isnan(targets[0].real):
        # The first guess of the width looks at this count, which is otherwise made at the period's end.
        main.count = 1


@routine
def _publish(learner: Learner) -> None:
    """Bring the core's weights up to date."""
    if learner.pace.mode == PARTITIONED:
        exchange_weights(learner, True)
    elif learner.pace.mode == SOLVING:
        copy_weights(learner, True)


@routine
def _adopt(learner: Learner) -> None:
    """Start from the core's weights, with `seeded_memory` samples behind them."""
    core, pace, parts = learner.core, learner.pace, learner.partitions
    clear_window(learner.evidence)
    pace.noise = clamp(float(core.main.spread) ** 2, 1e-36, 1e36) if core.main.measured > 0 else 0.0
    pace.log_noise = log2(pace.noise) if pace.noise > 0 else 0.0
    pace.mean_power, pace.periods = core.state.feature_power, core.state.periods
    set_rotation(learner)
    if pace.mode == PARTITIONED:
        parts.progress.blocks, parts.progress.move_power = 0, 0.0
        parts.progress.judged, learner.carrier.travelled = core.state.outputs, 0.0
        for k in range(core.weights.shape[1]):
            parts.progress.is_complex |= core.weights[1, k] != 0
        parts.weights[:] = 0
        exchange_weights(learner, False)
        constrain(learner, 0)
        mark_weights(learner)
        mark_weights(learner)
        reload_inputs(learner)
        return
    restart_inverse(core)
    learner.held[:] = 0
    copy_weights(learner, False)
    pace.mode, pace.age, pace.first_level = SOLVING, 0, 0.0
    pace.first_samples = core.settings.memory if core.state.outputs > 0 else 0
    if pace.seeded_memory == 0 or (pace.seeded_memory < 2 * core.settings.weights and pace.drift == 0):
        pace.mode, pace.seeded_memory = STARTING, 0.0
    elif pace.noise > 0 and core.state.feature_power > 0:
        take_seed(learner, pace.noise)
    else:
        learner.sums.last = 0.0


@inline
def _stop_loop(loop: TrackingLoop) -> None:
    loop.rate = loop.position = loop.memory = loop.run = 0.0


@routine
def _start_over(learner: Learner) -> None:
    start_over(learner.core)
    _stop_loop(learner.carrier)
    _stop_loop(learner.clock)
    learner.pace.from_model = False
    learner.offset.real = learner.offset.imag = learner.pace.seeded_memory = learner.evidence.jump_drift = 0.0
    learner.pace.drift = learner.partitions.layout.first_drift
    _adopt(learner)


@inline
def _is_onset(learner: Learner) -> bool:
    """Whether the signal begins only now, so that what was learnt so far fitted noise to noise."""
    pace, main = learner.pace, learner.core.main
    power = min(float(main.feature_energy) / main.count, 1e37)
    # The peaks of a polynomial are no onset.
    power = power if learner.core.settings.scale_free else min(power, float(learner.core.settings.weights))
    pace.loud_periods = pace.loud_periods + 1 if power > _ONSET * pace.mean_power > 0 else 0
    # An impulse is loud for one period, unless the delay line holds it for longer.
    lasts = pace.loud_periods > 1 + (learner.core.settings.memory // PERIOD + 1 if _by_sample(learner) else 0)
    if lasts or pace.loud_periods == 0:
        pace.periods += 1
        pace.mean_power += (power - pace.mean_power) / pace.periods
    return lasts and 2 * main.error_energy > main.reference_energy


@inline
def _follow_scale(learner: Learner) -> None:
    core, pace, before = learner.core, learner.pace, learner.core.state.scale
    follow_level(core)
    if core.state.scale == before:
        return
    if not core.settings.scale_free:
        _start_over(learner)
        return
    change = core.state.scale / before
    if not _by_sample(learner):
        _publish(learner)
        rescale_weights(core, change)
    if pace.mode != PARTITIONED:
        pace.drift *= change**2
    young = pace.mode == STARTING or not core.state.explains
    pace.seeded_memory = 0.0 if young else clamp(pace.information / (pace.inflow + 1e-100), 1.0, 1e12)
    _adopt(learner)


@routine
def _end_period(learner: Learner) -> None:
    core, pace, main, first = learner.core, learner.pace, learner.core.main, learner.core.state.outputs - PERIOD
    by_sample = _by_sample(learner)
    if by_sample:
        _predict_period(learner, first)
    count = find_errors(learner, first, not by_sample)
    uneven = count > 0 and weigh_errors(learner, by_sample or main.measured == 0)
    if main.count > 0:
        measure_period(core)
    count = 0 if core.settings.frozen or main.count == 0 else count
    if count > 0 and pace.mode != STARTING:
        follow_loops(learner)
        if core.settings.constant and learner.carrier.memory > 0:
            follow_offset(learner)
        learner.clock.position += learner.clock.rate * PERIOD
    if pace.mode == PARTITIONED:
        learn_long(learner, first, count)
    elif count > 0:
        learn_short(learner, first, count, uneven)
    else:
        skip_period(learner, first)
    if learner.carrier.memory > 0:
        learner.carrier.position += learner.carrier.rate * PERIOD
        learner.carrier.travelled += learner.carrier.rate * PERIOD
        set_rotation(learner)
    if count > 0 and _is_onset(learner):
        _start_over(learner)
    elif count > 0:
        _follow_scale(learner)
    if core.state.outputs % SEGMENT == 0 and not core.settings.frozen:
        follow_horizon(learner)
        if (
            is_wrecked(learner.held)
            or (by_sample and is_wrecked(core.weights))
            or (count > 0 and is_spent(main) and main.error_energy > 0)
        ):
            _start_over(learner)
    start_period(core)


@kernel
def run_automatic(learner: Learner, x: Samples, d: Samples, out: Floats) -> int:
    """Filter until the input ends or an event is due. Returns the samples taken."""
    core, done = learner.core, 0
    while done < len(d):
        admitted = done + admit(core, x[done * core.settings.columns :], d[done:])
        while done < admitted:
            count = next_run(core, admitted - done)
            if _by_sample(learner):
                track(learner, out[done : done + count])
            else:
                _give_outputs(learner, out[done : done + count])
            core.state.outputs += count
            done += count
            if core.state.outputs % PERIOD == 0:
                _end_period(learner)
        if has_event(core):
            break
    return done


@kernel
def request(learner: Learner, what: int) -> None:
    """One entry for all that Python asks between calls, so that the routines behind it are linked only once more."""
    core = learner.core
    if what == PUBLISH:
        _publish(learner)
    elif what == ADOPT:
        _adopt(learner)
    elif what == START_OVER:
        _start_over(learner)
    elif what == LINE_WILL_CHANGE:
        skip_period(learner, core.state.outputs - core.state.outputs % PERIOD)
    else:
        set_rotation(learner)
        if what == LINE_HAS_CHANGED and learner.pace.mode == PARTITIONED:
            reload_inputs(learner)
