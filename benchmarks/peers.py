"""The peers, as their packages install them: liquid-dsp from its wheel, and the system's GNU Radio."""

import ctypes
import json
import subprocess
import tempfile
from functools import cache
from importlib.metadata import PackageNotFoundError, files
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.measuring import Unavailable, rate_of
from steadytap.arrays import Samples

_HERE = Path(__file__).parent
_SYSTEM_PYTHON = "/usr/bin/python3"


@cache
def _liquid() -> ctypes.CDLL:
    try:
        installed = {path.name: Path(path.locate()) for path in files("liquid-dsp") or ()}
    except PackageNotFoundError:
        raise Unavailable("liquid-dsp is missing: install the extra [bench]") from None
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "loops.so")
        sources = [
            _HERE / "liquid_loops.c",
            installed["libliquid.a"],
            f"-I{installed['liquid.h'].parents[1]}",
        ]
        subprocess.run(["cc", "-O3", "-march=native", "-shared", "-fPIC", *sources, "-lm", "-o", library], check=True)
        return ctypes.CDLL(str(library))


def _pointers(*arrays: Samples) -> list[ctypes.c_void_p]:
    return [ctypes.c_void_p(array.ctypes.data) for array in arrays]


def liquid_nlms(x: Samples, d: Samples, taps: int, step: float = 0.1) -> Samples:
    y = np.empty_like(x)
    _liquid().run_nlms(taps, ctypes.c_float(step), len(x), *_pointers(x, d, y))
    return y


def liquid_rls(x: Samples, d: Samples, taps: int) -> Samples:
    y = np.empty_like(x)
    _liquid().run_rls(taps, len(x), *_pointers(x, d, y))
    return y


def liquid_symtrack(x: Samples, constellation: str, bandwidth: float = 0.1) -> Samples:
    y, scheme = np.empty_like(x), {"qpsk": b"qpsk", "16qam": b"qam16"}[constellation]
    return y[
        : _liquid().run_symtrack(scheme, 4, ctypes.c_float(0.35), ctypes.c_float(bandwidth), len(x), *_pointers(x, y))
    ]


def gnuradio(chain: str, x: Samples, **settings: Any) -> tuple[Samples, float]:
    """The output of one of `gnuradio_chains.py`'s chains, and its rate in MS/s."""
    with tempfile.TemporaryDirectory() as folder:
        given, taken = Path(folder, "in.cf32"), Path(folder, "out.cf32")
        x.tofile(given)
        command = [_SYSTEM_PYTHON, _HERE / "gnuradio_chains.py", chain, given, taken, json.dumps(settings)]
        run = subprocess.run(command, capture_output=True, text=True, check=False)
        if run.returncode:
            raise Unavailable(f"GNU Radio did not run: {run.stderr.strip().splitlines()[-1]}")
        return np.fromfile(taken, np.complex64), len(x) / float(run.stdout.split()[-1]) / 1e6


def nlms_rates(x: Samples, d: Samples, taps: int) -> tuple[float, float]:
    """Of liquid-dsp and of GNU Radio; zero for the second if it is not installed."""
    liquid = rate_of(lambda: liquid_nlms(x, d, taps), len(x), 3)
    try:
        return liquid, gnuradio("nlms", x, taps=taps)[1]
    except Unavailable as reason:
        print(f"({reason})")
        return liquid, 0.0
