"""The receiver as `Filter` sees it: runs the compiled stages, and acquires when they ask for it."""

from collections.abc import Iterator
from contextlib import contextmanager
from math import pi, sqrt
from typing import Any

import numpy as np

from steadytap.adaptive.core import AdaptiveCore, decibels
from steadytap.adaptive.kernels.features import refresh_line
from steadytap.adaptive.kernels.state import PERIOD
from steadytap.adaptive.saving import load_adaptation, save_adaptation
from steadytap.arrays import Complexes, Floats, Samples
from steadytap.compiler.blas import single_threaded
from steadytap.config import FilterConfig, ReceiverConfig
from steadytap.output import DECISION_RECORD, RECORD, Event, EventType, Output
from steadytap.receiver import blind, trained
from steadytap.receiver.alphabet import alphabet_of
from steadytap.receiver.fitting import Reading
from steadytap.receiver.handover import hand_over, identity_mix, set_equalizer
from steadytap.receiver.kernels import state
from steadytap.receiver.kernels.lock import FIRST_ATTEMPT, FIRST_EVIDENCE, FULL_EVIDENCE
from steadytap.receiver.kernels.pipeline import PREAMBLE_MARGIN, retune_mixer, run_receiver
from steadytap.receiver.layout import LONGEST_FIT, first_position, lay_out, longest_window
from steadytap.receiver.saving import load_reception, save_reception
from steadytap.state.errors import require
from steadytap.state.learnt import Learnt
from steadytap.state.working import Parts, borrowed

_RECORDS = ("intake", "blanker", "dc", "mixer", "resampler", "sync", "loops", "watch", "correlator")
_BUFFERS = ("blocks", "mixed", "history")
_NO_INPUT = np.zeros(0, np.complex64)
# While searching, the mixer stays this close to the given frequency, in cycles a symbol.
_SEARCH_REACH = 0.6
# A signal that will not lock is tried again at least this often, in seconds.
_LONGEST_WAIT = 0.1


