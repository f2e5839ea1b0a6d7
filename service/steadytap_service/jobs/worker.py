"""What runs in a job's process: parsing its input as well as fitting it, since either can take seconds."""

import gc
import multiprocessing
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

import orjson
from pydantic import ConfigDict

import steadytap
from steadytap.arrays import Complexes, Samples
from steadytap.config.problems import explain
from steadytap.identification.settings import IdentifySettings
from steadytap.limits import LimitError
from steadytap.protocol.json_arrays import JsonSamples, from_json, to_json
from steadytap.recordings import RecordingError, read_pair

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
    columns: str | None = None
    settings: IdentifySettings = IdentifySettings()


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


def _read_uploads(job: Job) -> tuple[Samples, Samples, float | None]:
    locations, names = zip(*job.uploads, strict=True)
    try:
        for location, name in job.uploads:
            if location.endswith(".sigmf-meta"):
                _confine_sigmf(Path(location), name)
        return read_pair(locations, job.format, names=names, limit=job.max_samples, columns=job.columns)
    except MemoryError:
        raise
    except Exception as error:  # The readers' libraries raise nearly anything on a damaged file.
        is_ours = type(error).__module__.startswith("steadytap.")
        message = str(error) if is_ours else f"cannot read {' and '.join(names)}: {error}"
        # Where the server keeps its files is nothing to the caller.
        for location, name in job.uploads:
            message = message.replace(location, name).replace(f"{Path(location).parent}{os.sep}", "")
        raise (type(error) if is_ours else RecordingError)(message) from None


def _read(job: Job) -> tuple[Signal, Signal, dict[str, Any]]:
    if job.body:
        request = JsonIdentification.model_validate_json(job.body.read_bytes())
        if max(len(request.x), len(request.d)) > job.max_samples:
            raise LimitError(f"a recording has more than the limit of {job.max_samples} samples")
        return (
            from_json(request.x),
            from_json(request.d),
            {name: getattr(request, name) for name in IdentifySettings.model_fields},
        )
    x, d, rate = _read_uploads(job)
    return x, d, dict(job.settings) | {"sample_rate": job.settings.sample_rate or rate}


def _reporter(pipe: Connection) -> Callable[[str], None]:
    return lambda stage: pipe.send(("stage", stage))


def _end_with_server() -> None:
    """A server that is killed cannot stop its jobs."""
    if server := multiprocessing.parent_process():
        server.join()
        os._exit(1)


def _limit_memory(size: int) -> None:
    """Make any allocation fail that would take this process more than `size` beyond the program that it starts as."""
    if sys.platform == "linux":
        import resource

        loaded = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
        _, most = resource.getrlimit(resource.RLIMIT_DATA)
        limit = loaded + size if most == resource.RLIM_INFINITY else min(loaded + size, most)
        resource.setrlimit(resource.RLIMIT_DATA, (limit, most))
        # A compiled parser that runs out of memory aborts.
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def run_job(job: Job, pipe: Connection, memory: int) -> None:
    threading.Thread(target=_end_with_server, daemon=True).start()
    # Ctrl-C reaches every process of the terminal, and is meant for the server.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if hasattr(os, "nice"):
        os.nice(19)
    # A JSON body becomes millions of small tuples, and none of them is in a cycle.
    gc.disable()
    _limit_memory(memory)
    report = _reporter(pipe)
    try:
        report("reading")
        x, d, settings = _read(job)
        gc.enable()
        pipe.send(("done", to_json(steadytap.identify(x, d, progress=report, **settings).to_dict())))
    except ValueError as error:
        pipe.send(("refused", (413 if isinstance(error, LimitError) else 422, explain(error))))
    except MemoryError:
        pipe.send(("refused", (413, f"the job needs more than its limit of {memory} bytes of memory")))
    except BrokenPipeError:
        pass
    except Exception as error:  # Dying without a word would pass for a lack of memory.
        traceback.print_exc()
        pipe.send(("refused", (422, f"the fit failed on these recordings: {error!r:.200}")))
