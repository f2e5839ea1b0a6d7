"""A filter that is given its reference: `x` and `d` in, one output for each sample."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from steadytap.adaptive.alignment import REVIEW, Alignment, Move
from steadytap.adaptive.automatic.kernels.schedule import run_automatic
from steadytap.adaptive.automatic.update import AutomaticUpdate
from steadytap.adaptive.core import AdaptiveCore, decibels
from steadytap.adaptive.kernels.features import refresh_line
from steadytap.adaptive.kernels.loop import run_filter
from steadytap.adaptive.kernels.state import NO_EVENT, RESCALED, SEGMENT
from steadytap.adaptive.saving import load_adaptation, save_adaptation
from steadytap.arrays import Complexes, Floats, Samples
from steadytap.config import FilterConfig
from steadytap.output import RECORD, Event, Output
from steadytap.state.errors import require
from steadytap.state.learnt import FoundDelay, Learnt, Motion
from steadytap.state.working import Parts

_COLUMNS = RECORD.itemsize // 4
# A constant is pointed out when it makes up this share of the errors, over at least this many periods.
_CONSTANT_SHARE, _CONSTANT_PERIODS = 0.25, 32


class Predictor:
    record = RECORD

    def __init__(self, config: FilterConfig) -> None:
        self.core = AdaptiveCore(config)
        self._alignment = Alignment(config)
        self._automatic = AutomaticUpdate(self.core) if self.core.memory.settings.automatic else None

    @property
    def outputs(self) -> int:
        return self.core.memory.state.outputs

    samples = outputs

    @property
    def invalid(self) -> int:
        return self.core.memory.state.invalid

    def process(self, x: Samples, d: Samples | None) -> Output:
        """`x` has the columns of each sample side by side."""
        columns, alignment = self.core.config.inputs, self._alignment
        if d is None:
            d = np.full(len(x) // columns, np.nan, np.complex64)
        out = np.empty((len(d), _COLUMNS), np.float32)
        records, events = np.frombuffer(out, RECORD), []
        while alignment.is_automatic and len(d) >= (count := REVIEW - self.outputs % REVIEW):
            events += self._run(x[: count * columns], d[:count], out[:count]) + self._review_delay()
            x, d, out = x[count * columns :], d[count:], out[count:]
        return Output(records, events + self._run(x, d, out))

    def _run(self, x: Samples, d: Samples, out: Floats) -> list[Event]:
        return self._adapt(*self._alignment.apply(self.outputs, x, d), out)

    def _adapt(self, x: Samples, d: Samples, out: Floats) -> list[Event]:
        core, state, events = self.core, self.core.memory.state, []
        while len(d):
            done = (
                run_automatic(self._automatic.memory, x, d, out)
                if self._automatic
                else run_filter(core.memory, x, d, out)
            )
            if state.event == NO_EVENT or state.outputs % SEGMENT:
                break
            rescaled = Event("rescale", self.samples, self.outputs, {"input_scale": state.scale})
            events.append(rescaled if state.event == RESCALED else core.divergence_event(self.samples, self.outputs))
            state.event = NO_EVENT
            x, d, out = x[done * core.config.inputs :], d[done:], out[done:]
        return events

    def _review_delay(self) -> list[Event]:
        alignment, state = self._alignment, self.core.memory.state
        if self.core.config.frozen:
            return []
        share = state.calm_error_power / state.calm_reference_power if state.calm_reference_power > 0 else 1.0
        if (move := self._next_move(share)) is None:
            return []
        if move.delay != alignment.search.delay:
            self._change_delay(move)
        return [self._delay_event()]

    def _next_move(self, error_share: float) -> Move | None:
        if self._alignment.is_in_doubt(error_share):
            return self._alignment.review(self.outputs, error_share)
        return self._alignment.follow(error_share, self.impulse_response)

    def _delay_event(self) -> Event:
        search = self._alignment.search
        details = {"delay": search.delay, "held": self._alignment.d_lag, "at_limit": search.at_limit}
        return Event("delay", self.samples, self.outputs, details)

    def _change_delay(self, move: Move) -> None:
        core, shift = self.core, move.delay - self._alignment.search.delay
        weights, samples = self._published().weights, self._samples_behind_weights
        core.delay_line[:] = self._alignment.change(self.outputs, move.delay, core.memory.settings.memory)
        refresh_line(core.memory)
        if not move.keeps_weights:
            core.start_over()
            if self._automatic:
                self._automatic.start_over()
            return
        # The constant feature is the same at every tap, and stays where it is.
        moving = ~core.constant_channels
        weights[:, moving] = np.pad(weights, ((abs(shift),) * 2, (0, 0)))[abs(shift) + shift :][: len(weights), moving]
        core.write_weights(weights)
        core.restart_inverse(samples)
        if self._automatic:
            self._automatic.adopt(samples)

    def gap(self, lost: int) -> Output:
        if self._automatic:
            self._automatic.clear_line(lost)
        else:
            self.core.clear_line()
        self.core.memory.state.hold += self._alignment.x_lag
        self._alignment.forget()
        return Output(np.empty(0, RECORD), [Event("gap", self.samples, self.outputs, {"samples": lost})])

    def flush(self) -> Output:
        return Output(np.empty(0, RECORD))

    def configure(self, config: FilterConfig) -> None:
        weights, samples = self.weights, self._samples_behind_weights
        self.core.configure(config)
        if self.core.memory.settings.automatic == bool(self._automatic):
            return
        self.core.write_weights(weights)
        self.core.restart_inverse(samples)
        self._automatic = None if self._automatic else AutomaticUpdate(self.core)
        if self._automatic:
            self._automatic.adopt(samples)

    def seed(self, weights: ArrayLike) -> None:
        self.core.seed(weights)
        if self._automatic:
            self._automatic = AutomaticUpdate(self.core)
            self._automatic.adopt(self.core.memory.state.age)

    def _published(self) -> AdaptiveCore:
        if self._automatic:
            self._automatic.publish()
        return self.core

    @property
    def _rotation(self) -> complex:
        return self._automatic.rotation if self._automatic else 1

    @property
    def _samples_behind_weights(self) -> float:
        return self._automatic.samples_behind_weights if self._automatic else self.core.memory.state.age

    @property
    def weights(self) -> Complexes:
        return self._published().weights * self._rotation

    @property
    def impulse_response(self) -> Complexes:
        return self._published().impulse_response * self._rotation

    def status(self) -> str:
        state = self.core.memory.state
        started = self.core.memory.main.count > 0 or state.periods > 0 or self.core.memory.main.measured > 0
        return "adapting" if started else "idle"

    def metrics(self) -> dict[str, Any]:
        state = self.core.memory.state
        errors = {
            "mse_db": decibels(state.error_power, 1.0),
            "nmse_db": decibels(state.error_power, state.reference_power),
            "robust_nmse_db": decibels(state.calm_error_power, state.calm_reference_power),
        }
        known = not self._alignment.is_automatic or self._alignment.search.found
        return (
            (dict.fromkeys(errors) if state.diverged else errors)
            | (self._automatic.metrics() if self._automatic else dict.fromkeys(("carrier_offset", "clock_offset_ppm")))
            | {
                "delay": self._alignment.search.delay if known else None,
                "held": self._alignment.d_lag,
                "input_scale": state.scale or None,
                "invalid": self.invalid,
                "diagnosis": self.core.divergence() or self._alignment.diagnosis() or self._diagnosis(),
            }
        )

    def _diagnosis(self) -> str | None:
        memory, state = self.core.memory, self.core.memory.state
        constant = complex(state.calm_error_real, state.calm_error_imag)
        stands_out = (
            state.periods >= _CONSTANT_PERIODS and abs(constant) ** 2 > _CONSTANT_SHARE * state.calm_error_power > 0
        )
        if stands_out and not self.core.config.dc:
            return f"d holds a constant of about {abs(constant):.2g}, which x cannot explain: set dc to cancel it too"
        if memory.pause.active:
            return "x has fallen more than 20 dB below its working level, so learning waits for it"
        return None

    def save(self) -> dict[str, Any]:
        alignment, search = self._alignment, self._alignment.search
        # Turned weights are rounded as loading rounds them, or the working memory's checksum would not match.
        weights = self.weights.astype(np.complex64)
        return {
            "filter": save_adaptation(self.core, weights, self._samples_behind_weights),
            "motion": self._automatic.save() if self._automatic else None,
            "found_delay": FoundDelay.of(samples=search.delay) if search.found else None,
            "held": alignment.held(self.outputs),
            "receiver": None,
        }

    def load(self, learnt: Learnt) -> None:
        counters, alignment, config = learnt.counters, self._alignment, self.core.config
        require(learnt.receiver is None, "receiver", "must be null without a receiver in the settings")
        require(counters.samples == counters.outputs, "counters.outputs", "must equal the samples")
        if found := learnt.found_delay:
            require(alignment.is_automatic, "found_delay", "must be null unless the delay is automatic")
            require(abs(found.samples) <= config.max_delay, "found_delay.samples", "must be within max_delay")
            alignment.search.delay, alignment.search.found = found.samples, True
        held = alignment.x_lag * config.inputs + alignment.d_lag
        require(len(learnt.held) == held, "held", f"must be {held} samples for this delay")
        load_adaptation(self.core, learnt.filter, counters.outputs)
        self.core.memory.state.invalid = counters.invalid
        alignment.hold(self.outputs, learnt.held)
        if self._automatic:
            self._automatic.load(learnt.motion or Motion())
            self._automatic.adopt(learnt.filter.samples_behind_weights)

    def parts(self) -> Parts:
        """The samples that a given delay holds are not among them: they may be many, and the learnt layer has them."""
        alignment = self._alignment
        searching: Parts = (
            {"search": alignment.search, "x": alignment.x, "d": alignment.d} if alignment.is_automatic else {}
        )
        return self.core.parts() | (self._automatic.parts() if self._automatic else {}) | searching

    def resume(self) -> bool:
        in_reach = not self._alignment.is_automatic or abs(self._alignment.search.delay) <= self.core.config.max_delay
        return self.core.resume() and in_reach and (not self._automatic or self._automatic.resume())
