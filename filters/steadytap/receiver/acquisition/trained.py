"""Acquisition from a known sequence, and the test that it really is there."""

from cmath import phase
from copy import copy
from math import pi
from typing import NamedTuple

import numpy as np

from steadytap.arrays import Flags, Samples
from steadytap.receiver.acquisition.clock import find_clock
from steadytap.receiver.acquisition.fitting import MATCHED, Fit
from steadytap.receiver.acquisition.reading import Reading, powers_of
from steadytap.receiver.modem.alphabet import Alphabet

#: The most known symbols that the first equalizer is solved from; it adapts on the rest.
LONGEST_FIT = 256
# The clock is found on this many symbols first: over more, its offset could exceed a symbol.
_FIRST_STRETCH = 64
_FALSE_ALARMS = 1e-9
_ROUNDS, _SLIGHT_TIMING = 4, 0.04
# The timing is tried in this many steps of a symbol.
_TIMINGS = 16
_AMPLE, _WITH_DATA = 48, 128
# An echo can put the clock this far from the sequence's strongest match. Beyond that, the clock is not trusted.
_SAME_TIMING = 0.25
_LONGEST_PERIOD = 32
# The symbols in which a clock is sought, and the least offset that they show for certain.
_CLOCKED, _FAR_CLOCK = 160, 0.003


class Sighting(NamedTuple):
    start: int
    turn: float  # radians: the sequence is the symbols, mirrored if need be, turned by this
    mirrored: bool
    error_power: float


def telling_symbols(known: Samples) -> Flags:
    """Those that do not merely repeat the sequence's own period. Idle patterns and text can match the others."""
    periods = range(1, min(_LONGEST_PERIOD, len(known) // 2) + 1)
    breaks = min((np.abs(known[period:] - known[:-period]) > 1e-3 for period in periods), key=np.mean)
    return np.concatenate([np.zeros(len(known) - len(breaks), np.bool_), breaks])


def is_sequence(errors: Samples, error_power: float, known: Samples, telling: Flags, alphabet: Alphabet) -> bool:
    """Whether random data would hardly ever come this close, and the telling symbols fit as well as the rest."""
    dimensions = (len(known) - 1) * (0.5 if alphabet.is_flat else 1)
    if error_power > min(_FALSE_ALARMS ** (1 / max(dimensions, 10)), 0.7) * powers_of(known).mean():
        return False
    squares = np.minimum(powers_of(errors), 2)
    return not telling.any() or bool(squares[telling].mean() < 3 * squares[~telling].mean() + alphabet.open_noise)


def _timed(reading: Reading, known: Samples) -> Reading:
    """A short sequence cannot show the clock's rate, nor where the timing loop will rest. With its data, it can."""
    clocked = find_clock(reading.signal, reading.position, _CLOCKED, reading.carrier).reading
    if clocked and abs(clocked.step - 1) > _FAR_CLOCK:
        reading = reading.later(len(known) * (1 - clocked.step) / 2).stretched(clocked.step)
    fine = reading.later(-0.5).samples(len(known) * _TIMINGS, 2 / _TIMINGS).reshape(-1, _TIMINGS)
    reading = reading.later(int(np.abs(known.conj() @ fine).argmax()) / _TIMINGS - 0.5)
    early = ((clocked.position - reading.position) / reading.symbol + 0.5) % 1 - 0.5 if clocked else 0.0
    return reading.later(early) if abs(early) < _SAME_TIMING else reading


def learn_sequence(reading: Reading, known: Samples) -> Fit:
    """The carrier, clock and equalizer that best give `known`, from near the position of `reading` on."""
    signal, first = reading.signal, known[:_FIRST_STRETCH]
    reading = _timed(reading, first) if signal.per_symbol > 1 else reading
    powers = np.square(np.abs(reading.symbols(len(known))), dtype=np.float64)
    reading = reading.at_unit_power(float(np.minimum(powers, 8 * powers.mean()).mean() / powers_of(known).mean()))
    for count in dict.fromkeys((len(first), len(known))):
        fit = Fit(reading, count, 0.1, known[:count])
        fit.phase = phase(np.vdot(known[:count], fit.start(signal.columns(0), MATCHED)))
        fit.settle(3)
        plain = copy(fit)
        for _ in range(_ROUNDS):
            fit.solve()
            fit.decide()
            gained, step = fit.steer_carrier(), fit.reading.step
            if count >= _FIRST_STRETCH:
                fit.steer_clock()
            if gained < 2 and abs(fit.reading.step - step) * count < _SLIGHT_TIMING:
                break
        if signal.feedback:
            fit.solve(feedback=True)
        fit.decide()
        fit = fit if fit.fresh_noise < plain.fresh_noise else plain
        reading = fit.reading.offset(fit.slope / (2 * pi))
    return fit


def with_data(fit: Fit) -> Fit:
    """A sequence with hardly more symbols than the equalizer has taps leaves those noisy. Its data can do better."""
    known, signal = fit.decisions, fit.reading.signal
    if fit.count >= _AMPLE or not fit.is_equalized or signal.feedback or signal.alphabet.is_turned(known[0]):
        return fit
    longer = Fit(fit.reading, _WITH_DATA, fit.fresh_noise)
    longer.phase, longer.slope = fit.phase + fit.slope * (longer.count - fit.count) / 2, fit.slope
    longer.start(fit.columns, fit.taps * np.float32(fit.gain))
    longer.settle(3)
    longer.decisions[: fit.count], longer.trust[: fit.count] = known, fit.trust
    longer.known = longer.decisions
    longer.solve()
    longer.settle(2)
    # So few symbols can flatter their own fit by this much, above all if they repeat.
    is_data = longer.noise < 2 * fit.fresh_noise and longer.trusted > 0.85 * longer.count
    return longer if is_data else fit


def find_sequence(symbols: Samples, known: Samples, telling: Flags, alphabet: Alphabet, grid: float) -> Sighting | None:
    """Where `known`, whose constellation is turned by `grid`, starts in a locked receiver's symbols."""
    options = [symbols, symbols.conj()] if alphabet.has_mirror else [symbols]
    # A sequence that is its own mirror image is taken as it was given.
    correlations = np.array([np.correlate(option, known) * (1 - 0.02 * i) for i, option in enumerate(options)])
    mirrored, start = divmod(int(np.abs(correlations).argmax()), correlations.shape[1])
    sector = 2 * pi / alphabet.ambiguity
    turn = grid - sector * round((float(np.angle(correlations[mirrored, start])) + grid) / sector)
    errors = known - np.complex64(np.exp(1j * turn)) * options[mirrored][start : start + len(known)]
    # A long sequence can spare a few symbols to impulses.
    error_power = float(np.minimum(powers_of(errors), 2 if len(known) >= _FIRST_STRETCH else np.inf).mean())
    return (
        Sighting(start, turn, bool(mirrored), error_power)
        if is_sequence(errors, error_power, known, telling, alphabet)
        else None
    )
