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
from steadytap_client.conversation import FAILURES, FLUSH, Chunk, Conversation, Frame
from steadytap_client.errors import unreachable
from steadytap_client.rest import RestCalls, read_answer

_CONNECT_OPTIONS: dict[str, Any] = {
    "compression": None,
    "proxy": None,
    "max_size": None,
    # The window bounds what can arrive. A bound here as well would let both ends wait for each other.
    "max_queue": None,
    # A server that is busy with a message answers no ping. Silence is timed instead.
    "ping_interval": None,
    "open_timeout": 10,
    "close_timeout": 1,
}


async def _each(chunks: Iterable[Chunk] | AsyncIterable[Chunk]) -> AsyncIterator[Chunk]:
    if isinstance(chunks, AsyncIterable):
        async for chunk in chunks:
            yield chunk
    else:
        for chunk in chunks:
            yield chunk


class AsyncStream:
    """A session's stream, opened by `async with`. See `Stream`."""

    def __init__(self, conversation: Conversation, headers: dict[str, str]) -> None:
        self.conversation, self._headers = conversation, headers
        self._socket: ClientConnection | None = None

    async def __aenter__(self) -> Self:
        while self._socket is None:
            await self._exchange(0)
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *details: object) -> None:
        await self.close(wait=kind is None)

    async def close(self, *, wait: bool = True) -> None:
        try:
            if wait and self._socket:
                if self.conversation.has_unsent_gap:
                    await self._submit(b"")
                await self._await_replies()
        finally:
            socket, self._socket, self.conversation.closed = self._socket, None, True
            if socket:
                await socket.close()

    async def process(self, x: ArrayLike, d: ArrayLike | None = None) -> Output:
        await self.send((x, d))
        return await self.collect(wait=True)

    async def gap(self, samples: int) -> None:
        await self.send(Gap(samples))

    async def flush(self) -> Output:
        await self._submit(FLUSH)
        return await self.collect(wait=True)

    async def pipeline(self, chunks: Iterable[Chunk] | AsyncIterable[Chunk]) -> AsyncIterator[Output]:
        conversation = self.conversation
        async for chunk in _each(chunks):
            await self.send(chunk)
            while conversation.outputs:
                yield conversation.outputs.popleft()
        while conversation.unanswered or conversation.outputs:
            if conversation.outputs:
                yield conversation.outputs.popleft()
            else:
                await self._exchange(conversation.silence_seconds)

    async def send(self, chunk: Chunk) -> None:
        for message in self.conversation.messages_of(chunk):
            await self._submit(message)
        while chunk is None and await self._exchange(0):
            pass

    async def collect(self, *, wait: bool = False) -> Output:
        if wait:
            await self._await_replies()
        elif not self.conversation.closed:
            await self.send(None)
        return self.conversation.take_all()

    async def _await_replies(self) -> None:
        while self.conversation.unanswered:
            await self._exchange(self.conversation.silence_seconds)

    async def _submit(self, message: Frame) -> None:
        while self.conversation.is_full:
            await self._exchange(self.conversation.silence_seconds)
        self.conversation.submit(message)
        await self._exchange(None)
        # The reply to this message cannot have come yet, but earlier ones may have.
        while self.conversation.unanswered > 1 and await self._exchange(0):
            pass

    async def _exchange(self, patience: float | None) -> bool:
        conversation = self.conversation
        try:
            if self._socket is None:
                self._socket = await connect(
                    conversation.address(), additional_headers=self._headers, **_CONNECT_OPTIONS
                )
                conversation.begin(await asyncio.wait_for(self._socket.recv(), conversation.silence_seconds))
            with suppress(ConnectionClosed):
                async with asyncio.timeout(conversation.silence_seconds):
                    for frame in conversation.outgoing():
                        await self._socket.send(frame)
            if patience is None:
                return False
            try:
                async with asyncio.timeout(patience):
                    conversation.receive(await self._socket.recv())
            except TimeoutError:
                if patience:
                    raise
                return False
        except FAILURES as failure:
            self._abort()
            await asyncio.sleep(conversation.pause_after(failure))
            return False
        except BaseException:
            # A cancellation can come before `ready`, or between a gap and its samples. The next call resumes.
            self._abort()
            raise
        return True

    def _abort(self) -> None:
        if self._socket:
            self._socket.transport.abort()
        self._socket = None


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
        return AsyncStream(Conversation(self._stream_url(session_id), **options), self.headers)

    async def _request(self, method: str, path: str, **options: Any) -> Any:
        try:
            return read_answer(await self._http.request(method, path, **options))
        except httpx.TransportError as error:
            raise unreachable(self.url, error) from None
