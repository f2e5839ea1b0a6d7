"""What a stream's report needs, in bounded memory however long the stream runs."""

from typing import Any

import numpy as np

from steadytap.analysis.views import error_view
from steadytap.arrays import Samples
from steadytap.config import FilterConfig
from steadytap.output import Output

_MOST_POINTS = 1000
_INPUT_SAMPLES = 1 << 16


class StreamHistory:
    def __init__(self, config: FilterConfig) -> None:
        self.config = config
        self.inputs: Samples = np.zeros((0, config.inputs), np.complex64)
        #: `error_view`s, each with the index of its first output as `at`.
        self.points: list[dict[str, Any]] = []
        self._outputs = self._next = 0
        self._stride = 32
        self._had_lock = False

    def note_input(self, x: Samples, locked: bool) -> None:
        if locked or not self._had_lock:
            self.inputs = np.concatenate([self.inputs, x[-_INPUT_SAMPLES:]])[-_INPUT_SAMPLES:]
        self._had_lock |= locked

    def note_output(self, output: Output) -> None:
        while self._next < self._outputs + len(output):
            start = self._next - self._outputs
            view = error_view(
                Output(output.records[start : start + min(self._stride, 4096)]), self.config.width != "none"
            )
            self.points.append(view | {"at": self._next})
            self._next += self._stride
            if len(self.points) > _MOST_POINTS:
                self.points, self._stride = self.points[::2], 2 * self._stride
        self._outputs += len(output)
