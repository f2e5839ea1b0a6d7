"""Recordings of a mildly nonlinear amplifier, and what a bench does to them."""

import numpy as np

from steadytap import simulation

MODEL = {"features": "polynomial", "taps": 8, "order": 4, "cross_degree": 3}


def amplify(x, drive=1.0):
    v = drive * np.convolve(x, [1, 0.2 - 0.1j, -0.05])[: len(x)]
    return v / (1 + np.abs(v) ** 4) ** 0.25


def recordings(count=40_000, seed=0, drive=1.0):
    """With noise at -45 dB."""
    rng = np.random.default_rng(seed)
    x = 0.35 * simulation.ofdm(rng, count)
    d = amplify(x, drive)
    return x, d + noise(count, d.std() * 10 ** (-45 / 20), seed + 1)


def noise(count, rms, seed=9):
    return simulation.gaussian(np.random.default_rng(seed), count, rms)


def on_clock(d, ppm):
    """As a recorder with a clock that much faster would have it."""
    times = np.arange(len(d)) / (1 + ppm * 1e-6)
    whole = np.floor(times).astype(int)
    near = ((whole + k, whole + k - times) for k in range(-19, 21))
    return sum(d.take(at, mode="clip") * np.sinc(t) * np.cos(np.pi * t / 40) ** 2 for at, t in near)


def turned(d, cycles):
    return d * np.exp(2j * np.pi * cycles)


def kinds(findings):
    return [finding["kind"] for finding in findings]
