"""What all WebSocket routes share."""

import asyncio
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

from fastapi import WebSocket, WebSocketDisconnect

from steadytap.protocol.wire import SUBPROTOCOL, encode_text
from steadytap_service import telemetry
from steadytap_service.errors import Refusal

# Starlette raises the last one for a send on a socket that has already been closed.
GONE = (WebSocketDisconnect, RuntimeError)


async def accept(socket: WebSocket) -> None:
    await socket.accept(SUBPROTOCOL if SUBPROTOCOL in map(str.strip, socket.scope["subprotocols"]) else None)


async def refuse(socket: WebSocket, refusal: Refusal, **details: Any) -> None:
    """Say why, and close, so that messages in flight behind the refused one are not spliced on."""
    telemetry.REFUSALS.labels(str(refusal.status)).inc()
    with suppress(*GONE):
        await socket.send_text(encode_text(type="error", status=refusal.status, message=refusal.message, **details))
        await socket.close({413: 1009, 503: 1013, 504: 1013}.get(refusal.status, 1008))


async def until_first(*works: Coroutine[Any, Any, None]) -> None:
    """Run these together until one ends, or finds its connection closed."""
    tasks = [asyncio.create_task(work) for work in works]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        with suppress(*GONE):
            for task in done:
                task.result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
