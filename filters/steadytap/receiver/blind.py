"""Blind acquisition: clock, coarse frequency, constant-modulus equalizer, carrier, then decisions."""

from typing import NamedTuple

import numpy as np

from steadytap.analysis.spectra import Line, power_spectrum, strongest_line
from steadytap.arrays import Complexes
from steadytap.receiver.alphabet import Alphabet
from steadytap.receiver.fitting import Reading, Solution, resynchronize, solve, trust_in
from steadytap.receiver.kernels.lock import LEAST_SCORE

# The clock is searched this far from its present rate.
_CLOCK_REACH = 0.012
# In variances: a line at the symbol rate, or a kurtosis below that of noise, that is worth following up.
_SIGNIFICANT = 9.0
# Beyond this offset, in cycles a symbol, the low-pass filter cuts into the signal.
_PASSBAND_REACH = 0.2
_CENTRE_DOUBT = 0.015
_MOST_ROUNDS = 12
# The share of the power in one spectral line at which there is no data to speak of.
_BARE_CARRIER = 0.25


class Attempt(NamedTuple):
    signal_seen: bool
    solution: Solution | None = None
    far_offset: float = 0.0  # cycles a symbol by which the mixer must move before the next attempt


def find_centre(reading: Reading, count: int) -> float:
    """The middle of the occupied band, in cycles a symbol."""
    first = max(int(reading.position), 0)
    real, imag = reading.stages.history[:, first : first + 2 * count].astype(np.float64)
    spectrum = power_spectrum(real + 1j * imag, 32)
    # Flattening all that is above the noise leaves the band's edges to decide, and echoes hardly move those.
    occupied = spectrum / (spectrum + min(2 * np.sort(spectrum)[4], spectrum.mean() / 2) + 1e-300)
    centre = float(np.angle(occupied @ np.exp(2j * np.pi * np.arange(32) / 32)) / np.pi)
    # Symbols cannot tell offsets a whole step of the constellation apart. In doubt, believe the given frequency.
    return centre - float(np.clip(centre, -_CENTRE_DOUBT, _CENTRE_DOUBT))


