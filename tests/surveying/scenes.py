"""Signals with a known truth, to add up into a band. Noise has unit power, and the sample rate is 1."""

import numpy as np
from scipy import ndimage, signal

from steadytap import simulation


def turn(cycles):
    return np.exp(2j * np.pi * cycles)


def noise(rng, count):
    return simulation.gaussian(rng, count)


def linear(rng, count, name="qpsk", per_symbol=8.0, carrier=0.0, snr_db=20.0, rolloff=0.35):
    symbols = simulation.random_symbols(rng, int(count / per_symbol) + 2, "qpsk" if name == "oqpsk" else name)
    times = np.arange(count) / per_symbol
    if name == "oqpsk":
        wave = simulation.shape_pulses(symbols.real + 0j, times, rolloff)
        wave += simulation.shape_pulses(1j * symbols.imag, times - 0.5, rolloff)
    else:
        wave = simulation.shape_pulses(symbols, times, rolloff)
    return _placed(rng, wave, per_symbol, carrier, snr_db)


def keyed(rng, count, per_symbol, levels=2, smoothing=0.0):
    """Levels from -1 to 1, through a Gaussian filter with this standard deviation in symbols."""
    sent = rng.choice(np.linspace(-1, 1, levels), int(count / per_symbol) + 1)
    steps = sent[(np.arange(count) / per_symbol).astype(int)]
    return ndimage.gaussian_filter1d(steps, smoothing * per_symbol) if smoothing else steps


def fsk(rng, count, index=1.0, per_symbol=16.0, carrier=0.0, snr_db=20.0, bt=None, levels=2):
    frequency = keyed(rng, count, per_symbol, levels, 0.1325 / bt if bt else 0.0) * index / 2 / per_symbol
    return _placed(rng, turn(np.cumsum(frequency)), per_symbol, carrier, snr_db)


def speech_fm(rng, count, width, carrier, snr_db):
    audio = signal.sosfilt(signal.butter(4, width / 3, output="sos"), rng.normal(size=count))
    return _placed(rng, turn(np.cumsum(audio / audio.std() * width / 5)), 1 / width, carrier, snr_db)


def _placed(rng, wave, per_symbol, carrier, snr_db):
    gain = np.sqrt(10 ** (snr_db / 10) / per_symbol / np.mean(np.abs(wave) ** 2))
    return gain * wave * turn(carrier * np.arange(len(wave)) + rng.random())


def bursts(count, *placed):
    """`placed` are pairs of a start and a signal."""
    x = np.zeros(count, complex)
    for start, wave in placed:
        x[start : start + len(wave)] += wave
    return x
