"""The linear demodulator's state.

    baseband -> NCO -> matched filter * gain -> equalizer -> residual carrier -> demapper -> records

It works in runs of `RUN` symbols. The carrier moves with each vector of eight symbols, and the rest once a run.
"""

from typing import Annotated

import numpy as np

from steadytap.adaptive.kernels.state import PERIOD, Core
from steadytap.arrays import Doubles, Floats, Samples, aligned_zeros
from steadytap.compiler.bundle import Bundle
from steadytap.compiler.record import Range, Record, new
from steadytap.compiler.simd import LANES
from steadytap.receiver.baseband import Baseband, Cycles, Position, Power
from steadytap.receiver.demodulators.tracker import new_tracker
from steadytap.receiver.modem.demapper import Demapper

RUN = PERIOD
# The symbol clock may be this far from its nominal rate.
CLOCK_RANGE = 0.04
#: What a lock is tested against, each by a cumulative sum of the evidence for it: something that is not the
#: constellation, noise alone, a jump of the phase, a jump of the timing, and then each of the demapper's rivals.
MISFIT, SILENCE, PHASE_JUMP, TIMING_JUMP, RIVALS = range(5)
#: Rows of `work`. Most are pairs, and each starts with the last vector of the run before.
SYMBOL, TURN, SOFT, ERROR, NEAREST, REFERENCE, KNOWN, LANE, SCRATCH = 0, 2, 4, 6, 8, 10, 12, 13, 14

Small = Annotated[float, Range(-1e3, 1e3)]
Noise = Annotated[float, Range(1e-9, 1e3)]


class Structure(Record):
    cursor: int  # symbols by which the equalizer's newest input leads its output
    feedback: bool
    one_axis: bool  # only the real part of a turned symbol is known, so the equalizer learns from that alone
    phase_tolerance: float  # half way to the nearest rival


class Sync(Record):
    """How the next symbol is read from the baseband."""

    position: Position
    step: Annotated[float, Range(1 - CLOCK_RANGE, 1 + CLOCK_RANGE)]
    frequency: Cycles  # of the NCO, for each sample
    phase: Cycles  # at `position`
    gain: Annotated[float, Range(1e-18, 1e18)]


class Loops(Record):
    # The carrier that the NCO leaves, in radians, at the middle of the next vector. Its step is one vector.
    phase: Small
    slope: Small
    curve: Small
    phase_scatter: Noise  # the variance of the phase detector
    timing_scatter: Noise
    noise: Noise  # in the symbols
    steady_gain: Annotated[float, Range(1e-18, 1e18)]  # the gain, but for an upset that is going on
    power: Noise  # at the equalizer's input
    error_power: Power  # against the decisions
    error_runs: int
    odd: bool  # pi/4-DQPSK: the next symbol is on the turned points
    training_at: Annotated[int, Range(-1024, 1 << 20)]  # the next symbol's index in the known sequence


class Pace(Record):
    """How fast the equalizer learns."""

    age: Annotated[float, Range(0, 1e9)]
    runs: int
    lessons: int
    path: Power  # the summed squares of the weights' recent moves


class Orientation(Record):
    """Symbols go out as `turn * y`, or `turn * conj(y)`. The next known sequence brings in the second set."""

    turn: Small  # radians
    mirrored: bool
    next_turn: Small
    next_mirrored: bool


class Demodulator(Bundle):
    structure: Structure
    baseband: Baseband
    core: Core
    demapper: Demapper
    sync: Sync
    loops: Loops
    pace: Pace
    orientation: Orientation
    carrier: Doubles
    clock: Doubles
    doubts: Doubles
    training: Samples  # as sent
    moves: Floats  # the weights when they were last looked at, and the sum of their recent moves
    work: Floats
    unequalized: Samples


def cursor_of(taps: int, feedback: bool) -> int:
    """Echoes mostly follow the main path. Feedback cancels those, and leaves the taps to what comes before it."""
    return taps * (5 if feedback else 3) // 8


def new_demodulator(
    baseband: Baseband, core: Core, demapper: Demapper, training: Samples, cursor: int, feedback: bool
) -> Demodulator:
    work = aligned_zeros(SCRATCH + 1, LANES + RUN, np.float32)
    work[LANE, :LANES] = (np.arange(LANES) - (LANES - 1) / 2) / LANES
    tolerance = float(np.angle(demapper.rivals[0])) / 2
    return Demodulator(
        structure=new(Structure, cursor=cursor, feedback=feedback, phase_tolerance=tolerance),
        baseband=baseband,
        core=core,
        demapper=demapper,
        sync=new(Sync, step=1, gain=1),
        loops=new(Loops, phase_scatter=1, timing_scatter=1, noise=1, steady_gain=1, power=1, training_at=len(training)),
        pace=new(Pace),
        orientation=new(Orientation),
        carrier=new_tracker(curved=True),
        clock=new_tracker(curved=False),
        doubts=np.zeros(RIVALS + len(demapper.rivals)),
        training=training,
        moves=aligned_zeros(4, core.weights.shape[1], np.float32),
        work=work,
        unequalized=np.zeros(RUN, np.complex64),
    )
