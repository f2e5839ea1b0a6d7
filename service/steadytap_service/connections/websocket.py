"""Uvicorn's WebSocket, made to keep to the memory budget.

Left alone it reads whole messages ahead of the application, of any size and on every connection at once. Here its
parser gets a message only when the application asks for one, the last reply has left, and the budget has room.
Until then the bytes stay with TCP, which holds the sender back.
"""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any, cast

from starlette.requests import HTTPConnection
from starlette.websockets import WebSocketDisconnect
from uvicorn._types import ASGIReceiveEvent, ASGISendEvent
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from websockets.frames import Frame, apply_mask  # type: ignore[attr-defined]
from websockets.http11 import Request

from steadytap.protocol.wire import encode_text
from steadytap_service import telemetry
from steadytap_service.connections.budget import CONNECTION_BYTES, Budget, Claim
from steadytap_service.connections.frames import BINARY, CONTINUATION, TEXT, read_header, server_header
from steadytap_service.connections.liveness import has_vanished

_SCOPE_KEY = "steadytap.socket"
_CHECK_SECONDS, _JAMMED_CHECKS = 3, 7
# A write costs as much as a short message's work, so replies are gathered up to this size while more messages wait.
_GATHERED_BYTES = CONNECTION_BYTES * 3 // 4
_BUSY = encode_text(type="busy").encode()


