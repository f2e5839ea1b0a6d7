"""The equalizer: the adaptive core, fed from the matched filter, and taught by known symbols or soft decisions.

A run is first equalized with weights that stand still, and learnt from only if it then proves sound.
"""

from math import inf, sqrt

from steadytap.adaptive.kernels.control import check_weights
from steadytap.adaptive.kernels.features import slot_of, window_of, write_features
from steadytap.adaptive.kernels.loop import finish_outputs, tally
from steadytap.adaptive.kernels.state import RECURSIVE, Core
from steadytap.adaptive.kernels.update import learn, no_move, predict, settle
from steadytap.compiler.jit import inline, kernel, routine
from steadytap.compiler.pairs import Pair, dot, load_pair, store_pair, times
from steadytap.compiler.scalar import clamp, power_of
from steadytap.compiler.simd import LANES, c64, deinterleave, f32, fma, next_vector, splat, total
from steadytap.receiver.baseband import read_matched
from steadytap.receiver.demodulators.state import RUN, SOFT, TURN, Demodulator

_WILD_POWER = 1e12
# No signal at unit power gets here. A burst does, until the gain has followed it.
_LIMIT = 5.0
# With this many symbols behind each weight, the equalizer learns from only one run in `_REST`.
_SETTLED, _REST = 256, 4
# The weights' move is looked at after this many runs of learning, and this much of the earlier moves is kept.
_LESSONS, _KEPT = 4, 15 / 16
# In standard deviations.
_DRIFTING = 2.5
_OLDEST = 1e3
#: Symbols that correlate by more than this with those a few places before are an idle pattern.
IDLE = 0.6
# In strong noise the decisions hardly hold the weights in place, and the step is smaller by this much for each unit.
CAUTION = 8.0


@routine
def _read_line(demodulator: Demodulator, first: int, count: int) -> None:
    """Fill the delay line for `count` outputs, starting `first` outputs from the next one."""
    core, sync, per_symbol = demodulator.core, demodulator.sync, demodulator.baseband.shape.per_symbol
    start = (slot_of(core, core.state.outputs) + first) * per_symbol
    stop = start + count * per_symbol
    lead = ((demodulator.structure.cursor + first - 1) * per_symbol + 1) * sync.step
    phase, inputs = sync.phase + lead * sync.frequency, core.inputs[start:stop]
    read_matched(demodulator.baseband, sync.position + lead, sync.step, sync.frequency, phase, sync.gain, inputs)


@routine
def _expand(demodulator: Demodulator, first: int, count: int) -> None:
    core, per_symbol = demodulator.core, demodulator.baseband.shape.per_symbol
    start = (slot_of(core, core.state.outputs) + first) * per_symbol
    parts = core.input_parts[0, 2 * start : 2 * (start + count * per_symbol)]
    for i in range(len(parts)):
        parts[i] = clamp(parts[i], f32(-_LIMIT), f32(_LIMIT))
    write_features(core, start, start + count * per_symbol)


@inline
def refill(demodulator: Demodulator) -> None:
    """Give the delay line what it would hold had the present timing, frequency and gain always been in use."""
    depth = demodulator.core.settings.memory
    _read_line(demodulator, -depth, depth)
    _expand(demodulator, -depth, depth)


@kernel
def refill_line(demodulator: Demodulator) -> None:
    refill(demodulator)


@inline
def read_run(demodulator: Demodulator) -> tuple[float, float]:
    """Bring in the next run's samples. Returns their power at the symbol instants, and Gardner's timing error."""
    core, per_symbol = demodulator.core, demodulator.baseband.shape.per_symbol
    _read_line(demodulator, 0, RUN)
    inputs = core.inputs[(slot_of(core, core.state.outputs) - 1) * per_symbol :]
    power, late = 0.0, f32(0)
    for k in range(2 * per_symbol - 1, (RUN + 1) * per_symbol, per_symbol):
        power += power_of(inputs[k] + 0j)
    _expand(demodulator, 0, RUN)
    if per_symbol > 1:
        for k in range(3, 2 * RUN + 2, 2):
            change, middle = inputs[k] - inputs[k - 2], inputs[k - 1]
            late += fma(change.real, middle.real, change.imag * middle.imag)
    return power / RUN, late / RUN


@inline
def first_window(core: Core) -> int:
    return window_of(core, slot_of(core, core.state.outputs))


@inline
def _products(core: Core, window: int) -> Pair:
    """The lanes that sum to one output."""
    real = imag = splat(f32(0))
    k = 0
    while k < core.weights.shape[1]:
        product = times(load_pair(core.weights, 0, k), load_pair(core.line, 0, window + k))
        real, imag, k = real + product[0], imag + product[1], next_vector(k)
    return real, imag


