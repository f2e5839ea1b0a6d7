"""The blocking client."""

import time
from collections.abc import Callable, Coroutine, Iterable, Iterator
from pathlib import Path
from typing import Any, Literal, Self, TypeVar

import httpx
import orjson
from numpy.typing import ArrayLike

from steadytap.output import Output
from steadytap.recordings import Gap
from steadytap_client.connection import Connection
from steadytap_client.conversation import Chunk, Frame
from steadytap_client.errors import SteadytapError
from steadytap_client.flow import Flow
from steadytap_client.rest import RestCalls, Source, is_our_success

Result = TypeVar("Result")


class _BlockingLink:
    """Its coroutines block instead of suspending."""

    def __init__(self, headers: dict[str, str]) -> None:
        self._headers = headers
        self._socket: Connection | None = None

    async def connect(self, url: str, patience: float) -> None:
        self._socket = Connection(url, self._headers, patience)

    async def send(self, frame: Frame) -> None:
        assert self._socket
        self._socket.send(frame)

    async def receive(self, patience: float) -> Frame | None:
        assert self._socket
        return self._socket.receive(patience)

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def close(self) -> None:
        assert self._socket
        self._socket.close()

    def abort(self) -> None:
        if self._socket:
            self._socket.abort()


def _run(work: Coroutine[Any, Any, Result]) -> Result:
    try:
        work.send(None)
    except StopIteration as end:
        result: Result = end.value
        return result
    raise AssertionError("a blocking link never suspends")


class Stream:
    """A session's stream. It pipelines messages, reconnects by itself, and gives each output exactly once."""

    def __init__(self, url: str, headers: dict[str, str], **options: Any) -> None:
        self._flow = Flow(_BlockingLink(headers), url, **options)
        self.conversation = self._flow.conversation
        _run(self._flow.open())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        _run(self._flow.leave(error))

    def close(self, *, wait: bool = True) -> None:
        """Return once every sample that was sent is on the server's disk, or raise with the count that is.

        `wait=False` leaves at once, and promises nothing.
        """
        _run(self._flow.close(wait=wait))

    def process(self, x: ArrayLike, d: ArrayLike | None = None) -> Output:
        """Like `Filter.process`, with the same bits. It also returns what `send` has left uncollected."""
        return _run(self._flow.process((x, d)))

    def gap(self, samples: int) -> None:
        """Declare that samples were lost here."""
        self.send(Gap(samples))

    def flush(self) -> Output:
        """The symbols that are still inside a receiver."""
        return _run(self._flow.flush())

    def pipeline(self, chunks: Iterable[Chunk]) -> Iterator[Output]:
        """Send chunks without waiting for each reply, and yield one output for each message, in order."""
        for chunk in chunks:
            self.send(chunk)
            while self.conversation.outputs:
                yield self.conversation.outputs.popleft()
        while (output := _run(self._flow.next_output())) is not None:
            yield output

    def send(self, chunk: Chunk) -> None:
        """Send without waiting for the reply, unless too many are already in flight."""
        _run(self._flow.send(chunk))

    def collect(self, *, wait: bool = False) -> Output:
        """The outputs that have arrived; with `wait`, all that are due."""
        return _run(self._flow.collect(wait=wait))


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
        """Open a session's stream. The options are those of `Flow` and `Conversation`."""
        return Stream(self._stream_url(session_id), self.headers, **options)

    def identify_with_progress(
        self,
        x: Source,
        d: ArrayLike | Path | None,
        progress: Callable[[str], None],
        *,
        job: Literal["identify", "predistort"] = "identify",
        format: str | None = None,
        columns: str | None = None,
        **settings: Any,
    ) -> Any:
        """`identify` or `predistort`, calling `progress` with the name of the stage as the job goes."""
        options: dict[str, Any] = self._identification(x, d, settings, format=format, columns=columns) | {
            "headers": {"Accept": "application/x-ndjson"}
        }
        try:
            with self._http.stream("POST", f"/v1/{job}", **options) as response:
                if not is_our_success(response):
                    response.read()
                    self._read(response)
                for line in map(orjson.loads, response.iter_lines()):
                    if "detail" in line:
                        raise SteadytapError(line["detail"], line["status"])
                    if "result" in line:
                        return line["result"]
                    progress(line["stage"])
        except httpx.RequestError as error:
            raise self._failure(error) from None
        raise SteadytapError("the server ended the job without a result")

    def _request(self, method: str, path: str, **options: Any) -> Any:
        try:
            return self._read(self._http.request(method, path, **options))
        except httpx.RequestError as error:
            raise self._failure(error) from None
