"""The asyncio client. Its methods are those of the blocking one, to be awaited."""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Iterable
from contextlib import suppress
from typing import Any, Self

import httpx
from numpy.typing import ArrayLike
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed

from steadytap.output import Output
from steadytap.recordings import Gap
from steadytap_client.conversation import Chunk, Frame
from steadytap_client.flow import Flow, Silence
from steadytap_client.rest import RestCalls

_CONNECT_OPTIONS: dict[str, Any] = {
    "compression": None,
    "proxy": None,
    "max_size": None,
    # The window bounds what is under way. A bound here as well would let both ends wait for each other.
    "max_queue": None,
    "write_limit": 1 << 30,
    # A server that is busy with a message answers no ping. Silence is timed instead.
    "ping_interval": None,
    "open_timeout": None,
    "close_timeout": 1,
}


async def _each(chunks: Iterable[Chunk] | AsyncIterable[Chunk]) -> AsyncIterator[Chunk]:
    if isinstance(chunks, AsyncIterable):
        async for chunk in chunks:
            yield chunk
    else:
        for chunk in chunks:
            yield chunk


class _AsyncLink:
    def __init__(self, headers: dict[str, str]) -> None:
        self._headers = headers
        self._socket: ClientConnection | None = None

    async def connect(self, url: str, patience: float) -> None:
        reached = False

        class Noted(ClientConnection):
            def connection_made(self, transport: asyncio.BaseTransport) -> None:
                nonlocal reached
                reached = True
                super().connection_made(transport)

        try:
            async with asyncio.timeout(patience):
                self._socket = await connect(
                    url, additional_headers=self._headers, create_connection=Noted, **_CONNECT_OPTIONS
                )
        except TimeoutError:
            if reached:
                raise Silence from None
            raise

    async def send(self, frame: Frame) -> None:
        assert self._socket
        # The server's reason for closing is still waiting in `receive`.
        with suppress(ConnectionClosed):
            await self._socket.send(frame)

    async def receive(self, patience: float) -> Frame | None:
        assert self._socket
        try:
            async with asyncio.timeout(patience):
                return await self._socket.recv()
        except TimeoutError:
            return None

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def close(self) -> None:
        assert self._socket
        await self._socket.close()

    def abort(self) -> None:
        if self._socket:
            self._socket.transport.abort()
        self._socket = None


class AsyncStream:
    """A session's stream, opened by `async with`. See `Stream`."""

    def __init__(self, url: str, headers: dict[str, str], **options: Any) -> None:
        self._flow = Flow(_AsyncLink(headers), url, **options)
        self.conversation = self._flow.conversation

    async def __aenter__(self) -> Self:
        await self._flow.open()
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        await self._flow.leave(error)

    async def close(self, *, wait: bool = True) -> None:
        await self._flow.close(wait=wait)

    async def process(self, x: ArrayLike, d: ArrayLike | None = None) -> Output:
        return await self._flow.process((x, d))

    async def gap(self, samples: int) -> None:
        await self.send(Gap(samples))

    async def flush(self) -> Output:
        return await self._flow.flush()

    async def pipeline(self, chunks: Iterable[Chunk] | AsyncIterable[Chunk]) -> AsyncIterator[Output]:
        async for chunk in _each(chunks):
            await self.send(chunk)
            while self.conversation.outputs:
                yield self.conversation.outputs.popleft()
        while (output := await self._flow.next_output()) is not None:
            yield output

    async def send(self, chunk: Chunk) -> None:
        await self._flow.send(chunk)

    async def collect(self, *, wait: bool = False) -> Output:
        return await self._flow.collect(wait=wait)


class AsyncClient(RestCalls[Awaitable[Any]]):
    def __init__(self, url: str | None = None, token: str | None = None) -> None:
        super().__init__(url, token)
        self._http = httpx.AsyncClient(**self._http_options)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._http.aclose()

    def stream(self, session_id: str, **options: Any) -> AsyncStream:
        return AsyncStream(self._stream_url(session_id), self.headers, **options)

    async def _request(self, method: str, path: str, **options: Any) -> Any:
        try:
            return self._read(await self._http.request(method, path, **options))
        except httpx.RequestError as error:
            raise self._failure(error) from None
