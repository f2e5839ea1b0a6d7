"""The bodies of requests and answers: their limits, their share of the memory budget, and parsing them politely."""

import asyncio
import json
from collections.abc import Awaitable
from contextlib import suppress
from typing import Any, TypeVar

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from steadytap_service.connections.budget import Budget, Claim
from steadytap_service.routes.problems import problem
from steadytap_service.settings import MEBIBYTE, Settings

# Parsed, a JSON value takes up to a hundred bytes, however short it is. The longest filter's snapshot has 213,000.
_MAX_JSON_VALUES, _VALUE_BYTES = 250_000, 100
# Each unknown key becomes an error of its own, and making them cannot be interrupted.
_MAX_JSON_KEYS = 1000
# A snapshot is held as bytes, as text, parsed, as arrays, as a filter and as a checkpoint.
_BODY_COPIES = 8
_JOBS = ("/v1/identify", "/v1/predistort", "/v1/survey")
# A job's body goes to disk as it comes, and is parsed in the job's process.
_UPLOAD_BYTES = 4 * MEBIBYTE
_PART_BYTES, _INLINE_JSON_BYTES = 1 << 16, 1 << 14

Result = TypeVar("Result")


class Bodies:
    def __init__(self, app: ASGIApp, settings: Settings, budget: Budget) -> None:
        self._app, self._settings, self._budget = app, settings, budget

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        exchange = _Exchange(scope, receive, send, self._settings, self._budget)
        length = Headers(scope=scope).get("content-length", "")
        if length.isdecimal() and int(length) > exchange.limit:
            return await problem(413, exchange.too_long)(scope, receive, send)
        try:
            return await self._app(scope, exchange.receive, exchange.send)
        finally:
            exchange.end()


class _Exchange:
    """One request and its answer."""

    def __init__(self, scope: Scope, receive: Receive, send: Send, settings: Settings, budget: Budget) -> None:
        self._scope, self._receive, self._send, self._budget = scope, receive, send, budget
        self._is_job, self.limit = scope["path"] in _JOBS, settings.max_body_bytes
        if self._is_job:
            uploaded = Headers(scope=scope).get("content-type", "").lower().startswith("multipart/")
            self.limit = settings.max_upload_bytes // (1 if uploaded else 8)
        self.too_long = f"the request's body is above the limit of {self.limit} bytes"
        self._moved = self._values = 0
        self._wait: asyncio.Timeout | None = None
        self._start: Message | None = None
        self._claim = Claim(lambda: self._moved if self._wait else None, self._evict)

    def end(self) -> None:
        self._budget.release(self._claim)

    def _evict(self) -> None:
        if self._wait:
            self._wait.reschedule(0)

    async def _wait_for_client(self, step: Awaitable[Result]) -> Result:
        try:
            async with asyncio.timeout(None) as self._wait:
                return await step
        finally:
            self._wait = None

    async def receive(self) -> Message:
        try:
            part = await self._wait_for_client(self._receive())
        except TimeoutError:
            raise HTTPException(408, "the request's body stopped coming while the server was short of memory") from None
        self._moved += len(body := part.get("body", b""))
        if self._moved > self.limit:
            raise HTTPException(413, self.too_long)
        self._values += 0 if self._is_job else sum(map(body.count, b",[{"))
        if self._values > _MAX_JSON_VALUES:
            raise HTTPException(413, f"the request's body has more than {_MAX_JSON_VALUES} values")
        cost = _UPLOAD_BYTES if self._is_job else _BODY_COPIES * self._moved + _VALUE_BYTES * self._values
        if self._is_job and not part.get("more_body"):
            self.end()
        elif cost > self._claim.size and not self._budget.take(self._claim, cost):
            raise HTTPException(503, self._budget.refusal().message)
        return part

    async def send(self, message: Message) -> None:
        """A long answer to a GET stays in memory until it is read, so it too needs room."""
        if self._scope["method"] != "GET":
            self.end()
            return await self._send(message)
        if message["type"] == "http.response.start":
            self._start = message
            return None
        body = message.get("body", b"")
        start, self._start = self._start, None
        is_long = len(body) > _PART_BYTES and not message.get("more_body")
        if start and is_long and not self._budget.take(self._claim, 2 * len(body)):
            return await problem(503, self._budget.refusal().message)(self._scope, self._receive, self._send)
        if start:
            await self._send(start)
        if not is_long:
            return await self._send(message)
        # Uvicorn closes a connection whose answer is left unfinished.
        with suppress(TimeoutError):
            for self._moved in range(_PART_BYTES, len(body) + _PART_BYTES, _PART_BYTES):
                part = {"body": body[self._moved - _PART_BYTES : self._moved], "more_body": self._moved < len(body)}
                await self._wait_for_client(self._send({**message, **part}))
        return None


def _object_of(fields: dict[str, Any]) -> dict[str, Any]:
    if len(fields) > _MAX_JSON_KEYS:
        raise HTTPException(413, f"an object in the request's body has more than {_MAX_JSON_KEYS} keys")
    return fields


def _parse(body: bytes) -> Any:
    # Compiled code keeps the GIL to its end, even in a thread. Each call back into Python lets the event loop have it.
    return json.loads(
        body, object_hook=_object_of, parse_float=lambda text: float(text), parse_int=lambda text: int(text)
    )


class PoliteRequest(Request):
    """Parses a long JSON body without holding up the streams."""

    async def json(self) -> Any:
        body = await self.body()
        return _parse(body) if len(body) <= _INLINE_JSON_BYTES else await asyncio.to_thread(_parse, body)
