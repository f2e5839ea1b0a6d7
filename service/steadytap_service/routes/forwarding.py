"""Reaching a session that another replica holds. The balancer's hash is only a hint of where that is."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from contextlib import ExitStack, suppress
from typing import Any

import httpx
from fastapi import Request, Response, WebSocket
from fastapi.routing import APIRoute
from starlette.requests import HTTPConnection

from steadytap_service.connections.liveness import keep_alive
from steadytap_service.connections.websocket import MeteredSocket, metered
from steadytap_service.context import context_of
from steadytap_service.errors import OwnedElsewhere, Refusal, outcome_unknown
from steadytap_service.routes.bodies import PoliteRequest
from steadytap_service.routes.sockets import until_first
from steadytap_service.sessions.registry import Registry
from steadytap_service.sessions.session import Session

_FORWARDED = "x-steadytap-forwarded"
_RETRY_SECONDS, _HANDSHAKE_SECONDS = 0.2, 2
_HANDSHAKE = ("sec-websocket-key", "sec-websocket-version", "sec-websocket-protocol")
# The buffers of a relay's two connections, when all are full.
_RELAY_BYTES = 1 << 20
_NO_ANSWER = "the replica that held the session took the request and did not answer"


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
            request, deadline, in_doubt = PoliteRequest(request.scope, request.receive), _deadline(request), False
            while True:
                try:
                    return await handle(request)
                except Refusal as refusal:
                    if not isinstance(refusal, OwnedElsewhere) or time.monotonic() > deadline:
                        raise outcome_unknown(_NO_ANSWER) if in_doubt else refusal from None
                    address = refusal.address
                try:
                    response = await _forward(request, address)
                except httpx.TransportError as error:
                    unsent = isinstance(error, httpx.ConnectError | httpx.ConnectTimeout | httpx.PoolTimeout)
                    in_doubt |= request.method != "GET" and not unsent
                else:
                    if response.status_code != 503:
                        # A repeated change can be refused just because the first one was made.
                        if in_doubt and response.status_code >= 400:
                            raise outcome_unknown(_NO_ANSWER)
                        return response
                await asyncio.sleep(_RETRY_SECONDS)

        return handle_or_forward


async def _forward(request: Request, address: str) -> Response:
    url, headers = _target(request, address)
    headers["content-type"] = request.headers.get("content-type", "application/json")
    answer = await context_of(request).peers.request(request.method, url, headers=headers, content=await request.body())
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
            address = owned.address
        if registry.budget.shortfall(_RELAY_BYTES) > 0:
            raise registry.budget.refusal()
        registry.budget.connections += _RELAY_BYTES
        try:
            if await _relay(socket, address):
                return None
        finally:
            registry.budget.connections -= _RELAY_BYTES
        await asyncio.sleep(_RETRY_SECONDS)


async def _relay(socket: WebSocket, address: str) -> bool:
    """Pass the client's own handshake on, and then all bytes unparsed, so that no message is ever held here.

    Returns false if the owner did not take the stream.
    """
    target, headers = _target(socket, address)
    url = httpx.URL(target)
    headers |= {name: ", ".join(socket.headers.getlist(name)) for name in _HANDSHAKE if name in socket.headers}
    headers |= {"host": url.netloc.decode(), "connection": "Upgrade", "upgrade": "websocket"}
    lines = [f"GET {url.raw_path.decode()} HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items())]
    with ExitStack() as cleanup:
        try:
            async with asyncio.timeout(_HANDSHAKE_SECONDS):
                secure = url.scheme == "https"
                reader, writer = await asyncio.open_connection(
                    url.host, url.port or (443 if secure else 80), ssl=secure
                )
                cleanup.callback(writer.transport.abort)
                keep_alive(writer.get_extra_info("socket"))
                writer.write("\r\n".join([*lines, "", ""]).encode("latin-1"))
                answer = await reader.readuntil(b"\r\n\r\n")
        except (OSError, EOFError, asyncio.LimitOverrunError):
            return False
        if not answer.startswith(b"HTTP/1.1 101"):
            return False
        client = metered(socket)
        client.begin_relay()
        await client.write_relayed(answer)
        await until_first(_pass_up(client, writer), _pass_down(reader, client))
    return True


async def _pass_up(client: MeteredSocket, owner: asyncio.StreamWriter) -> None:
    while data := await client.read_relayed():
        # An owner that has closed may have left its reason, which is still to be passed down.
        with suppress(OSError, RuntimeError):
            owner.write(data)
            await owner.drain()


async def _pass_down(owner: asyncio.StreamReader, client: MeteredSocket) -> None:
    with suppress(OSError):
        while data := await owner.read(_RELAY_BYTES):
            await client.write_relayed(data)
