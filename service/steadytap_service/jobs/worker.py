"""What runs in a job's process: parsing its input as well as fitting it, since either can take seconds."""

import gc
import multiprocessing
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path

from steadytap.config.problems import explain
from steadytap.limits import LimitError
from steadytap.protocol.json_arrays import to_json
from steadytap_service.jobs.tasks import Job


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
        arguments = job.read()
        gc.enable()
        pipe.send(("done", to_json(job.result(arguments, report))))
    except ValueError as error:
        pipe.send(("refused", (413 if isinstance(error, LimitError) else 422, explain(error))))
    except MemoryError:
        pipe.send(("refused", (413, f"the job needs more than its limit of {memory} bytes of memory")))
    except BrokenPipeError:
        pass
    except Exception as error:  # Dying without a word would pass for a lack of memory.
        traceback.print_exc()
        pipe.send(("refused", (422, f"the job failed on these recordings: {error!r:.200}")))
