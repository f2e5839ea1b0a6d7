"""Acquisition from a known sequence."""

import numpy as np

from steadytap.arrays import Complexes
from steadytap.receiver.alphabet import Alphabet
from steadytap.receiver.fitting import Reading, Solution, resynchronize, solve, trust_in

# The clock is found on this many symbols first: over more, its offset could exceed a symbol.
_FIRST_STRETCH = 64
_FALSE_ALARMS = 1e-9
_MOST_ROUNDS = 3
# In symbols of timing, or cycles of the carrier, over the whole stretch.
_SMALL_CORRECTION = 0.1


def learn_sequence(reading: Reading, known: Complexes) -> Solution:
    """The equalizer, carrier and clock that best give `known`, from the position of `reading` on."""
    reading, noise, feedback = reading.levelled(len(known)), 0.05, reading.stages.plan.feedback
    for count in dict.fromkeys((min(len(known), _FIRST_STRETCH), len(known))):
        for _ in range(_MOST_ROUNDS):
            solution = solve(reading, known[:count], np.zeros(count), np.ones(count), noise)
            trust, noise = trust_in(solution.errors), solution.error_power
            reading, _ = resynchronize(solution, trust)
            # A small correction is as good as exact, and each round costs about as much as 2,000 symbols.
            slip, turn = reading.step - solution.reading.step, reading.frequency - solution.reading.frequency
            if max(abs(slip), abs(turn) * reading.per_symbol) * count < _SMALL_CORRECTION:
                break
    return solve(reading, known, np.zeros(len(known)), trust, noise, feedback)


def is_sequence(error_power: float, known: Complexes, alphabet: Alphabet) -> bool:
    """Whether random data would hardly ever come this close to the known symbols."""
    dimensions = (len(known) - 1) * (0.5 if alphabet.is_flat else 1)
    closest_chance = _FALSE_ALARMS ** (1 / max(dimensions, 10))
    return bool(error_power < min(closest_chance, 0.7) * np.mean(np.abs(known) ** 2))


def find_sequence(symbols: Complexes, known: Complexes, alphabet: Alphabet) -> tuple[int, complex, float]:
    """Where `known` starts in a locked receiver's symbols, the turn that they lack, and the error left."""
    correlation = np.correlate(symbols, known, "valid")
    start = int(np.argmax(np.abs(correlation)))
    sector = 2 * np.pi / alphabet.ambiguity
    turn = complex(np.exp(-1j * sector * np.round(np.angle(correlation[start]) / sector)))
    errors = known - turn * symbols[start : start + len(known)]
    trust = trust_in(errors) if len(known) >= _FIRST_STRETCH else np.ones(len(known))
    return start, turn, float(trust @ np.abs(errors) ** 2 / trust.sum())
