"""Signals for the server's tests, and the library's answer to them."""

from functools import cache

import numpy as np

from steadytap import simulation

RECEIVER = {"receiver": {"constellation": "qpsk", "sample_rate": 4, "symbol_rate": 1}}
# So much work for each sample that a message of a few thousand keeps a core busy.
HEAVY = {"forgetting_factor": 0.9999, "algorithm": "rls", "taps": 256}


@cache
def pair(count=4000, seed=0):
    system = simulation.system(count, seed=seed, noise="impulses")
    return system.x, system.d


@cache
def radio(count=40_000):
    symbols = simulation.random_symbols(np.random.default_rng(0), count // 4, "qpsk")
    return simulation.link(symbols, impulse_rate=0.001)


def records(x, d):
    return np.column_stack([x, d]).astype("<c8").tobytes()


def assert_same(output, expected):
    assert output.records.tobytes() == expected.records.tobytes()
    assert output.events == expected.events


@cache
def antennas(inputs, delay=0, count=20_000):
    """`x` with a column for each input, and a `d` that holds them all, this many samples later."""
    rng = np.random.default_rng(0)
    x = simulation.gaussian(rng, count * inputs, 0.1).reshape(count, inputs)
    d = np.roll(x @ np.exp(1j * np.arange(inputs)), delay) + simulation.gaussian(rng, count, 0.001)
    return x.astype(np.complex64), d.astype(np.complex64)
