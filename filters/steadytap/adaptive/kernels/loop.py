"""The sample loop of a filter with a given reference."""

from math import inf, isnan

from steadytap.adaptive.kernels.control import check_weights, end_period
from steadytap.adaptive.kernels.features import slot_of, window_of
from steadytap.adaptive.kernels.intake import admit
from steadytap.adaptive.kernels.level import set_scale
from steadytap.adaptive.kernels.state import NO_EVENT, PERIOD, RECURSIVE, SEGMENT, Core, Lane
from steadytap.adaptive.kernels.step import restart_learning, set_step
from steadytap.adaptive.kernels.update import learn, no_move, predict, settle
from steadytap.adaptive.kernels.width import guess_width, set_width, start_width
from steadytap.arrays import Floats, Samples
from steadytap.compiler.jit import inline, kernel, routine
from steadytap.compiler.scalar import greater, power_of
from steadytap.compiler.simd import c64, f32, fma

# Larger than any honest prediction, yet with a square that float32 can hold.
WILD = 1e18


@inline
def write_record(out: Floats, row: int, prediction: complex, error: complex, width: float) -> None:
    out[row, 0], out[row, 1] = prediction.real, prediction.imag
    out[row, 2], out[row, 3] = error.real, error.imag
    out[row, 4] = width


@inline
def tally(lane: Lane, reference: complex, error: complex, square: float, power: float) -> None:
    """Add one sample that was learnt from to the period's sums."""
    lane.count += 1
    lane.imaginary = greater(abs(error.imag), lane.imaginary)
    lane.error_energy += square
    lane.reference_energy = fma(
        reference.real, reference.real, fma(reference.imag, reference.imag, lane.reference_energy)
    )
    lane.feature_energy += power


@inline
def _run_lane(core: Core, lane: Lane, weights: Floats, squares: Floats, out: Floats, recursive: bool) -> None:
    """Take one lane through the next `len(out)` targets, which must lie within one period."""
    first, frame = core.state.outputs % SEGMENT, core.settings.frame
    window = window_of(core, slot_of(core, core.state.outputs))
    targets, move = core.targets[first:], no_move()
    for i in range(len(out)):
        prediction, power = predict(core, weights, window, move)
        error = targets[i] - prediction
        square = power_of(error)
        if square < f32(WILD**2):
            move, width = learn(core, lane, window, error, square, power, recursive)
            tally(lane, targets[i], error, square, power)
        else:
            if not power_of(prediction) < f32(WILD**2 / 2):
                check_weights(core, weights)
                prediction = c64(0)
            error = (core.references[first + i] if isnan(targets[i].real) else targets[i]) - prediction
            square, move, width = f32(inf), no_move(), lane.width
        squares[i] = square
        write_record(out, i, prediction, error, width)
        window += frame
    settle(core, weights, window, move)


@routine
def _run_descent(core: Core, challenger: bool, out: Floats) -> None:
    lane, weights = (core.challenger, core.challenger_weights) if challenger else (core.main, core.weights)
    _run_lane(core, lane, weights, core.squares[int(challenger), core.state.outputs % PERIOD :], out, False)


@routine
def _run_recursive(core: Core, out: Floats) -> None:
    _run_lane(core, core.main, core.weights, core.squares[0, core.state.outputs % PERIOD :], out, True)


@inline
def finish_outputs(core: Core, count: int) -> None:
    """Let the challenger try the outputs that the filter has just given, then move on to the next ones."""
    state = core.state
    if state.trial_left > 0:
        _run_descent(core, True, core.unheard[:count])
    state.outputs += count
    if state.outputs % PERIOD == 0:
        end_period(core)


@inline
def _start_cold(core: Core, most: int) -> int:
    """Until errors have been measured, each target revises the width. Returns the outputs up to the next one."""
    targets, count = core.targets[core.state.outputs % SEGMENT :], 1
    guess_width(core.settings, core.main, targets[0])
    while count < most and isnan(targets[count].real):
        count += 1
    return count


@kernel
def run_filter(core: Core, x: Samples, d: Samples, out: Floats) -> tuple[int, int]:
    """Filter until the input ends or an event occurs. Returns the samples taken, and the event."""
    state, done = core.state, 0
    while done < len(x):
        admitted = done + admit(core, x[done:], d[done:])
        while done < admitted:
            count = min(PERIOD - state.outputs % PERIOD, admitted - done)
            if core.main.measured == 0:
                count = _start_cold(core, count)
            if core.settings.update == RECURSIVE:
                _run_recursive(core, out[done : done + count])
            else:
                _run_descent(core, False, out[done : done + count])
            finish_outputs(core, count)
            done += count
        # Events are reported at the end of a segment, since where a call ends depends on the chunking.
        if state.event != NO_EVENT and state.outputs % SEGMENT == 0:
            event, state.event = state.event, NO_EVENT
            return done, event
    return done, NO_EVENT


@kernel
def apply_settings(core: Core) -> None:
    """Bring the state in line with settings that are new or have changed."""
    if core.settings.frozen or not core.settings.automatic:
        core.state.trial_left = 0
    if core.settings.input_scale > 0:
        set_scale(core, core.settings.input_scale)
    set_width(core.settings, core.main)
    set_step(core)


@kernel
def start_from_weights(core: Core, age: float, spread: float) -> None:
    """Forget all but the weights, which count as learnt from `age` samples. A spread of zero is measured."""
    restart_learning(core)
    core.state.age = core.state.seeded_age = age
    if spread > 0:
        start_width(core.settings, core.main, f32(spread))
    set_step(core)
