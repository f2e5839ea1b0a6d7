"""A stream as the client keeps it, without any I/O: what to send next, and what each frame means.

Every message stays in a log until the server says that it will never ask for it again. After a broken
connection the server names the message that its state has reached; the client sends the log from there, and
passes over the replies that its caller has already had.
"""

import secrets
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any
from urllib.parse import urlencode

import numpy as np
import orjson
from numpy.typing import ArrayLike

from steadytap.arrays import as_inputs, as_samples
from steadytap.config.ranges import MAX_GAP
from steadytap.output import RECORD, Event, Output
from steadytap.protocol import wire
from steadytap.protocol.formats import ENCODINGS
from steadytap.recordings import Gap
from steadytap_client.errors import SteadytapError

Frame = bytes | str
#: Samples for a stream: `x`, or `(x, d)`; or a `Gap`; or `None`, which only collects replies.
Chunk = ArrayLike | tuple[ArrayLike, ArrayLike | None] | Gap | None

FLUSH = wire.FlushMessage().model_dump_json()
_SAVE = wire.SaveMessage().model_dump_json()
_WINDOW_MESSAGES = 64
# For records of `x, d`. With more inputs there are fewer, so that they take the same memory.
_MESSAGE_SAMPLES, _WINDOW_SAMPLES = 1 << 14, 1 << 18
# If checkpoints stop, the oldest messages are dropped beyond this. The stream goes on, but could not resume.
_LOG_BYTES = 512 << 20


class NotSteadytap(Exception):
    """A first frame that no Steadytap server sends."""