class MeteredSocket(WebSocketsSansIOProtocol):
    def __init__(self, budget: Budget, **arguments: Any) -> None:
        super().__init__(**arguments)
        #: The memory that a message takes until its reply has left: given its bytes, if known, and whether it is text.
        self.cost: Callable[[int | None, bool], int] = self._reading_cost
        self._budget, self._claim = budget, Claim(self._progress, self.abort)
        # So that uvicorn leaves the pausing to us.
        self.read_paused = True
        self._unread, self._position, self._counted_unread = b"", 0, 0
        self._frame_rest = self._received = self._reply_bytes = 0
        self._listening = self._waiting = self._paused = self._skipping = self._finished = False
        self._backlog = self._backlog_checks = 0
        self._gathered: list[bytes | memoryview] = []
        self._gathered_bytes = 0
        # Set only on a socket that is relayed, when there are bytes to pass on.
        self._relayed: asyncio.Event | None = None

    def _reading_cost(self, size: int | None, is_text: bool) -> int:
        return (self.config.ws_max_size if size is None else size) * (6 if is_text else 3)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._budget.connections += CONNECTION_BYTES
        self._timer = self.loop.call_later(_CHECK_SECONDS, self._check)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._timer.cancel()
        self._budget.connections -= CONNECTION_BYTES
        self._keep_unread(b"")
        self.conn.reader.discard()
        self.frames = []
        if self._listening or self._finished:
            self._budget.release(self._claim)
        if self._relayed:
            self._relayed.set()

    def handle_connect(self, event: Request) -> None:
        super().handle_connect(event)
        if not self.close_sent:
            cast(dict[str, Any], self.scope)[_SCOPE_KEY] = self

    async def run_asgi(self) -> None:
        try:
            await super().run_asgi()
        finally:
            # The cost belongs to a route, which would keep its session in memory.
            self._write_gathered()
            self._finished, self.cost = True, self._reading_cost
            # A message half read, or a reply not yet sent, keeps its claim until the connection ends.
            if self.disconnected or not (self._frame_rest or self.frames or self.transport.get_write_buffer_size()):
                self._budget.release(self._claim)
            self._feed()

    def _check(self) -> None:
        self._timer = self.loop.call_later(_CHECK_SECONDS, self._check)
        backlog = 0 if self.writable.is_set() else self.transport.get_write_buffer_size()
        self._backlog, self._backlog_checks = backlog, self._backlog_checks + 1 if 0 < self._backlog <= backlog else 0
        if has_vanished(self.transport.get_extra_info("socket")):
            telemetry.log.info("a client's host has stopped answering")
            self.abort()
        elif self._waiting and self.writable.is_set() and not (self.close_sent or self.transport.is_closing()):
            self.transport.write(server_header(TEXT, len(_BUSY)) + _BUSY)

    @property
    def is_jammed(self) -> bool:
        """Whether the client has taken nothing of what waits for it, for some twenty seconds."""
        return self._backlog_checks >= _JAMMED_CHECKS

    def abort(self) -> None:
        self.transport.abort()

    def _progress(self) -> int | None:
        waits_for_client = self._listening or self.close_sent or not self.writable.is_set()
        return self._received - self.transport.get_write_buffer_size() if waits_for_client else None

    def data_received(self, data: bytes) -> None:
        if not self.handshake_initiated:
            return super().data_received(data)
        self._received += len(data)
        self._unread, self._position = self._unread[self._position :] + data, 0
        if self._relayed:
            self._relayed.set()
            self._pause(True)
        else:
            self._feed()
        if self._counted_unread and self._budget.is_swamped:
            telemetry.EVICTIONS.inc()
            self.abort()
        return None

    def resume_writing(self) -> None:
        super().resume_writing()
        self._backlog = self._backlog_checks = 0
        if not self._relayed:
            self.loop.call_soon(self._feed)

    def _feed(self) -> None:
        """Give the parser what it may have now, and read on only if that is everything."""
        data, position, held_back = self._unread, self._position, False
        while position < len(data) and not self.transport.is_closing():
            if not self._frame_rest:
                if (header := read_header(data, position)) is None:
                    break
                if held_back := not self._may_begin(*header):
                    break
                if self._take_whole(data, position, header[2]):
                    position, self._frame_rest = position + self._frame_rest, 0
                    continue
            end = min(position + self._frame_rest, len(data))
            self._frame_rest -= end - position
            if not self._skipping:
                self._write_gathered()
                super().data_received(data if end - position == len(data) else data[position:end])
            position = end
        self._keep_unread(data if position < len(data) else b"", position if position < len(data) else 0)
        self._pause(held_back)

    def _may_begin(self, opcode: int, is_last: bool, header_bytes: int, length: int) -> bool:
        # After our close frame, only the client's is of interest.
        self._skipping = self.close_sent and opcode <= BINARY
        if not self.close_sent:
            if not self._listening or self._waiting or not self.writable.is_set():
                return False
            # What is too long is refused by the parser at its header.
            if CONTINUATION < opcode <= BINARY and not self._claim.size and length <= self.config.ws_max_size:
                cost = max(self.cost(length if is_last else None, opcode == TEXT), 1)
                self._claim.restart()
                if not self._budget.take_or_wait(self._claim, cost, self._granted):
                    self._waiting = True
                    return False
        self._frame_rest = header_bytes + length
        return True

    def _take_whole(self, data: bytes, start: int, header_bytes: int) -> bool:
        """The usual message is one binary frame that is all here. It needs no parser, which pays for the metering."""
        body, end = start + header_bytes, start + self._frame_rest
        is_usual = data[start] == 0x80 | BINARY and data[start + 1] > 0x7F and not (self.frames or self.close_sent)
        if not is_usual or end > len(data) or end - body > self.config.ws_max_size:
            return False
        self._listening = False
        self.queue.put_nowait({"type": "websocket.receive", "bytes": apply_mask(data[body:end], data[body - 4 : body])})
        return True

    def _granted(self) -> None:
        self._waiting = False
        self._feed()

    def _keep_unread(self, data: bytes, position: int = 0) -> None:
        self._unread, self._position = data, position
        self._budget.unread += len(data) - self._counted_unread
        self._counted_unread = len(data)

    def _pause(self, paused: bool) -> None:
        if paused != self._paused and not self.transport.is_closing():
            self._paused = paused
            self.transport.pause_reading() if paused else self.transport.resume_reading()

    def handle_text(self, event: Frame) -> None:
        super().handle_text(event)
        # The parser keeps its last frame for as long as the connection is idle.
        event.data = b""

    def handle_bytes(self, event: Frame) -> None:
        super().handle_bytes(event)
        event.data = b""

    def handle_cont(self, event: Frame) -> None:
        # One buffer, since a list of very many tiny fragments would take far more than their bytes.
        whole = self.frames[0] if isinstance(self.frames[0], bytearray) else bytearray(self.frames[0])
        whole += event.data
        self.frames, event.data = [cast(bytes, whole)], b""
        if event.fin:
            self._budget.shrink(self._claim, self.cost(len(whole), self.curr_msg_data_type == "text"))
            self.send_receive_event_to_app()

    def send_receive_event_to_app(self) -> None:
        self._listening = False
        super().send_receive_event_to_app()

    async def receive(self) -> ASGIReceiveEvent:
        """Asking for a message says that the application has let go of the last one."""
        if self.queue.empty():
            if not self.writable.is_set():
                self._budget.shrink(self._claim, self._reply_bytes)
                await self.writable.wait()
            self._budget.release(self._claim)
            self._listening, self._reply_bytes = True, 0
            if self._unread:
                self._feed()
        return await self.queue.get()

    async def send_parts(self, parts: Sequence[bytes | memoryview], *, is_text: bool) -> None:
        """Send one message without copying it."""
        await self.writable.wait()
        if self.close_sent or self.transport.is_closing():
            raise WebSocketDisconnect(1006)
        self._reply_bytes = sum(map(len, parts))
        is_first = not self._gathered
        self._gathered += (server_header(TEXT if is_text else BINARY, self._reply_bytes), *parts)
        self._gathered_bytes += self._reply_bytes
        if not self._unread or self._gathered_bytes > _GATHERED_BYTES:
            self._write_gathered()
        elif is_first:
            self.loop.call_soon(self._write_gathered)

    def _write_gathered(self) -> None:
        """Whatever else writes a message or a close frame calls this first, so that the order is kept."""
        if self._gathered:
            parts, self._gathered, self._gathered_bytes = self._gathered, [], 0
            if not self.transport.is_closing():
                self.transport.writelines(parts)

    async def send(self, message: ASGISendEvent) -> None:
        self._write_gathered()
        await super().send(message)

    def begin_relay(self) -> None:
        """From here on bytes pass as they are, the answer to the handshake included."""
        self.handshake_complete, self._relayed = True, asyncio.Event()

    async def read_relayed(self) -> bytes:
        """Nothing means that the client has gone."""
        assert self._relayed
        while not self._unread and not self.disconnected:
            self._relayed.clear()
            self._pause(False)
            await self._relayed.wait()
        data = self._unread
        self._keep_unread(b"")
        return data

    async def write_relayed(self, data: bytes) -> None:
        await self.writable.wait()
        if not self.transport.is_closing():
            self.transport.write(data)

    def shutdown(self) -> None:
        self._write_gathered()
        # A close frame of our own could land in the middle of a relayed one.
        self.transport.close() if self._relayed else super().shutdown()


def metered(connection: HTTPConnection) -> MeteredSocket:
    socket: MeteredSocket = connection.scope[_SCOPE_KEY]
    return socket
