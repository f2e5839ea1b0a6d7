"""Figures of merit against a known truth, in dB."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from steadytap.arrays import Complexes


def power_db(values: ArrayLike) -> float:
    return float(10 * np.log10(np.mean(np.abs(np.asarray(values, np.complex128)) ** 2) + 1e-300))


def nmse_db(error: ArrayLike, reference: ArrayLike) -> float:
    return power_db(error) - power_db(reference)


def wsnr_db(estimate: Complexes, truth: ArrayLike) -> float:
    """The weight signal-to-noise ratio (Eq. 37), with zeros after the end of the true response."""
    response = np.asarray(truth, np.complex128)
    padded = np.pad(response, (0, len(estimate) - len(response)))
    return -nmse_db(estimate - padded, padded)


class SymbolScore(NamedTuple):
    mer_db: float
    symbol_errors: float  # a share
    lag: int
    gain: complex


def score_symbols(
    received: ArrayLike, sent: Complexes, start: int = 0, stop: int | None = None, blind: bool = True
) -> SymbolScore:
    """Compare `sent[start:stop]` with `received` at the best lag and, if `blind`, the best complex gain."""
    symbols, wanted = np.asarray(received, np.complex128), sent[start:stop]
    size = 1 << (len(symbols) + len(wanted)).bit_length()
    correlation = np.fft.ifft(np.fft.fft(symbols, size) * np.fft.fft(wanted, size).conj())
    first = int(np.argmax(np.abs(correlation[: len(symbols)])))
    symbols = symbols[first : first + len(wanted)]
    wanted = wanted[: len(symbols)]
    gain = complex(np.vdot(symbols, wanted) / np.vdot(symbols, symbols)) if blind else 1 + 0j
    symbols = symbols * gain
    distance, wrong = np.abs(symbols - wanted), np.zeros(len(wanted), np.bool_)
    for point in np.unique(wanted.round(9)):
        wrong |= np.abs(symbols - point) < distance - 1e-6
    return SymbolScore(-nmse_db(symbols - wanted, wanted), float(wrong.mean()), first - start, gain)
