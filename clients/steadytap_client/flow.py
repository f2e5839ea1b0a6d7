"""When a stream waits, reconnects and gives up. Both clients run this, and it does no I/O of its own.

It is written as coroutines over a `Link`. The asyncio client awaits them. The blocking client's link never
suspends, so there each runs to its end in one step.
"""

import asyncio
import time
from typing import Any, Protocol

from websockets.exceptions import InvalidMessage, InvalidStatus, InvalidURI, WebSocketException

from steadytap.output import Output
from steadytap_client.conversation import FLUSH, Chunk, Conversation, Frame, NotSteadytap
from steadytap_client.errors import SteadytapError, foreign, refusal, silent, unreachable


class Silence(TimeoutError):
    """The other end is there, and does not answer."""


class Link(Protocol):
    """One WebSocket at a time. `patience` is how many seconds the other end may be silent."""

    async def connect(self, url: str, patience: float) -> None: ...
    async def send(self, frame: Frame) -> None: ...
    async def receive(self, patience: float) -> Frame | None: ...
    async def sleep(self, seconds: float) -> None: ...
    async def close(self) -> None: ...
    def abort(self) -> None: ...


class Flow:
    def __init__(
        self, link: Link, url: str, *, reconnect_seconds: float = 30.0, silence_seconds: float = 15.0, **options: Any
    ) -> None:
        """`reconnect_seconds` is how long an outage may last; `silence_seconds`, how long a reply may take."""
        self.conversation = Conversation(url, **options)
        self._link, self._url = link, url
        self._reconnect_seconds, self._patience = reconnect_seconds, silence_seconds
        self._connected = self._closed = self._abandoned = False
        self._failure: SteadytapError | None = None

    async def open(self) -> None:
        while not self._connected:
            await self._exchange(0)

    async def send(self, chunk: Chunk) -> None:
        self._check_open()
        for message in self.conversation.messages_of(chunk):
            await self._submit(message)
        while chunk is None and await self._exchange(0):
            pass

    async def process(self, chunk: Chunk) -> Output:
        """`send` and then `collect`, with fewer steps, since a short message's round trip is mostly overhead."""
        self._check_open()
        conversation = self.conversation
        for message in conversation.messages_of(chunk):
            if conversation.unanswered:
                await self._submit(message)
            else:
                conversation.submit(message)
        while conversation.unanswered:
            await self._exchange(self._patience)
        return conversation.take_all()

    async def flush(self) -> Output:
        self._check_open()
        await self._submit(FLUSH)
        return await self.collect(wait=True)

    async def collect(self, *, wait: bool) -> Output:
        while wait and self.conversation.unanswered:
            self._check_open()
            await self._exchange(self._patience)
        if not (wait or self._closed):
            await self.send(None)
        return self.conversation.take_all()

    async def next_output(self) -> Output | None:
        """The oldest output that is due, if any is."""
        conversation = self.conversation
        while conversation.unanswered and not conversation.outputs:
            self._check_open()
            await self._exchange(self._patience)
        return conversation.outputs.popleft() if conversation.outputs else None

    async def close(self, *, wait: bool = True) -> None:
        """After a failure this can be called again, and tries again."""
        conversation, self._closed = self.conversation, True
        self._abandoned |= not wait
        if not self._abandoned:
            if conversation.has_unsent_gap:
                await self._submit(b"")
            conversation.wants_save = True
            while not conversation.is_saved:
                await self._exchange(self._patience)
        await self._disconnect()

    async def leave(self, error: BaseException | None) -> None:
        """End a `with` block. As with a file, what was sent is kept even if the block fails."""
        if error is not None and error is self._failure:
            self._closed = True
        elif isinstance(error, KeyboardInterrupt | asyncio.CancelledError):
            # Whoever interrupts does not want to wait.
            self._closed = True
            await self._disconnect()
            if not self.conversation.is_saved:
                error.add_note(f"The stream was interrupted; {self._what_is_saved()}")
        elif isinstance(error, Exception):
            try:
                await self.close()
            except SteadytapError as failure:
                error.add_note(f"Closing the stream failed too: {failure}")
        else:
            # This includes `sys.exit(0)`, which must not pass for success if samples are lost.
            await self.close()

    def _check_open(self) -> None:
        if self._closed:
            raise ValueError("the stream is closed")

    async def _disconnect(self) -> None:
        if self._connected:
            self._connected = False
            await self._link.close()

    async def _submit(self, message: Frame) -> None:
        conversation = self.conversation
        while conversation.is_full:
            await self._exchange(self._patience)
        conversation.submit(message)
        await self._exchange(None)
        # The reply to this message cannot have come yet, but earlier ones may have.
        while conversation.unanswered > 1 and await self._exchange(0):
            pass

    async def _exchange(self, patience: float | None) -> bool:
        """Connect if need be, send what is due, and wait this long for a frame. Returns whether one came."""
        conversation, link = self.conversation, self._link
        try:
            if not self._connected:
                await link.connect(conversation.address(), self._patience)
                if (frame := await link.receive(self._patience)) is None:
                    raise Silence
                conversation.begin(frame)
                self._connected = True
            for message in conversation.outgoing():
                await link.send(message)
            if patience is None:
                return False
            if (frame := await link.receive(patience)) is None:
                if patience:
                    raise Silence
                return False
            conversation.receive(frame)
        except BaseException as failure:
            # Even an interrupt can leave half a message on the wire. The next call resumes on a new connection.
            self._connected = False
            link.abort()
            if not isinstance(failure, OSError | WebSocketException | SteadytapError | NotSteadytap):
                raise
            await link.sleep(self._pause_after(failure))
            return False
        return True

    def _pause_after(self, failure: Exception) -> float:
        """Seconds to wait before connecting again. Raises if that would not help, or has gone on too long."""
        conversation, error = self.conversation, _explain(self._url, failure)
        conversation.failing_since = conversation.failing_since or time.monotonic()
        failing_for = time.monotonic() - conversation.failing_since
        # Where no server has ever been seen, the address is more likely wrong than the server away.
        has_server = conversation.ready or error.status or isinstance(failure, Silence)
        if error.is_passing and has_server and failing_for < self._reconnect_seconds:
            return min(failing_for / 2, 0.25)
        if conversation.ready:
            error = SteadytapError(f"{error} ({self._what_is_saved()})", error.status, conversation.saved_samples)
        self._failure = error
        raise error from None

    def _what_is_saved(self) -> str:
        saved, sent = self.conversation.saved_samples, self.conversation.sent_samples
        return f"{saved:,} of the {sent:,} samples sent are known to be saved"


def _explain(url: str, failure: Exception) -> SteadytapError:
    match failure:
        case SteadytapError():
            return failure
        case InvalidStatus():
            return refusal(url, failure.response.status_code, failure.response.body)
        case InvalidURI():
            return SteadytapError(str(failure), 400)
        case NotSteadytap():
            return foreign(url, str(failure))
        case InvalidMessage() if isinstance(failure.__cause__, ValueError):
            return foreign(url, "not HTTP/1.1")
        case Silence():
            return silent(url)
    return unreachable(url, failure)
