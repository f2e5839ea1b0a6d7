"""Signals and comparisons that many tests share."""

import json

import numpy as np
from scipy.signal import fftconvolve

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


def response(rng, taps, lead=0):
    """Random taps of unit energy that fall by 26 dB along their length, after `lead` zeros."""
    h = simulation.gaussian(rng, taps) * np.exp(-3 * np.arange(taps) / taps)
    return np.r_[np.zeros(lead), h / np.linalg.norm(h)]


def unit(values):
    return values / np.sqrt(np.mean(np.abs(values) ** 2))


def turning(cycles, count):
    return np.exp(2j * np.pi * cycles * np.arange(count))


def echo(rng, x, taps, lead=0):
    return unit(fftconvolve(x, response(rng, taps, lead))[: len(x)])


def noisy(rng, clean):
    return clean + simulation.gaussian(rng, len(clean), 0.01)


def with_clock(x, ppm):
    """As a recorder with a clock that much faster would have it."""
    time = np.arange(len(x)) * (1 - 1e-6 * ppm)
    whole, part = np.floor(time).astype(int), time % 1
    return sum(
        x[(whole + k).clip(0, len(x) - 1)] * np.sinc(k - part) * np.cos(np.pi * (k - part) / 24) ** 2
        for k in range(-11, 13)
    )
