"""Signals and comparisons that many tests share."""

import json

import numpy as np

from steadytap import Filter, Output, simulation

H = np.array(simulation.CHANNEL)


def system(count, seed=0, scale=1.0, noise=0.01, sign=1):
    """White input of unit power through `H`, with noise of rms 0.01."""
    rng = np.random.default_rng(seed)
    x = simulation.gaussian(rng, count)
    return scale * x, scale * (sign * simulation.through(x, H) + simulation.gaussian(rng, count, noise))


def in_pieces(adaptive, signals, sizes):
    """Feed the signals in pieces of these sizes, and then the rest."""
    cuts = np.cumsum(sizes)
    pieces = zip(*(np.split(signal, cuts[cuts <= len(signal)]) for signal in signals), strict=True)
    return Output.concatenate(adaptive.process(*piece) for piece in pieces)


def assert_same_bits(actual, expected):
    assert actual.records.tobytes() == expected.records.tobytes()
    assert actual.events == expected.events


def through_json(adaptive):
    return Filter.restore(json.loads(json.dumps(adaptive.snapshot(), allow_nan=False)))


def from_learnt(adaptive):
    """As another release would restore it: without its working memory."""
    snapshot = json.loads(json.dumps(adaptive.snapshot(), allow_nan=False))
    del snapshot["state"]["working"]
    return Filter.restore(snapshot)
