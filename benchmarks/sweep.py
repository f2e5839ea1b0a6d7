"""Is a lock true? Random links, a third of them with wrong settings, and an hour of noise."""

import os
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from scipy.signal import correlate

from benchmarks.measuring import show
from steadytap import Filter, Output, simulation
from steadytap.arrays import Complexes, Samples
from steadytap.receiver.modem.constellations import points_of

_NAMES = ("bpsk", "qpsk", "pi4-dqpsk", "8psk", "16qam", "16apsk", "64qam")
_SYMBOLS = 12_000
# An ideal receiver decodes a link if it gets no more symbols wrong than this, with this much more noise.
_DECODES, _SPARE_DB = 0.01, 2.0
# A lock lies if its symbols have this much more error rate than the ideal receiver's.
_LIE = 0.1


class Link(NamedTuple):
    seed: int
    constellation: str
    signal: dict[str, Any]  # for `simulation.link`
    neighbour_db: float | None
    stated: dict[str, Any]
    fault: str  # in the stated settings


class Outcome(NamedTuple):
    link: Link
    locked: float  # a share of the symbols
    errors: float  # a share of those
    ideal_errors: float
    decodable: bool

    @property
    def lies(self) -> bool:
        return self.errors > self.ideal_errors + _LIE

    @property
    def holds(self) -> bool:
        return self.locked > 0.5 and not self.lies


def draw_link(seed: int) -> Link:
    rng = np.random.default_rng([seed, 7])
    name, rolloff = str(rng.choice(_NAMES)), float(rng.choice([0.2, 0.25, 0.35, 0.5]))
    neighbour = float(rng.uniform(0, 20)) if rng.random() < 0.25 else None
    rate = float(rng.uniform(5, 10) if neighbour else rng.choice([1.6, 2, 2.5, 4, 5.3, 8]))
    paths = rng.integers(3)
    gains = rng.uniform(0.05, 0.8 / max(paths, 1), paths) * np.exp(2j * np.pi * rng.random(paths))
    # The signal stays inside the sampled band.
    room = min((rate - 1 - rolloff) / 2, 0.35)
    drift = float(rng.choice([0, 0, 1e-6, 1e-5, 1e-4]) * rng.uniform(-1, 1))
    drift = drift if rate >= 4 and not neighbour else float(np.clip(drift, -room / 2 / _SYMBOLS, room / 2 / _SYMBOLS))
    signal = {
        "samples_per_symbol": rate,
        "rolloff": rolloff,
        "snr_db": float(rng.uniform(-5, 35)),
        "echoes": tuple(zip(rng.uniform(0.2, 3, paths).tolist(), gains.tolist(), strict=True)),
        "carrier_offset": float(rng.uniform(-room, room) * rng.choice([0.1, 0.5, 1])),
        "carrier_drift": drift,
        "clock_ppm": float(rng.choice([50, 2000, 30_000]) * rng.uniform(-1, 1)),
        "timing": float(rng.random()),
    }
    stated = {"constellation": name, "sample_rate": rate, "symbol_rate": 1.0, "rolloff": rolloff}
    fault = str(rng.choice(["symbol rate", "constellation", "offset"])) if seed % 3 == 2 else ""
    if fault == "symbol rate":
        stated["symbol_rate"] = min(float(2 ** rng.uniform(-1, 1)), rate / 1.55)
    elif fault == "constellation":
        stated["constellation"] = str(rng.choice([other for other in _NAMES if other != name]))
    elif fault == "offset":
        name = stated["constellation"] = "qpsk"
    return Link(seed, name, signal, neighbour, stated, fault)


def transmit(link: Link) -> tuple[Complexes, Samples]:
    rng, signal = np.random.default_rng([link.seed, 8]), link.signal
    sent = simulation.random_symbols(rng, _SYMBOLS, link.constellation)  # type: ignore[arg-type]
    if link.fault == "offset":
        halves = ((sent.real + 0j, 0.0, signal["snr_db"] - 3), (1j * sent.imag, 0.5, 300))
        x = sum(
            simulation.link(half, seed=link.seed, **signal | {"timing": signal["timing"] + late, "snr_db": snr})
            for half, late, snr in halves
        )
    else:
        x = simulation.link(sent, seed=link.seed, **signal)
    if link.neighbour_db is not None:
        apart = (1.04 + signal["rolloff"]) * (1 + abs(signal["clock_ppm"]) / 1e6) * rng.choice([-1, 1])
        beside = {"carrier_offset": signal["carrier_offset"] + apart, "snr_db": 300, "echoes": (), "clock_ppm": -30}
        other = simulation.link(simulation.random_symbols(rng, _SYMBOLS, "qpsk"), seed=link.seed + 1, **signal | beside)
        x = x + 10 ** (link.neighbour_db / 20) * other
    return sent, np.asarray(x, np.complex64)


