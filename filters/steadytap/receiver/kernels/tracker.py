"""The symbol loop: the adaptive core, with training symbols or its own decisions for a reference."""

from math import inf, nan, sqrt

from steadytap.adaptive.kernels.control import check_weights
from steadytap.adaptive.kernels.features import slot_of, window_of, write_features
from steadytap.adaptive.kernels.loop import finish_outputs, tally, write_record
from steadytap.adaptive.kernels.state import PERIOD, RECURSIVE, SEGMENT
from steadytap.adaptive.kernels.update import learn, no_move, predict, settle
from steadytap.arrays import Floats
from steadytap.compiler.jit import inline, routine
from steadytap.compiler.scalar import clamp, lesser, power_of
from steadytap.compiler.simd import c64, f32, fma
from steadytap.receiver.kernels.lock import is_trusted, judge_run, schedule_attempt
from steadytap.receiver.kernels.loops import (
    follow_carrier,
    follow_gain,
    follow_timing,
    measure_inputs,
    steer_carrier,
)
from steadytap.receiver.kernels.mixer import wrapped
from steadytap.receiver.kernels.resampler import read_matched
from steadytap.receiver.kernels.slicer import better_turn, nearest, score
from steadytap.receiver.kernels.state import NO_REQUEST, Stages

_WILD_POWER = 1e12
# No signal at unit power gets here. A burst does, until the gain has followed it.
_LIMIT = 5.0
# While the errors are this many times the usual ones, the equalizer remembers only this many symbols a weight.
_WORSE, _YOUNG = 1.3, 15.0


@inline
def _dot(left: complex, right: complex) -> float:
    """`Re(left conj(right))`"""
    return fma(left.real, right.real, left.imag * right.imag)


@inline
def _read_inputs(stages: Stages, count: int) -> None:
    """Move the next `count` symbols' samples from the history into the equalizer's delay line."""
    core, sync, per_symbol = stages.core, stages.sync, stages.plan.inputs
    start = slot_of(core, core.state.outputs) * per_symbol
    stop = start + count * per_symbol
    lead = ((stages.plan.cursor - 1) * per_symbol + 1) * sync.step
    phase = sync.phase + lead * sync.frequency
    read_matched(stages, sync.position + lead, sync.step, sync.frequency, phase, sync.gain, core.inputs[start:stop])
    measure_inputs(stages.sums, core.inputs[start - per_symbol : stop], per_symbol > 1)
    parts = core.input_parts[0, 2 * start : 2 * stop]
    for i in range(len(parts)):
        parts[i] = clamp(parts[i], f32(-_LIMIT), f32(_LIMIT))
    write_features(core, start, stop)
    advance = count * per_symbol * sync.step
    sync.position += advance
    sync.phase = wrapped(sync.phase + advance * sync.frequency)


