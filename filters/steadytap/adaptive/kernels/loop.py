"""The sample loop of the papers' filters: a given reference, and a given step or forgetting factor."""

from math import inf, isnan

from steadytap.adaptive.kernels.control import check_weights, end_period
from steadytap.adaptive.kernels.features import slot_of, window_of
from steadytap.adaptive.kernels.intake import admit
from steadytap.adaptive.kernels.level import set_scale
from steadytap.adaptive.kernels.pauses import listen, watch_for_pause
from steadytap.adaptive.kernels.state import NO_EVENT, PERIOD, RECURSIVE, SEGMENT, Core, SampleLoop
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
def tally(loop: SampleLoop, reference: complex, error: complex, square: float, power: float) -> None:
    """Add one sample that was learnt from to the period's sums."""
    loop.count += 1
    loop.imaginary = greater(abs(error.imag), loop.imaginary)
    loop.error_energy += square
    loop.reference_energy = fma(
        reference.real, reference.real, fma(reference.imag, reference.imag, loop.reference_energy)
    )
    loop.feature_energy += power
    loop.error_real += error.real
    loop.error_imag += error.imag


@inline
def _run_samples(core: Core, out: Floats, recursive: bool) -> None:
    """Filter the next `len(out)` samples, which must lie within one period."""
    loop, weights, squares = core.main, core.weights, core.squares[0, core.state.outputs % PERIOD :]
    first, frame = core.state.outputs % SEGMENT, core.settings.frame
    window = window_of(core, slot_of(core, core.state.outputs))
    targets, move = core.targets[first:], no_move()
    for i in range(len(out)):
        prediction, power = predict(core, weights, window, move)
        error = targets[i] - prediction
        square = power_of(error)
        if square < f32(WILD**2):
            move, width = learn(core, loop, window, error, square, power, recursive)
            tally(loop, targets[i], error, square, power)
        else:
            if not power_of(prediction) < f32(WILD**2 / 2):
                check_weights(core, weights)
                prediction = c64(0)
            error = (core.references[first + i] if isnan(targets[i].real) else targets[i]) - prediction
            square, move, width = f32(inf), no_move(), loop.width
        squares[i] = square
        write_record(out, i, prediction, error, width)
        window += frame
    settle(core, weights, window, move)


@routine
def _run_descent(core: Core, out: Floats) -> None:
    _run_samples(core, out, False)


@routine
def _run_recursive(core: Core, out: Floats) -> None:
    _run_samples(core, out, True)


@inline
def finish_outputs(core: Core, count: int) -> None:
    state = core.state
    state.outputs += count
    if state.outputs % PERIOD == 0:
        end_period(core)


@inline
def next_run(core: Core, most: int) -> int:
    """How many outputs may come next with one kernel width. Until errors have been measured, each target revises it."""
    most = min(PERIOD - core.state.outputs % PERIOD, most)
    if core.main.measured > 0:
        return most
    targets, count = core.targets[core.state.outputs % SEGMENT :], 1
    guess_width(core.settings, core.main, targets[0])
    while count < most and isnan(targets[count].real):
        count += 1
    return count


@inline
def has_event(core: Core) -> bool:
    """Events are reported at the end of a segment, since where a call ends depends on the chunking."""
    return core.state.event != NO_EVENT and core.state.outputs % SEGMENT == 0


@kernel
def run_filter(core: Core, x: Samples, d: Samples, out: Floats) -> int:
    """Filter until the input ends or an event is due. Returns the samples taken."""
    done = 0
    while done < len(d):
        admitted = done + admit(core, x[done * core.settings.columns :], d[done:])
        while done < admitted:
            count = next_run(core, admitted - done)
            if core.settings.update == RECURSIVE:
                _run_recursive(core, out[done : done + count])
            else:
                _run_descent(core, out[done : done + count])
            if core.pause.active:
                listen(core, out[done : done + count])
            if (core.state.outputs + count) % PERIOD == 0 and core.main.count > 0:
                watch_for_pause(core)
            finish_outputs(core, count)
            done += count
        if has_event(core):
            break
    return done


@kernel
def apply_settings(core: Core) -> None:
    """Bring the state in line with settings that are new or have changed."""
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
