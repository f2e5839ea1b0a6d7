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
from steadytap.receiver.baseband import Baseband, Cycles, Position, Power, unfiltered
from steadytap.receiver.bits.evidence import COLUMNS
from steadytap.receiver.demodulators.tracker import new_tracker
from steadytap.receiver.frontend.clues import Clues, new_clues
from steadytap.receiver.modem.demapper import Demapper

RUN = PERIOD
# The symbol clock may be this far from its nominal rate.
CLOCK_RANGE = 0.04
#: What a lock is tested against, each by a cumulative sum of the evidence for it: something that is not the
#: constellation, noise alone, a jump of the phase, a jump of the timing, and then each of the demapper's rivals.
MISFIT, SILENCE, PHASE_JUMP, TIMING_JUMP, RIVALS = range(5)
#: Rows of `work`. Most are pairs, and each starts with the last vector of the run before.
SYMBOL, TURN, SOFT, ERROR, NEAREST, REFERENCE, KNOWN, LANE, SCRATCH = 0, 2, 4, 6, 8, 10, 12, 13, 16
#: 1 where the lock is in such doubt that the symbol says nothing, and one over the variance of its noise.
VOID, PRECISION = 14, 15
#: Rows of the weighting's `window`. Those of the samples come twice, for the two phases within a symbol.
SAMPLE, MEAN, VARIANCE, CLUE, RESIDUAL, POWER, WEIGHT = 0, 4, 6, 8, 10, 14, 16
#: The response from symbols to samples has this many taps for each phase. Those before the main one are for echoes.
RESPONSE_TAPS, MAIN_TAP = 24, 14
#: The response never rests on more symbols than this.
SETTLED_RESPONSE = 2048
KEPT_RUNS = 4

Small = Annotated[float, Range(-1e3, 1e3)]
Noise = Annotated[float, Range(1e-9, 1e3)]


class Structure(Record):
    cursor: int  # symbols by which the equalizer's newest input leads its output
    feedback: bool
    one_axis: bool  # only the real part of a turned symbol is known, so the equalizer learns from that alone
    weighted: bool  # samples are weighted by their correntropy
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


class Vigil(Record):
    """The weighting of samples."""

    runs: int  # since the loops were started
    is_loaded: bool  # the window holds the latest runs
    alarm: Annotated[int, Range(0, 2)]  # runs to look at, for a symbol that was out of line
    alert: Annotated[int, Range(0, 1024)]  # runs to weight, for a sample that was
    holds: Annotated[int, Range(0, RUN)]  # of the latest outputs, how many may still be written again
    age: Annotated[int, Range(0, SETTLED_RESPONSE)]  # symbols behind the response
    spread: Noise  # the power of the residual without impulses
    share: Noise  # of that, in a symbol
    noise: Noise  # the demodulator's, at the last run
    counted: Annotated[float, Range(-1, 1e7)]  # what that run gave the error figure, or -1
    width: Annotated[float, Range(0, 1e18)]  # zero until samples are weighted


class Weighting(Bundle):
    vigil: Vigil
    clues: Clues
    unfiltered: Baseband
    pulse: Floats
    response: Floats  # [phase and part, tap], for the oldest symbol first
    readings: Doubles
    runs: Floats  # copies of `work`
    window: Floats
    samples: Samples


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
    staged: Floats  # a row for each column of the queue
    weighting: Weighting


def cursor_of(taps: int, feedback: bool) -> int:
    """Echoes mostly follow the main path. Feedback cancels those, and leaves the taps to what comes before it."""
    return taps * (5 if feedback else 3) // 8


def _new_weighting(baseband: Baseband, clues: Clues, work: Floats) -> Weighting:
    phases, taps = baseband.shape.per_symbol, baseband.matched.shape[1]
    # The matched filter at its first phase is the pulse, and symmetric.
    offsets = phases * (MAIN_TAP - np.arange(RESPONSE_TAPS)) + np.arange(phases)[:, None]
    pulse, reach = aligned_zeros(2 * phases, RESPONSE_TAPS, np.float32), phases * RESPONSE_TAPS
    pulse[::2] = phases * np.pad(baseband.matched[0], reach)[reach + taps // 2 - 1 + offsets]
    return Weighting(
        vigil=new(Vigil, spread=1, share=1, noise=1),
        clues=clues,
        unfiltered=unfiltered(baseband) if phases > 1 else baseband,
        pulse=pulse,
        response=aligned_zeros(2 * phases, RESPONSE_TAPS, np.float32),
        readings=np.zeros((KEPT_RUNS, 10)),
        runs=aligned_zeros(KEPT_RUNS * len(work), work.shape[1], np.float32).reshape(KEPT_RUNS, *work.shape),
        window=aligned_zeros(WEIGHT + 2, 3 * RUN, np.float32),
        samples=np.zeros(phases * RUN, np.complex64),
    )


def start_weighting(weighting: Weighting, noise: float) -> None:
    """For a new signal, which is taken to have no echo."""
    vigil, phases = weighting.vigil, len(weighting.pulse) // 2
    vigil.runs = vigil.alarm = vigil.alert = vigil.holds = vigil.age = 0
    weighting.clues.gathering.wanted = False
    vigil.is_loaded, vigil.noise, vigil.width = False, max(noise, 1e-9), 0.0
    vigil.spread, vigil.share = phases * vigil.noise, 1 / phases
    weighting.response[:] = weighting.pulse


def new_demodulator(
    baseband: Baseband,
    core: Core,
    demapper: Demapper,
    training: Samples,
    cursor: int,
    feedback: bool,
    clues: Clues | None,
) -> Demodulator:
    """With a front end's `clues`, it weights its samples."""
    work = aligned_zeros(SCRATCH + 1, LANES + RUN, np.float32)
    work[LANE, :LANES] = (np.arange(LANES) - (LANES - 1) / 2) / LANES
    tolerance = float(np.angle(demapper.rivals[0])) / 2
    return Demodulator(
        structure=new(
            Structure, cursor=cursor, feedback=feedback, weighted=clues is not None, phase_tolerance=tolerance
        ),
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
        staged=aligned_zeros(COLUMNS, RUN, np.float32),
        weighting=_new_weighting(baseband, clues or new_clues(), work),
    )
