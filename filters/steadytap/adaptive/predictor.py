"""A filter that is given its reference: `x` and `d` in, one output for each sample."""

from typing import Any

import numpy as np

from steadytap.adaptive.core import AdaptiveCore, decibels
from steadytap.adaptive.kernels.intake import hold_back
from steadytap.adaptive.kernels.loop import run_filter
from steadytap.adaptive.kernels.state import DIVERGED, RESCALED
from steadytap.arrays import Samples
from steadytap.config import FilterConfig
from steadytap.output import RECORD, Event, Output
from steadytap.state.snapshot import Parts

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
                events.append(Event("diverged", self.samples, self.outputs, {"step_size": self.core.config.step_size}))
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
        return "idle" if state.ticks == 0 and self.core.memory.main.count == 0 else "adapting"

    def metrics(self) -> dict[str, Any]:
        state = self.core.memory.state
        errors = {
            "mse_db": decibels(state.error_power, 1.0),
            "nmse_db": decibels(state.error_power, state.reference_power),
            "robust_nmse_db": decibels(state.calm_error_power, state.calm_reference_power),
        }
        return (dict.fromkeys(errors) if state.diverged else errors) | {
            "input_scale": state.scale or None,
            "invalid": state.invalid,
        }

    def parts(self) -> Parts:
        return self.core.parts() | {"held": self._held}

    def resume(self) -> None:
        self.core.resume()

    def _empty_held(self) -> None:
        self._held[:] = 0 if self._delay > 0 else np.nan

    def _delayed(self, samples: Samples) -> Samples:
        delayed = np.empty(len(samples), np.complex64)
        hold_back(self._held, self.outputs % len(self._held), samples, delayed)
        return delayed
