"""Identifications, predistorters and surveys, each in a process of its own.

A thread would share the GIL with the live streams, and could not be stopped. A process runs at the lowest
priority, takes its memory with it, and is killed when its caller goes away.
"""

import asyncio
import multiprocessing
import shutil
import tempfile
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

from steadytap_service import telemetry
from steadytap_service.errors import Refusal
from steadytap_service.jobs.tasks import Job
from steadytap_service.jobs.worker import run_job
from steadytap_service.settings import Settings

# Forking from a process that has the kernels loaded starts a job in milliseconds.
_PROCESSES: Any = multiprocessing.get_context(
    "forkserver" if "forkserver" in multiprocessing.get_all_start_methods() else "spawn"
)
_PROCESSES.set_forkserver_preload(["steadytap_service.jobs.warm_worker"])


def _start(process: BaseProcess, its_pipe: Connection) -> None:
    try:
        with its_pipe:
            process.start()
    except (OSError, EOFError) as error:
        telemetry.log.error("identification could not start", cause=repr(error))
        raise Refusal(503, "the server could not start a process for the job; try again") from None


def _receive(pipe: Connection, memory: int) -> tuple[str, Any]:
    try:
        kind, content = pipe.recv()
    except (EOFError, OSError):
        return "refused", (
            413,
            f"the job ended without a result, most likely for lack of memory (its limit is {memory} bytes)",
        )
    return kind, content


class Jobs:
    def __init__(self, settings: Settings) -> None:
        self._settings, self._running = settings, 0
        self._folder = settings.data_dir / "jobs"
        shutil.rmtree(self._folder, ignore_errors=True)
        self._folder.mkdir(exist_ok=True)
        # A job keeps a thread waiting. The loop's own few threads are needed by the streams and the store.
        self._threads = ThreadPoolExecutor(2 * settings.max_jobs, "job")
        telemetry.RUNNING_JOBS.set_function(lambda: self._running)

    @contextmanager
    def slot(self) -> Iterator[Path]:
        """A place among the running jobs, and a folder for the job's files."""
        if self._running >= self._settings.max_jobs:
            raise Refusal(
                429,
                f"the server is running its limit of {self._settings.max_jobs} jobs; try again",
            )
        self._running += 1
        try:
            with tempfile.TemporaryDirectory(dir=self._folder, ignore_cleanup_errors=True) as folder:
                yield Path(folder)
        except OSError as error:
            raise Refusal(507, f"the upload could not be kept: {error.strerror}") from None
        finally:
            self._running -= 1

    async def run(self, job: Job, report: Callable[[str], Awaitable[None]] | None = None) -> bytes:
        """The result as JSON, after a `report` of each stage. Cancelling it stops the job."""
        loop, seconds, outcome = asyncio.get_running_loop(), self._settings.max_job_seconds, "stopped"
        memory = self._settings.max_job_memory_bytes
        ours, theirs = _PROCESSES.Pipe(duplex=False)
        process = _PROCESSES.Process(target=run_job, args=(job, theirs, memory), daemon=True)
        # The first start waits for the kernels, which is not the job's own time.
        starting = loop.run_in_executor(self._threads, _start, process, theirs)
        try:
            await asyncio.shield(starting)
            async with asyncio.timeout(seconds):
                kind, content = await loop.run_in_executor(self._threads, _receive, ours, memory)
                while kind == "stage":
                    if report:
                        await report(content)
                    kind, content = await loop.run_in_executor(self._threads, _receive, ours, memory)
            outcome = kind
            if kind == "refused":
                raise Refusal(*content)
            return bytes(content)
        except TimeoutError:
            outcome = "refused"
            raise Refusal(413, f"the job ran past the limit of {seconds:g} seconds") from None
        finally:
            starting.add_done_callback(lambda _: process.is_alive() and process.kill())
            telemetry.JOBS.labels(outcome).inc()
            telemetry.log.info("identification ended", outcome=outcome)
