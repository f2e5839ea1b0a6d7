"""The receiver as `Filter` sees it: runs the compiled stages, and serves their requests."""

from dataclasses import replace
from math import inf, sqrt
from typing import Any

import numpy as np

from steadytap.adaptive.core import AdaptiveCore, decibels
from steadytap.adaptive.saving import load_adaptation, save_adaptation
from steadytap.arrays import Floats, Samples
from steadytap.compiler.record import Record, new
from steadytap.config import FilterConfig, ReceiverConfig
from steadytap.output import Event, Output, receiver_record
from steadytap.receiver import pipeline
from steadytap.receiver.assembly import stage_parts
from steadytap.receiver.control.lock import Lock
from steadytap.receiver.control.search import is_clipped
from steadytap.receiver.demodulators.linear import GRAVE_DOUBT
from steadytap.receiver.demodulators.state import CLOCK_RANGE, RUN
from steadytap.receiver.frontend.chain import lag_of
from steadytap.receiver.frontend.notch import AGE, FIXED, FREQUENCY
from steadytap.receiver.frontend.resampler import tune
from steadytap.receiver.pipeline import LOCKED, SEARCHING, SEQUENCE_MARGIN
from steadytap.receiver.saving import is_sound, load_reception, save_reception
from steadytap.state.errors import require
from steadytap.state.learnt import Learnt
from steadytap.state.working import Parts, borrowed

_NO_INPUT = np.zeros(0, np.complex64)
# The last symbols before a flush lack half of their pulse. Doubt about these does not end the lock.
_RAGGED_END = 16
# The shortest and the longest stretch that a diagnosis is made from, in symbols.
_DIAGNOSED = 256, 4096


class Told(Record):
    """What the user has been given. After a flush, this is ahead of the stages."""

    outputs: int
    locked: bool
    sequence_end: int  # the next known sequence cannot start before this output
    word_end: int  # nor the next sync word


class Untold(Record):
    """The lock, while the stages make again what a flush has given out."""

    locked: bool
    differs: bool  # it may not be the lock that the user knows of


def require_real(x: Samples) -> None:
    """Samples that are not finite are counted as invalid, as for any other modulation."""
    if x.imag.any() and (complex_at := np.flatnonzero(np.isfinite(x) & (x.imag != 0))).size:
        raise ValueError(
            f"nrz takes a real signal, such as an FM receiver's audio, but sample {complex_at[0]} of x has an "
            "imaginary part; for IQ samples, use fsk or gmsk"
        )


