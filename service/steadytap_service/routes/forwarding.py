"""Reaching a session that another replica holds. The balancer's hash is only a hint of where that is."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

import httpx
from fastapi import Request, Response, WebSocket
from fastapi.routing import APIRoute
from starlette.requests import HTTPConnection
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed, WebSocketException

from steadytap_service.context import context_of
from steadytap_service.errors import OwnedElsewhere
from steadytap_service.routes.sockets import accept, until_first
from steadytap_service.sessions.registry import Registry
from steadytap_service.sessions.session import Session

_FORWARDED = "x-steadytap-forwarded"
_RETRY_SECONDS = 0.2


def _target(connection: HTTPConnection, address: str) -> tuple[str, dict[str, str]]:
    token, query = context_of(connection).settings.token, connection.scope["query_string"].decode("latin-1")
    headers = {_FORWARDED: "1"} | ({"authorization": f"Bearer {token.get_secret_value()}"} if token else {})
    url = address.rstrip("/") + connection.scope["raw_path"].decode("latin-1")
    return f"{url}?{query}" if query else url, headers


def _deadline(connection: HTTPConnection) -> float:
    """An owner that does not answer has lost its lease by then. A forwarded request is never sent on."""
    if _FORWARDED in connection.headers:
        return 0
    return time.monotonic() + context_of(connection).settings.lease_seconds + 2


class OwnerRoute(APIRoute):
    """A route that the session's owner answers, wherever the request arrived."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handle_or_forward(request: Request) -> Response:
            deadline = _deadline(request)
            while True:
                try:
                    return await handle(request)
                except OwnedElsewhere as owned:
                    if time.monotonic() > deadline:
                        raise
                    if response := await _forward(request, owned.address):
                        return response
                await asyncio.sleep(_RETRY_SECONDS)

        return handle_or_forward


async def _forward(request: Request, address: str) -> Response | None:
    url, headers = _target(request, address)
    headers["content-type"] = request.headers.get("content-type", "application/json")
    try:
        answer = await context_of(request).peers.request(
            request.method, url, headers=headers, content=await request.body()
        )
    except httpx.TransportError:
        return None
    if answer.status_code == 503:
        return None
    return Response(answer.content, answer.status_code, media_type=answer.headers.get("content-type"))


async def find_or_relay(socket: WebSocket, registry: Registry, session_id: str) -> Session | None:
    """The session if this replica can have it. Otherwise relay the socket to its owner, to the end."""
    deadline = _deadline(socket)
    while True:
        try:
            return await registry.get(session_id)
        except OwnedElsewhere as owned:
            if time.monotonic() > deadline:
                raise
            url, headers = _target(socket, owned.address.replace("http", "ws", 1))
        with suppress(OSError, WebSocketException):
            upstream = await connect(
                url,
                additional_headers=headers,
                compression=None,
                max_size=None,
                max_queue=2,
                proxy=None,
                open_timeout=2,
                close_timeout=1,
                ping_timeout=None,
            )
            break
        await asyncio.sleep(_RETRY_SECONDS)
    async with upstream:
        await accept(socket)
        await until_first(_pass_up(socket, upstream), _pass_down(upstream, socket))
    return None


async def _pass_up(socket: WebSocket, upstream: ClientConnection) -> None:
    while (message := await socket.receive())["type"] == "websocket.receive":
        with suppress(ConnectionClosed):
            await upstream.send(message["text"] if message.get("bytes") is None else message["bytes"])


async def _pass_down(upstream: ClientConnection, socket: WebSocket) -> None:
    with suppress(ConnectionClosed):
        async for message in upstream:
            await (socket.send_text(message) if isinstance(message, str) else socket.send_bytes(message))
    # A connection that simply broke has no code that may be sent on.
    await socket.close(upstream.close_code if upstream.close_code not in (None, 1005, 1006) else 1012)
