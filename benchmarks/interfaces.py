"""The same filter through the WebSocket, JSON and the command line. Server and client have a core each."""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any
from unittest.mock import patch

import numpy as np
from websockets.sync.client import connect

from benchmarks import peers
from benchmarks.measuring import (
    LINK,
    best_seconds,
    impulsive_system,
    on_core,
    rate_of,
    server_and_client,
    show,
)
from steadytap import simulation
from steadytap.arrays import Samples
from steadytap.protocol.json_arrays import to_json
from steadytap_cli.local import local_server
from steadytap_client import Client

COMMAND = [sys.executable, "-m", "steadytap_cli"]


def stream_rate(
    client: Client,
    session: str,
    x: Samples,
    d: Samples | None,
    rounds: int = 8,
    repeats: int = 3,
    **options: Any,
) -> float:
    """Each run lasts long enough to include checkpoints."""
    size = options.get("message_samples", 16384)
    chunks = [(x[at : at + size], None if d is None else d[at : at + size]) for at in range(0, len(x), size)] * rounds
    with client.stream(session, **options) as stream:
        return rate_of(lambda: sum(map(len, stream.pipeline(chunks))), rounds * len(x), repeats)


def _command_rate(url: str, x: Samples, d: Samples) -> float:
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, name) for name in ("x.cf32", "d.cf32")]
        for path, signal in zip(paths, (x, d), strict=True):
            np.tile(signal, 16).tofile(path)
        runs = [subprocess.check_output([*COMMAND, "stream", *paths, "--server", url, "--json"]) for _ in range(3)]
    return float(max(json.loads(run)["samples_per_second"] for run in runs) / 1e6)


def _json_rate(url: str, x: Samples, d: Samples) -> float:
    message = to_json({"x": x[:4096], "d": d[:4096]}).decode()
    with connect(url, compression=None, proxy=None) as stream:
        stream.recv()

        def exchange() -> None:
            for _ in range(50):
                stream.send(message)
                while not str(stream.recv()).startswith('{"type":"output"'):
                    pass

        return rate_of(exchange, 50 * 4096)


def websocket() -> None:
    x, d = impulsive_system(1 << 21)
    link = simulation.link(simulation.random_symbols(np.random.default_rng(0), 1 << 19, "qpsk"))
    with on_core(0):
        peer = max(peers.nlms_rates(x, d, 16))
    with server_and_client() as (server, client):
        rates = {
            f"client, {size:,}-sample messages": stream_rate(
                client, client.create_session()["id"], x, d, rounds, message_samples=size
            )
            for size, rounds in ((256, 1), (4096, 8), (16384, 8))
        }
        rates["steadytap stream, from files"] = _command_rate(server.url, x, d)
        rates["JSON, 4,096-sample messages"] = _json_rate(
            f"ws{server.url[4:]}/v1/sessions/{client.create_session()['id']}/stream", x, d
        )
        receiver = stream_rate(client, client.create_session(receiver=LINK)["id"], link, None)
    rows = [[name, rate, rate / peer] for name, rate in rates.items()]
    show(
        "Through the server, 16 taps, store on",
        [
            ["", "MS/s", "ratio"],
            ["the faster peer, in process", peer, 1.0],
            *rows,
            ["receiver, through the client", receiver, ""],
        ],
    )


def _round_trips(exchanges: list[Callable[[], object]]) -> list[float]:
    """The median of each, in microseconds. They take turns, so that they meet the same machine."""
    times: list[list[float]] = [[] for _ in exchanges]
    for _ in range(20):
        for exchange, taken in zip(exchanges, times, strict=True):
            taken += [best_seconds(exchange, 1) for _ in range(200)]
    return [1e6 * median(taken) for taken in times]


def latency() -> None:
    x, d = impulsive_system(256)
    payload = np.column_stack([x, d]).tobytes()
    with ExitStack() as cleanup:
        listener = cleanup.enter_context(socket.create_server(("127.0.0.1", 0)))
        port = listener.getsockname()[1]
        listener.close()
        with on_core(1):
            options = ["--port", str(port), "--ws", "websockets-sansio", "--log-level", "error"]
            echo = cleanup.enter_context(
                subprocess.Popen([sys.executable, "-m", "uvicorn", "benchmarks.echo:app", *options])
            )
            cleanup.callback(echo.terminate)
        _, client = cleanup.enter_context(server_and_client())
        bare = cleanup.enter_context(connect(f"ws://127.0.0.1:{port}/", compression=None, proxy=None))
        ours = cleanup.enter_context(client.stream(client.create_session()["id"]))

        def bare_exchange() -> None:
            bare.send(payload)
            bare.recv()

        floor, taken = _round_trips([bare_exchange, lambda: ours.process(x, d)])
    show(
        "Round trip of 256 samples, microseconds",
        [["bare FastAPI echo", "Steadytap", "ratio"], [floor, taken, taken / floor]],
    )


def _seconds_to_ready() -> float:
    started = time.perf_counter()
    with local_server() as server, Client(server.url) as client:
        client.sessions()
        return time.perf_counter() - started


def _seconds_to_stream(*arguments: object) -> float:
    command = [*COMMAND, "stream", "--local", *map(str, arguments)]
    return best_seconds(lambda: subprocess.run(command, check=True, capture_output=True), 1)


def startup() -> None:
    with tempfile.TemporaryDirectory() as folder:
        simulation.link(simulation.random_symbols(np.random.default_rng(0), 5000, "qpsk")).tofile(
            link := Path(folder, "x.cf32")
        )
        starts = {
            "server ready": _seconds_to_ready,
            "steadytap stream --local, a filter": partial(_seconds_to_stream, link, link),
            "the same, a receiver": partial(_seconds_to_stream, link, "--sample-rate", 4, "--symbol-rate", 1),
        }
        rows: list[list[object]] = [["", "warm", "no cache"]]
        rows.append(["steadytap --help", best_seconds(lambda: subprocess.check_output([*COMMAND, "--help"])), ""])
        for name, start in starts.items():
            with patch.dict(os.environ, NUMBA_CACHE_DIR=tempfile.mkdtemp(dir=folder)):
                cold = start()
                rows.append([name, min(start() for _ in range(3)), cold])
    show("Start, seconds", rows)
