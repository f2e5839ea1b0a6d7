"""The kinds of job, and how each reads its request."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
import orjson
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from steadytap import Fit, IdentifySettings, Predistorter, PredistortSettings, identify, predistorter
from steadytap.arrays import Samples
from steadytap.limits import LimitError
from steadytap.protocol.json_arrays import JsonSamples, from_json
from steadytap.recordings import Gap, Recording, RecordingError, format_of, open_recording, read_system, split_variable
from steadytap.surveying.procedure import SurveySettings, survey, survey_recording
from steadytap.surveying.result import Survey

#: The place of an uploaded file, and its name for messages.
Upload = tuple[str, str]


class JsonIdentification(IdentifySettings):
    """Two recordings, each a list of real numbers or of `[re, im]` pairs, and any settings.

    With several `inputs`, each entry of `x` is a list that has one sample of each.
    """

    model_config = ConfigDict(
        json_schema_extra={
            "examples": [{"x": [1, -1, 2, 0.5, -2, 1], "d": [2, -2, 4, 1, -4, 2], "taps": 1, "delay": 0}]
        }
    )

    x: JsonSamples
    d: JsonSamples


class _JsonInputs(IdentifySettings):
    x: Annotated[list[JsonSamples], Field(fail_fast=True)]
    d: JsonSamples


class JsonPredistortion(PredistortSettings):
    """An amplifier's input and output, each a list of `[re, im]` pairs, and any settings."""

    x: JsonSamples
    d: JsonSamples
    signal: JsonSamples | None = None
    """What is to be transmitted, if that is not `x`."""


class JsonSurvey(SurveySettings):
    """A recording, as a list of real numbers or of `[re, im]` pairs."""

    x: JsonSamples


def _survey(x: Recording | Samples, **settings: Any) -> Survey:
    return survey_recording(x, **settings) if isinstance(x, Recording) else survey(x[:, 0], **settings)


class Task(NamedTuple):
    function: Callable[..., Fit | Predistorter | Survey]
    settings: type[BaseModel]
    body: type[BaseModel]
    recordings: tuple[str, ...]


IDENTIFY = Task(identify, IdentifySettings, JsonIdentification, ("x", "d"))
PREDISTORT = Task(predistorter, PredistortSettings, JsonPredistortion, ("x", "d", "signal"))
SURVEY = Task(_survey, SurveySettings, JsonSurvey, ("x",))


class Job(NamedTuple):
    """Either `body`, a JSON request, or `uploads` with the settings that were given."""

    task: Task
    max_samples: int
    body: Path | None = None
    uploads: tuple[Upload, ...] = ()
    signal: Upload | None = None
    format: str | None = None
    columns: str | None = None
    settings: BaseModel = IdentifySettings()
    signal_format: str | None = None

    def read(self) -> dict[str, Any]:
        """The arguments of the task's function."""
        if self.body:
            return _read_json(self, self.body.read_bytes())
        return _read_uploads(self) if "d" in self.task.recordings else _open_upload(self)

    def result(self, arguments: dict[str, Any], progress: Callable[[str], None]) -> dict[str, Any]:
        outcome = self.task.function(progress=progress, **arguments)
        if isinstance(outcome, Survey) and self.uploads:
            location, name = self.uploads[0]
            variable = split_variable(location)[1]
            return outcome.to_dict(f"{name}:{variable}" if variable else name, self.format, self.columns)
        return outcome.to_dict()


def _parse(task: Task, body: bytes) -> BaseModel:
    try:
        request = task.body.model_validate_json(body)
    except ValidationError:
        with suppress(ValidationError):
            if task.body is JsonIdentification and (several := _JsonInputs.model_validate_json(body)).inputs > 1:
                return several
        raise
    # Two real inputs look like one complex one.
    return _JsonInputs.model_validate_json(body) if getattr(request, "inputs", 1) > 1 else request


def _read_json(job: Job, body: bytes) -> dict[str, Any]:
    arguments = dict(_parse(job.task, body))
    if (inputs := arguments.get("inputs", 1)) > 1:
        if any(len(sample) != inputs for sample in arguments["x"]):
            raise ValueError(f"each entry of x must have {inputs} samples, one for each input")
        arguments["x"] = [value for sample in arguments["x"] for value in sample]
    for name in job.task.recordings:
        if arguments[name] is not None:
            if len(arguments[name]) > job.max_samples:
                raise LimitError(f"a recording has more than the limit of {job.max_samples} samples")
            arguments[name] = from_json(arguments[name])
    return arguments | {"x": np.reshape(arguments["x"], (-1, inputs))}


def _confine_sigmf(path: Path, name: str) -> None:
    """Metadata may name any file as its dataset. Here it can only be the one that was uploaded with it."""
    try:
        metadata = orjson.loads(path.read_bytes())
    except ValueError as error:
        raise RecordingError(f"{name} is not a readable SigMF recording: {error}") from None
    with suppress(KeyError, TypeError):
        if metadata["global"]["core:dataset"]:
            metadata["global"]["core:dataset"] = path.with_suffix(".sigmf-data").name
    path.write_bytes(orjson.dumps(metadata))


@contextmanager
def _reading(uploads: tuple[Upload, ...]) -> Iterator[None]:
    try:
        for location, name in uploads:
            if location.endswith(".sigmf-meta"):
                _confine_sigmf(Path(location), name)
        yield
    except MemoryError:
        raise
    except Exception as error:  # The readers' libraries raise nearly anything on a damaged file.
        is_ours = type(error).__module__.startswith("steadytap.")
        message = str(error) if is_ours else f"cannot read {' and '.join(name for _, name in uploads)}: {error}"
        # Where the server keeps its files is nothing to the caller.
        for location, name in uploads:
            message = message.replace(location, name).replace(f"{Path(location).parent}{os.sep}", "")
        raise (type(error) if is_ours else RecordingError)(message) from None


def _read_uploads(job: Job) -> dict[str, Any]:
    (locations, names), given = zip(*job.uploads, strict=True), job.settings.model_dump(exclude_none=True)
    inputs, limit = given.get("inputs", 1), job.max_samples
    with _reading(job.uploads):
        x, d, rates = read_system(locations, job.format, inputs=inputs, names=names, limit=limit, columns=job.columns)
    if x.size > limit:
        raise LimitError(f"the inputs together have more than the limit of {limit} samples")
    if job.signal:
        with _reading((job.signal,)):
            location, name = job.signal
            format = None if format_of(name) else job.signal_format
            given["signal"] = open_recording(location, format, name=name, limit=limit).read(limit)[:, 0]
    return {"x": x, "d": d} | rates | given


def _open_upload(job: Job) -> dict[str, Any]:
    """One recording of any length, which is read as the job goes."""
    location, name = job.uploads[0]
    with _reading(job.uploads):
        recording = open_recording(location, job.format, name=name, columns=job.columns, limit=job.max_samples)

    def guarded(blocks: Iterator[Samples | Gap]) -> Iterator[Samples | Gap]:
        with _reading(job.uploads):
            yield from blocks

    recording.blocks = guarded(recording.blocks)
    return {"x": recording, **dict(job.settings)}
