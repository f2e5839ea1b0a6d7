"""Batch identification and predistortion over REST."""

import asyncio
import re
import shutil
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from pathlib import Path, PurePosixPath
from typing import Any

import orjson
from fastapi import APIRouter, Request, Response
from pydantic import BaseModel
from starlette.datastructures import FormData, UploadFile
from starlette.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from steadytap.config.filter import MAX_INPUTS
from steadytap.protocol.json_arrays import to_json
from steadytap.recordings import FORMATS, format_of, split_variable
from steadytap_service.context import context_of
from steadytap_service.errors import Refusal
from steadytap_service.jobs.runner import Jobs
from steadytap_service.jobs.tasks import IDENTIFY, PREDISTORT, Job, Task, Upload
from steadytap_service.routes.problems import as_bad_input
from steadytap_service.routes.sockets import until_first

router = APIRouter(tags=["identification"])

_LINES = "application/x-ndjson"
_FILE = {"type": "string", "format": "binary"}
_UPLOADS: dict[str, Any] = {
    "type": "object",
    "required": ["x"],
    "description": "Any setting may also be a field of its own. A SigMF pair is two files under one field.",
    "properties": {
        "x": _FILE | {"description": "The input, or one file with both signals"},
        "d": _FILE | {"description": "The output"},
        "format": {"enum": list(FORMATS), "description": "For files whose names do not say"},
        "columns": {"type": "string", "description": "Of a table, by number or name", "examples": ["CH1:CH2"]},
        "settings": {"type": "string", "description": "A JSON object", "examples": ['{"features": "auto"}']},
    },
}
_BODIES = ("application/json", "multipart/form-data")


def _documentation(task: Task) -> dict[str, Any]:
    uploads = _UPLOADS
    if "signal" in task.recordings:
        signal = _FILE | {"description": "What is to be transmitted, if that is not x"}
        settings = {"type": "string", "description": "A JSON object", "examples": ['{"max_power_loss_db": 2}']}
        uploads = uploads | {"properties": uploads["properties"] | {"signal": signal, "settings": settings}}
    schemas = zip(_BODIES, (task.body.model_json_schema(), uploads), strict=True)
    return {"requestBody": {"required": True, "content": {kind: {"schema": body} for kind, body in schemas}}}


def _name_of(upload: UploadFile) -> str:
    return PurePosixPath((upload.filename or "").replace("\\", "/")).name[-200:].encode(errors="replace").decode()


def _keep_inputs(uploads: list[UploadFile], folder: Path, inputs: int) -> list[Upload]:
    """Several inputs may be a file each, or a SigMF pair each, in their order."""
    starts = [upload for upload in uploads if not _name_of(upload).lower().endswith(".sigmf-data")]
    if inputs == 1 or len(starts) < 2:
        return [_keep(uploads, "x", folder / "x")]
    data = {_name_of(upload).lower(): upload for upload in uploads if upload not in starts}
    partners = [data.get(_name_of(start).lower().removesuffix("meta") + "data") for start in starts]
    return [
        _keep([start, partner] if partner else [start], "x", folder / f"x{index}")
        for index, (start, partner) in enumerate(zip(starts, partners, strict=True))
    ]


def _keep(uploads: list[UploadFile], field: str, folder: Path) -> Upload:
    """Save a field's recording under our own name, but with its extension. Returns its place and its given name."""
    uploads = sorted(uploads, key=lambda upload: not _name_of(upload).lower().endswith(".sigmf-meta"))
    name, variable = split_variable(_name_of(uploads[0]) or field)
    extension = Path(name).suffix.lower() if format_of(name) else ""
    if len(uploads) > (2 if extension == ".sigmf-meta" else 1):
        raise Refusal(422, f"{field} has {len(uploads)} files; it takes one, or the two of a SigMF pair")
    if variable is not None and not re.fullmatch(r"\w{1,64}", variable, re.ASCII):
        raise Refusal(422, f"{variable!r} is not the name of a variable")
    path = folder / (field + extension)
    folder.mkdir()
    for upload, place in zip(uploads, (path, path.with_suffix(".sigmf-data")), strict=False):
        with place.open("wb") as file:
            shutil.copyfileobj(upload.file, file, 1 << 20)
    return f"{path}:{variable}" if variable else str(path), name


def _files_of(form: FormData, fields: tuple[str, ...]) -> dict[str, list[UploadFile]]:
    files: dict[str, list[UploadFile]] = {}
    for field, value in form.multi_items():
        is_file = isinstance(value, UploadFile)
        if is_file and field not in fields:
            raise ValueError(f"only {' and '.join(fields)} may be files, not {field!r:.40}")
        if not is_file and value and field in fields:
            raise ValueError(f"{field} must be an uploaded file, not text")
        # A browser sends a file with no name and no bytes for an input that was left empty.
        if isinstance(value, UploadFile) and (value.filename or value.size):
            files.setdefault(field, []).append(value)
    if "x" not in files:
        raise ValueError("x must be an uploaded file; so must d, unless x holds both signals")
    return files


