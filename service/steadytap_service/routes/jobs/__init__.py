"""Identification, predistortion and surveys over REST."""

from typing import Any

from fastapi import APIRouter, Request, Response

from steadytap.recordings import FORMATS
from steadytap_service.jobs.tasks import IDENTIFY, PREDISTORT, SURVEY, Task
from steadytap_service.routes.jobs.running import BODIES, run_task

router = APIRouter(tags=["jobs"])

_FILE = {"type": "string", "format": "binary"}
_UPLOADS: dict[str, Any] = {
    "type": "object",
    "required": ["x"],
    "description": "Any setting may also be a field of its own. A SigMF pair is two files under one field.",
    "properties": {
        "x": _FILE | {"description": "The input, or one file with both signals"},
        "d": _FILE | {"description": "The output"},
        "format": {"enum": list(FORMATS), "description": "For files whose names do not say; if all do, for raw ones"},
        "default_format": {"enum": list(FORMATS), "description": "Only for files whose names do not say"},
        "columns": {"type": "string", "description": "Of a table, by number or name", "examples": ["CH1:CH2"]},
        "settings": {"type": "string", "description": "A JSON object", "examples": ['{"features": "auto"}']},
    },
}


def _documentation(task: Task) -> dict[str, Any]:
    uploads = _UPLOADS
    if "signal" in task.recordings:
        signal = _FILE | {"description": "What is to be transmitted, if that is not x"}
        settings = {"type": "string", "description": "A JSON object", "examples": ['{"max_power_loss_db": 2}']}
        uploads = uploads | {"properties": uploads["properties"] | {"signal": signal, "settings": settings}}
    if "d" not in task.recordings:
        properties = {name: uploads["properties"][name] for name in ("format", "default_format", "columns")}
        rate = {"type": "number", "description": "In Hz, if the file does not say"}
        uploads = uploads | {
            "properties": {"x": _FILE | {"description": "The recording"}, "sample_rate": rate, **properties}
        }
    schemas = zip(BODIES, (task.body.model_json_schema(), uploads), strict=True)
    return {"requestBody": {"required": True, "content": {kind: {"schema": body} for kind, body in schemas}}}


@router.post("/v1/identify", openapi_extra=_documentation(IDENTIFY), response_model=dict[str, Any])
async def identify(request: Request) -> Response:
    """Fit a model to two recordings, which need not be aligned.

    The answer has the fields of the library's `Fit`. Its `model` starts a session: `POST /v1/sessions`.
    With `Accept: application/x-ndjson`, lines that name the stage come before a line with the `result`.
    """
    return await run_task(IDENTIFY, request)


@router.post("/v1/predistort", openapi_extra=_documentation(PREDISTORT), response_model=dict[str, Any])
async def predistort(request: Request) -> Response:
    """Make a predistorter from an amplifier's input `x` and its output `d`. It runs like `POST /v1/identify`.

    The answer has the fields of the library's `Predistorter`. Its `model` starts a frozen session.
    """
    return await run_task(PREDISTORT, request)


@router.post("/v1/survey", openapi_extra=_documentation(SURVEY), response_model=dict[str, Any])
async def survey(request: Request) -> Response:
    """Find the signals in a recording `x`, and the settings that receive them. It runs like `POST /v1/identify`.

    The answer has the fields of the library's `Survey`. A signal's `receiver` starts a session: `POST /v1/sessions`.
    """
    return await run_task(SURVEY, request)
