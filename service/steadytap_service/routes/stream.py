"""The sample stream.

A message is read only once the reply to the one before has been handed to the socket. So a slow reader meets
TCP's back-pressure, and nothing queues up here.
"""

import asyncio
import time
from contextlib import suppress
from typing import Annotated, Any

from fastapi import APIRouter, WebSocket
from pydantic import BaseModel, ConfigDict, Field

from steadytap import Output
from steadytap.config.problems import explain
from steadytap.config.ranges import MAX_GAP
from steadytap.protocol import wire
from steadytap.protocol.formats import ENCODINGS
from steadytap_service import telemetry
from steadytap_service.background import in_background
from steadytap_service.connections.websocket import metered
from steadytap_service.context import Sessions
from steadytap_service.errors import Refusal
from steadytap_service.models import ID_PATTERN
from steadytap_service.routes.forwarding import find_or_relay
from steadytap_service.routes.sockets import GONE, accept, refuse
from steadytap_service.sessions.session import Session, layout_of
from steadytap_service.sessions.workload import sized_work

router = APIRouter()

# No message may keep its session busy for longer, or a shutdown would have to wait for it.
_LONGEST_MESSAGE_SECONDS = 2.0
# A stream that always has a message waiting lets the others run this often.
_TURN_SECONDS = 0.001
# The shortest sample in JSON is a digit and a comma. Its reply is far longer.
_LEAST_JSON_BYTES, _JSON_REPLY_BYTES = 2, 80


class StreamOptions(BaseModel):
    model_config = ConfigDict(extra="forbid")

    format: wire.WireFormat = "cf32"
    fields: str | None = None
    client: Annotated[str, Field(pattern=ID_PATTERN)] | None = None
    resume: Annotated[int, Field(ge=0)] | None = None
    epoch: Annotated[int, Field(ge=0)] = 0