def _settings_of(form: FormData, model: type[BaseModel]) -> tuple[str | None, str | None, BaseModel]:
    fields = {name: value for name, value in form.items() if isinstance(value, str) and value}
    format, columns = fields.pop("format", None), fields.pop("columns", None)
    if format not in (None, *FORMATS):
        raise ValueError(f"format must be one of {', '.join(FORMATS)}, not {format!r:.40}")
    try:
        given = orjson.loads(fields.pop("settings", "{}"))
    except ValueError as error:
        raise ValueError(f"settings must be a JSON object: {error}") from None
    if not isinstance(given, dict):
        raise ValueError("settings must be a JSON object")
    return format, columns, model.model_validate(given | fields)


async def _uploaded_job(task: Task, request: Request, folder: Path, max_samples: int) -> Job:
    with as_bad_input():
        async with request.form(max_files=2 * MAX_INPUTS + 2, max_fields=40, max_part_size=1 << 16) as form:
            files, (format, columns, settings) = _files_of(form, task.recordings), _settings_of(form, task.settings)
            uploads = await asyncio.to_thread(_keep_inputs, files.pop("x"), folder, getattr(settings, "inputs", 1))
            others = {field: await asyncio.to_thread(_keep, files[field], field, folder / field) for field in files}
    if len(uploads) > 1 and "d" not in others:
        raise Refusal(422, "d must be an uploaded file when x is several")
    uploads += [others["d"]] if "d" in others else []
    return Job(task, max_samples, None, tuple(uploads), others.get("signal"), format, columns, settings)


async def _json_job(task: Task, request: Request, folder: Path, max_samples: int) -> Job:
    path = folder / "body.json"
    with path.open("wb") as file:
        async for part in request.stream():
            file.write(part)
    return Job(task, max_samples, body=path)


async def _result(
    jobs: Jobs, job: Job, receive: Receive, report: Callable[[str], Awaitable[None]] | None = None
) -> bytes:
    """Run the job for as long as its caller stays."""
    results: list[bytes] = []

    async def work() -> None:
        results.append(await jobs.run(job, report))

    async def caller_leaves() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass

    try:
        await until_first(work(), caller_leaves())
    except asyncio.CancelledError:
        # Uvicorn cancels the requests that outlast its shutdown, and would answer them with a 500.
        raise Refusal(503, "the server is stopping; try again") from None
    if not results:
        raise Refusal(400, "the request ended early")
    return results[0]


class _ProgressLines(StreamingResponse):
    """Sends by itself, since a generator that is never started or is dropped half way would keep its slot."""

    def __init__(self, jobs: Jobs, job: Job, slot: ExitStack) -> None:
        super().__init__((), media_type=_LINES)
        self._jobs, self._job, self._slot = jobs, job, slot

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def report(stage: str) -> None:
            await send({"type": "http.response.body", "body": to_json({"stage": stage}) + b"\n", "more_body": True})

        # The slot is free before the last line goes, so that the caller's next job finds it.
        with self._slot:
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            try:
                last = b'{"result":%s}' % await _result(self._jobs, self._job, receive, report)
            except Refusal as refusal:
                last = to_json({"status": refusal.status, "detail": refusal.message})
        await send({"type": "http.response.body", "body": last + b"\n"})


@router.post("/v1/identify", openapi_extra=_documentation(IDENTIFY), response_model=dict[str, Any])
async def identify(request: Request) -> Response:
    """Fit a model to two recordings, which need not be aligned.

    The answer has the fields of the library's `Fit`. Its `model` starts a session: `POST /v1/sessions`.
    With `Accept: application/x-ndjson`, lines that name the stage come before a line with the `result`.
    """
    return await _run(IDENTIFY, request)


@router.post("/v1/predistort", openapi_extra=_documentation(PREDISTORT), response_model=dict[str, Any])
async def predistort(request: Request) -> Response:
    """Make a predistorter from an amplifier's input `x` and its output `d`. It runs like `POST /v1/identify`.

    The answer has the fields of the library's `Predistorter`. Its `model` starts a frozen session.
    """
    return await _run(PREDISTORT, request)


async def _run(task: Task, request: Request) -> Response:
    context = context_of(request)
    kind = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if kind not in _BODIES:
        raise Refusal(415, f"the body must be {' or '.join(_BODIES)}")
    with ExitStack() as slot:
        folder = slot.enter_context(context.jobs.slot())
        read = _json_job if kind == "application/json" else _uploaded_job
        seconds = context.settings.max_job_seconds
        try:
            # An upload that has stalled would keep its slot for ever.
            async with asyncio.timeout(seconds):
                job = await read(task, request, folder, context.settings.max_job_samples)
        except TimeoutError:
            raise Refusal(408, f"the upload ran past the limit of {seconds:g} seconds") from None
        if _LINES in request.headers.get("accept", "").lower():
            return _ProgressLines(context.jobs, job, slot.pop_all())
        return Response(await _result(context.jobs, job, request.receive), media_type="application/json")