@inline
def _fold(left: Pair, right: Pair) -> Pair:
    """The sums of neighbouring lanes: those of `left`, then those of `right`."""
    real, imag = deinterleave(left[0], right[0]), deinterleave(left[1], right[1])
    return real[0] + real[1], imag[0] + imag[1]


@inline
def _fold_four(core: Core, window: int) -> Pair:
    frame = core.settings.frame
    first = _fold(_products(core, window), _products(core, window + frame))
    return _fold(first, _fold(_products(core, window + 2 * frame), _products(core, window + 3 * frame)))


@inline
def equalize_eight(core: Core, window: int) -> Pair:
    """`equalize` for a vector of outputs, which is quicker where no decision feeds back."""
    outputs = _fold(_fold_four(core, window), _fold_four(core, window + 4 * core.settings.frame))
    if total(dot(outputs, outputs)) < f32(_WILD_POWER):
        return outputs
    check_weights(core, core.weights)
    return splat(f32(0)), splat(f32(0))


@inline
def equalize(core: Core, window: int) -> complex:
    real, imag = _products(core, window)
    output = c64(complex(total(real), total(imag)))
    if power_of(output) < f32(_WILD_POWER):
        return output
    check_weights(core, core.weights)
    return c64(0)


@inline
def _follow_drift(demodulator: Demodulator) -> None:
    """Noise moves the weights back and forth. If they get further than a random walk would, the step grows."""
    weights, moves, pace = demodulator.core.weights, demodulator.moves, demodulator.pace
    path, distance, keep = splat(f32(0)), splat(f32(0)), splat(f32(_KEPT))
    for k in range(0, weights.shape[1], LANES):
        now, before, earlier = load_pair(weights, 0, k), load_pair(moves, 0, k), load_pair(moves, 2, k)
        move = now[0] - before[0], now[1] - before[1]
        summed = fma(keep, earlier[0], move[0]), fma(keep, earlier[1], move[1])
        path, distance = path + dot(move, move), distance + dot(summed, summed)
        store_pair(moves, 0, k, now)
        store_pair(moves, 2, k, summed)
    pace.path = min(_KEPT**2 * pace.path + total(path), 1e30) if total(path) > 1e-20 else 0.0
    # Few weights get far by chance more often than many.
    if not total(distance) <= pace.path * (1 + _DRIFTING / sqrt(min(demodulator.core.settings.weights, 32))):
        pace.age, pace.path, moves[2:] = pace.age / 2 if pace.path else pace.age, 0.0, 0


@inline
def _is_idle(demodulator: Demodulator) -> bool:
    """Whether the run repeats itself, as flags do. An equalizer would learn to predict it, and then fail on data."""
    work, energy = demodulator.work, f32(0)
    for lag in range(LANES + 1):
        real = imag = splat(f32(0))
        for k in range(LANES, LANES + RUN, LANES):
            earlier = load_pair(work, SOFT, k - lag)
            product = times(load_pair(work, SOFT, k), (earlier[0], -earlier[1]))
            real, imag = real + product[0], imag + product[1]
        if lag == 0:
            energy = total(real)
        elif total(real) ** 2 + total(imag) ** 2 > (IDLE * energy) ** 2:
            return True
    return False


@routine
def _learn_run(demodulator: Demodulator) -> None:
    core, work = demodulator.core, demodulator.work
    lane, window, move, recursive = core.main, first_window(core), no_move(), core.settings.update == RECURSIVE
    for i in range(RUN):
        at = LANES + i
        back = c64(complex(work[TURN, at], -work[TURN + 1, at]))
        target = c64(complex(work[SOFT, at], work[SOFT + 1, at])) * back
        equalized, power = predict(core, core.weights, window, move)
        error = target - equalized
        if demodulator.structure.one_axis:
            error = back * fma(error.real, back.real, error.imag * back.imag)
        square, move = power_of(error), no_move()
        if square < f32(_WILD_POWER):
            move, _ = learn(core, lane, window, error, square, power, recursive)
            tally(lane, target, error, square, power)
        core.squares[0, i] = square if square < f32(_WILD_POWER) else f32(inf)
        window += core.settings.frame
    settle(core, core.weights, window, move)


@inline
def finish_run(demodulator: Demodulator, sound: bool) -> None:
    """Learn from the run if it was sound and a lesson is due, and move the delay line on."""
    core, pace, weights = demodulator.core, demodulator.pace, demodulator.core.settings.weights
    pace.runs += 1
    due = pace.age < _SETTLED * weights or pace.runs % _REST == 0 or not core.settings.automatic
    if sound and due and not _is_idle(demodulator):
        _learn_run(demodulator)
        pace.age, pace.lessons = min(pace.age + RUN, _OLDEST * weights), pace.lessons + 1
        if pace.lessons % _LESSONS == 0:
            _follow_drift(demodulator)
    core.state.age = pace.age * (1 + CAUTION * demodulator.loops.noise)
    finish_outputs(core, RUN)
