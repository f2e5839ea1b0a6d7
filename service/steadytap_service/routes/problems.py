"""Turning refusals into answers."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from pydantic import ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, HTTPConnection
from starlette.responses import Response

from steadytap.config.problems import list_problems
from steadytap.protocol.json_arrays import to_json
from steadytap_service import telemetry
from steadytap_service.errors import Refusal
from steadytap_service.models import PATTERN_RULES, Problem

DOCUMENTED: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": Problem, "description": "Refused; nothing was changed"},
    503: {"model": Problem, "description": "The store or the session's owner is away, or memory is short; try again"},
    504: {"model": Problem, "description": "An answer was lost on the way; the change may have been made"},
    507: {"model": Problem, "description": "The disk is full; nothing was changed"},
}


def json_response(content: object, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(to_json(content), status, headers, "application/json")


def problem(status: int, detail: str, errors: Sequence[dict[str, Any]] = ()) -> Response:
    telemetry.REFUSALS.labels(str(status)).inc()
    headers = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "5"}, 503: {"Retry-After": "1"}}.get(status)
    # A user's text may hold half a surrogate pair, which has no UTF-8.
    return json_response({"detail": detail.encode(errors="replace").decode(), "errors": errors}, status, headers)


@contextmanager
def as_bad_input() -> Iterator[None]:
    """Report the library's `ValueError`s as the caller's mistake."""
    try:
        yield
    except ValidationError as error:
        raise RequestValidationError(error.errors()) from None
    except ValueError as error:
        raise Refusal(422, str(error)) from None


def _in_words(error: dict[str, Any]) -> dict[str, Any]:
    """Pydantic would quote the regular expression."""
    if error["type"] != "string_pattern_mismatch":
        return error
    return error | {"msg": PATTERN_RULES.get(error["ctx"]["pattern"], "holds a character that is not allowed there")}


async def _answer(connection: HTTPConnection, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        # The input itself is left out: it may be huge, or NaN, which JSON cannot hold.
        listed = list_problems([_in_words(each) for each in error.errors()])
        problems = [([part for part in path if part != "body"], message) for path, message in listed]
        lines = (f"{'.'.join(map(str, path))}: {message}" if path else message for path, message in problems)
        return problem(422, "; ".join(lines), [{"loc": path, "msg": message} for path, message in problems])
    if isinstance(error, HTTPException):
        response = problem(error.status_code, str(error.detail))
        response.headers.update(error.headers or {})
        return response
    if isinstance(error, Refusal):
        return problem(error.status, error.message)
    return problem(400, "the request ended early")


def install_handlers(app: FastAPI) -> None:
    for kind in (RequestValidationError, HTTPException, Refusal, ClientDisconnect):
        app.add_exception_handler(kind, _answer)
