"""The filters and the receiver in one process, on one core, beside the peers."""

from functools import partial
from typing import Any

import numpy as np

from benchmarks import peers
from benchmarks.measuring import LINK, best_seconds, impulsive_system, on_core, rate_of, show
from steadytap import Filter, simulation
from steadytap.arrays import Samples

_SAMPLES = 1 << 21


def _ours(x: Samples, d: Samples | None = None, **settings: Any) -> float:
    """A new filter each time, so that converging and acquiring count too."""

    def run() -> None:
        adaptive = Filter(**settings)
        for start in range(0, len(x), 1 << 15):
            adaptive.process(x[start : start + (1 << 15)], None if d is None else d[start : start + (1 << 15)])

    return rate_of(run, len(x))


def filters() -> None:
    x, d = impulsive_system(_SAMPLES)
    rows: list[list[object]] = [["taps", "liquid NLMS", "GNU Radio NLMS", "mccc-cvkw", "ratio", "rgklms", "ratio"]]
    with on_core(0):
        for taps in (1, 3, 11, 16, 37, 64, 200):
            theirs, default, kernel = (
                peers.nlms_rates(x, d, taps),
                _ours(x, d, taps=taps),
                _ours(x, d, algorithm="rgklms", taps=taps),
            )
            rows.append([taps, *theirs, default, default / max(theirs), kernel, kernel / max(theirs)])
        show("Filters, MS/s, with 1% impulses", rows)
        turning = (d * np.exp(0.003j * np.arange(_SAMPLES))).astype(np.complex64)
        show(
            "A channel that never stands still, MS/s",
            [[f"{taps} taps", _ours(x, turning, taps=taps)] for taps in (3, 16, 64)],
        )
        short = slice(1 << 16)
        theirs_rls, ours_rls = (
            rate_of(lambda: peers.liquid_rls(x[short], d[short], 16), 1 << 16, 2),
            _ours(x, d, algorithm="rls-cvkw"),
        )
        show(
            "Recursive filters, 16 taps, MS/s",
            [["liquid eqrls", "rls-cvkw", "ratio"], [theirs_rls, ours_rls, ours_rls / theirs_rls]],
        )
        call = partial(Filter().process, x[:64], d[:64])
        show(
            "One library call",
            [["64 samples, microseconds", 1e3 * best_seconds(lambda: [call() for _ in range(1000)])]],
        )


def _packets(rng: np.random.Generator) -> tuple[Samples, Any]:
    preamble = simulation.random_symbols(rng, 63, "qpsk")
    parts = [
        part for _ in range(100) for part in (np.zeros(400), preamble, simulation.random_symbols(rng, 2000, "qpsk"))
    ]
    return simulation.link(np.concatenate(parts)), preamble


def _bursts(rng: np.random.Generator, echoes: simulation.Echoes) -> Samples:
    """Each has its own level, carrier and timing, and about as long a pause before it."""
    bursts = []
    for seed in range(400):
        sent = np.pad(simulation.random_symbols(rng, 300, "qpsk"), (rng.integers(250, 350), 10))
        link = {"timing": rng.random(), "carrier_offset": rng.uniform(-0.1, 0.1), "snr_db": 20}
        bursts.append(np.float32(10 ** rng.uniform(0, 0.5)) * simulation.link(sent, seed=seed, echoes=echoes, **link))
    return np.concatenate(bursts)


def receiver() -> None:
    rng = np.random.default_rng(0)
    links = {name: simulation.link(simulation.random_symbols(rng, _SAMPLES // 4, name)) for name in ("qpsk", "16qam")}
    packets, preamble = _packets(rng)
    cases: dict[str, tuple[Samples, dict[str, Any]]] = {
        "QPSK link": (links["qpsk"], {"constellation": "qpsk"}),
        "16-QAM link": (links["16qam"], {"constellation": "16qam"}),
        "60,000 symbols of QPSK": (links["qpsk"][:240_000], {"constellation": "qpsk"}),
        "noise alone": (simulation.gaussian(rng, _SAMPLES).astype(np.complex64), {"constellation": "qpsk"}),
        "packets of 2,063 symbols": (packets, {"constellation": "qpsk", "training": preamble}),
        "blind bursts of 300 symbols": (_bursts(rng, ()), {"constellation": "qpsk"}),
        "the same, with echoes": (_bursts(rng, simulation.ECHOES), {"constellation": "qpsk"}),
    }
    rows: list[list[object]] = [["signal", "liquid symtrack", "Steadytap", "ratio"]]
    with on_core(0):
        for name, (x, settings) in cases.items():
            theirs, ours = (
                rate_of(partial(peers.liquid_symtrack, x, settings["constellation"]), len(x), 3),
                _ours(x, receiver=LINK | settings),
            )
            rows.append([name, theirs, ours, ours / theirs])
    show("Receivers, 4 samples a symbol, MS/s", rows)