def _error_rate(symbols: Complexes, sent: Complexes, name: str) -> float:
    """A symbol is wrong if another point is nearer than the sent one."""
    points = points_of(name)  # type: ignore[arg-type]
    turns = np.where((name == "pi4-dqpsk") & ((sent**4).real > 0), np.exp(0.25j * np.pi), 1)
    nearest = np.abs((symbols / turns)[:, None] - points).min(axis=1)
    return float(np.mean((nearest < np.abs(symbols - sent) - 1e-6) | (sent == 0)))


def ideal_errors(link: Link, extra_noise_db: float = 0.0) -> float:
    """Of the best linear equalizer, given the channel, the carrier and the clock. Its errors are taken as Gaussian."""
    signal, frequencies = link.signal, (np.arange(512) + 0.5) / 256 - 1
    pulse = np.cos(np.pi / 2 * np.clip((np.abs(frequencies) - 0.5) / signal["rolloff"] + 0.5, 0, 1))
    channel = 1 + sum(gain * np.exp(-2j * np.pi * frequencies * delay) for delay, gain in signal["echoes"])
    folded = (np.abs(pulse * channel) ** 2).reshape(2, -1).sum(axis=0)
    error = np.mean(1 / (1 + folded / folded.mean() * 10 ** ((signal["snr_db"] - extra_noise_db) / 10)))
    rng = np.random.default_rng(0)
    sent = simulation.random_symbols(rng, 4000, link.constellation)  # type: ignore[arg-type]
    return _error_rate(
        sent + simulation.gaussian(rng, len(sent), np.sqrt(error / (1 - error))), sent, link.constellation
    )


def _locked_errors(output: Output, sent: Complexes, name: str) -> tuple[int, float]:
    """Each lock gets one lag and one turn."""
    edges = [event.output_index for event in output.events if event.type in ("lock", "unlock")] + [len(output)]
    locked, wrong = 0, 0.0
    for first, last in zip(edges[::2], edges[1::2], strict=False):
        if last > first:
            symbols = output.prediction[first:last].astype(np.complex128)
            padded = np.pad(sent, len(symbols))
            match = correlate(padded, symbols, "valid")
            lag = int(np.abs(match).argmax())
            turn = np.exp(0.25j * np.pi * np.round(np.angle(match[lag]) / (np.pi / 4)))
            locked += len(symbols)
            wrong += len(symbols) * _error_rate(symbols * turn, padded[lag : lag + len(symbols)], name)
    return locked, wrong / max(locked, 1)


def receive(link: Link) -> Outcome:
    sent, x = transmit(link)
    receiver = Filter(receiver=link.stated)
    locked, errors = _locked_errors(
        Output.concatenate([receiver.process(x), receiver.flush()]), sent, link.constellation
    )
    decodable = not link.fault and ideal_errors(link, _SPARE_DB) <= _DECODES
    return Outcome(link, locked / _SYMBOLS, errors, ideal_errors(link), decodable)


def outcomes_of(seeds: Iterable[int]) -> list[Outcome]:
    return [receive(draw_link(seed)) for seed in seeds]


def sweep() -> None:
    """`SWEEP_SEED` moves the links on to others."""
    first = int(os.environ.get("SWEEP_SEED", 0))
    outcomes = outcomes_of(range(first, first + 2000))
    rows: list[list[object]] = [["sent", "links", "lies", "ideal decodes", "of those, locked", "others locked"]]
    groups = {name: [o for o in outcomes if o.link.constellation == name and not o.link.fault] for name in _NAMES}
    for name, group in (groups | {"wrong settings": [o for o in outcomes if o.link.fault], "all": outcomes}).items():
        easy, hard = [o.holds for o in group if o.decodable], [o.holds for o in group if not o.decodable]
        rows.append([name, len(group), sum(o.lies for o in group), len(easy), sum(easy), sum(hard)])
    show(f"Random links of {_SYMBOLS:,} symbols", rows)
    for outcome in outcomes:
        if outcome.lies:
            print(f"The lock lies on {outcome.link}")


def noise() -> None:
    """An hour at 100 kBd, shared among the constellations that lock on the least evidence."""
    rng, names, rows = np.random.default_rng(0), ("bpsk", "qpsk", "8psk", "16qam"), []
    for name in names:
        receiver = Filter(receiver={"constellation": name, "sample_rate": 2e5, "symbol_rate": 1e5})
        seconds = (rng.standard_normal(400_000, np.float32).view(np.complex64) for _ in range(3600 // len(names)))
        rows.append([name, sum(len(receiver.process(second).events) for second in seconds)])
    show("An hour of noise at 100 kBd", [["stated", "events"], *rows])
