"""A filter that is given its reference: `x` and `d` in, one output for each sample."""

from typing import Any

import numpy as np

from steadytap.adaptive.core import AdaptiveCore, decibels
from steadytap.adaptive.kernels.intake import hold_back
from steadytap.adaptive.kernels.loop import run_filter
from steadytap.adaptive.kernels.state import DIVERGED, RESCALED
from steadytap.adaptive.saving import load_adaptation, save_adaptation
from steadytap.arrays import Samples
from steadytap.config import FilterConfig
from steadytap.output import RECORD, Event, Output
from steadytap.state.errors import require
from steadytap.state.learnt import Learnt
from steadytap.state.working import Parts

_COLUMNS = RECORD.itemsize // 4


class Predictor:
    record = RECORD

    def __init__(self, config: FilterConfig) -> None:
        self.core = AdaptiveCore(config)
        self._delay = config.delay
        self._held = np.empty(abs(config.delay), np.complex64)
        self._empty_held()

    @property
    def outputs(self) -> int:
        return self.core.memory.state.outputs

    samples = outputs

    @property
    def invalid(self) -> int:
        return self.core.memory.state.invalid

    def process(self, x: Samples, d: Samples | None) -> Output:
        if d is None:
            d = np.full(len(x), np.nan, np.complex64)
        if self._delay > 0:
            x = self._delayed(x)
        elif self._delay < 0:
            d = self._delayed(d)
        out = np.empty((len(x), _COLUMNS), np.float32)
        records = np.frombuffer(out, RECORD)
        events = []
        while True:
            done, event = run_filter(self.core.memory, x, d, out)
            if event == RESCALED:
                scale = self.core.memory.state.scale
                events.append(Event("rescale", self.samples, self.outputs, {"input_scale": scale}))
            elif event == DIVERGED:
                events.append(self.core.divergence_event(self.samples, self.outputs))
            if done == len(x):
                return Output(records, events)
            x, d, out = x[done:], d[done:], out[done:]

    def gap(self, lost: int) -> Output:
        self.core.clear_line()
        self.core.memory.state.hold += max(self._delay, 0)
        self._empty_held()
        return Output(np.empty(0, RECORD), [Event("gap", self.samples, self.outputs, {"samples": lost})])

    def flush(self) -> Output:
        return Output(np.empty(0, RECORD))

    def status(self) -> str:
        state = self.core.memory.state
        return "idle" if state.periods == 0 and self.core.memory.main.count == 0 else "adapting"

    def metrics(self) -> dict[str, Any]:
        state = self.core.memory.state
        errors = {
            "mse_db": decibels(state.error_power, 1.0),
            "nmse_db": decibels(state.error_power, state.reference_power),
            "robust_nmse_db": decibels(state.calm_error_power, state.calm_reference_power),
        }
        return (dict.fromkeys(errors) if state.diverged else errors) | {
            "input_scale": state.scale or None,
            "invalid": self.invalid,
        }

    def save(self) -> dict[str, Any]:
        return {"filter": save_adaptation(self.core), "held": np.roll(self._held, -self._oldest), "receiver": None}

    def load(self, learnt: Learnt) -> None:
        counters = learnt.counters
        require(learnt.receiver is None, "receiver", "must be null without a receiver in the settings")
        require(counters.samples == counters.outputs, "counters.outputs", "must equal the samples")
        require(len(learnt.held) == len(self._held), "held", f"must be {len(self._held)} samples for this delay")
        load_adaptation(self.core, learnt.filter, counters.outputs)
        self.core.memory.state.invalid = counters.invalid
        self._held[:] = np.roll(learnt.held, self._oldest)

    def parts(self) -> Parts:
        """The held samples are not among them: they may be many, and the learnt layer has them exactly."""
        return self.core.parts()

    def resume(self) -> bool:
        return self.core.resume()

    @property
    def _oldest(self) -> int:
        """Its place in the ring of held samples."""
        return self.outputs % max(len(self._held), 1)

    def _empty_held(self) -> None:
        self._held[:] = 0 if self._delay > 0 else np.nan

    def _delayed(self, samples: Samples) -> Samples:
        delayed = np.empty(len(samples), np.complex64)
        hold_back(self._held, self._oldest, samples, delayed)
        return delayed
