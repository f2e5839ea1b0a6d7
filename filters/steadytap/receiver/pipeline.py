"""The compiled stages in order, and the queue in which symbols wait until it is known what they are.

A block of input is treated only when the demodulator has run out of baseband. So the stages always take turns in the
same order, however the input is cut, and later ones may steer earlier ones. Whatever may change the lock is returned
to `control/lock.py` as a request.
"""

from collections.abc import Callable
from math import log
from typing import Annotated, TypeVar

from steadytap.adaptive.kernels.state import DIVERGED, NO_EVENT
from steadytap.arrays import Doubles, Floats, Samples
from steadytap.compiler.bundle import Bundle
from steadytap.compiler.jit import inline, kernel, routine, view
from steadytap.compiler.record import Range, Record
from steadytap.receiver.acquisition.correlator import Correlator, search_ahead
from steadytap.receiver.baseband import Baseband, Position, Power
from steadytap.receiver.bits.stage import give_records
from steadytap.receiver.bits.state import Bits
from steadytap.receiver.demodulators.linear import GRAVE_DOUBT, SLIGHT_DOUBT, demodulate, doubt_of, idle
from steadytap.receiver.demodulators.rails import Rails, demodulate_rails, idle_rails
from steadytap.receiver.demodulators.state import RUN, Demodulator
from steadytap.receiver.demodulators.tones import Tones, demodulate_tones, idle_tones
from steadytap.receiver.frontend.chain import FrontEnd, take_input

SEARCHING, VERIFYING, LOCKED = range(3)
NO_REQUEST, OUTPUT_FULL, DUE, CANDIDATE, PROVEN, LOST, DIVERGENCE, ENDED, SYNC = range(9)
# A blind equalizer may see a known sequence this many symbols from where the correlator does.
SEQUENCE_MARGIN = 3
#: Symbols from the start of a signal to the first attempt at it.
FIRST_ATTEMPT = 128
# Runs for which a lock in grave doubt coasts before it is given up.
_COASTING_RUNS = 7
# The evidence at which the power has doubled.
_ONSET = 12.0

# A demodulator's own memory, and its two ways to make a run: with a hypothesis, and without.
Own = TypeVar("Own")
Demodulate = Callable[[Own, Floats, int], tuple[int, float]]
Idle = Callable[[Own, float, Floats, int], float]


class Plan(Record):
    lookahead: int  # samples of baseband that must exist beyond the next symbol
    lookback: int


class Watch(Record):
    """The lock. Indices count outputs: `given <= settled <= made`."""

    mode: Annotated[int, Range(SEARCHING, LOCKED)]
    made: int
    settled: int  # outputs before this will not be made again
    given: int
    start: int  # of the hypothesis
    vouched: int  # the index after the last symbol that was in no doubt
    coasted: int  # runs since the doubt became grave
    suspect: bool  # another transmitter seems to have begun, so the lock does not coast
    unproven: float  # the evidence that a hypothesis still owes
    fitted_to: Position  # only symbols beyond this can give it
    due: Position  # of the next attempt to acquire or, while locked, of the next audit
    # The latest rise in power, and the search for the next.
    onset: Position
    watched: Position
    level: Power
    rise: Power
    rise_start: Position


class Stages(Bundle):
    plan: Plan
    watch: Watch
    front: FrontEnd
    baseband: Baseband
    correlator: Correlator
    demodulator: Demodulator
    bits: Bits
    # Rings, by output index.
    queue: Floats
    places: Doubles  # each symbol's position


@inline
def _watch_for_onset(watch: Watch, power: float, position: float, length: float) -> None:
    """A cumulative sum of the evidence that the power has doubled. A new signal restarts the schedule of attempts."""
    if position < watch.watched:
        return
    watch.watched, ratio = position, power / (watch.level + 1e-60)
    watch.rise_start = watch.rise_start if watch.rise > 0 else position - length
    watch.rise = max(watch.rise + RUN * (min(ratio, 4.0) / 2 - log(2)), 0.0)
    if watch.rise > _ONSET and watch.rise_start > watch.onset + 2 * length:
        watch.onset, watch.due = watch.rise_start, watch.rise_start + length * (1 + FIRST_ATTEMPT / RUN)
    if watch.rise > _ONSET or ratio < 0.25:
        watch.level, watch.rise = power, 0.0
    elif watch.rise == 0:
        watch.level += (power - watch.level) / 16


