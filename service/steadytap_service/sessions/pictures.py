"""What a session's plots are drawn from: the latest samples of its stream and, once that has ended, their pictures."""

from collections import deque
from contextlib import suppress
from typing import Any

import numpy as np
import orjson

from steadytap import Filter, FilterConfig, Output
from steadytap.analysis.views import error_view, samples_in_view, signal_views
from steadytap.arrays import Samples
from steadytap.protocol.json_arrays import to_json
from steadytap.protocol.wire import Block

#: About what the spectrum of one input works through.
VIEW_BYTES = 1 << 18
_MESSAGES = 64
# The other views come from the filter itself, which may be retuned later.
_OF_SAMPLES = ("before", "after", "spectrum")
_ERROR_POINTS = 16
_NO_SAMPLES = np.zeros(0, np.complex64)


def _samples_unwatched(config: FilterConfig) -> int:
    """Every stream keeps this many, so a filter's, which is small beside them, makes do with a rougher spectrum."""
    return samples_in_view(config) // (1 if config.receiver else 4)


def picture_bytes(config: FilterConfig) -> int:
    """About what an unwatched session holds: the samples with their outputs, or else the pictures."""
    return _samples_unwatched(config) * 8 * (config.inputs + 1) + (24 << 10)


class Pictures:
    def __init__(self, config: FilterConfig, kept: bytes | None = None) -> None:
        #: The pictures of the last stream, as JSON for the store, until more samples come.
        self.kept = kept if isinstance(kept, bytes) else None
        self._wanted = _samples_unwatched(config), samples_in_view(config)
        self._messages: deque[tuple[Samples, Any]] = deque()
        self._samples = 0

    def add(self, block: Block | None, output: Output, is_watched: bool) -> None:
        """On the writer's path, so it only keeps references, unless they would hold on to a long message."""
        x, records = block.x if block else _NO_SAMPLES, output.records
        wanted, messages = self._wanted[is_watched], self._messages
        if not len(x) and not len(records):
            return
        if len(x) > wanted or len(records) > wanted:
            # NumPy copies records field by field, which takes ten times as long as their bytes do.
            x, records = x[-wanted:].copy(), np.frombuffer(records[-wanted:].tobytes(), records.dtype)
        messages.append((x, records))
        self._samples += len(x)
        while len(messages) > _MESSAGES or self._samples - len(messages[0][0]) >= wanted:
            self._samples -= len(messages.popleft()[0])
        self.kept = None

    def _latest(self, adaptive: Filter) -> tuple[dict[str, Any], Output]:
        x = np.concatenate([x for x, _ in self._messages if len(x)] or [_NO_SAMPLES])
        output = Output.concatenate(Output(records) for _, records in self._messages)
        return signal_views(adaptive.config, x, output, adaptive.impulse_response, adaptive.metrics), output

    def views(self, adaptive: Filter, with_errors: bool) -> dict[str, Any]:
        """The plots' part of a frame. `with_errors` adds the errors' present level."""
        views, output = self._latest(adaptive)
        errors = error_view(output, adaptive.config.width != "none")
        # Damaged pictures cost only themselves.
        with suppress(ValueError, TypeError, KeyError):
            kept = orjson.loads(self.kept or b"")
            views, errors = views | kept["views"], kept["errors"]
        return views | errors if with_errors else views

    def keep(self, adaptive: Filter) -> None:
        """The stream has ended: draw its samples, and let go of them."""
        if not self._messages:
            return
        (views, output), correntropy = self._latest(adaptive), adaptive.config.width != "none"
        count = len(output.records)
        step = -(-count // _ERROR_POINTS) or 1
        last_errors = [
            {"at": min(at + step - count, 0)} | error_view(Output(output.records[at : at + step]), correntropy)
            for at in range(0, count, step)
        ]
        views = {name: views[name] for name in _OF_SAMPLES} | {"last_errors": last_errors}
        self.kept = to_json({"views": views, "errors": error_view(output, correntropy)})
        self._messages.clear()
        self._samples = 0
