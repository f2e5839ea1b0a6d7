"""Test signals with a known truth: channels, noise, and what a radio link delivers."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from steadytap.arrays import Complexes, Doubles, Samples
from steadytap.config.choices import Constellation
from steadytap.config.receiver import Pairs
from steadytap.receiver.modem.constellations import gray, labelled_points, points_of, unit_power
from steadytap.receiver.modem.pulses import root_raised_cosine

Noise = Literal["gaussian", "alpha-stable", "impulses", "bursts"]
Echoes = tuple[tuple[float, complex], ...]

CHANNEL = (1, 0.4 + 0.3j, -0.2j)
ECHOES: Echoes = ((0.8, 0.35 - 0.2j), (2.1, -0.1 + 0.15j))
_PULSE_REACH = 12
_PULSE_PHASES = 4096


def gaussian(rng: Generator, count: int, rms: float = 1.0) -> Complexes:
    return rng.normal(scale=rms / np.sqrt(2), size=2 * count).view(np.complex128)


def alpha_stable(rng: Generator, count: int, alpha: float, scale: float) -> Complexes:
    """Independent symmetric stable parts, by the method of Chambers, Mallows and Stuck."""
    angle, wait = rng.uniform(-np.pi / 2, np.pi / 2, 2 * count), rng.exponential(size=2 * count)
    tail = (np.cos((1 - alpha) * angle) / wait) ** ((1 - alpha) / alpha)
    parts: Doubles = scale * np.sin(alpha * angle) / np.cos(angle) ** (1 / alpha) * tail
    return parts.view(np.complex128)


def impulses(rng: Generator, count: int, rate: float, rms: float, length: int = 1) -> Complexes:
    """Gaussian bursts of `length` samples that cover about a share `rate` of the time."""
    hit = np.repeat(rng.random(-(-count // length)) < rate, length)[:count]
    noise = np.zeros(count, np.complex128)
    noise[hit] = gaussian(rng, int(hit.sum()), rms)
    return noise


def saturate(signal: Complexes) -> Complexes:
    """A Rapp amplifier, `v / (1 + |v|^4 / 4)^(1/4)`."""
    compressed: Complexes = signal / (1 + np.abs(signal) ** 4 / 4) ** 0.25
    return compressed


def through(signal: Complexes, response: Complexes | tuple[complex, ...]) -> Complexes:
    return np.convolve(signal, response)[: len(signal)].astype(np.complex128)


def random_symbols(rng: Generator, count: int, constellation: Constellation | Pairs) -> Complexes:
    symbols = rng.choice(points_of(constellation), count)
    if constellation == "pi4-dqpsk":
        symbols[1::2] *= np.exp(0.25j * np.pi)
    return symbols


def symbols_of(bits: NDArray[np.int64], constellation: Constellation | Pairs, differential: bool = False) -> Complexes:
    """The symbols that carry these bits, with the labels of a receiver's soft bits."""
    points = labelled_points(constellation)
    size = len(points).bit_length() - 1
    labels = bits.reshape(-1, size) @ (1 << np.arange(size)[::-1])
    eighths = np.arange(len(labels)) % (8 if differential else 2) * (constellation == "pi4-dqpsk")
    if differential:
        steps = np.cumsum(gray(np.arange(len(points))).argsort()[labels]) % len(points)
        plain = points[0] * np.exp(2j * np.pi * steps / len(points))
    else:
        plain = points[labels]
    symbols: Complexes = plain * np.exp(0.25j * np.pi * eighths)
    return symbols


@dataclass(frozen=True)
class System:
    """What went into a system, what came out, and the truth behind it."""

    x: Samples
    d: Samples
    clean: Complexes
    impulse_response: Complexes


def system(
    count: int,
    *,
    seed: int = 0,
    response: tuple[complex, ...] = CHANNEL,
    nonlinear: bool = False,
    noise: Noise = "gaussian",
    snr_db: float = 30.0,
    alpha: float = 1.5,
    impulse_rate: float = 0.01,
    impulse_db: float = 20.0,
    burst_length: int = 50,
) -> System:
    """White Gaussian input of unit power through an FIR channel, after a saturating amplifier if `nonlinear`.

    For alpha-stable noise, `snr_db` is the generalized SNR. Impulses and bursts add to Gaussian noise.
    """
    rng = np.random.default_rng(seed)
    x = gaussian(rng, count)
    clean = through(saturate(x) if nonlinear else x, response)
    power = float(np.mean(np.abs(clean) ** 2))
    if noise == "alpha-stable":
        added = alpha_stable(rng, count, alpha, (power / 10 ** (snr_db / 10)) ** (1 / alpha))
    else:
        added = gaussian(rng, count, np.sqrt(power / 10 ** (snr_db / 10)))
    if noise in ("impulses", "bursts"):
        length = burst_length if noise == "bursts" else 1
        added += impulses(rng, count, impulse_rate, np.sqrt(power * 10 ** (impulse_db / 10)), length)
    return System(x.astype(np.complex64), (clean + added).astype(np.complex64), clean, np.array(response, complex))