class Conversation:
    def __init__(
        self,
        url: str,
        *,
        format: wire.WireFormat = "cf32",
        fields: Sequence[str] | None = None,
        message_samples: int | None = None,
    ) -> None:
        if message_samples is not None and message_samples < 1:
            raise ValueError(f"message_samples must be at least 1, not {message_samples}")
        self._url, self._format, self._message_samples = url, format, message_samples or 0
        self._query = {"format": format, "client": secrets.token_hex(12)} | (
            {"fields": ",".join(fields)} if fields else {}
        )
        #: The server's latest `ready` message.
        self.ready: dict[str, Any] = {}
        self.record: np.dtype[np.void] = RECORD
        self.reconnections = 0
        #: Whether to ask for a checkpoint once all is sent.
        self.wants_save = False
        #: When the present outage began.
        self.failing_since: float | None = None
        #: Outputs that the caller has not taken yet.
        self.outputs: deque[Output] = deque()
        self._log: deque[tuple[Frame, ...]] = deque()
        # Counts of the session's messages: before the log; answered to the caller; and on this connection.
        self._logged_from = self._delivered = self._sent = self._answered = 0
        self._log_bytes = self._lost = self._epoch = 0
        self._window, self._window_samples, self._inputs = _WINDOW_MESSAGES, _WINDOW_SAMPLES, 1
        self._events: list[Event] = []
        self._checkpoint: int | None = None
        # How many of the session's messages are on disk; and this stream's bytes of samples, sent and on disk.
        self._saved = self._sent_bytes = self._saved_bytes = 0
        self._save_asked = False

    @property
    def unanswered(self) -> int:
        return self._logged_from + len(self._log) - self._delivered

    @property
    def is_full(self) -> bool:
        return self.unanswered >= self._window

    @property
    def has_unsent_gap(self) -> bool:
        return self._lost > 0

    @property
    def is_saved(self) -> bool:
        """Whether every message has been answered, and is on the server's disk."""
        return not self.unanswered and self._saved >= self._delivered

    @property
    def sent_samples(self) -> int:
        return self._sent_bytes // self._record_bytes

    @property
    def saved_samples(self) -> int:
        return self._saved_bytes // self._record_bytes

    @property
    def _record_bytes(self) -> int:
        return ENCODINGS[self._format].sample_bytes * len(self.ready["input"])

    def address(self) -> str:
        resume = {"resume": self._delivered, "epoch": self._epoch} if self.ready else {}
        return f"{self._url}?{urlencode(self._query | resume)}"

    def begin(self, frame: Frame) -> None:
        """Take the first frame of a connection."""
        try:
            ready = self._read_text(frame)
            reached, record = ready["messages"], wire.record_of(ready["record"])
        except (ValueError, KeyError, TypeError):
            raise NotSteadytap(repr(frame[:60])) from None
        if not self.ready:
            self._logged_from = self._delivered = self._saved = reached
        elif self._logged_from <= reached <= self._delivered:
            self.reconnections += 1
        else:
            raise SteadytapError("cannot resume exactly: the server's checkpoint is older than what was kept", 409)
        self.ready, self.record, self._epoch = ready, record, ready["epoch"]
        self._sent = self._answered = reached
        self._events, self._checkpoint, self._save_asked = [], None, False
        # A server that went back to an older checkpoint will write over the newer one.
        self._note_saved(min(self._saved, reached))
        self._inputs = max(len(ready["input"]) - 1, 1)
        self._window_samples, usual = (2 * count // (self._inputs + 1) for count in (_WINDOW_SAMPLES, _MESSAGE_SAMPLES))
        self._message_samples = min(self._message_samples or usual, ready["max_samples"])
        # With messages waiting, only progress ends an outage: else one that breaks each connection would loop.
        if not self.unanswered and not self.wants_save:
            self.failing_since = None

    def messages_of(self, chunk: Chunk) -> Iterator[Frame]:
        if isinstance(chunk, Gap):
            self._lost = min(self._lost + wire.GapMessage(samples=int(chunk.samples)).samples, MAX_GAP)
        elif chunk is not None:
            x, d = self._block_of(*chunk) if isinstance(chunk, tuple) else self._block_of(chunk, None)
            size = self._message_samples
            self._window = min(max(self._window_samples // max(min(len(x), size), 1), 2), _WINDOW_MESSAGES)
            for start in range(0, len(x), size):
                yield wire.encode_block(
                    wire.Block(x[start : start + size], None if d is None else d[start : start + size]),
                    self._format,
                )

    def _block_of(self, x: ArrayLike, d: ArrayLike | None) -> wire.Block:
        inputs = as_inputs(x, self._inputs)
        if self._inputs > 1:
            inputs = inputs.reshape(-1, self._inputs)
        if "d" not in self.ready["input"]:
            if d is not None:
                raise ValueError("a receiver takes x alone: it makes its own reference")
            return wire.Block(inputs)
        references = np.full(len(inputs), np.nan, np.complex64) if d is None else as_samples(d, "d")
        if len(references) != len(inputs):
            raise ValueError(f"x has {len(inputs)} samples and d has {len(references)}; they must be equal")
        return wire.Block(inputs, references)

    def submit(self, message: Frame) -> None:
        gap = (wire.GapMessage(samples=self._lost).model_dump_json(),) if self._lost else ()
        self._log.append((*gap, message))
        self._log_bytes, self._lost = self._log_bytes + len(message), 0
        self._sent_bytes += len(message) if isinstance(message, bytes) else 0
        while self._log_bytes > _LOG_BYTES and self._logged_from < min(self._delivered, self._sent):
            self._forget(self._logged_from + 1)

    def outgoing(self) -> Iterator[Frame]:
        if self._checkpoint is not None and self._answered >= self._checkpoint:
            self._checkpoint = None
            yield wire.AckMessage(messages=self._answered).model_dump_json()
        while self._sent < self._logged_from + len(self._log) and self._sent - self._answered < self._window:
            self._sent += 1
            yield from self._log[self._sent - 1 - self._logged_from]
        if self.wants_save and not self._save_asked and self._sent == self._logged_from + len(self._log):
            self._save_asked = True
            yield _SAVE

    def receive(self, frame: Frame) -> None:
        if isinstance(frame, bytes):
            self._answered += 1
            if self._answered > self._delivered:
                self._delivered, self.failing_since = self._answered, None
                self.outputs.append(Output(np.frombuffer(frame, self.record), self._events))
            self._events = []
            return
        message = self._read_text(frame)
        if message["type"] == "checkpoint":
            self._checkpoint, self.failing_since = message["messages"], None
            self._note_saved(message["messages"])
        elif message["type"] == "saved":
            self._note_saved(message["messages"])
        elif message["type"] == "acknowledged":
            self._forget(message["messages"])
        elif message["type"] == "restart":
            self._epoch = message["epoch"]
        elif "input_index" in message:
            self._events.append(wire.decode_event(message))

    def take_all(self) -> Output:
        outputs, self.outputs = self.outputs, deque()
        if len(outputs) == 1:
            return outputs[0]
        return Output.concatenate(outputs) if outputs else Output(np.empty(0, self.record))

    def _note_saved(self, messages: int) -> None:
        # Before the start of the log the count of bytes is lost, and the last one stands.
        if messages >= self._logged_from:
            later = islice(self._log, messages - self._logged_from, None)
            self._saved_bytes = self._sent_bytes - sum(len(sent) for *_, sent in later if isinstance(sent, bytes))
        self._saved = messages

    def _forget(self, before: int) -> None:
        while self._logged_from < before:
            self._log_bytes -= len(self._log.popleft()[-1])
            self._logged_from += 1

    @staticmethod
    def _read_text(frame: Frame) -> dict[str, Any]:
        message: dict[str, Any] = orjson.loads(frame)
        if message["type"] == "error":
            raise SteadytapError(message["message"], message["status"])
        return message
