"""A filter that starts as an identified model: it keeps its carrier, clock and limits, and finds the phase anew."""

from typing import Any

import numpy as np

from steadytap.adaptive.alignment import REVIEW, Move
from steadytap.adaptive.kernels.features import refresh_line
from steadytap.adaptive.kernels.state import LARGEST
from steadytap.adaptive.predictor import Predictor
from steadytap.adaptive.seeding import LISTENING, Seed, find_place, shifted
from steadytap.arrays import Floats, Samples, limited
from steadytap.config import FilterConfig
from steadytap.output import Event, Output
from steadytap.state.errors import require
from steadytap.state.learnt import Learnt, Motion, Origin

# A model's carrier and clock count as measured on this many samples. The loops speed up if they have moved since.
_TRUSTED_SAMPLES = 4096.0


class LiveModel(Predictor):
    def __init__(self, config: FilterConfig) -> None:
        super().__init__(config)
        self._origin = Origin()

    def process(self, x: Samples, d: Samples | None) -> Output:
        origin = self._origin
        x = limited(x, origin.input_limit) if origin.input_limit else x
        output = super().process(x, d.conj() if origin.mirrored and d is not None else d)
        prediction, error = output.records["prediction"], output.records["error"]
        if origin.output_limit:
            error += prediction - (within := limited(prediction, origin.output_limit))
            prediction[:] = within
        if origin.mirrored:
            prediction.imag *= -1
            error.imag *= -1
        return output

    def _run(self, x: Samples, d: Samples, out: Floats) -> list[Event]:
        columns, events = self.core.config.inputs, []
        while len(d) and self._origin.heard is not None and not self.core.config.frozen:
            count = LISTENING - len(self._origin.heard) // 2
            events += self._listen(self._origin, x[: count * columns], d[:count], out[:count])
            x, d, out = x[count * columns :], d[count:], out[count:]
        return events + super()._run(x, d, out)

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
                delay = self._alignment.search.delay
                self._move(*find_place(heard[::2], heard[1::2], any_delay=self._alignment.is_automatic))
                events += [self._delay_event()] if self._alignment.search.delay != delay else []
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
        input_limit, output_limit = model.limits
        heard = np.zeros(0, np.complex64)
        self._origin = Origin.of(
            mirrored=model.mirrored, input_limit=input_limit, output_limit=output_limit, heard=heard
        )

    def _next_move(self, error_share: float) -> Move | None:
        if not (self._automatic and (rate := self._automatic.memory.clock.rate)):
            return super()._next_move(error_share)
        # A nonlinear model's small-signal response is a poor sign of where it lies, and its clock is known.
        steps, slide = divmod(self._origin.slide + rate * REVIEW + 0.5, 1)
        self._origin = self._origin.model_copy(update={"slide": slide - 0.5})
        move = self._alignment.slide(int(steps))
        return move or (self._alignment.review(self.outputs, error_share) if error_share > 0.5 else None)

    def save(self) -> dict[str, Any]:
        return super().save() | {"origin": self._origin}

    def load(self, learnt: Learnt) -> None:
        self._origin = learnt.origin or self._origin
        heard = self._origin.heard
        require(
            heard is None or (len(heard) in range(0, 2 * LISTENING, 2) and bool((np.abs(heard) < 1e19).all())),
            "origin.heard",
            f"must be fewer than {LISTENING} pairs of finite samples",
        )
        super().load(learnt)
        if self._automatic:
            self._automatic.memory.pace.from_model = True
