"""What runs in a job's process: parsing its input as well as fitting it, since either can take seconds."""

import gc
import os
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ConfigDict

import steadytap
from steadytap.arrays import Complexes, Samples
from steadytap.config import explain
from steadytap.identification.settings import IdentifySettings
from steadytap.json_arrays import JsonSamples, from_json, to_json
from steadytap.recordings import read_pair

Signal = Samples | Complexes


class JsonIdentification(IdentifySettings):
    """Two recordings, each a list of real numbers or of `[re, im]` pairs, and any settings."""

    model_config = ConfigDict(
        json_schema_extra={
            "examples": [{"x": [1, -1, 2, 0.5, -2, 1], "d": [2, -2, 4, 1, -4, 2], "taps": 1, "delay": 0}]
        }
    )

    x: JsonSamples
    d: JsonSamples


class Job(NamedTuple):
    """Either `body`, a JSON request, or `uploads`: the place of each file, and its name for messages."""

    max_samples: int
    body: Path | None = None
    uploads: tuple[tuple[str, str], ...] = ()
    format: str | None = None
    settings: IdentifySettings = IdentifySettings()


def _read(job: Job) -> tuple[Signal, Signal, dict[str, Any]]:
    if job.body:
        request = JsonIdentification.model_validate_json(job.body.read_bytes())
        if max(len(request.x), len(request.d)) > job.max_samples:
            raise ValueError(f"a recording has more than the limit of {job.max_samples} samples")
        return (
            from_json(request.x),
            from_json(request.d),
            {name: getattr(request, name) for name in IdentifySettings.model_fields},
        )
    locations, names = zip(*job.uploads, strict=True)
    x, d, rate = read_pair(locations, job.format, names=names, limit=job.max_samples)
    return x, d, dict(job.settings) | {"sample_rate": job.settings.sample_rate or rate}


def _reporter(pipe: Connection) -> Callable[[str], None]:
    """Each report also finds out whether the server is still there: if not, the send ends the process."""
    return lambda stage: pipe.send(("stage", stage))


def run_job(job: Job, pipe: Connection) -> None:
    if hasattr(os, "nice"):
        os.nice(19)
    # A JSON body becomes millions of small tuples, and none of them is in a cycle.
    gc.disable()
    report = _reporter(pipe)
    try:
        report("reading")
        x, d, settings = _read(job)
        gc.enable()
        pipe.send(("done", to_json(steadytap.identify(x, d, progress=report, **settings).to_dict())))
    except ValueError as error:
        pipe.send(("refused", (413 if "limit" in str(error) or "too large" in str(error) else 422, explain(error))))
    except MemoryError:
        pipe.send(("refused", (413, "the job is too large for the server's memory")))
    except BrokenPipeError:
        pass
