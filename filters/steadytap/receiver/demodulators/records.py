"""A run's rows in the queue."""

from math import cos, sin

from steadytap.arrays import Floats
from steadytap.compiler.jit import inline, routine
from steadytap.compiler.pairs import Pair, dot, splat_pair, store_pair, times
from steadytap.compiler.simd import LANES, Vector, f32, if_below, load, splat, store, total
from steadytap.receiver.bits.evidence import COLUMNS, DECISION, ERROR, EVIDENCE, PREDICTION, WIDTH
from steadytap.receiver.demodulators.state import LANE, NEAREST, PRECISION, REFERENCE, RUN, SYMBOL, Demodulator

#: How a run goes out: the turn and the sign of its imaginary parts, the symbol from which others hold, and those.
Turning = tuple[float, float, float, float, float]


@inline
def turning_of(demodulator: Demodulator) -> Turning:
    """Of the next run."""
    orientation = demodulator.orientation
    sign, next_sign = 1.0 - 2 * orientation.mirrored, 1.0 - 2 * orientation.next_mirrored
    return orientation.turn, sign, -1.0 * demodulator.loops.training_at, orientation.next_turn, next_sign


@inline
def _turn_by(radians: float) -> Pair:
    return splat_pair(complex(cos(radians), sin(radians)) if radians else 1 + 0j)


@inline
def _oriented(run: Floats, row: int, at: int, turn: Pair, sign: Vector) -> Pair:
    return times((load(run, row, at), sign * load(run, row + 1, at)), turn)


@inline
def _copy_columns(staged: Floats, out: Floats, first: int, count: int) -> None:
    for i in range(RUN):
        row = (first + i) & (len(out) - 1)
        for column in range(count):
            out[row, column] = staged[column, i]


@routine
def write_run(demodulator: Demodulator, run: Floats, turning: Turning, width: float, out: Floats, first: int) -> float:
    """Write `work`, or a copy of it, to a ring whose length is a power of two. Returns the mean power of its errors."""
    staged, energy, most = demodulator.staged, splat(f32(0)), splat(f32(1e6))
    turn, sign, switch = _turn_by(turning[0]), splat(f32(turning[1])), turning[2]
    for k in range(0, RUN, LANES):
        if 0 <= switch < k + LANES:
            lanes, edge, later = (
                load(demodulator.work, LANE, 0),
                splat(f32((switch - k) / LANES - 0.5)),
                _turn_by(turning[3]),
            )
            turn = if_below(lanes, edge, turn[0], later[0]), if_below(lanes, edge, turn[1], later[1])
            sign = if_below(lanes, edge, sign, splat(f32(turning[4])))
        symbol, reference = (
            _oriented(run, SYMBOL, LANES + k, turn, sign),
            _oriented(run, REFERENCE, LANES + k, turn, sign),
        )
        error, precision = (reference[0] - symbol[0], reference[1] - symbol[1]), load(run, PRECISION, LANES + k)
        store_pair(staged, PREDICTION, k, symbol)
        store_pair(staged, ERROR, k, error)
        store(staged, WIDTH, k, splat(f32(width)))
        store_pair(staged, DECISION, k, _oriented(run, NEAREST, LANES + k, turn, sign))
        store_pair(staged, EVIDENCE, k, (precision * symbol[0], precision * symbol[1]))
        store(staged, EVIDENCE + 2, k, precision)
        energy = energy + if_below(dot(error, error), most, dot(error, error), most)
    # With a count that is known, each of these loops is unrolled.
    if out.shape[1] == DECISION:
        _copy_columns(staged, out, first, DECISION)
    elif out.shape[1] == EVIDENCE:
        _copy_columns(staged, out, first, EVIDENCE)
    else:
        _copy_columns(staged, out, first, COLUMNS)
    return total(energy) / RUN
