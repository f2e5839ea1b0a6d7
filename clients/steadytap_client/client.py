"""The blocking client."""

import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, Self

import httpx
import orjson
from numpy.typing import ArrayLike

from steadytap.output import Output
from steadytap.recordings import Gap
from steadytap_client.connection import Connection
from steadytap_client.conversation import FAILURES, FLUSH, Chunk, Conversation, Frame
from steadytap_client.errors import SteadytapError, unreachable
from steadytap_client.rest import RestCalls, read_answer


class Stream:
    """A session's stream. It pipelines messages, reconnects by itself, and gives each output exactly once."""

    def __init__(self, conversation: Conversation, headers: dict[str, str]) -> None:
        self.conversation, self._headers = conversation, headers
        self._socket: Connection | None = None
        while self._socket is None:
            self._exchange(0)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        self.close(wait=kind is None)

    def close(self, *, wait: bool = True) -> None:
        """With `wait`, all that was sent is first taken into the session."""
        try:
            if wait and self._socket:
                if self.conversation.has_unsent_gap:
                    self._submit(b"")
                self._await_replies()
        finally:
            socket, self._socket, self.conversation.closed = self._socket, None, True
            if socket:
                socket.close()

    def process(self, x: ArrayLike, d: ArrayLike | None = None) -> Output:
        """Like `Filter.process`, with the same bits. It also returns what `send` has left uncollected."""
        self.send((x, d))
        return self.collect(wait=True)

    def gap(self, samples: int) -> None:
        """Declare that samples were lost here."""
        self.send(Gap(samples))

    def flush(self) -> Output:
        """The symbols that are still inside a receiver."""
        self._submit(FLUSH)
        return self.collect(wait=True)

    def pipeline(self, chunks: Iterable[Chunk]) -> Iterator[Output]:
        """Send chunks without waiting for each reply, and yield one output for each message, in order."""
        conversation = self.conversation
        for chunk in chunks:
            self.send(chunk)
            while conversation.outputs:
                yield conversation.outputs.popleft()
        while conversation.unanswered or conversation.outputs:
            if conversation.outputs:
                yield conversation.outputs.popleft()
            else:
                self._exchange(self.conversation.silence_seconds)

    def send(self, chunk: Chunk) -> None:
        """Send without waiting for the reply, unless too many are already in flight."""
        for message in self.conversation.messages_of(chunk):
            self._submit(message)
        while chunk is None and self._exchange(0):
            pass

    def collect(self, *, wait: bool = False) -> Output:
        """The outputs that have arrived; with `wait`, all that are due."""
        if wait:
            self._await_replies()
        elif not self.conversation.closed:
            self.send(None)
        return self.conversation.take_all()

    def _await_replies(self) -> None:
        while self.conversation.unanswered:
            self._exchange(self.conversation.silence_seconds)

    def _submit(self, message: Frame) -> None:
        while self.conversation.is_full:
            self._exchange(self.conversation.silence_seconds)
        self.conversation.submit(message)
        self._exchange(None)
        # The reply to this message cannot have come yet, but earlier ones may have.
        while self.conversation.unanswered > 1 and self._exchange(0):
            pass

    def _exchange(self, patience: float | None) -> bool:
        """Connect if need be, send what is due, and wait this long for a frame. Returns whether one came."""
        conversation = self.conversation
        try:
            if self._socket is None:
                self._socket = Connection(conversation.address(), self._headers, conversation.silence_seconds)
                conversation.begin(_answer(self._socket, conversation.silence_seconds))
            for message in conversation.outgoing():
                self._socket.send(message)
            if (
                patience is None
                or (frame := _answer(self._socket, patience) if patience else self._socket.receive(0)) is None
            ):
                return False
            conversation.receive(frame)
        except FAILURES as failure:
            self._abort()
            time.sleep(conversation.pause_after(failure))
            return False
        except BaseException:
            # An interrupt can leave half a message on the wire. The next call resumes on a new connection.
            self._abort()
            raise
        return True

    def _abort(self) -> None:
        if self._socket:
            self._socket.abort()
        self._socket = None


def _answer(socket: Connection, seconds: float) -> Frame:
    if (frame := socket.receive(seconds)) is None:
        raise TimeoutError(f"silent for {seconds:g} s")
    return frame


class Client(RestCalls[Any]):
    """`with Client() as client, client.stream(client.create_session()["id"]) as stream: stream.process(x, d)`"""

    def __init__(self, url: str | None = None, token: str | None = None) -> None:
        super().__init__(url, token)
        self._http = httpx.Client(**self._http_options)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def stream(self, session_id: str, **options: Any) -> Stream:
        """Open a session's stream. The options are those of `Conversation`."""
        return Stream(Conversation(self._stream_url(session_id), **options), self.headers)

    def identify_with_progress(
        self,
        x: ArrayLike | Path,
        d: ArrayLike | Path | None,
        progress: Callable[[str], None],
        *,
        format: str | None = None,
        **settings: Any,
    ) -> Any:
        """`identify`, calling `progress` with the name of the stage as the job goes."""
        options: dict[str, Any] = self._identification(x, d, format, settings) | {
            "headers": {"Accept": "application/x-ndjson"}
        }
        try:
            with self._http.stream("POST", "/v1/identify", **options) as response:
                if not response.is_success:
                    response.read()
                    read_answer(response)
                for line in map(orjson.loads, response.iter_lines()):
                    if "detail" in line:
                        raise SteadytapError(line["detail"], line["status"])
                    if "result" in line:
                        return line["result"]
                    progress(line["stage"])
        except httpx.TransportError as error:
            raise unreachable(self.url, error) from None
        raise SteadytapError("the server ended the job without a result")

    def _request(self, method: str, path: str, **options: Any) -> Any:
        try:
            return read_answer(self._http.request(method, path, **options))
        except httpx.TransportError as error:
            raise unreachable(self.url, error) from None
