"""Links for every modulation that a receiver takes, also those that are more than a constellation."""

from functools import partial
from typing import Any

import numpy as np

from steadytap.arrays import Complexes, Doubles, Samples
from steadytap.config.choices import Constellation
from steadytap.config.receiver import Pairs
from steadytap.receiver.modem.keying import phase_pulse
from steadytap.simulation.signals import link, shape_pulses

_REACH, _PHASES = 3, 1024


def offset_pulses(symbols: Complexes, times: Doubles, rolloff: float) -> Complexes:
    """OQPSK: each Q comes half a symbol after its I."""
    in_phase = symbols.real.astype(np.complex128)
    return np.add(shape_pulses(in_phase, times, rolloff), shape_pulses(symbols - in_phase, times - 0.5, rolloff))


def frequency_keyed(symbols: Complexes, times: Doubles, index: float, bandwidth_time: float) -> Complexes:
    """Continuous-phase FSK behind a Gaussian filter. A 1 is the higher frequency, and a 0 turns the transmitter off."""
    table = phase_pulse(np.arange(-_REACH, _REACH)[:, None] + np.arange(_PHASES) / _PHASES, bandwidth_time)
    whole, part = np.divmod(np.round(times * _PHASES).astype(np.int64), _PHASES)
    padded = np.pad(symbols.real, 1)
    turns = np.cumsum(padded).take(whole + 1 - _REACH, mode="clip")
    for offset, pulse in enumerate(table, -_REACH):
        turns += padded.take(whole + 1 - offset, mode="clip") * pulse[part]
    is_on = padded.take(np.round(times).astype(np.int64) + 1, mode="clip") != 0
    waveform: Complexes = is_on * np.exp(1j * np.pi * index * turns)
    return waveform


def drooping(symbols: Complexes, droop: float) -> Complexes:
    """Through a high-pass filter that takes this share with each symbol: `2 pi cutoff / symbol_rate`."""
    response = np.r_[1, -droop * (1 - droop) ** np.arange(min(len(symbols), int(8 / droop)))] if droop else np.ones(1)
    return np.convolve(symbols, response)[: len(symbols)].astype(np.complex128)


def modulated_link(
    symbols: Complexes,
    constellation: Constellation | Pairs,
    *,
    index: float = 1.0,
    bandwidth_time: float = 0.5,
    droop: float = 0.0,
    rolloff: float = 0.35,
    **options: Any,
) -> Samples:
    """`link`, with its options, for the modulation of this name.

    `index` is for `fsk`, `bandwidth_time` for `fsk` and `gmsk`, and `droop` for `nrz`. That one is real and has no
    carrier, and only the real parts of its echoes count.
    """
    if constellation == "oqpsk":
        options["waveform"] = partial(offset_pulses, symbols, rolloff=rolloff)
    elif constellation in ("gmsk", "fsk"):
        index = 0.5 if constellation == "gmsk" else index
        options["waveform"] = partial(frequency_keyed, symbols, index=index, bandwidth_time=bandwidth_time)
    elif constellation == "nrz":
        options |= {"waveform": partial(shape_pulses, drooping(symbols, droop), rolloff=rolloff), "real": True}
    return link(symbols, rolloff=rolloff, **options)