@inline
def _equalize(stages: Stages, out: Floats, known: bool, trusted: bool, recursive: bool) -> None:
    core, loops, sums, slicer = stages.core, stages.loops, stages.sums, stages.slicer
    lane, outputs, frame = core.main, core.state.outputs, core.settings.frame
    window = window_of(core, slot_of(core, outputs))
    targets, squares = core.targets[outputs % SEGMENT :], core.squares[0, outputs % PERIOD :]
    turn, odd = c64(complex(loops.turn_real, loops.turn_imag)), loops.odd
    last_error = c64(complex(loops.last_error_real, loops.last_error_imag))
    last_reference = c64(complex(loops.last_reference_real, loops.last_reference_imag))
    late = too_weak = error_energy = scored = symbol_energy = reference_energy = f32(0)
    succession = last_symbol = c64(0)
    move = no_move()
    for i in range(len(out)):
        if stages.plan.feedback:
            fed_back, newest = last_reference * turn.conjugate(), window + core.weights.shape[1] - 1
            core.line[0, newest], core.line[1, newest] = fed_back.real, fed_back.imag
        equalized, power = predict(core, core.weights, window, move)
        if not power_of(equalized) < f32(_WILD_POWER):
            check_weights(core, core.weights)
            equalized = c64(0)
        symbol = equalized * turn
        decision = nearest(slicer, symbol, odd)
        reference = stages.training[loops.training_at + i] if known else decision
        error, target = reference - symbol, reference * turn.conjugate()
        square, width = power_of(error), lane.width
        if trusted:
            move, width = learn(core, lane, window, target - equalized, square, power, recursive)
            tally(lane, target, target - equalized, square, power)
        targets[i], squares[i] = (target, square) if trusted else (c64(complex(nan, nan)), f32(inf))
        write_record(out, i, symbol, error, width)
        if stages.plan.decisions:
            out[i, 5], out[i, 6] = decision.real, decision.imag
        # The loops hear nothing of a symbol that an impulse has thrown far off.
        heard = error if square < f32(1) else c64(0)
        turn = steer_carrier(loops, sums, turn, fma(heard.real, reference.imag, -heard.imag * reference.real), trusted)
        late += _dot(heard, last_reference) - _dot(last_error, reference)
        too_weak += _dot(heard, reference - heard)
        error_energy += lesser(square, f32(1e6))
        scored += score(slicer, symbol, decision, odd)
        succession += symbol * last_symbol.conjugate()
        symbol_energy += power_of(symbol)
        reference_energy += power_of(reference)
        last_error, last_reference, last_symbol, odd = heard, reference, symbol, not odd
        window += frame
    settle(core, core.weights, window, move)
    loops.turn_real, loops.turn_imag, loops.odd = turn.real, turn.imag, odd
    loops.last_error_real, loops.last_error_imag = last_error.real, last_error.imag
    loops.last_reference_real, loops.last_reference_imag = last_reference.real, last_reference.imag
    sums.late_by_decisions, sums.too_weak, sums.error_energy, sums.score = (
        late,
        too_weak,
        error_energy,
        scored,
    )
    sums.reference_energy = reference_energy
    sums.predictability = sqrt(power_of(succession)) / (symbol_energy + f32(1e-30))


@inline
def run_length(stages: Stages) -> int:
    """How many symbols the next run may have: it ends with the period, and where the training starts or ends."""
    count, at = PERIOD - stages.core.state.outputs % PERIOD, stages.loops.training_at
    if at < 0:
        return min(count, -at)
    return min(count, len(stages.training) - at) if at < len(stages.training) else count


@routine
def track(stages: Stages, out: Floats) -> int:
    """Give the next `len(out)` symbols, at most `run_length`. Returns a request for the caller."""
    loops, sums, watch, gain = stages.loops, stages.sums, stages.watch, stages.sync.gain
    sums.count, sums.too_slow, sums.phase_energy = len(out), 0, 0
    known = 0 <= loops.training_at < len(stages.training)
    _read_inputs(stages, len(out))
    trusted = known or (is_trusted(watch) and 0.2 < sums.input_power < 5)
    _equalize(stages, out, known, trusted, stages.core.settings.update == RECURSIVE)
    if trusted:
        noise = stages.core.main.spread**2
        watch.least_error += (noise - watch.least_error) / 256 if watch.least_error > 0 else noise
        watch.late_error += (noise - watch.late_error) / 16
        if watch.late_error > _WORSE * watch.least_error:
            stages.core.state.age = min(stages.core.state.age, _YOUNG * stages.core.settings.weights)
    finish_outputs(stages.core, len(out))
    loops.training_at = min(loops.training_at + len(out), len(stages.training))
    request = judge_run(stages, known)
    trusted = known or (trusted and watch.bad_runs == 0)
    if trusted and not known and stages.slicer.grid.near_symmetries > 0 and len(out) == PERIOD:
        turn = complex(loops.turn_real, loops.turn_imag) * better_turn(stages.slicer, out)
        loops.turn_real, loops.turn_imag = turn.real, turn.imag
    follow_carrier(stages, trusted)
    if trusted and stages.plan.inputs > 1:
        follow_timing(stages)
    # One bad run may be a burst of noise, which the gain should ignore.
    if trusted or (len(out) == PERIOD and watch.bad_runs != 1):
        follow_gain(stages, trusted)
    due = schedule_attempt(stages, gain)
    return due if request == NO_REQUEST else request
