"""The filters and the receiver in one process, on one core, beside the peers."""

from functools import partial
from typing import Any

import numpy as np
from scipy.signal import fftconvolve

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


def _echo(x: Samples, taps: int, rng: np.random.Generator) -> Samples:
    """Through a response that fills the taps, with noise 40 dB down."""
    response = simulation.gaussian(rng, taps) * np.exp(-3 * np.arange(taps) / taps)
    clean = fftconvolve(x, response)[: len(x)]
    return np.asarray(clean / clean.std() + simulation.gaussian(rng, len(x), 0.01), np.complex64)


def _on_ofdm() -> None:
    rng = np.random.default_rng(0)
    x = simulation.ofdm(rng, _SAMPLES).astype(np.complex64)
    hits = simulation.impulses(rng, _SAMPLES, 0.01, 10.0).astype(np.complex64)
    rows: list[list[object]] = [["taps", "liquid NLMS", "GNU Radio NLMS", "mccc-cvkw", "ratio", "1% impulses", "ratio"]]
    for taps in (16, 64, 128, 256, 2048, 16_384):
        d, part = _echo(x, taps, rng), slice(16 * _SAMPLES // max(taps, 32))
        theirs, calm, struck = (
            peers.nlms_rates(x[part], d[part], taps),
            _ours(x, d, taps=taps),
            _ours(x, d + hits, taps=taps),
        )
        rows.append([taps, *theirs, calm, calm / max(theirs), struck, struck / max(theirs)])
    show("Filters on OFDM oversampled 4 times, MS/s", rows)


def _on_moving_channels(x: Samples, d: Samples) -> None:
    time, rng = np.arange(len(x)), np.random.default_rng(0)
    paths = [
        sum(np.exp(2j * np.pi * (1e-4 * np.cos(a) * time + b)) for a, b in rng.uniform(0, 7, (8, 2))) for _ in range(3)
    ]
    faded = sum(path * np.roll(x, k) for k, path in enumerate(paths)) / 5 + simulation.gaussian(rng, len(x), 0.01)
    channels = {"a carrier offset": d * np.exp(0.003j * time), "fading": faded}
    rows: list[list[object]] = [["channel", "taps", "mccc-cvkw", "ratio"]]
    for taps in (4, 16, 64):
        theirs = max(peers.nlms_rates(x, d, taps))
        for name, moving in channels.items():
            ours = _ours(x, np.asarray(moving, np.complex64), taps=taps)
            rows.append([name, taps, ours, ours / theirs])
    show("Channels that never stand still, MS/s", rows)


def filters() -> None:
    x, d = impulsive_system(_SAMPLES)
    rows: list[list[object]] = [
        ["taps", "liquid NLMS", "GNU Radio NLMS", "mccc-cvkw", "ratio", "given step", "ratio", "rgklms", "ratio"]
    ]
    with on_core(0):
        for taps in (1, 3, 16, 37, 64, 200):
            theirs = peers.nlms_rates(x, d, taps)
            ours = [_ours(x, d, taps=taps, **given) for given in ({}, {"step_size": 0.1}, {"algorithm": "rgklms"})]
            rows.append([taps, *theirs, *(figure for rate in ours for figure in (rate, rate / max(theirs)))])
        show("Filters on white input with 1% impulses, MS/s", rows)
        _on_ofdm()
        _on_moving_channels(x[: _SAMPLES // 4], d[: _SAMPLES // 4])
        short = slice(1 << 16)
        theirs_rls, ours_rls = (
            rate_of(lambda: peers.liquid_rls(x[short], d[short], 16), 1 << 16, 2),
            _ours(x, d, algorithm="rls-cvkw", forgetting_factor=0.999),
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


def narrow() -> None:
    rng, rows = np.random.default_rng(0), [["BPSK", "GNU Radio", "Steadytap", "ratio"]]
    for rate, baud, offset, is_real in (
        (2.048e6, 1200, 3e5, False),
        (48e3, 1200, 1500, True),
        (48e3, 9600, 12e3, True),
    ):
        # Long enough to hold some thousands of symbols.
        sent = simulation.random_symbols(rng, max(int(_SAMPLES * baud / rate), 5000), "bpsk")
        x = simulation.link(sent, samples_per_symbol=rate / baud, carrier_offset=offset / baud, echoes=())
        x = x.real.astype(np.complex64) if is_real else x
        settings = {"constellation": "bpsk", "sample_rate": rate, "symbol_rate": baud, "frequency_offset": offset}
        with on_core(0):
            theirs, ours = (
                peers.gnuradio("narrow", x, rate=rate, baud=baud, offset=offset)[1],
                _ours(x, receiver=settings),
            )
        rows.append([f"{baud:,} Bd in {rate:,.0f} {'real' if is_real else 'complex'} S/s", theirs, ours, ours / theirs])
    show("A narrow signal in a wide band, MS/s", rows)