class _Stream:
    def __init__(self, socket: WebSocket, session: Session, options: StreamOptions, max_bytes: int) -> None:
        self._socket, self._session, self._format, self._max_bytes = socket, session, options.format, max_bytes
        self._layout = layout_of(session.filter)
        self.client = options.client
        self._fields = wire.choose_fields(session.filter.record, options.fields)
        self._with_reference, self._inputs = session.filter.config.receiver is None, session.filter.config.inputs
        self._signals = wire.signal_names(self._with_reference, self._inputs)
        self._record_bytes = ENCODINGS[options.format].sample_bytes * len(self._signals)
        self._max_records = max_bytes // self._record_bytes
        # A sample's inputs and its output, each perhaps copied once. Several inputs are also gathered into rows.
        self._sample_cost = 2 * (8 * len(self._signals) + session.filter.record.itemsize) + 8 * (self._inputs - 1)
        self._metered = metered(socket)
        self._metered.cost = self._cost
        self._in_json, self._turn_ends = False, 0.0
        # A gap has no reply, so it waits here for the next message: the two are then replayed as one.
        self.lost = 0
        self._notices: dict[str, dict[str, Any]] = {}

    @property
    def _max_samples(self) -> int:
        """No retuning lowers it, since the client hears it only once."""
        affordable = _LONGEST_MESSAGE_SECONDS / self._session.filtering.slowest_seconds_per_sample
        return min(self._max_records, int(affordable))

    def notify(self, **message: Any) -> None:
        """Send without waiting. For a reader that has stalled, only the newest notice of each type is kept."""
        idle = not self._notices
        self._notices[message["type"]] = message
        if idle:
            in_background(self._send_notices())

    async def _send_notices(self) -> None:
        with suppress(*GONE):
            while self._notices:
                kind, message = next(iter(self._notices.items()))
                await self._socket.send_text(wire.encode_text(**message))
                if self._notices[kind] is message:
                    del self._notices[kind]

    @property
    def is_jammed(self) -> bool:
        return self._metered.is_jammed

    def dismiss(self, reason: Refusal) -> None:
        if self.is_jammed:
            self._metered.abort()
        in_background(refuse(self._socket, reason, samples=self._session.filter.samples))

    async def run(self) -> None:
        session, adaptive = self._session, self._session.filter
        if layout_of(adaptive) != self._layout:
            raise Refusal(503, "the session was replaced while the stream was opening; try again")
        ready = wire.encode_text(
            type="ready",
            samples=adaptive.samples,
            outputs=adaptive.outputs,
            epoch=session.position.epoch,
            messages=session.position.messages,
            format=self._format,
            input=self._signals,
            inputs=self._inputs,
            record=wire.describe_record(adaptive.record, self._fields),
            max_samples=self._max_samples,
        )
        await self._socket.send_text(ready)
        while await self._serve_next():
            if time.monotonic() > self._turn_ends:
                await self._let_others_run()

    async def _let_others_run(self) -> None:
        await asyncio.sleep(0)
        self._turn_ends = time.monotonic() + _TURN_SECONDS

    async def _serve_next(self) -> bool:
        """A function of its own, so that nothing of one message is still held while the next is awaited."""
        message = await self._socket.receive()
        if message["type"] != "websocket.receive":
            return False
        await self._answer(await self._decode(message.get("bytes"), message.get("text", "")))
        return True

    def _size_limit(self, is_text: bool) -> int:
        return self._max_bytes // 4 if is_text else self._max_bytes

    def _cost(self, size: int | None, is_text: bool) -> int:
        """The most memory that a message can take, with its reply. One in fragments may be as long as any."""
        limit = self._size_limit(is_text)
        size = limit if size is None else size
        if is_text:
            samples = min(size // (_LEAST_JSON_BYTES * self._inputs), self._max_records)
            return 6 * size + (size <= limit) * samples * (self._sample_cost + _JSON_REPLY_BYTES)
        return 2 * size + (size <= limit) * (size // self._record_bytes) * self._sample_cost

    async def _decode(self, data: bytes | None, text: str) -> wire.Incoming:
        size, limit = len(text if data is None else data), self._size_limit(data is None)
        if size > limit:
            raise Refusal(413, f"the message has {size} bytes, and the limit is {limit}")
        if data is None:
            decoded = await self._decode_text(text)
        else:
            decoded = await sized_work(size, wire.decode_block, data, self._format, self._with_reference, self._inputs)
        if isinstance(decoded, wire.Block):
            self._in_json = data is None
            if len(decoded.x) > self._max_samples:
                raise Refusal(
                    413,
                    f"the message has {len(decoded.x)} samples, and the limit for this filter is {self._max_samples}",
                )
        return decoded

    async def _decode_text(self, text: str) -> wire.Incoming:
        steps = wire.decode_text_in_steps(text, self._with_reference, self._inputs)
        while True:
            try:
                next(steps)
            except StopIteration as end:
                decoded: wire.Incoming = end.value
                return decoded
            if time.monotonic() > self._turn_ends:
                await self._let_others_run()

    async def _reply(self, output: Output) -> None:
        parts: list[bytes | memoryview] = []
        if self._in_json:
            self._turn_ends = time.monotonic() + _TURN_SECONDS
            for part in wire.encode_json_reply(output, self._fields):
                parts.append(part)
                if time.monotonic() > self._turn_ends:
                    await self._let_others_run()
        else:
            parts.append(await sized_work(output.records.nbytes, wire.encode_reply, output, self._fields))
        await self._metered.send_parts(parts, is_text=self._in_json)

    async def _answer(self, message: wire.Incoming) -> None:
        if isinstance(message, (wire.Block, wire.FlushMessage)):
            block = message if isinstance(message, wire.Block) else None
            output, self.lost = await self._session.process(self, block, self.lost), 0
            for event in output.events:
                telemetry.EVENTS.labels(event.type).inc()
                await self._socket.send_text(wire.encode_event(event))
            await self._reply(output)
        elif isinstance(message, wire.GapMessage):
            self.lost = min(self.lost + message.samples, MAX_GAP)
        elif isinstance(message, wire.SaveMessage):
            await self._save()
        elif (settled := self._session.position.acknowledge(message.messages)) is not None:
            self.notify(type="acknowledged", messages=settled)

    async def _save(self) -> None:
        session = self._session
        # A client that may resume would send a waiting gap again, so that must stay out of the checkpoint.
        lost, self.lost = (0, self.lost) if self.client else (self.lost, 0)
        await session.save_for(self, lost)
        saved = wire.encode_text(type="saved", samples=session.filter.samples, messages=session.position.messages)
        await self._socket.send_text(saved)


@router.websocket("/v1/sessions/{session_id}/stream")
async def stream(socket: WebSocket, registry: Sessions, session_id: str) -> None:
    if (session := await find_or_relay(socket, registry, session_id)) is None:
        return
    await accept(socket)
    writer = refusal = None
    try:
        options = StreamOptions.model_validate(dict(socket.query_params))
        writer = _Stream(socket, session, options, registry.settings.max_message_bytes)
        await session.attach(writer, None if options.resume is None else (options.epoch, options.resume))
        telemetry.log.info("stream opened", session=session.id, resumed=options.resume is not None)
        await writer.run()
    except (Refusal, ValueError) as error:
        # A new one, since the traceback of the old would keep the refused message in memory.
        refusal = Refusal(error.status, error.message) if isinstance(error, Refusal) else Refusal(422, explain(error))
        telemetry.log.info("stream refused", session=session.id, cause=refusal.message)
    except (*GONE, asyncio.CancelledError):
        # A cancellation is how a shutdown ends a stream whose client does not read.
        pass
    finally:
        # The session is free before the client hears of a refusal, so that it can connect again at once.
        if writer:
            await asyncio.shield(session.detach(writer, 0 if writer.client or refusal else writer.lost))
    if refusal:
        with suppress(asyncio.CancelledError):
            await refuse(socket, refusal, samples=session.filter.samples)
