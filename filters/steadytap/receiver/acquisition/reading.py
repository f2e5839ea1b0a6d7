"""One way to read symbols from the baseband."""

from typing import NamedTuple, Self

import numpy as np

from steadytap.arrays import Complexes, Floats, Samples
from steadytap.config.choices import Modulation
from steadytap.receiver.baseband import Baseband, read
from steadytap.receiver.demodulators.state import CLOCK_RANGE
from steadytap.receiver.modem.alphabet import Alphabet


class Signal(NamedTuple):
    """What the settings say about the signal and the equalizer, and where the samples are."""

    baseband: Baseband
    unfiltered: Baseband
    per_symbol: int
    alphabet: Alphabet
    rolloff: float
    taps: int
    cursor: int
    feedback: bool
    modulation: Modulation

    @property
    def main_tap(self) -> int:
        """Its column among the regressors, whose oldest sample comes first."""
        return (self.taps - self.cursor) * self.per_symbol - 1

    def columns(self, reach: int) -> slice:
        """The taps within `reach` symbols of the main one."""
        samples = reach * self.per_symbol
        return slice(max(self.main_tap - samples, 0), min(self.main_tap + samples + 1, self.taps * self.per_symbol))


class Reading(NamedTuple):
    """The fields of the demodulator's `Sync`, for a stretch's first symbol."""

    signal: Signal
    position: float
    step: float
    frequency: float
    phase: float = 0.0
    gain: float = 1.0

    @property
    def symbol(self) -> float:
        """Samples for each symbol."""
        return self.signal.per_symbol * self.step

    @property
    def carrier(self) -> float:
        """In cycles a symbol."""
        return self.frequency * self.symbol

    def later(self, symbols: float) -> Self:
        distance = symbols * self.symbol
        return self._replace(position=self.position + distance, phase=self.phase + distance * self.frequency)

    def offset(self, cycles_per_symbol: float) -> Self:
        """The reading that removes this much more carrier offset."""
        return self._replace(frequency=self.frequency + cycles_per_symbol / self.symbol)

    def stretched(self, factor: float) -> Self:
        return self._replace(step=min(max(self.step * factor, 1 - CLOCK_RANGE), 1 + CLOCK_RANGE))

    def at_unit_power(self, power: float) -> Self:
        return self._replace(gain=min(max(self.gain / max(power, 1e-60) ** 0.5, 1e-16), 1e16))

    def samples(self, count: int, spacing: float = 1.0, filtered: bool = True) -> Samples:
        """From `position` on, this many of the equalizer's inputs apart."""
        out, baseband = np.empty(count, np.complex64), self.signal.baseband if filtered else self.signal.unfiltered
        read(baseband, self.position, self.step * spacing, self.frequency, self.phase, self.gain, out)
        return out

    def symbols(self, count: int) -> Samples:
        """The matched filter's output at the symbol instants."""
        return self.samples(count, self.signal.per_symbol)

    def regressors(self, symbols: int, columns: slice) -> Samples:
        """`[symbol, tap]`: what these places of the equalizer's delay line hold at each symbol."""
        width, per_symbol = columns.stop - columns.start, self.signal.per_symbol
        line = self.later((columns.start - self.signal.main_tap) / per_symbol).samples(width + symbols * per_symbol)
        return np.ndarray((symbols, width), line.dtype, line, 0, (per_symbol * line.itemsize, line.itemsize)).copy()


def powers_of(samples: Samples | Complexes) -> Floats:
    powers: Floats = np.square(np.abs(samples))
    return powers