class Receiver:
    def __init__(self, config: FilterConfig, settings: ReceiverConfig) -> None:
        self.core = AdaptiveCore(config)
        self.record = receiver_record(settings.decisions, settings.soft_bits * settings.bits_per_symbol)
        self.lock = Lock(self.core, settings)
        self.stages, self._settings = self.lock.stages, settings
        self._told, self._untold = new(Told), new(Untold)
        self._diagnosis: tuple[object, str | None] = None, None
        self._start_stream()

    @property
    def samples(self) -> int:
        return self.stages.front.intake.samples

    @property
    def outputs(self) -> int:
        return self._told.outputs

    @property
    def invalid(self) -> int:
        return self.stages.front.intake.invalid

    def process(self, x: Samples, d: Samples | None = None) -> Output:
        if self._settings.modulation == "nrz":
            require_real(x)
        return self._tell(self.stages.watch.given, *self._run(x))

    def flush(self) -> Output:
        """Run the input's end out on silence, then go back, so that the stream can still continue."""
        with borrowed(self._stage_parts()):
            output = self._run_out()
        self.resume()
        self._untold.differs |= any(event.type in ("lock", "unlock") for event in output.events)
        return output

    def gap(self, lost: int) -> Output:
        output = self.flush()
        output.events.append(Event("gap", self.samples, self.outputs, {"samples": lost}))
        if self._told.locked:
            output.events.append(Event("unlock", self.samples, self.outputs))
        self._start_stream()
        return output

    def status(self) -> str:
        return "locked" if self._told.locked else "searching"

    def metrics(self) -> dict[str, Any]:
        front, error_power = self.stages.front, self.stages.demodulator.loops.error_power
        notches, centre = front.notches[front.notches[:, AGE] > 0], self.stages.correlator.search.centre
        rate = self._settings.symbol_rate * self.lock.signal.per_symbol
        width = self.stages.demodulator.weighting.vigil.width
        return ({"kernel_width": width} if width else {}) | {
            "locked": self._told.locked,
            "mer_db": decibels(1.0, error_power),
            "evm_percent": 100 * sqrt(error_power) if error_power > 0 else None,
            **self.lock.offsets(),
            "notches_hz": [
                -self._settings.frequency_offset + 0.0
                if fixed
                else rate * ((frequency - centre + 0.5) % 1 - 0.5 + centre)
                for frequency, fixed in notches[:, [FREQUENCY, FIXED]].tolist()
            ],
            "iq_image_db": decibels(front.balance.image_real**2 + front.balance.image_imag**2, 1.0),
            "blanked": front.blanker.blanked,
            "invalid": self.invalid,
            "diagnosis": None if self._told.locked else self._diagnose(),
        }

    def save(self) -> dict[str, Any]:
        told, untold = self._told, self._untold
        reception = save_reception(self.lock, self.core, self._settings, told.outputs, told.locked, untold.differs)
        return {"filter": save_adaptation(self.core), "held": _NO_INPUT, "receiver": reception}

    def load(self, learnt: Learnt) -> None:
        counters, saved = learnt.counters, learnt.receiver
        require(saved, "receiver", "is needed for these settings")
        assert saved
        require(len(learnt.held) == 0, "held", "must be empty for a receiver")
        most = min(counters.outputs, self.stages.baseband.shape.kept)
        require(saved.flushed_symbols <= most, "receiver.flushed_symbols", f"must be at most {most}")
        load_adaptation(self.core, learnt.filter, 0)
        load_reception(self.lock, self.core, self._settings, saved, counters)
        self._told.outputs, self._told.locked, self._untold.locked = (
            counters.outputs,
            saved.reported_locked,
            saved.locked,
        )
        self._told.word_end = counters.outputs
        self._untold.differs = saved.lock_is_unreported or saved.reported_locked != saved.locked

    def parts(self) -> Parts:
        return self._stage_parts() | {"told": self._told}

    def resume(self) -> bool:
        tune(self.stages.front.resampler, self.stages.front.resampler.tuning.frequency)
        flushed = self.outputs - self.stages.watch.given
        return self.core.resume() and is_sound(self.lock) and 0 <= flushed <= self.stages.baseband.shape.kept

    def _stage_parts(self) -> Parts:
        own = self.lock.family.parts() | {"standing": self.lock.standing, "untold": self._untold}
        return self.core.parts() | stage_parts(self.stages) | own

    def _start_stream(self) -> None:
        """Begin with empty buffers, at the next input and the next output."""
        front, baseband, watch, centre = (
            self.stages.front,
            self.stages.baseband,
            self.stages.watch,
            self.stages.front.blanker,
        )
        front.samples[:], baseband.samples[:] = [[centre.centre_real], [centre.centre_imag]], 0
        front.intake.filled, front.resampler.tuning.time = 0, 0.0
        front.intake.origin = self.samples - lag_of(front)
        baseband.span.first, baseband.span.filled = -baseband.shape.kept, baseband.shape.kept
        # The phase of a notch's tone is lost with the samples.
        front.notches[:] = 0
        watch.given = watch.settled = self.outputs
        self._told.locked = self._untold.locked = self._untold.differs = False
        self.lock.begin_search(self.outputs, lag_of(front) / front.resampler.rates.ratio)

    def _allocate(self, samples: int) -> Floats:
        held = self.stages.watch.made - self.stages.watch.given
        symbols = int(samples / self._settings.samples_per_symbol / (1 - CLOCK_RANGE)) + held + 4 * RUN
        return np.empty((symbols, self.record.itemsize // 4), np.float32)

    def _run(self, x: Samples, end: float = inf) -> tuple[Floats, list[Event]]:
        """Take in all of `x`, unless the symbols reach the position `end` first."""
        out, done = self._allocate(len(x)), 0
        events: list[Event] = []
        while True:
            taken, given, request = self.lock.family.run(x, out[done:], end)
            x, done = x[taken:], done + given
            if request == pipeline.OUTPUT_FULL:
                out = np.concatenate([out, self._allocate(len(x))])
            elif request in (pipeline.NO_REQUEST, pipeline.ENDED):
                return out[:done], events
            else:
                events += self.lock.serve(request)

    def _run_out(self) -> Output:
        """Decide about every symbol up to the end of the input."""
        stages, lock, watch, front = self.stages, self.lock, self.stages.watch, self.stages.front
        ratio, first = front.resampler.rates.ratio, watch.given
        end = (self.samples - 0.5 - front.intake.origin) / ratio
        silence = int(lag_of(front) + 2 * front.blocks.size + (stages.plan.lookahead + 3 * RUN) * ratio)
        padding = np.full(silence, complex(front.blanker.centre_real, front.blanker.centre_imag), np.complex64)
        pieces, events, lock.standing.ended_clipped = [], [], watch.mode != LOCKED and is_clipped(stages)
        # A lock that had ended leaves symbols to search, and a last attempt may find a lock.
        for last in (False, False, False, True):
            records, more = self._run(padding, end)
            pieces.append(records)
            events += more
            ended = lock.position_of(watch.vouched + _RAGGED_END) < end and (
                watch.coasted or stages.demodulator.doubts.max() > GRAVE_DOUBT
            )
            if watch.mode != SEARCHING and ended:
                events += lock.give_up()
            elif watch.mode == SEARCHING and not last:
                events += lock.serve(pipeline.DUE)
                if watch.mode == SEARCHING:
                    break
            else:
                break
        count = watch.made
        while count > first and watch.made - count < 2 * RUN and lock.position_of(count - 1) >= end:
            count -= 1
        watch.settled = watch.made
        records, more = self._run(_NO_INPUT, -inf)
        records, events = np.concatenate([*pieces, records])[: count - first], events + more
        return self._tell(first, records, [event for event in events if event.output_index < count])

    def _tell(self, first: int, records: Floats, events: list[Event]) -> Output:
        """Give out these records, from the index `first`, and their events, but nothing that a flush has given."""
        told, untold, news = self._told, self._untold, []
        for event in events:
            late = told.outputs - event.output_index
            if late <= 0:
                news += self._catch_up()
            if event.type in ("lock", "unlock"):
                untold.locked, untold.differs = event.type == "lock", late > 0
                told.locked = told.locked if late > 0 else untold.locked
            if event.type == "preamble" and event.output_index >= told.sequence_end:
                told.sequence_end, left = (
                    event.output_index + 2 * SEQUENCE_MARGIN,
                    event.details["symbols"] - max(late, 0),
                )
                news.append(
                    replace(
                        event,
                        output_index=event.output_index + max(late, 0),
                        details=event.details | {"symbols": max(left, 0)},
                    )
                )
            elif event.type == "sync" and event.output_index >= told.word_end:
                told.word_end, gone = event.output_index + 1, max(late, 0)
                bit = event.details["bit"] - gone * self.stages.bits.form.bits
                news.append(replace(event, output_index=event.output_index + gone, details={"bit": bit}))
            elif event.type not in ("preamble", "sync") and late <= 0:
                news.append(event)
        if len(records := records[told.outputs - first :]):
            news += self._catch_up()
        told.outputs += len(records)
        return Output(np.frombuffer(records, self.record), news)

    def _catch_up(self) -> list[Event]:
        """The stages have passed what a flush gave out. Their lock may be another one, with another rotation."""
        told, untold = self._told, self._untold
        if not untold.differs:
            return []
        events = [self.lock.event("unlock", told.outputs)] * told.locked + [
            self.lock.event("lock", told.outputs)
        ] * untold.locked
        told.locked, untold.differs = untold.locked, False
        return events

    def _diagnose(self) -> str | None:
        """Of the latest symbols. It is made when it is asked for, and changes nothing."""
        stages, signal = self.stages, self.lock.signal
        age = int((stages.demodulator.sync.position - stages.watch.onset) / signal.per_symbol)
        if stages.watch.mode == LOCKED or age < _DIAGNOSED[0]:
            return None
        count = min(1 << (age.bit_length() - 1), _DIAGNOSED[1])
        start = round(stages.demodulator.sync.position) - count * signal.per_symbol
        if (stretch := (stages.front.intake.origin, stages.watch.onset, count, age // count)) != self._diagnosis[0]:
            middle = stages.correlator.search.centre * signal.per_symbol
            diagnosis = self.lock.family.diagnose(start, count, middle, self._settings)
            clipped = diagnosis is None and is_clipped(stages)
            self._diagnosis = stretch, "the input is clipped: lower the radio's gain" if clipped else diagnosis
        return self._diagnosis[1]
