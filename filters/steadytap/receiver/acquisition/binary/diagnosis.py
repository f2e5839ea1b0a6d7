"""What a stretch looks like to a receiver of OQPSK, GMSK, NRZ or FSK that cannot lock on it."""

import numpy as np

from steadytap.arrays import Complexes, Doubles
from steadytap.config import ReceiverConfig
from steadytap.receiver.acquisition.binary.levels import UNCLEAR
from steadytap.receiver.acquisition.diagnosis import diagnose, rate_in_words, standing_lines, what_is_left
from steadytap.receiver.acquisition.reading import Reading, Signal
from steadytap.receiver.baseband import matched_filter, through
from steadytap.receiver.modem.alphabet import alphabet_of

# Symbol rates, over the stated one, that are looked for.
_SLOWEST, _FASTEST = 0.2, 1.9


def _clock_in(values: Doubles, count: int) -> float | None:
    """The slowest rate at which these values swing strongly, over the stated one."""
    first, lines = int(_SLOWEST * count), standing_lines(values)[: int(_FASTEST * count)]
    strong = np.flatnonzero(lines[first:] > max(lines[first:].max() / 4, 0))
    return (first + int(strong[0]) + int(lines[first + strong[0] :][:3].argmax())) / count if len(strong) else None


def _offset_rate(samples: Complexes, count: int) -> float | None:
    """Half the distance between the two strongest lines of the square, if there are two."""
    lines = np.fft.fftshift(standing_lines(samples**2))
    first = int(lines.argmax())
    lines[max(first - int(_SLOWEST * count), 0) : first + int(_SLOWEST * count)] = 0
    return abs(int(lines.argmax()) - first) / (2 * count) if lines.max() > 0 else None


def _frequency_swing(samples: Complexes, per_symbol: int) -> Doubles:
    turns = np.convolve((samples * np.roll(samples, 1).conj()).imag, np.ones(per_symbol // 2), "same")
    swing: Doubles = np.abs(turns - turns.mean())
    return swing


def diagnose_binary(
    signal: Signal, start: int, count: int, middle: float, settings: ReceiverConfig, note: str | int | None
) -> str:
    """`count` is a power of two, and `note` is why a fit was refused, if there was one."""
    if isinstance(note, int):
        return rate_in_words(1 / note, settings)
    if note and note != UNCLEAR:
        return note
    modulation, per_symbol = signal.modulation, max(signal.per_symbol, 4)
    reading = Reading(signal, start, 1.0, middle / signal.per_symbol)
    samples = reading.samples(per_symbol * count, signal.per_symbol / per_symbol, filtered=False).astype(np.complex128)
    samples /= np.abs(samples).max() + 1e-300
    if modulation == "nrz":
        rate = _clock_in(np.diff(samples.real, prepend=0) ** 2, count)
    else:
        rate = (
            _offset_rate(samples, count)
            if modulation == "oqpsk"
            else _clock_in(_frequency_swing(samples, per_symbol), count)
        )
    if modulation == "gmsk" and not rate and (offset_rate := _offset_rate(samples, count)):
        rate = 2 * offset_rate
    if modulation in ("oqpsk", "gmsk"):
        pulse = through(signal.baseband, matched_filter(1.0, 2)) if modulation == "gmsk" else signal.baseband
        linear = diagnose(signal._replace(baseband=pulse, alphabet=alphabet_of("bpsk")), start, count, middle, settings)
        if linear is None or (linear.startswith("looks like") and "OQPSK" not in linear):
            return linear or "looks like bpsk"
    if rate and abs(rate - 1) > 0.02:
        return rate_in_words(rate, settings)
    if rate and modulation == "gmsk" and not note:
        return "looks like fsk, with an index that is not 0.5"
    if note or rate:
        return UNCLEAR
    is_coloured = modulation == "nrz" or settings.samples_per_symbol < 0.8 * signal.per_symbol
    return what_is_left(samples[:: 2 if signal.per_symbol == 2 else 1], count, is_coloured)
