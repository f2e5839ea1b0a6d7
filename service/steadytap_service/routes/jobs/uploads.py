"""A job's request, saved to its folder for its process to read."""

import asyncio
import re
import shutil
from pathlib import Path, PurePosixPath

import orjson
from fastapi import Request
from pydantic import BaseModel
from starlette.datastructures import FormData, UploadFile

from steadytap.config.filter import MAX_INPUTS
from steadytap.recordings import FORMATS, format_of, split_variable
from steadytap_service.errors import Refusal
from steadytap_service.jobs.tasks import Job, Task, Upload
from steadytap_service.routes.problems import as_bad_input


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
        raise ValueError("x must be an uploaded file" + "; so must d, unless x holds both signals" * ("d" in fields))
    return files


def _settings_of(form: FormData, model: type[BaseModel]) -> tuple[dict[str, str | None], BaseModel]:
    """How to read the files, and the task's own settings."""
    fields = {name: value for name, value in form.items() if isinstance(value, str) and value}
    reading = {name: fields.pop(name, None) for name in ("format", "default_format", "columns")}
    for name in ("format", "default_format"):
        if reading[name] not in (None, *FORMATS):
            raise ValueError(f"{name} must be one of {', '.join(FORMATS)}, not {reading[name]!r:.40}")
    try:
        given = orjson.loads(fields.pop("settings", "{}"))
    except ValueError as error:
        raise ValueError(f"settings must be a JSON object: {error}") from None
    if not isinstance(given, dict):
        raise ValueError("settings must be a JSON object")
    return reading, model.model_validate(given | fields)


async def uploaded_job(task: Task, request: Request, folder: Path, max_samples: int) -> Job:
    with as_bad_input():
        async with request.form(max_files=2 * MAX_INPUTS + 2, max_fields=40, max_part_size=1 << 16) as form:
            files, (reading, settings) = _files_of(form, task.recordings), _settings_of(form, task.settings)
            uploads = await asyncio.to_thread(_keep_inputs, files.pop("x"), folder, getattr(settings, "inputs", 1))
            others = {field: await asyncio.to_thread(_keep, files[field], field, folder / field) for field in files}
    if len(uploads) > 1 and "d" not in others:
        raise Refusal(422, "d must be an uploaded file when x is several")
    uploads += [others["d"]] if "d" in others else []
    fallback = reading["format"] or reading["default_format"]
    format = reading["format"] if all(format_of(name) for _, name in uploads) else fallback
    signal = others.get("signal")
    return Job(task, max_samples, None, tuple(uploads), signal, format, reading["columns"], settings, fallback)


async def json_job(task: Task, request: Request, folder: Path, max_samples: int) -> Job:
    path = folder / "body.json"
    with path.open("wb") as file:
        async for part in request.stream():
            file.write(part)
    return Job(task, max_samples, body=path)