def find_clock(reading: Reading, count: int) -> tuple[Reading, bool]:
    """Oerder and Meyr: the signal's power has a line at the symbol rate, whose phase is the timing."""
    power = np.minimum(np.abs(reading.samples(4 * count, density=2)) ** 2, 8).astype(np.float64)
    group = 8
    tone = power[: count // group * group * 4].reshape(-1, 4 * group) @ np.resize([1, -1j, -1, 1j], 4 * group)
    line, steady = strongest_line(tone, _CLOCK_REACH * group), Line(0.0, complex(tone.mean()))
    variance = (np.mean(np.abs(tone) ** 2) - abs(line.value) ** 2) / len(tone) + 1e-30
    significant = abs(line.value) ** 2 > _SIGNIFICANT * variance
    if not significant or abs(line.value) ** 2 - abs(steady.value) ** 2 < 2 * variance:
        line = steady
    excess = line.frequency / group
    first_peak = excess * group / 2 - np.angle(line.value) / (2 * np.pi)
    return reading.later(float(first_peak)).stretched(1 / (1 + excess)), bool(significant)


def _constant_modulus(reading: Reading, count: int, alphabet: Alphabet) -> Complexes:
    """The output of the equalizer with the least kurtosis, by Shalvi and Weinstein's iteration."""
    columns = reading.columns(max(2, round(count**0.5 / 5)))
    matrix = reading.regressors(count)[:, columns].astype(np.complex128)
    adjoint = matrix.conj().T
    inverse = np.linalg.inv(adjoint @ matrix + 1e-3 * count * np.eye(matrix.shape[1]))
    symbols = matrix[:, reading.main_tap - columns.start]
    for _ in range(_MOST_ROUNDS):
        power = np.abs(symbols) ** 2
        kept = symbols * (power < 1 + 2 * alphabet.peak**2)
        cumulant = kept * (2 * np.mean(np.abs(kept) ** 2) - power) + np.mean(kept**2) * kept.conj()
        before, symbols = symbols, matrix @ (inverse @ (adjoint @ cumulant))
        symbols /= np.sqrt(np.mean(np.abs(symbols) ** 2)) + 1e-30
        if abs(np.vdot(before, symbols)) > (1 - 2e-5) * count:
            break
    return symbols


def find_carrier(symbols: Complexes, alphabet: Alphabet) -> tuple[float, float, Complexes]:
    """The best lock score, the offset in cycles a symbol that gives it, and the symbols without that offset."""
    harmonic, time = alphabet.harmonic, np.arange(len(symbols))
    line = strongest_line(alphabet.carrier_tone(symbols))
    # Where the harmonic is above the constellation's symmetry, only decisions can tell its roots apart.
    roots = range(harmonic // alphabet.symmetry)
    candidates = []
    for frequency_root in roots:
        period = 1 / alphabet.symmetry
        offset = ((line.frequency + frequency_root) / harmonic + period / 2) % period - period / 2
        steadied = symbols * np.exp(-2j * np.pi * offset * time)
        for phase_root in roots:
            turned = steadied * np.exp(-1j * (np.angle(line.value) + 2 * np.pi * phase_root) / harmonic)
            decisions, score = alphabet.decide(turned)
            candidates.append((float(np.linalg.norm(turned - decisions)), score, offset, turned))
    return min(candidates, key=lambda candidate: candidate[0])[1:]


def _follow_decisions(reading: Reading, symbols: Complexes, alphabet: Alphabet) -> tuple[Solution, float]:
    count = len(symbols)
    references, wander = alphabet.decide(symbols)[0].astype(np.complex128), np.zeros(count)
    trust, noise, last_score = trust_in(references - symbols), 0.1, 0.0
    for rounds in range(_MOST_ROUNDS * 2):
        solution = solve(reading, references, wander, trust, noise)
        decisions, score = alphabet.decide(solution.symbols)
        if rounds >= 2 and score < last_score + 0.003:
            break
        trust, noise, last_score = trust_in(solution.errors), solution.error_power, score
        reading, wander = resynchronize(solution, trust)
        references = decisions.astype(np.complex128)
    if reading.stages.plan.feedback:
        solution = solve(solution.reading, solution.references, solution.wander, trust, noise, feedback=True)
    return solution, score


def acquire(reading: Reading, count: int, alphabet: Alphabet) -> Attempt:
    """Try to make sense of the `count` symbols that `reading` starts at."""
    clocked = False
    if reading.per_symbol > 1:
        centre = find_centre(reading, count)
        reading, clocked = find_clock(reading._replace(frequency=centre / 2).levelled(count), count)
        if clocked and abs(centre) > _PASSBAND_REACH:
            return Attempt(True, far_offset=centre)
    else:
        reading = reading._replace(frequency=0.0)
    reading = reading.levelled(count)
    plain = reading.samples(count * reading.per_symbol)[:: reading.per_symbol].astype(np.complex128)
    power = np.minimum(np.abs(plain) ** 2, 8)
    shortfall = 2 - np.mean(power**2) / (np.mean(power) ** 2 + 1e-30)
    if not power.any() or not (clocked or (shortfall > 0 and shortfall**2 * count / 4 > _SIGNIFICANT)):
        return Attempt(False)
    if abs(strongest_line(plain).value) ** 2 > _BARE_CARRIER:
        return Attempt(True)
    score, offset, symbols = find_carrier(plain, alphabet)
    # Spinning BPSK has the same modulus as two of its symbols at right angles, so it is steadied first.
    steadied = offset if alphabet.is_flat else 0.0
    equalized = find_carrier(_constant_modulus(reading.offset(steadied), count, alphabet), alphabet)
    if equalized[0] > score:
        score, offset, symbols = equalized[0], steadied + equalized[1], equalized[2]
    solution, score = _follow_decisions(reading.offset(offset), symbols, alphabet)
    if alphabet.harmonic > alphabet.symmetry:
        # The roots differ in a few points only, which the rough equalizer may have blurred.
        _, offset, symbols = find_carrier(solution.symbols, alphabet)
        if abs(offset) > 0.5 / alphabet.harmonic:
            solution, score = _follow_decisions(solution.reading.offset(offset), symbols, alphabet)
    # A fit to its own decisions flatters itself, the more so the shorter the stretch.
    return Attempt(True, solution if score > LEAST_SCORE + 24 / count else None)
