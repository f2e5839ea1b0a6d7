"""Identification: beside `numpy.linalg.lstsq`, at ten times the size, and through each interface."""

import multiprocessing
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.interfaces import COMMAND
from benchmarks.measuring import best_seconds, data_folder, impulsive_system, show
from steadytap import identify
from steadytap.protocol.json_arrays import from_json, to_json
from steadytap.recordings import read_pair
from steadytap.warmup import warm_identification
from steadytap_cli.local import local_server
from steadytap_client import Client
from steadytap_service.jobs.tasks import JsonIdentification


def _fit_files(folder: Path) -> tuple[float, float]:
    """Seconds, and the process's peak memory in MB with the recordings in it."""
    warm_identification()
    x, d = (np.fromfile(folder / name, np.complex64) for name in ("x.cf32", "d.cf32"))
    seconds = best_seconds(lambda: identify(x, d, taps=32), 2)
    peak = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmHWM"))
    return seconds, int(peak.split()[1]) / 1e3


def _save(folder: Path, count: int) -> list[Path]:
    paths = [folder / "x.cf32", folder / "d.cf32"]
    for path, signal in zip(paths, impulsive_system(count), strict=True):
        signal.tofile(path)
    return paths


def _sizes(folder: Path) -> None:
    x, d = impulsive_system(1_000_000)
    matrix, targets = (
        np.lib.stride_tricks.sliding_window_view(x, 32).astype(np.complex128),
        d[31:].astype(np.complex128),
    )
    rows: list[list[object]] = [["", "seconds", "peak MB"]]
    rows.append(["lstsq, 1,000,000 samples", best_seconds(lambda: np.linalg.lstsq(matrix, targets), 2), ""])
    for count in (10_000, 1_000_000, 10_000_000):
        _save(folder, count)
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            rows.append([f"identify, {count:,} samples", *pool.apply(_fit_files, (folder,))])
    show("A robust 32-tap fit with 1% impulses, delay unknown", rows)


def _interfaces(folder: Path) -> None:
    paths, (x, d) = _save(folder, 200_000), impulsive_system(200_000)
    body = to_json({"x": x, "d": d, "taps": 32})
    request = JsonIdentification.model_validate_json(body)
    with local_server() as server, Client(server.url) as client:
        times = {
            "library": best_seconds(lambda: identify(x, d, taps=32)),
            "REST, uploads": best_seconds(lambda: client.identify(*paths, taps=32)),
            "REST, JSON": best_seconds(lambda: client._send("POST", "/v1/identify", {"x": x, "d": d, "taps": 32})),
            "  in the compiled parser": best_seconds(lambda: JsonIdentification.model_validate_json(body)),
            "  from its lists to arrays": best_seconds(lambda: (from_json(request.x), from_json(request.d))),
            "steadytap identify": best_seconds(
                lambda: subprocess.check_output([*COMMAND, "identify", *paths, "--taps", "32"]), 2
            ),
        }
    show("200,000 samples through each interface, seconds", list(times.items()))


def batch() -> None:
    with tempfile.TemporaryDirectory() as folder:
        _sizes(Path(folder))
        _interfaces(Path(folder))
    x, d, _ = read_pair([data_folder() / "amplifier" / f"train_{side}.csv" for side in ("input", "output")])
    show('features="auto" on the amplifier', [["seconds", best_seconds(lambda: identify(x, d, features="auto"), 1)]])
