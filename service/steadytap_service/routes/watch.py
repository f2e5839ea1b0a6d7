"""The read-only watch stream."""

import asyncio

from fastapi import APIRouter, WebSocket

from steadytap_service.context import Sessions
from steadytap_service.routes.forwarding import find_or_relay
from steadytap_service.routes.sockets import accept, refuse, until_first
from steadytap_service.sessions.session import Session
from steadytap_service.sessions.watching import subscription

router = APIRouter()


async def _send_frames(socket: WebSocket, session: Session, mailbox: asyncio.Queue[str | None]) -> None:
    while frame := await mailbox.get():
        await socket.send_text(frame)
    if session.ended:
        await refuse(socket, session.ended)


async def _ignore_messages(socket: WebSocket) -> None:
    """Reading is what notices a close, and what lets the server see pongs."""
    while (await socket.receive())["type"] == "websocket.receive":
        pass


@router.websocket("/v1/sessions/{session_id}/watch")
async def watch(socket: WebSocket, registry: Sessions, session_id: str) -> None:
    if session := await find_or_relay(socket, registry, session_id):
        await accept(socket)
        with subscription(session) as mailbox:
            await until_first(_send_frames(socket, session, mailbox), _ignore_messages(socket))
