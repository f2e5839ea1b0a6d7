"""Links with a known truth, and a receiver's score on them."""

from typing import NamedTuple

import numpy as np

from steadytap import Filter, Output, simulation
from steadytap.analysis.scoring import score_symbols

# QPSK through three taps, with noise of rms 0.05, at one sample a symbol.
SYMBOL_SPACED = {"samples_per_symbol": 1, "echoes": ((1, 0.4 + 0.3j), (2, -0.2j)), "snr_db": 27.1, "carrier_offset": 0}


class Reception(NamedTuple):
    receiver: Filter
    output: Output
    sent: np.ndarray

    @property
    def events(self):
        return [event.type for event in self.output.events]

    @property
    def edges(self):
        """The output indices at which locks begin and end."""
        return [event.output_index for event in self.output.events if event.type in ("lock", "unlock")]

    def score(self, start=None, stop=-50, blind=True):
        return score_symbols(
            self.output.prediction, self.sent, len(self.sent) // 2 if start is None else start, stop, blind
        )


def symbols(count, constellation="qpsk", seed=0):
    return simulation.random_symbols(np.random.default_rng([seed, 1]), count, constellation)


def receiver_for(constellation="qpsk", samples_per_symbol=4, settings=None, **signal):
    rates = {"sample_rate": samples_per_symbol * 1e5, "symbol_rate": 1e5}
    return Filter(receiver={"constellation": constellation, **rates, **signal}, **settings or {})


def receive(receiver, x, sent):
    return Reception(receiver, Output.concatenate([receiver.process(x), receiver.flush()]), sent)


def blind(constellation="qpsk", count=12_000, seed=0, settings=None, **link):
    sent = symbols(count, constellation, seed)
    x = simulation.link(sent, seed=seed, **{"timing": seed * 0.37 % 1} | link)
    receiver = receiver_for(
        constellation, link.get("samples_per_symbol", 4), settings, rolloff=link.get("rolloff", 0.35)
    )
    return receive(receiver, x, sent)