class Receiver:
    def __init__(self, config: FilterConfig, settings: ReceiverConfig) -> None:
        self.core = AdaptiveCore(config)
        self.record = DECISION_RECORD if settings.decisions else RECORD
        self._settings = settings
        self._alphabet = alphabet_of(settings.constellation)
        self._mix = identity_mix(self.core)
        self.stages = lay_out(settings, self.core, self._alphabet)
        self._known = self.stages.training[:LONGEST_FIT].astype(np.complex128)
        self._empty_buffers()
        retune_mixer(self.stages)
        reading = self._reading()
        passthrough = np.eye(1, reading.taps * reading.per_symbol, reading.main_tap, np.complex128)[0]
        set_equalizer(self.core, self._mix, passthrough, np.zeros(0, np.complex128))
        self.core.restart_from(samples=0, error_rms=1.0)

    @property
    def samples(self) -> int:
        return self.stages.intake.samples

    @property
    def outputs(self) -> int:
        return self.stages.watch.emitted

    @property
    def invalid(self) -> int:
        return self.stages.intake.invalid

    @property
    def _equalized(self) -> int:
        return self.core.memory.state.outputs

    def process(self, x: Samples, d: Samples | None = None) -> Output:
        out, events = self._run_past_flushed(x)
        self.stages.watch.emitted += len(out)
        return Output(np.frombuffer(out, self.record), events)

    def flush(self) -> Output:
        """Run the input's end out on silence, then go back, so that the stream can still continue."""
        with borrowed(self.parts()):
            output = self._drain()
        self.resume()
        self.stages.watch.emitted += len(output)
        return output

    def gap(self, lost: int) -> Output:
        output = self.flush()
        self.core.skip_to(self.outputs)
        watch = self.stages.watch
        output.events.append(Event("gap", self.samples, self.outputs, {"samples": lost}))
        if watch.mode == state.LOCKED:
            output.events.append(Event("unlock", self.samples, self.outputs))
        watch.mode, watch.resolved, watch.evidence = state.SEARCHING, False, 0.0
        watch.searched, watch.next_attempt, watch.failures = 0, FIRST_ATTEMPT, 0
        self._empty_buffers()
        return output

    def status(self) -> str:
        return "locked" if self.stages.watch.mode == state.LOCKED else "searching"

    def metrics(self) -> dict[str, Any]:
        stages, watch = self.stages, self.stages.watch
        return {
            "locked": self.status() == "locked",
            "mer_db": decibels(1.0, watch.error_power),
            "evm_percent": 100 * sqrt(watch.error_power) if watch.error_power > 0 else None,
            **self._offsets(),
            "blanked": stages.blanker.blanked,
            "invalid": self.invalid,
        }

    def save(self) -> dict[str, Any]:
        reception = save_reception(self.stages, self.core, self._settings)
        return {"filter": save_adaptation(self.core), "held": _NO_INPUT, "receiver": reception}

    def load(self, learnt: Learnt) -> None:
        counters, saved, stages = learnt.counters, learnt.receiver, self.stages
        require(saved, "receiver", "is needed for these settings")
        assert saved
        require(len(learnt.held) == 0, "held", "must be empty for a receiver")
        most = min(counters.outputs, stages.plan.kept)
        require(saved.flushed_symbols <= most, "receiver.flushed_symbols", f"must be at most {most}")
        load_adaptation(self.core, learnt.filter, counters.outputs - saved.flushed_symbols)
        load_reception(stages, self.core, self._settings, saved, counters.samples)
        stages.watch.emitted, stages.intake.invalid = counters.outputs, counters.invalid

    def parts(self) -> Parts:
        return self.core.parts() | {name: getattr(self.stages, name) for name in _RECORDS + _BUFFERS}

    def resume(self) -> bool:
        stages, plan, filled = self.stages, self.stages.plan, self.stages.resampler.filled
        retune_mixer(stages)
        return (
            self.core.resume()
            and all((np.abs(getattr(stages, name)) < 1e18).all() for name in _BUFFERS)
            and stages.intake.filled < plan.block
            and abs(self._input_index(filled) - self.samples) < 8 * plan.block
            and plan.kept <= filled <= stages.history.shape[1]
            and -4 * PERIOD * plan.inputs < filled - stages.sync.position <= plan.lookahead
            and (plan.inputs > 1 or stages.sync.step == 1)
            and (not stages.correlator.found or 0 <= filled - stages.correlator.position < 2 * plan.lookahead)
            and stages.loops.training_at <= len(stages.training)
            and 0 <= self.outputs - self._equalized <= plan.kept
        )

    def _empty_buffers(self) -> None:
        stages = self.stages
        stages.mixed[:] = stages.history[:] = 0
        stages.blocks[:] = [[stages.dc.real], [stages.dc.imag]]
        stages.intake.filled = stages.intake.dropped = 0
        stages.intake.first_sample = stages.intake.samples
        stages.resampler.time, stages.resampler.filled = 0.0, stages.plan.kept
        stages.sync.position = first_position(stages)
        stages.correlator.scanned, stages.correlator.found = stages.sync.position - 2 * stages.plan.inputs, False
        stages.loops.training_at = len(stages.training)

    def _allocate(self, symbols: float) -> Floats:
        return np.empty((int(symbols) + 4 * PERIOD, self.record.itemsize // 4), np.float32)

    def _run(self, x: Samples, end: float = np.inf) -> tuple[Floats, list[Event]]:
        """Take in all of `x`. What would happen at or after the input index `end` is not acted on."""
        out, done = self._allocate(1.03 * len(x) / self._settings.samples_per_symbol), 0
        events: list[Event] = []
        while True:
            taken, given, request = run_receiver(self.stages, x, out[done:])
            x, done = x[taken:], done + given
            if request == state.OUTPUT_FULL:
                out = np.concatenate([out, self._allocate(done)])
            elif request == state.NO_REQUEST or self._input_index(self.stages.sync.position) >= end:
                return out[:done], events
            elif request == state.ACQUIRE:
                self._acquire()
            elif request == state.PREAMBLE:
                events += self._train()
            elif request == state.DIVERGENCE:
                events.append(self.core.divergence_event(*self._place()))
            else:
                events.append(self._lock_event() if request == state.LOCK else self._event("unlock"))

    def _run_past_flushed(self, x: Samples, end: float = np.inf) -> tuple[Floats, list[Event]]:
        """`_run`, without the symbols that a flush has already given, and what happened during them."""
        repeated = self.outputs - self._equalized
        out, events = self._run(x, end)
        return out[repeated:], [event for event in events if event.output_index >= self.outputs]

    def _drain(self) -> Output:
        stages, plan, end = self.stages, self.stages.plan, self.samples
        silence = int(3 * plan.block + stages.lowpass.shape[1] + plan.lookahead * plan.ratio)
        padding = np.full(silence, complex(stages.dc.real, stages.dc.imag), np.complex64)
        out, events = self._run_past_flushed(padding, end)
        symbol = self._settings.samples_per_symbol * stages.sync.step
        beyond = int((self._input_index(stages.sync.position) - end + 0.5) / symbol)
        out = out[: max(len(out) - beyond, 0)]
        events = [event for event in events if event.output_index < self.outputs + len(out)]
        return Output(np.frombuffer(out, self.record), events)

    def _reading(self) -> Reading:
        sync = self.stages.sync
        return Reading(self.stages, sync.position, sync.step, sync.frequency, sync.phase, sync.gain)

    def _input_index(self, position: float) -> float:
        intake = self.stages.intake
        return float(
            intake.first_sample + (position + intake.dropped - first_position(self.stages)) * self.stages.plan.ratio
        )

    def _place(self, ahead: int = 0) -> tuple[int, int]:
        """The input and output index of the symbol this far ahead."""
        return max(round(self._input_index(self._reading().later(ahead).position)), 0), self._equalized + ahead

    def _event(self, kind: EventType, ahead: int = 0, **details: Any) -> Event:
        return Event(kind, *self._place(ahead), details)

    def _lock_event(self, ahead: int = 0) -> Event:
        return self._event("lock", ahead, mer_db=decibels(1.0, self.stages.watch.error_power), **self._offsets())

    def _offsets(self) -> dict[str, float]:
        stages, settings = self.stages, self._settings
        per_sample = stages.mixer.frequency + stages.sync.frequency / stages.plan.ratio
        residue = stages.loops.rate / (2 * pi) * settings.symbol_rate
        ambiguous = not stages.watch.resolved and self._alphabet.ambiguity > 1
        return {
            "carrier_offset_hz": float(per_sample * settings.sample_rate + residue),
            "clock_offset_ppm": float(1e6 * (1 / stages.sync.step - 1)),
            "phase_ambiguity_degrees": 360 / self._alphabet.ambiguity if ambiguous else 0.0,
        }

    @single_threaded()
    def _acquire(self) -> None:
        """Try a blind start on the symbols since the signal last changed, and schedule the next try."""
        stages, watch, longest = self.stages, self.stages.watch, longest_window(self._alphabet)
        # A drifting carrier only shows on a short stretch, and a weak signal on a long one.
        count = min(watch.searched, longest >> 2 * (watch.failures % 2) if watch.failures else longest)
        here = self._reading()
        attempt = blind.acquire(here.later(-count), count, self._alphabet)
        if watch.searched < longest:
            watch.next_attempt = min(2 * watch.searched, longest)
        else:
            watch.failures += 1
            patience = max(4 * longest, _LONGEST_WAIT * self._settings.symbol_rate * attempt.signal_seen)
            watch.next_attempt = watch.searched + int(min(longest << min(watch.failures // 4, 20), patience))
        if attempt.far_offset:
            per_symbol = self._settings.samples_per_symbol
            wanted = stages.mixer.frequency * per_symbol + attempt.far_offset
            if abs(wanted) <= _SEARCH_REACH:
                stages.mixer.frequency = wanted / per_symbol
                retune_mixer(stages)
                watch.searched, watch.next_attempt = 0, 2 * FIRST_ATTEMPT + stages.plan.lookahead
        elif solution := attempt.solution:
            start = round((here.position - solution.reading.position) / (here.per_symbol * solution.reading.step))
            hand_over(self.core, self._mix, solution, start)
            stages.loops.odd = start % 2 == 1
            watch.mode, watch.evidence, watch.bad_runs, watch.usual_score = state.VERIFYING, FIRST_EVIDENCE, 0, 0.0

    @contextmanager
    def _looking_ahead(self) -> Iterator[None]:
        """Let the symbol loop run into the history that it would otherwise keep for the correlator."""
        plan, parts = self.stages.plan, self.parts()
        with borrowed({name: part for name, part in parts.items() if name not in _BUFFERS} | {"plan": plan}):
            self.stages.correlator.found, self.stages.correlator.scanned = False, 1e9
            plan.lookahead = (PERIOD + plan.cursor) * plan.inputs + self.stages.matched.shape[1]
            yield
        refresh_line(self.core.memory)
        retune_mixer(self.stages)

    def _next_symbols(self, count: int) -> Complexes:
        out = self._allocate(count)[: count + PERIOD]
        with self._looking_ahead():
            done, request = 0, state.LOCK
            while request not in (state.NO_REQUEST, state.OUTPUT_FULL):
                _, given, request = run_receiver(self.stages, _NO_INPUT, out[done:])
                done += given
        return np.frombuffer(out[:done], self.record)["prediction"][:count].astype(np.complex128)

    @single_threaded()
    def _train(self) -> list[Event]:
        """The correlator has found the known sequence just ahead: check it, and start from it."""
        stages, watch, correlator, loops = self.stages, self.stages.watch, self.stages.correlator, self.stages.loops
        known, was_locked, here = self._known, self.stages.watch.mode == state.LOCKED, self._reading()
        correlator.found, correlator.scanned = False, correlator.position + stages.plan.inputs
        ahead, turn, error_power, solution = 0, 1 + 0j, np.inf, None
        if was_locked:
            checked = known[: len(stages.template) + 1]
            symbols = self._next_symbols(len(checked) + 2 * PREAMBLE_MARGIN + 1)
            ahead, turn, error_power = trained.find_sequence(symbols, checked, self._alphabet)
        # An equalizer that is as good as ever knows more than one sequence can teach.
        if error_power > 2.5 * self.core.memory.main.spread**2 + 1e-4:
            found = Reading(stages, correlator.position, here.step, 0.0).offset(correlator.frequency)
            fresh = trained.learn_sequence(found, known)
            if fresh.error_power < 0.6 * error_power:
                solution, error_power = fresh, fresh.error_power
        if not trained.is_sequence(error_power, known, self._alphabet):
            return []
        if solution:
            ahead = max(round((solution.reading.position - here.position) / here.per_symbol), 0)
            hand_over(self.core, self._mix, solution, -ahead)
            watch.error_power, watch.error_runs, watch.usual_score = error_power, 1, 0.0
        else:
            turn *= complex(loops.turn_real, loops.turn_imag)
            loops.turn_real, loops.turn_imag = turn.real, turn.imag
        loops.training_at, loops.odd = -ahead, self._alphabet.is_turned(known[0]) != (ahead % 2 == 1)
        watch.mode, watch.evidence, watch.bad_runs, watch.resolved = state.LOCKED, FULL_EVIDENCE, 0, True
        correlator.scanned = (
            correlator.position + (len(stages.training) * (1 - state.CLOCK_RANGE) - 2) * stages.plan.inputs
        )
        preamble = self._event("preamble", ahead, symbols=len(stages.training), mer_db=decibels(1.0, error_power))
        return [preamble] if was_locked else [preamble, self._lock_event(ahead)]