@view
def _make_run(stages: Stages, own: Own, demodulate: Demodulate[Own], idle: Idle[Own]) -> int:
    watch, demodulator, request = stages.watch, stages.demodulator, NO_REQUEST
    position, symbol = demodulator.sync.position, demodulator.sync.step * stages.baseband.shape.per_symbol
    for i in range(RUN):
        stages.places[(watch.made + i) & (len(stages.places) - 1)] = position + i * symbol
    if watch.mode == SEARCHING:
        power = idle(own, stages.correlator.search.centre, stages.queue, watch.made)
        _watch_for_onset(watch, power, position, RUN * symbol)
    else:
        vouched, proof = demodulate(own, stages.queue, watch.made)
        doubt = doubt_of(demodulator)
        watch.vouched = watch.made + vouched if vouched else watch.vouched
        watch.coasted = watch.coasted + 1 if doubt > (SLIGHT_DOUBT if watch.coasted else GRAVE_DOUBT) else 0
        watch.unproven -= proof if position >= watch.fitted_to else 0.0
        if watch.coasted > (0 if watch.suspect else _COASTING_RUNS):
            request = LOST
        elif watch.mode == VERIFYING and watch.unproven <= 0 and doubt < SLIGHT_DOUBT:
            request = PROVEN
    watch.made += RUN
    return request


@routine
def _give(stages: Stages, out: Floats) -> tuple[int, bool]:
    """Returns how many outputs it gave, and whether a sync word starts in the next."""
    watch = stages.watch
    final = min(watch.vouched, watch.made - stages.demodulator.weighting.vigil.holds)
    sure = final - stages.bits.form.reach if watch.mode == LOCKED else 0
    watch.settled = max(watch.settled, watch.made - stages.plan.lookback, sure)
    count, at_word = give_records(
        stages.bits, stages.queue, watch.given, watch.made, out[: watch.settled - watch.given]
    )
    watch.given += count
    return count, at_word


@view
def _run(
    stages: Stages, own: Own, demodulate: Demodulate[Own], idle: Idle[Own], x: Samples, out: Floats, end: float
) -> tuple[int, int, int]:
    """Work until the input ends, or the position `end`. Returns samples taken, outputs given, and a request.

    It is compiled for each demodulator by itself, so that nobody waits for one that they do not use.
    """
    watch, sync, span, search = stages.watch, stages.demodulator.sync, stages.baseband.span, stages.correlator.search
    taken = given = 0
    while True:
        count, at_word = _give(stages, out[given:])
        given += count
        if at_word:
            return taken, given, SYNC
        if watch.given < watch.settled:
            return taken, given, OUTPUT_FULL
        if stages.demodulator.core.state.event == DIVERGED:
            stages.demodulator.core.state.event = NO_EVENT
            return taken, given, DIVERGENCE
        while sync.position + stages.plan.lookahead > span.first + span.filled:
            if taken == len(x):
                return taken, given, NO_REQUEST
            taken += take_input(stages.front, x[taken:], stages.baseband)
        if len(stages.correlator.known) > 0:
            # A demodulator must know of a sequence before it gets there. A search goes back to it.
            reach = sync.position + (RUN + SEQUENCE_MARGIN + 1) * stages.baseband.shape.per_symbol
            search_ahead(stages.correlator, reach)
            if search.found and search.position < (sync.position if watch.mode == SEARCHING else reach):
                return taken, given, CANDIDATE
        if sync.position >= end:
            return taken, given, ENDED
        if sync.position >= watch.due and watch.mode != VERIFYING:
            return taken, given, DUE
        request = _make_run(stages, own, demodulate, idle)
        if request != NO_REQUEST:
            return taken, given, request


@kernel
def run_linear(stages: Stages, own: Demodulator, x: Samples, out: Floats, end: float) -> tuple[int, int, int]:
    return _run(stages, own, demodulate, idle, x, out, end)


@kernel
def run_rails(stages: Stages, own: Rails, x: Samples, out: Floats, end: float) -> tuple[int, int, int]:
    return _run(stages, own, demodulate_rails, idle_rails, x, out, end)


@kernel
def run_tones(stages: Stages, own: Tones, x: Samples, out: Floats, end: float) -> tuple[int, int, int]:
    return _run(stages, own, demodulate_tones, idle_tones, x, out, end)


@kernel
def run_ahead(demodulator: Demodulator, out: Floats, count: int) -> None:
    for index in range(0, count, RUN):
        # The known sequence may lie off the constellation, and must not be taken for impulses.
        demodulator.weighting.vigil.holds = 0
        demodulate(demodulator, out, index)
