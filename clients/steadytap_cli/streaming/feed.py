"""Feeding a source to a stream, until the source ends or fails or the user has had enough."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Event
from typing import Any

from tqdm import tqdm

from steadytap.output import Output
from steadytap.recordings import Gap, Recording, RecordingError
from steadytap_cli.reports.history import StreamHistory
from steadytap_cli.streaming.hosts import InProcess
from steadytap_cli.streaming.tally import Tally
from steadytap_client.client import Stream
from steadytap_client.conversation import Chunk


@contextmanager
def _stop_requests() -> Iterator[Event]:
    """The first Ctrl-C, or a SIGTERM, ends the input cleanly. A second one interrupts as usual."""
    stop = Event()

    def request(number: int, frame: object) -> None:
        stop.set()
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)

    before = {number: signal.signal(number, request) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield stop
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


class Feed:
    """If the source fails, what it gave before is still answered and flushed, and `failure` says why."""

    def __init__(self, source: Recording, tally: Tally, history: StreamHistory | None, limit: int | None) -> None:
        self._source, self._tally, self._history, self._limit = source, tally, history, limit
        self.failure: Exception | None = None
        #: Whether the user stopped a file before its end. For a radio, that is the usual way to end.
        self.is_cut_short = False

    def is_whole(self) -> bool:
        """Whether the source has given samples, and ended as it should."""
        return self._tally.samples > 0 and not self.is_cut_short and not self.failure

    def outputs(self, stream: Stream | InProcess, show_progress: bool | None) -> Iterator[Output]:
        """With `show_progress` left open, progress is shown on a terminal."""
        total = min(filter(None, (self._source.length, self._limit)), default=None)
        hidden = None if show_progress is None else not show_progress
        bar = tqdm(total=total, unit="S", unit_scale=True, disable=hidden, leave=False, miniters=0, mininterval=0.2)
        with _stop_requests() as stop, bar:
            yield from map(self._noted, stream.pipeline(self._chunks(stop, bar)))
            yield self._noted(stream.flush())

    def _noted(self, output: Output) -> Output:
        self._tally.add(output)
        if self._history:
            self._history.note_output(output)
        return output

    def _chunks(self, stop: Event, progress: "tqdm[Any]") -> Iterator[Chunk]:
        tally = self._tally
        try:
            for block in self._source.blocks:
                if isinstance(block, Gap):
                    tally.dropped += block.samples
                    yield block
                    continue
                block = block[: None if self._limit is None else self._limit - tally.samples]
                tally.samples += len(block)
                x, d = (block[:, :-1], block[:, -1]) if block.shape[1] > 1 else (block, None)
                if self._history and len(block):
                    self._history.note_input(x, tally.locked)
                yield (x, d) if len(block) else None
                if progress.update(len(block)):
                    progress.set_postfix_str(tally.live_text())
                if tally.samples == self._limit:
                    return
                if stop.is_set() and tally.samples != self._source.length:
                    self.is_cut_short = not self._source.is_endless
                    return
        except (RecordingError, OSError) as error:
            self.failure = error
