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
from steadytap.adaptive.kernels.state import LARGEST, NO_EVENT, RESCALED, SEGMENT
from steadytap.adaptive.saving import load_adaptation, save_adaptation
from steadytap.adaptive.seeding import LISTENING, Seed, find_place, shifted
from steadytap.arrays import Complexes, Floats, Samples, limited
from steadytap.config import FilterConfig
from steadytap.output import RECORD, Event, Output
from steadytap.state.errors import require
from steadytap.state.learnt import FoundDelay, Learnt, Motion, Origin
from steadytap.state.working import Parts

_COLUMNS = RECORD.itemsize // 4
# A constant is pointed out when it makes up this share of the errors, over at least this many periods.
_CONSTANT_SHARE, _CONSTANT_PERIODS = 0.25, 32
# A model's carrier and clock count as measured on this many samples. The loops speed up if they have moved since.
_TRUSTED_SAMPLES = 4096.0


class Predictor:
    record = RECORD

    def __init__(self, config: FilterConfig) -> None:
        self.core = AdaptiveCore(config)
        self._alignment = Alignment(config)
        self._automatic = AutomaticUpdate(self.core) if self.core.memory.settings.automatic else None
        self._origin: Origin | None = None

    @property
    def outputs(self) -> int:
        return self.core.memory.state.outputs

    samples = outputs

    @property
    def invalid(self) -> int:
        return self.core.memory.state.invalid

    def process(self, x: Samples, d: Samples | None) -> Output:
        """`x` has the columns of each sample side by side."""
        if not (origin := self._origin):
            return self._process(x, d)
        x = limited(x, origin.input_limit) if origin.input_limit else x
        output = self._process(x, d.conj() if origin.mirrored and d is not None else d)
        prediction, error = output.records["prediction"], output.records["error"]
        if origin.output_limit:
            error += prediction - (within := limited(prediction, origin.output_limit))
            prediction[:] = within
        if origin.mirrored:
            prediction.imag *= -1
            error.imag *= -1
        return output

    def _process(self, x: Samples, d: Samples | None) -> Output:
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
        columns, events = self.core.config.inputs, []
        while len(d) and self._origin and self._origin.heard is not None and not self.core.config.frozen:
            count = LISTENING - len(self._origin.heard) // 2
            events += self._listen(self._origin, x[: count * columns], d[:count], out[:count])
            x, d, out = x[count * columns :], d[count:], out[count:]
        return events + self._adapt(*self._alignment.apply(self.outputs, x, d), out)

    def _listen(self, origin: Origin, x: Samples, d: Samples, out: Floats) -> list[Event]:
        """Predict without learning. Once there is enough to compare, move the model to the stream's phase."""
        x, d = self._alignment.apply(self.outputs, x, d)
        full = self.outputs + np.arange(len(d)) >= self.core.memory.settings.memory + self._alignment.x_lag
        events = self._adapt(x, np.full(len(d), np.nan, np.complex64), out)
        predictions, errors = out[:, :2].view(np.complex64)[:, 0], out[:, 2:4].view(np.complex64)[:, 0]
        valid = np.abs(d) < LARGEST
        errors[valid] = (d - predictions)[valid]
        self.core.memory.state.invalid += int(np.count_nonzero(~valid & ~np.isnan(d)))
        constant = np.complex64(self._constant)
        pairs = np.where((valid & full)[:, None], np.stack([predictions, d], axis=1) - constant, np.complex64(0))
        heard: Samples | None = np.append(origin.heard if origin.heard is not None else [], pairs).astype(np.complex64)
        if heard is not None and len(heard) == 2 * LISTENING:
            # A pause says nothing about the phase.
            level = 0.05 * self.core.memory.state.scale * np.linalg.norm(self.impulse_response)
            is_active = np.quantile(np.abs(heard[::2]), 0.7) > level
            if is_active:
                self._move(*find_place(heard[::2], heard[1::2], any_delay=self._alignment.is_automatic))
            heard = None if is_active else heard[:0]
        self._origin = origin.model_copy(update={"heard": heard})
        return events

    @property
    def _constant(self) -> complex:
        """What the prediction holds that does not depend on `x`."""
        offset = self._automatic.memory.offset if self._automatic else None
        own = self._published().weights[:, self.core.constant_channels].sum() / np.sqrt(self.core.config.taps)
        return complex(own) + (complex(offset.real, offset.imag) if offset else 0)

    def _move(self, delay: float, turn: complex) -> None:
        core, alignment, moving = self.core, self._alignment, ~self.core.constant_channels
        weights, samples = self._published().weights, self._samples_behind_weights
        weights[:, moving] *= turn
        if delay and abs(whole := alignment.search.delay + round(delay)) <= core.config.max_delay:
            weights[:, moving] = shifted(weights[:, moving], delay - round(delay))
            # Holding `d` back for longer or shorter moves it against the carrier loop.
            held = alignment.d_lag
            core.delay_line[:] = alignment.change(self.outputs, whole, core.memory.settings.memory)
            refresh_line(core.memory)
            if self._automatic:
                weights[:, moving] *= np.exp(-1j * self._automatic.memory.carrier.rate * (alignment.d_lag - held))
        core.write_weights(weights)
        if self._automatic:
            self._automatic.adopt(samples)

    def take_model(self, model: Seed) -> None:
        """After `seed`."""
        core, search, weights = self.core, self._alignment.search, self.weights
        if model.delay is not None:
            search.delay, search.found = model.delay, True
        known = _TRUSTED_SAMPLES * bool(model.carrier_offset), _TRUSTED_SAMPLES * bool(model.clock_offset_ppm)
        # The carrier loop turns all that the weights give, so it keeps the constant apart from them.
        apart = model.dc if self._automatic and model.carrier_offset else 0j
        weights *= np.exp(-2j * np.pi * model.carrier_offset * self._alignment.d_lag)
        weights[:, core.constant_channels] = (model.dc - apart) / np.sqrt(core.config.taps) / core.config.inputs
        core.write_weights(weights)
        if self._automatic:
            motion = Motion(
                carrier_offset=(model.carrier_offset + 0.5) % 1 - 0.5 if model.carrier_offset else 0.0,
                samples_behind_carrier=known[0],
                clock_offset_ppm=model.clock_offset_ppm,
                samples_behind_clock=known[1],
                constant_real=apart.real,
                constant_imag=apart.imag,
            )
            self._automatic.load(motion)
            self._automatic.memory.pace.from_model = True
            self._automatic.adopt(core.memory.state.age)
        input_limit, output_limit = model.limits or (0.0, 0.0)
        heard = np.zeros(0, np.complex64)
        self._origin = Origin.of(
            mirrored=model.mirrored, input_limit=input_limit, output_limit=output_limit, heard=heard
        )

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
        if self._origin and self._automatic and (rate := self._automatic.memory.clock.rate):
            # A nonlinear model's small-signal response is a poor sign of where it lies, and its clock is known.
            steps, slide = divmod(self._origin.slide + rate * REVIEW + 0.5, 1)
            self._origin = self._origin.model_copy(update={"slide": slide - 0.5})
            move = alignment.slide(int(steps)) or (alignment.review(self.outputs, share) if share > 0.5 else None)
        elif alignment.is_in_doubt(share):
            move = alignment.review(self.outputs, share)
        else:
            move = alignment.follow(share, self.impulse_response)
        if move is None:
            return []
        if move.delay != alignment.search.delay:
            self._change_delay(move)
        details = {"delay": move.delay, "held": alignment.d_lag, "at_limit": alignment.search.at_limit}
        return [Event("delay", self.samples, self.outputs, details)]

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
            "origin": self._origin,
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
        heard = learnt.origin.heard if learnt.origin else None
        require(
            heard is None or (len(heard) in range(0, 2 * LISTENING, 2) and bool((np.abs(heard) < 1e19).all())),
            "origin.heard",
            f"must be fewer than {LISTENING} pairs of finite samples",
        )
        self._origin = learnt.origin
        if self._automatic:
            self._automatic.load(learnt.motion or Motion())
            self._automatic.memory.pace.from_model = learnt.origin is not None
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
