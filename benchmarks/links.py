"""Receivers on simulated links, beside the peers with and without a blanker in front of them."""

from collections.abc import Callable, Iterable
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from numpy.random import Generator

from benchmarks import peers
from benchmarks.measuring import LINK, show
from steadytap import Filter, simulation
from steadytap.analysis.scoring import SymbolScore, score_symbols
from steadytap.arrays import Complexes, Samples

_SYMBOLS, _SCORED_FROM, _SEEDS = 60_000, 15_000, range(1000, 1020)
_CHANNEL = np.array([0.15 + 0.1j, 1, 0.35 - 0.25j, -0.1 + 0.15j])
_CHANNEL /= np.linalg.norm(_CHANNEL)

Chain = Callable[[Samples], Samples]
Trial = tuple[Complexes, Samples]


def _ours(x: Samples, settings: dict[str, Any], **signal: Any) -> Samples:
    return Filter(receiver=signal, **settings).process(x).prediction


def _blanked(x: Samples) -> Samples:
    """A fixed threshold, for a signal whose power is known to be one."""
    return np.where(np.abs(x) ** 2 > 7, 0, x).astype(np.complex64)


def _scores(chain: Chain, trials: Iterable[Trial], blind: bool = True) -> list[SymbolScore]:
    return [score_symbols(np.nan_to_num(chain(x)), sent, _SCORED_FROM, -500, blind) for sent, x in trials]


def _cells(scores: list[SymbolScore]) -> list[object]:
    mers = [score.mer_db for score in scores]
    return [float(np.mean(mers)), min(mers), f"{np.mean([score.symbol_errors for score in scores]):.3%}"]


def _peer_grids(constellation: str) -> dict[str, list[Chain]]:
    def gnuradio(x: Samples, step: float, bandwidth: float) -> Samples:
        return peers.gnuradio("receiver", x, constellation=constellation, step=step, bandwidth=bandwidth)[0]

    return {
        "GNU Radio": [
            partial(gnuradio, step=s, bandwidth=b) for s, b in product((2e-4, 1e-3, 4e-3), (0.005, 0.015, 0.04))
        ],
        "liquid-dsp": [
            partial(peers.liquid_symtrack, constellation=constellation, bandwidth=b)
            for b in (0.02, 0.05, 0.1, 0.3, 0.9)
        ],
    }


def _blind_links() -> None:
    for constellation, impulse_rate in product(("qpsk", "16qam"), (0, 1 / 400)):
        sent = [simulation.random_symbols(np.random.default_rng([seed, 1]), _SYMBOLS, constellation) for seed in _SEEDS]
        trials = [
            (s, simulation.link(s, seed=seed, timing=seed * 0.37 % 1, impulse_rate=impulse_rate))
            for seed, s in zip(_SEEDS, sent, strict=True)
        ]
        ours = partial(_ours, constellation=constellation, **LINK)
        chains: dict[str, Chain] = {"Steadytap": partial(ours, settings={})}
        if impulse_rate:
            chains["Steadytap, blanker and NLMS"] = partial(ours, settings={"algorithm": "nlms"})
            chains["Steadytap, no blanker"] = partial(ours, settings={}, blanking=False)
        for (name, grid), blank in product(
            _peer_grids(constellation).items(), (False, True) if impulse_rate else (False,)
        ):
            prepared = [lambda x, chain=chain, blank=blank: chain(_blanked(x) if blank else x) for chain in grid]
            # Each peer gets the best of its grid, judged on the first trials.
            chains[f"{name}{' with a blanker' * blank}"] = max(
                prepared, key=lambda chain: _cells(_scores(chain, trials[:2]))[0]
            )
        rows = [[name, *_cells(_scores(chain, trials))] for name, chain in chains.items()]
        title = f"Blind {constellation}{', impulses 26 dB up on 1 sample in 400' * bool(impulse_rate)}"
        show(title, [["", "MER, dB", "worst seed", "symbol errors"], *rows])


def _impulsive(sent: Complexes, rng: Generator) -> Complexes:
    noise = simulation.gaussian(rng, len(sent), 10 ** (-25 / 20)) + simulation.impulses(rng, len(sent), 0.01, 10)
    return simulation.through(sent, _CHANNEL) + noise


def _saturated(sent: Complexes, rng: Generator, amplifier_first: bool = False) -> Complexes:
    signal = (
        simulation.through(simulation.saturate(sent), _CHANNEL)
        if amplifier_first
        else simulation.saturate(simulation.through(sent, _CHANNEL))
    )
    return signal + simulation.gaussian(rng, len(sent), float(signal.std()) * 10 ** (-30 / 20))


def _trained_links() -> None:
    kernel = {"algorithm": "rgklms", "update": "recursive", "order": 3}
    cases: dict[str, tuple[Callable[[Complexes, Generator], Complexes], dict[str, Any]]] = {
        "1% impulses at +20 dB": (_impulsive, {}),
        "saturating front end, linear": (_saturated, {}),
        "saturating front end, RGKLMS": (_saturated, kernel),
        "amplifier before the channel, linear": (partial(_saturated, amplifier_first=True), {}),
        "amplifier before the channel, RGKLMS": (partial(_saturated, amplifier_first=True), kernel),
    }
    rows: list[list[object]] = [["", "MER, dB", "worst seed", "symbol errors"]]
    for name, (spoil, settings) in cases.items():
        scores = []
        for rng in map(np.random.default_rng, _SEEDS):
            sent = simulation.random_symbols(rng, _SYMBOLS, "16qam")
            chain = partial(_ours, settings=settings, constellation="16qam", training=sent[:2000])
            scores += _scores(chain, [(sent, spoil(sent, rng).astype(np.complex64))], blind=False)
        rows.append([name, *_cells(scores)])
    show("16-QAM at one sample a symbol, 2,000 training symbols", rows)


def links() -> None:
    _trained_links()
    _blind_links()
