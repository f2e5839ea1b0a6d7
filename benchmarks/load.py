"""The server under load, on loopback: overheads, a paced radio, a billion samples, many sessions, rude neighbours."""

import asyncio
import json
import multiprocessing
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from statistics import median

import httpx
import numpy as np
import psutil
from websockets.asyncio.client import connect as connect_async
from websockets.sync.client import connect

from benchmarks.interfaces import COMMAND, stream_rate
from benchmarks.measuring import impulsive_system, server_and_client, show
from steadytap import Filter, simulation
from steadytap.protocol.formats import ENCODINGS
from steadytap_cli.local import LocalServer
from steadytap_client import Client
from steadytap_client.connection import Connection

_SESSIONS = 1000


def _megabytes(server: LocalServer) -> float:
    return float(psutil.Process(server.process.pid).memory_info().rss / 1e6)


def _socket_url(server: LocalServer, session: str, route: str) -> str:
    return f"ws{server.url[4:]}/v1/sessions/{session}/{route}"


def _watch(url: str, cleanup: ExitStack, stalled: bool) -> None:
    socket = cleanup.enter_context(connect(url, compression=None, proxy=None, max_queue=1, close_timeout=0.1))
    if not stalled:
        threading.Thread(target=lambda: sum(1 for _ in socket), daemon=True).start()


def _plain_rate(url: str, payload: bytes, messages: int = 2000, window: int = 16) -> float:
    """A client that keeps no log, and so does the same work whether or not checkpoints come."""
    socket = Connection(url, {}, patience=10)
    started = time.perf_counter()
    for index in range(messages + window):
        if index < messages:
            socket.send(payload)
        while index >= window and isinstance(socket.receive(10), str):
            pass
    seconds = time.perf_counter() - started
    socket.close()
    return messages * len(payload) / 16 / seconds / 1e6


def _busy_share(server: LocalServer, url: str, payload: bytes, seconds: float = 10) -> float:
    """The share of a core that the server uses for a light stream.

    Checkpoints and frames come by the clock, so they cost the same here as at full rate, where runs differ by more.
    """
    socket, process = Connection(url, {}, patience=10), psutil.Process(server.process.pid)
    before, started = sum(process.cpu_times()[:2]), time.perf_counter()
    while time.perf_counter() < started + seconds:
        socket.send(payload)
        while isinstance(socket.receive(10), str):
            pass
        time.sleep(0.02)
    share = (sum(process.cpu_times()[:2]) - before) / (time.perf_counter() - started)
    socket.close()
    return float(share)


@contextmanager
def _watched_stream(server: LocalServer, client: Client, watchers: int) -> Iterator[str]:
    session = client.create_session()["id"]
    with ExitStack() as cleanup:
        for watcher in range(watchers):
            _watch(_socket_url(server, session, "watch"), cleanup, stalled=watcher == 0)
        yield _socket_url(server, session, "stream")


def overheads() -> None:
    """The cases take turns, so that a drifting machine favours none of them."""
    payload = np.column_stack(impulsive_system(16384)).tobytes()
    # Six a second is how often our own client gets checkpoints at full rate.
    with server_and_client(checkpoint_seconds=1e6) as unsaved, server_and_client(checkpoint_seconds=1 / 6) as saved:
        cases = {
            "no checkpoints": (*unsaved, 0),
            "six checkpoints a second": (*saved, 0),
            "and five watchers, one stalled": (*saved, 5),
        }
        rates: dict[str, list[float]] = {name: [] for name in cases}
        for name in [*cases] * 15:
            with _watched_stream(*cases[name]) as url:
                rates[name].append(_plain_rate(url, payload))
        rows = []
        for name, case in cases.items():
            with _watched_stream(*case) as url:
                rows.append([name, median(rates[name]), f"{_busy_share(case[0], url, payload):.1%}"])
    show("What checkpoints and watchers cost", [["", "full rate, MS/s", "of a core, on a light stream"], *rows])


