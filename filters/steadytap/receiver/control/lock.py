"""The lock's state machine. It makes every change of lock, and every event.

    SEARCHING --a blind fit--> VERIFYING --evidence on fresh symbols--> LOCKED
        ^  \\-------------------- a known sequence ----------------------^ |
        \\------------------ grave doubt that does not pass ---------------/

A lock in doubt coasts: its symbols are held until the doubt has passed. A new hypothesis goes back to the start of
its signal, and a lost one to the end, as far as the queue still holds those symbols.
"""

from math import pi
from typing import Any

import numpy as np

from steadytap.adaptive.core import AdaptiveCore, decibels
from steadytap.adaptive.kernels.features import refresh_line
from steadytap.arrays import Samples
from steadytap.compiler.record import Record, new
from steadytap.compiler.simd import LANES
from steadytap.config import ReceiverConfig
from steadytap.output import Event, EventType
from steadytap.receiver import pipeline
from steadytap.receiver.acquisition import trained
from steadytap.receiver.acquisition.blind import surplus_of
from steadytap.receiver.acquisition.fitting import Fit
from steadytap.receiver.acquisition.reading import Reading, Signal
from steadytap.receiver.assembly import assemble, demodulator_parts
from steadytap.receiver.baseband import Position, unfiltered
from steadytap.receiver.bits.coding import linear_coding, offset_coding
from steadytap.receiver.bits.state import begin_lock, end_lock, is_resolved, new_bits, readings_of
from steadytap.receiver.control.audit import audit, carrier_of, centre_passband
from steadytap.receiver.control.families import family_of
from steadytap.receiver.control.handover import identity_mix, set_equalizer
from steadytap.receiver.control.search import search
from steadytap.receiver.demodulators.state import CLOCK_RANGE, RUN
from steadytap.receiver.modem.alphabet import alphabet_of
from steadytap.receiver.pipeline import FIRST_ATTEMPT, LOCKED, SEARCHING, SEQUENCE_MARGIN, VERIFYING
from steadytap.state.working import borrowed

# A blind fit with less evidence than this to spare, and this for each of its taps, owes the rest on fresh symbols.
_PROOF, _PROOF_FOR_A_TAP = 16.0, 1.5
# A search reaches this far from its centre, in cycles a symbol.
_SEARCH_REACH = 0.4
# A carrier that was followed beyond that is waited for, for this many symbols, before the search goes home.
_PATIENCE = 8192
# A signal has gone when the gain must rise by this much.
_FADED = 2.0


class Standing(Record):
    resolved: bool  # a known sequence has fixed the constellation's rotation
    lost_at: Position
    ended_clipped: bool  # during a flush, whose padding hides the last samples


