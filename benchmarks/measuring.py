"""What the benchmarks share: timing, pinning, signals, recordings, and printing."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from steadytap import simulation
from steadytap.arrays import Samples
from steadytap_cli.display import table
from steadytap_cli.local import LocalServer, local_server
from steadytap_client import Client

CORES = sorted(os.sched_getaffinity(0))
LINK = {"sample_rate": 4e6, "symbol_rate": 1e6}


class Unavailable(Exception):
    """A peer or a recording that this machine lacks."""


def best_seconds(work: Callable[[], object], repeats: int = 5) -> float:
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return min(times)


def rate_of(work: Callable[[], object], samples: int, repeats: int = 5) -> float:
    """Millions of samples a second, in the best of several runs."""
    return samples / best_seconds(work, repeats) / 1e6


@contextmanager
def on_core(index: int) -> Iterator[None]:
    """Threads and processes that start meanwhile stay on this core."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {CORES[index % len(CORES)]})
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


@contextmanager
def server_and_client(**settings: Any) -> Iterator[tuple[LocalServer, Client]]:
    """A server on one core, with its store on, and this process on another."""
    with ExitStack() as cleanup:
        with on_core(1):
            server = cleanup.enter_context(local_server(**settings))
        cleanup.enter_context(on_core(0))
        yield server, cleanup.enter_context(Client(server.url))


def impulsive_system(count: int) -> tuple[Samples, Samples]:
    made = simulation.system(count, noise="impulses")
    return made.x, made.d


def data_folder() -> Path:
    if not (folder := os.environ.get("STEADYTAP_RECORDINGS")):
        raise Unavailable("set STEADYTAP_RECORDINGS to the folder of measured recordings")
    return Path(folder)


def show(title: str, rows: Sequence[Sequence[object]]) -> None:
    cells = [[f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in row] for row in rows]
    print(f"\n{title}\n{table(cells)}", flush=True)