def paced(seconds: int = 60, rate: int = 10_000_000) -> None:
    sent = np.tile(simulation.random_symbols(np.random.default_rng(0), 25_000, "qpsk"), 3)
    period = ENCODINGS["cs16"].encode(simulation.link(sent, clock_ppm=0)[100_000:200_000] / 8)
    with server_and_client() as (server, _):
        signal = ["--format", "cs16", "--sample-rate", str(rate), "--symbol-rate", str(rate / 4), "--live"]
        command = [*COMMAND, "stream", "-", *signal, "--server", server.url, "--json", "-o", os.devnull]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as stream:
            assert stream.stdin
            time.sleep(2)
            started, latest = time.monotonic(), 0.0
            for index in range(seconds * rate // 100_000):
                late = time.monotonic() - started - index * 100_000 / rate
                latest = max(latest, late)
                time.sleep(max(-late, 0))
                stream.stdin.write(period)
            summary = json.loads(stream.communicate()[0])
    rows = [[name, summary[name]] for name in ("samples", "dropped", "mer_db")]
    show(
        f"A {rate / 1e6:g} MS/s cs16 source through the server for {seconds} s",
        [*rows, ["the source's longest delay, s", latest]],
    )


def memory() -> None:
    x, d = impulsive_system(1 << 21)
    with server_and_client() as (server, client):
        session, rows = client.create_session()["id"], []
        for part in range(1, 11):
            stream_rate(client, session, x, d, rounds=48, repeats=1)
            rows += [[f"after {part * 48 * len(x):,} samples", _megabytes(server)]] if part in (1, 5, 10) else []
        before = _megabytes(server)
        for _ in range(2000):
            with client.stream(client.create_session()["id"]) as stream:
                stream.process(x[:1024], d[:1024])
        rows.append(["kB for each idle 16-tap session in memory", (_megabytes(server) - before) / 2])
    show("The server's memory, MB", rows)


async def _talk(url: str, payload: bytes, first: float, last: float, times: list[tuple[float, float]]) -> None:
    async with connect_async(url, compression=None, proxy=None, ping_interval=None, open_timeout=60) as socket:
        for due in np.arange(first, last, 0.5).tolist():
            await asyncio.sleep(due - time.monotonic())
            sent = time.monotonic()
            await socket.send(payload)
            while isinstance(await socket.recv(), str):
                pass
            times.append((sent, time.monotonic() - sent))


def _keep_identifying(url: str, start: float, stop: float) -> None:
    program = (
        "import sys, time; from steadytap import simulation; from steadytap_client import Client\n"
        "made = simulation.system(100_000, nonlinear=True, noise='impulses')\n"
        f"time.sleep({start} - time.monotonic())\n"
        f"while time.monotonic() < {stop}: Client({url!r}).identify(made.x, made.d, features='auto')"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


async def _crowd(server: LocalServer, client: Client, seconds: float) -> None:
    payload = np.column_stack(impulsive_system(1024)).tobytes()
    urls = [_socket_url(server, client.create_session()["id"], "stream") for _ in range(_SESSIONS)]
    start, times, sizes = time.monotonic() + 15, list[tuple[float, float]](), []
    half, end = start + seconds / 2, start + seconds
    talks = [_talk(url, payload, start + 0.5 * index / _SESSIONS, end, times) for index, url in enumerate(urls)]

    async def weigh() -> None:
        for share in (0.1, 0.5, 0.99):
            await asyncio.sleep(start + share * seconds - time.monotonic())
            sizes.append([f"memory at {share * seconds:.0f} s, MB", _megabytes(server)])

    await asyncio.gather(*talks, weigh(), asyncio.to_thread(_keep_identifying, server.url, half, end))
    sent, taken = np.array(times).T
    rows = [
        [f"{name}: {label}, ms", 1e3 * float(np.quantile(taken[chosen], share))]
        for name, chosen in (("streams alone", sent < half), ("beside a batch job", sent >= half))
        for label, share in (("median", 0.5), ("99th percentile", 0.99))
    ]
    show(
        f"{_SESSIONS} sessions, 1,024 samples twice a second each, for {seconds:g} s",
        [["messages", len(times)], *rows, *sizes],
    )


def sessions(seconds: float = 300) -> None:
    with server_and_client() as (server, client):
        asyncio.run(_crowd(server, client, seconds))


def _longest_json(sample: str) -> str:
    samples = ",".join([sample] * (((2 << 20) - 16) // (len(sample) + 1)))
    return f'{{"x":[{samples}],"d":[{samples}]}}'


def _keep_streaming(url: str, session: str, message: str | bytes) -> None:
    socket = Connection(f"ws{url[4:]}/v1/sessions/{session}/stream", {}, patience=60)
    while True:
        socket.send(message)
        while isinstance(reply := socket.receive(60), str) and not reply.startswith('{"type":"output"'):
            assert not reply.startswith('{"type":"error"'), reply


def _keep_putting(url: str, session: str, body: str) -> None:
    with httpx.Client(base_url=url, headers={"Content-Type": "application/json"}, timeout=60, trust_env=False) as http:
        while True:
            assert http.put(f"/v1/sessions/{session}/snapshot", content=body).status_code in (200, 422)


def neighbours(seconds: float = 15) -> None:
    """A light session's round trips, beside one client that sends the most it may, as fast as it can."""
    cases: dict[str, tuple[Callable[..., None], str | bytes]] = {
        "JSON messages of 4 MiB, pairs": (_keep_streaming, _longest_json("[0.12345678,-0.87654321]")),
        "JSON messages of 4 MiB, single digits": (_keep_streaming, _longest_json("1")),
        "binary messages of 16 MiB": (_keep_streaming, np.column_stack(impulsive_system(1 << 20)).tobytes()),
        "restores of the largest filter": (_keep_putting, json.dumps(Filter(algorithm="rls", taps=512).snapshot())),
        "bodies of 200,000 numbers": (_keep_putting, json.dumps({"x": [0.12345678901234567] * 199_000})),
        "bodies of 16 MiB": (_keep_putting, json.dumps({"x": "a" * ((16 << 20) - 16)})),
    }
    (x, d), rows = impulsive_system(1024), []
    with server_and_client() as (server, client), client.stream(client.create_session()["id"]) as stream:
        for name, (work, payload) in cases.items():
            other = multiprocessing.Process(target=work, args=(server.url, client.create_session()["id"], payload))
            other.start()
            times, end = [], time.perf_counter() + seconds
            while (started := time.perf_counter()) < end:
                stream.process(x, d)
                times.append(1e3 * (time.perf_counter() - started))
                time.sleep(0.01)
            kept_going = other.is_alive()
            other.kill()
            other.join()
            assert kept_going, name
            rows.append([name, *np.quantile(times, [0.5, 0.99, 1]).tolist()])
    show("A light session's round trip, ms", [["beside", "median", "99th percentile", "longest"], *rows])