def paper_system(rng: Generator, alpha: float = 1.5, gsnr_db: float = 20.0, count: int = 2500) -> System:
    """One trial of the correntropy paper's experiment: two random taps, and alpha-stable noise."""
    x = rng.normal(0.5, 1, count) + 1j * rng.normal(1.5, 2, count)
    response = gaussian(rng, 2, np.sqrt(2))
    clean = through(x, response)
    scale = (np.mean(np.abs(clean) ** 2) / 10 ** (gsnr_db / 10)) ** (1 / alpha)
    d = clean + alpha_stable(rng, count, alpha, float(scale))
    return System(x.astype(np.complex64), d.astype(np.complex64), clean, response)


def shape_pulses(symbols: Complexes, times: Doubles, rolloff: float) -> Complexes:
    """The root-raised-cosine waveform of `symbols` at `times`, in symbols."""
    reach = max(_PULSE_REACH, round(2 / rolloff))
    table = root_raised_cosine(np.arange(-reach, reach)[:, None] + np.arange(_PULSE_PHASES) / _PULSE_PHASES, rolloff)
    whole, phase = np.divmod(np.round(times * _PULSE_PHASES).astype(np.int64), _PULSE_PHASES)
    padded, waveform = np.pad(symbols, 1), np.zeros(len(times), np.complex128)
    for offset, pulse in enumerate(table, -reach):
        waveform += padded.take(whole + (1 - offset), mode="clip") * pulse[phase]
    return waveform


def link(
    symbols: Complexes,
    *,
    seed: int = 0,
    samples_per_symbol: float = 4.0,
    rolloff: float = 0.35,
    echoes: Echoes = ECHOES,
    snr_db: float = 25.0,
    carrier_offset: float = 0.01,
    carrier_drift: float = 0.0,
    clock_ppm: float = 50.0,
    timing: float = 0.0,
    impulse_rate: float = 0.0,
    impulse_db: float = 26.0,
    waveform: Callable[[Doubles], Complexes] | None = None,
    real: bool = False,
) -> Samples:
    """What a radio delivers of `symbols`, at unit signal power and a random phase.

    `echoes` are (delay in symbols, gain) beside a direct path, `snr_db` is Es/N0, and `carrier_offset` is in
    cycles a symbol, and grows by `carrier_drift` with each symbol. At one sample a symbol there are no pulses and no
    clock, and delays are rounded. A `waveform` gives the signal at any times, in place of the pulses. A `real` link
    has no carrier.
    """
    rng = np.random.default_rng(seed)
    count = int(len(symbols) * samples_per_symbol)
    if samples_per_symbol == 1:
        signal = symbols + sum(gain * np.pad(symbols, (round(delay), 0))[:count] for delay, gain in echoes)
    else:
        times = np.arange(count) * (1 + clock_ppm / 1e6) / samples_per_symbol - timing
        waveform = waveform or partial(shape_pulses, symbols, rolloff=rolloff)
        signal = waveform(times)
        for delay, gain in echoes:
            signal += (gain.real if real else gain) * waveform(times - delay)
    # Silence between packets does not count towards the signal's power.
    signal /= np.sqrt(np.sum(np.abs(signal) ** 2) / (np.count_nonzero(symbols) * samples_per_symbol))
    if not real:
        signal *= np.exp(2j * np.pi * (rng.random() + carrier_offset / samples_per_symbol * np.arange(count)))
    if carrier_drift and not real:
        signal *= np.exp(1j * np.pi * carrier_drift * (np.arange(count) / samples_per_symbol) ** 2)
    signal += gaussian(rng, count, np.sqrt(samples_per_symbol / 10 ** (snr_db / 10)))
    signal += impulses(rng, count, impulse_rate, 10 ** (impulse_db / 20))
    return (signal.real if real else signal).astype(np.complex64)


def ofdm(rng: Generator, count: int, oversampling: int = 4, carriers: int = 256) -> Complexes:
    """16-QAM OFDM symbols of unit power, filtered to their band."""
    size = carriers * oversampling
    spectra = np.zeros((-(-count // size), size), np.complex128)
    used = np.r_[1 : carriers // 2, size - carriers // 2 + 1 : size]
    spectra[:, used] = rng.choice(points_of("16qam"), (len(spectra), len(used)))
    spectrum = np.fft.fft(np.fft.ifft(spectra).ravel()[:count])
    return unit_power(np.fft.ifft(spectrum * (np.abs(np.fft.fftfreq(count)) < 0.55 / oversampling)))


def delayed(signal: Complexes, delay: float) -> Complexes:
    """`signal` later by any number of samples, with zeros before it."""
    size = 2 * (len(signal) + int(abs(delay)) + 1)
    turn = np.exp(-2j * np.pi * np.fft.fftfreq(size) * delay)
    return np.fft.ifft(np.fft.fft(signal, size) * turn)[: len(signal)]
