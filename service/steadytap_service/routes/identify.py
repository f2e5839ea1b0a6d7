"""Batch identification over REST."""

import asyncio
import re
import shutil
from collections.abc import AsyncIterator
from contextlib import ExitStack, aclosing
from pathlib import Path, PurePosixPath
from typing import Any

import orjson
from fastapi import APIRouter, Request, Response
from starlette.datastructures import UploadFile
from starlette.responses import StreamingResponse

from steadytap import IdentifySettings
from steadytap.json_arrays import to_json
from steadytap.recordings import FORMATS
from steadytap_service.context import context_of
from steadytap_service.errors import Refusal
from steadytap_service.jobs import Jobs
from steadytap_service.problems import as_bad_input
from steadytap_service.sockets import until_first
from steadytap_service.worker import Job, JsonIdentification

router = APIRouter(tags=["identification"])

_LINES = "application/x-ndjson"
_FILE = {"type": "string", "format": "binary"}
_UPLOADS = {
    "type": "object",
    "required": ["x"],
    "description": "Any setting may also be a field of its own. A SigMF pair is two files under one field.",
    "properties": {
        "x": _FILE | {"description": "The input, or one file with both signals"},
        "d": _FILE | {"description": "The output"},
        "format": {"enum": list(FORMATS), "description": "For files whose names do not say"},
        "settings": {"type": "string", "description": "A JSON object", "examples": ['{"features": "auto"}']},
    },
}
_BODIES = {"application/json": JsonIdentification.model_json_schema(), "multipart/form-data": _UPLOADS}
_DOCUMENTATION = {
    "requestBody": {"required": True, "content": {kind: {"schema": body} for kind, body in _BODIES.items()}}
}


def _keep(upload: UploadFile, folder: Path, field: str) -> tuple[str, str]:
    """Save an upload under our own name, but with its extension. Returns its place, and its name for messages."""
    name = PurePosixPath((upload.filename or field).replace("\\", "/")).name[:200]
    extension, variable = (re.search(r"(\.[\w-]{1,12})(:\w{1,64})?$", name, re.ASCII) or ["", "", ""])[1], ""
    if extension.lower() == ".mat" and ":" in name:
        variable = name[name.rindex(":") :]
    # A gqrx recording's name is all that says what it holds.
    stem = name.removesuffix(extension) if re.fullmatch(r"gqrx_\w{1,60}\.raw", name, re.ASCII) else field
    path = folder / field / f"{stem}{extension}"
    path.parent.mkdir(exist_ok=True)
    with path.open("wb") as file:
        shutil.copyfileobj(upload.file, file, 1 << 20)
    return f"{path}{variable}", name


async def _uploaded_job(request: Request, folder: Path, max_samples: int) -> Job:
    async with request.form(max_files=4, max_fields=40) as form:
        fields = {name: value for name, value in form.items() if isinstance(value, str) and value}
        with as_bad_input():
            format, given = fields.pop("format", None), orjson.loads(fields.pop("settings", "{}"))
            if "x" in fields or not isinstance(form.get("x"), UploadFile):
                raise ValueError("x must be an uploaded file; so must d, unless x holds both signals")
            settings = IdentifySettings.model_validate(given | fields if isinstance(given, dict) else given)
        uploads = []
        for field in ("x", "d"):
            files = [upload for upload in form.getlist(field) if isinstance(upload, UploadFile)]
            uploads += [await asyncio.to_thread(_keep, upload, folder, field) for upload in files][:1]
    return Job(max_samples, uploads=tuple(uploads), format=format, settings=settings)


async def _json_job(request: Request, folder: Path, max_samples: int) -> Job:
    path = folder / "body.json"
    with path.open("wb") as file:
        async for part in request.stream():
            file.write(part)
    return Job(max_samples, body=path)


async def _progress_lines(jobs: Jobs, job: Job, slot: ExitStack) -> AsyncIterator[bytes]:
    with slot:
        try:
            async with aclosing(jobs.run(job)) as reports:
                async for report in reports:
                    yield (to_json({"stage": report}) if isinstance(report, str) else b'{"result":%s}' % report) + b"\n"
        except Refusal as refusal:
            yield to_json({"status": refusal.status, "detail": refusal.message}) + b"\n"


async def _result(request: Request, jobs: Jobs, job: Job) -> Response:
    results: list[bytes] = []

    async def work() -> None:
        async with aclosing(jobs.run(job)) as reports:
            results.extend([report async for report in reports if isinstance(report, bytes)])

    async def caller_leaves() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass

    await until_first(work(), caller_leaves())
    return Response(results[0], media_type="application/json") if results else Response(status_code=499)


@router.post("/v1/identify", openapi_extra=_DOCUMENTATION, response_model=dict[str, Any])
async def identify(request: Request) -> Response:
    """Fit a model to two recordings, which need not be aligned.

    The answer has the fields of the library's `Fit`. Its `model` starts a session: `POST /v1/sessions`.
    With `Accept: application/x-ndjson`, lines that name the stage come before a line with the `result`.
    """
    context, kind = (
        context_of(request),
        request.headers.get("content-type", "").partition(";")[0].strip().lower(),
    )
    if kind not in _BODIES:
        raise Refusal(415, f"the body must be {' or '.join(_BODIES)}")
    with ExitStack() as slot:
        folder = slot.enter_context(context.jobs.slot())
        read = _json_job if kind == "application/json" else _uploaded_job
        job = await read(request, folder, context.settings.max_job_samples)
        if request.headers.get("accept") == _LINES:
            return StreamingResponse(_progress_lines(context.jobs, job, slot.pop_all()), media_type=_LINES)
        return await _result(request, context.jobs, job)