class Lock:
    def __init__(self, core: AdaptiveCore, settings: ReceiverConfig) -> None:
        self._core, self._settings, self._mix = core, settings, identity_mix(core)
        self.alphabet = alphabet = alphabet_of(settings.constellation)
        training, self.grid = alphabet.fit_training(settings.training) if settings.training else (np.zeros(0), 0.0)
        coding = (
            offset_coding(settings.differential)
            if settings.modulation == "oqpsk"
            else linear_coding(settings.constellation, settings.differential, alphabet.ambiguity)
        )
        self.readings, bits = readings_of(coding, settings), new_bits(coding, settings, self.grid)
        self.stages = stages = assemble(settings, core, alphabet, training.astype(np.complex64), bits)
        self.standing = new(Standing)
        self._known = stages.demodulator.training[: trained.LONGEST_FIT]
        self._telling = trained.telling_symbols(self._known) if settings.training else np.zeros(0, np.bool_)
        per_symbol, taps, cursor = (
            stages.baseband.shape.per_symbol,
            core.config.taps,
            stages.demodulator.structure.cursor,
        )
        baseband, feedback = stages.baseband, settings.decision_feedback
        self.signal = Signal(
            baseband,
            unfiltered(baseband),
            per_symbol,
            alphabet,
            settings.rolloff,
            taps,
            cursor,
            feedback,
            settings.modulation,
        )
        self.family = family_of(stages, self.signal, core, self._mix)
        inputs = core.config.inputs_per_output
        passthrough = np.eye(1, taps * inputs, (taps - cursor) * inputs - 1, np.complex128)[0]
        set_equalizer(core, self._mix, passthrough, np.zeros(0, np.complex128))
        core.restart_from(samples=0, error_rms=1.0)

    def input_index(self, position: float) -> float:
        front = self.stages.front
        return front.intake.origin + position * front.resampler.rates.ratio

    def position_of(self, index: int) -> float:
        """Of an output that is in the queue, or is about to be made."""
        watch, sync = self.stages.watch, self.stages.demodulator.sync
        if index >= watch.made:
            return sync.position + (index - watch.made) * sync.step * self.signal.per_symbol
        return float(self.stages.places[index % len(self.stages.places)])

    def offsets(self) -> dict[str, Any]:
        ambiguous = not (self.standing.resolved or is_resolved(self.stages.bits)) and self.family.is_ambiguous
        return {
            "carrier_offset_hz": carrier_of(self.stages) * self._settings.symbol_rate,
            "clock_offset_ppm": 1e6 * (1 / self.stages.demodulator.sync.step - 1),
            "phase_ambiguity_degrees": 360 / self.alphabet.ambiguity if ambiguous else 0.0,
        } | self.family.metrics()

    def event(self, kind: EventType, index: int, **details: Any) -> Event:
        if kind == "lock":
            details = {"mer_db": decibels(1.0, self.stages.demodulator.loops.error_power), **self.offsets()}
        return Event(kind, max(round(self.input_index(self.position_of(index))), 0), index, details)

    def serve(self, request: int) -> list[Event]:
        stages = self.stages
        if request == pipeline.PROVEN:
            return self._promise()
        if request == pipeline.SYNC:
            return [self.event("sync", stages.watch.given, bit=stages.bits.framing.latest % stages.bits.form.bits)]
        if request == pipeline.LOST:
            return self.give_up()
        if request == pipeline.DIVERGENCE:
            place = self.event("diverged", stages.watch.made)
            return [self._core.divergence_event(place.input_index, place.output_index)]
        if request == pipeline.DUE and stages.watch.mode == LOCKED:
            if self.family.has_lost_clock():
                return self.give_up()
            stages.watch.suspect &= stages.watch.vouched < stages.watch.made
            audit(stages, self.family.leaves_tones)
            return []
        if request == pipeline.DUE:
            return self._attempt()
        return self._train() if stages.watch.mode == SEARCHING else self._orient()

    def search_from(self, index: int, position: float) -> None:
        """Give up any hypothesis, and make the outputs from `index` on again."""
        watch, demodulator = self.stages.watch, self.stages.demodulator
        watch.mode, watch.made, demodulator.sync.position, self.standing.resolved = SEARCHING, index, position, False
        demodulator.doubts[:] = 0
        end_lock(self.stages.bits, index)
        self._forget_sequence(position)

    def begin_search(self, index: int, position: float) -> None:
        """The same, for what may be a new transmitter."""
        self.search_from(index, position)
        watch, self.standing.lost_at, self.stages.front.balance.paused = self.stages.watch, position, False
        watch.onset, watch.watched, watch.level, watch.rise = position, position, 0.0, 0.0
        watch.due = position + FIRST_ATTEMPT * self.signal.per_symbol

    def give_up(self) -> list[Event]:
        watch, queue = self.stages.watch, self.stages.queue
        if watch.mode == VERIFYING:
            self.search_from(index := max(watch.start, watch.settled), self.position_of(index))
            return []
        # A lock always moves the search on, so that it cannot be made and lost for ever on the same symbols.
        end = max(watch.vouched, watch.settled, min(watch.start + LANES, watch.made))
        while (
            end < watch.made
            and end < watch.vouched + LANES
            and np.hypot(*queue[end % len(queue), 2:4]) < self.alphabet.least_distance / 3
        ):
            end += 1
        event = self.event("unlock", end)
        watch.settled = end
        faded = self.stages.demodulator.sync.gain > _FADED * self.stages.demodulator.loops.steady_gain
        self.begin_search(end, self.position_of(end))
        # The next signal will announce itself by its power, unless it is weak, and then it needs more symbols anyway.
        watch.due += 3 * (faded and not self.family.stride) * FIRST_ATTEMPT * self.signal.per_symbol
        if abs(carrier_of(self.stages)) <= _SEARCH_REACH:
            centre_passband(self.stages, 0.0)
        return [event]

    def _attempt(self) -> list[Event]:
        watch, per_symbol = self.stages.watch, self.signal.per_symbol
        if self.stages.demodulator.sync.position > self.standing.lost_at + _PATIENCE * per_symbol:
            centre_passband(self.stages, 0.0)
        attempt = search(self.family, self._settings.symbol_rate, self.standing.ended_clipped)
        if not (fit := attempt.fit):
            return []
        if self.signal.feedback:
            fit.solve(feedback=True)
            fit.decide()
        self._adopt(fit)
        watch.fitted_to = fit.reading.later(fit.count).position
        watch.unproven = _PROOF + _PROOF_FOR_A_TAP * fit.freedom - surplus_of(fit)
        return self._promise() if watch.unproven <= 0 else []

    def _forget_sequence(self, position: float) -> None:
        demodulator, found = self.stages.demodulator, self.stages.correlator.search
        found.found, found.scanned = False, position - SEQUENCE_MARGIN * self.signal.per_symbol
        demodulator.loops.training_at = len(demodulator.training)
        demodulator.orientation.turn, demodulator.orientation.mirrored = self.grid, False

    def _adopt(self, fit: Fit) -> int:
        """Demodulate again from the start of the fit. Returns how many of its symbols have already gone out."""
        stages, watch = self.stages, self.stages.watch
        # Symbols without a lock are evenly spaced.
        behind = stages.demodulator.sync.position - fit.reading.position
        index = max(watch.made - round(behind / (stages.demodulator.sync.step * self.signal.per_symbol)), watch.settled)
        gone = max(round((self.position_of(index) - fit.reading.position) / fit.reading.symbol), 0) * (
            index == watch.settled
        )
        self.family.take_over(fit, gone)
        watch.mode, watch.coasted, watch.suspect = VERIFYING, 0, False
        watch.made = watch.start = watch.vouched = min(index, watch.made)
        self._forget_sequence(stages.demodulator.sync.position)
        return gone

    def _promise(self) -> list[Event]:
        watch = self.stages.watch
        watch.mode, watch.start = LOCKED, max(watch.start, watch.settled)
        watch.settled = watch.start
        begin_lock(self.stages.bits, watch.start)
        audit(self.stages, self.family.leaves_tones)
        return [self.event("lock", watch.start)]

    def _expect(self, at: int, turn: float, mirrored: bool, position: float, error_power: float) -> Event:
        """The next symbol is number `at` of the known sequence, which starts at `position`."""
        demodulator, length = self.stages.demodulator, len(self.stages.demodulator.training)
        orientation = demodulator.orientation
        demodulator.loops.training_at, orientation.next_turn, orientation.next_mirrored = at, turn, mirrored
        if at > 0:
            orientation.turn, orientation.mirrored = turn, mirrored
        self.stages.correlator.search.scanned = position + (length * (1 - CLOCK_RANGE) - 2) * self.signal.per_symbol
        self.standing.resolved, self.stages.watch.suspect = True, False
        index = self.stages.watch.made + max(-at, 0)
        return self.event("preamble", index, symbols=length - max(at, 0), mer_db=decibels(1.0, error_power))

    def _pass_candidate(self) -> float:
        found = self.stages.correlator.search
        found.found, found.scanned = False, found.position + self.signal.per_symbol
        return found.position

    def _train(self) -> list[Event]:
        """The correlator has found the known sequence while searching: check it, and start from it."""
        found, position = self.stages.correlator.search, self._pass_candidate()
        if found.mirrored and not self.alphabet.has_mirror:
            return []
        known = self._known * np.complex64(np.exp(-1j * self.grid))
        known = known.conj() if found.mirrored else known
        fit = trained.learn_sequence(Reading(self.signal, position, 1.0, found.centre).offset(found.frequency), known)
        if not trained.is_sequence(
            known - fit.symbols, fit.fresh_noise / (1 + fit.noise), known, self._telling, self.alphabet
        ):
            return []
        gone = self._adopt(trained.with_data(fit))
        self.stages.demodulator.loops.odd = self.alphabet.is_turned(known[0]) != (gone % 2 == 1)
        return [self._expect(gone, self.grid, found.mirrored, position, fit.fresh_noise), *self._promise()]

    def _orient(self) -> list[Event]:
        """The correlator has found the known sequence just ahead of a lock. The symbols must show it as they are."""
        sync, position = self.stages.demodulator.sync, self._pass_candidate()
        first = max(round((position - sync.position) / (sync.step * self.signal.per_symbol)) - SEQUENCE_MARGIN, 0)
        symbols = self._next_symbols(first + len(self._known) + 2 * SEQUENCE_MARGIN)[first:]
        sighting = trained.find_sequence(symbols, self._known, self._telling, self.alphabet, self.grid)
        # A sequence that fits worse than the data is another transmitter's, and is found again once this lock ends.
        if not sighting or sighting.error_power > 2 * self.stages.demodulator.loops.noise + self.alphabet.open_noise:
            self.stages.watch.suspect = True
            return []
        event = self._expect(
            -first - sighting.start, sighting.turn % (2 * pi), sighting.mirrored, position, sighting.error_power
        )
        return [event] if self.stages.watch.mode == LOCKED else [*self._promise(), event]

    def _next_symbols(self, count: int) -> Samples:
        demodulator, out = self.stages.demodulator, np.empty((1 << (count + RUN).bit_length(), 5), np.float32)
        with borrowed(self._core.parts() | demodulator_parts(self.stages)):
            orientation = demodulator.orientation
            if demodulator.loops.training_at <= 0:
                demodulator.loops.training_at = len(demodulator.training)
            orientation.turn, orientation.mirrored = 0.0, False
            pipeline.run_ahead(demodulator, out, count)
        refresh_line(self._core.memory)
        symbols: Samples = out[:count, :2].copy().view(np.complex64)[:, 0]
        return symbols
