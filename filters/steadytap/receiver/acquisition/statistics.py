"""The compiled passes over a stretch of symbols that acquisition makes for every burst."""

from math import cos, log, sin, sqrt

from steadytap.arrays import Doubles, Floats, Samples
from steadytap.compiler.jit import inline, kernel
from steadytap.compiler.scalar import power_of
from steadytap.receiver.modem.demapper import OUTLIERS

# Errors are tested against the symbols up to this far away.
_ECHO_LAGS = 4


@inline
def _best_stretch(evidence: Doubles) -> tuple[int, int, float]:
    """The stretch with the largest sum, and by how much that passes the sum of all."""
    start = first = last = 0
    running = best = whole = 0.0
    for i in range(len(evidence)):
        running, whole = running + evidence[i], whole + evidence[i]
        if running <= 0:
            start, running = i + 1, 0.0
        elif running > best:
            first, last, best = start, i + 1, running
    return first, last, best - whole


@kernel
def find_extent(symbols: Samples, noise: float, scratch: Doubles) -> tuple[int, int, float, float]:
    """The stretch in which a signal stands above the noise, and its power and kurtosis there."""
    first, last, level, kurtosis = 0, len(symbols), 1e40, 2.0
    for rounds in range(4):
        second = fourth = 1e-80
        for i in range(first, last):
            power = min(power_of(symbols[i] + 0j), 8 * level)
            second, fourth = second + power, fourth + power * power
        level, kurtosis = second / max(last - first, 1), fourth * (last - first) / second**2
        if 0 < rounds < 3:
            floor = min(max(noise, level / 30), level / 1.2)
            threshold = log(level / floor) / (1 / floor - 1 / level)
            for i in range(len(symbols)):
                scratch[i] = min(power_of(symbols[i] + 0j), 4 * level) - threshold
            first, last, _ = _best_stretch(scratch)
    return first, last, level, kurtosis


@kernel
def find_members(trust: Floats, scratch: Doubles) -> tuple[int, int, float]:
    """The stretch whose symbols belong to the constellation, and the evidence that the others do not."""
    for i in range(len(trust)):
        scratch[i] = log(OUTLIERS / max(1 - trust[i], 1e-4))
    return _best_stretch(scratch)


@inline
def _trends(i: int, count: int) -> tuple[float, float]:
    """A line and a parabola about the middle of the stretch. With a constant, they are orthogonal."""
    time = i - (count - 1) / 2
    return time, (time * time - (count * count - 1) / 12) / 2


@kernel
def turn_back(
    equalized: Samples, gain: float, phase: float, slope: float, curve: float, wander: Doubles, symbols: Samples
) -> None:
    for i in range(len(symbols)):
        line, parabola = _trends(i, len(symbols))
        angle = phase + slope * line + curve * parabola + (wander[i] if len(wander) else 0.0)
        symbols[i] = equalized[i] * complex(gain * cos(angle), -gain * sin(angle))


@kernel
def strip_modulation(
    symbols: Samples, gain: float, weights: Samples, reach: float, harmonic: int, alternates: bool, tone: Samples
) -> tuple[complex, float]:
    """`weight(radius) exp(j harmonic angle)`, with weights for radii up to `reach`. Returns its sum and its energy."""
    summed, energy = 0j, 1e-30
    for i in range(len(symbols)):
        radius = sqrt(power_of(symbols[i] + 0j)) + 1e-30
        direction, value = (
            symbols[i] * (1 / radius),
            weights[int(min(gain * radius / reach, 0.999) * len(weights))] + 0j,
        )
        for _ in range(harmonic):
            value *= direction
        tone[i] = value = -value if alternates and i % 2 else value
        summed, energy = summed + value, energy + power_of(value)
    return summed, energy


@kernel
def sum_errors(symbols: Samples, scale: float, decisions: Samples, trust: Floats, sums: Doubles) -> None:
    """Scale the symbols, and regress their errors.

    `sums` gets: the phase errors along the three trends; the timing errors along two, and their normal equations;
    the evidence for an echo and its power; and the symbols' energy, and their correlation with the next and themselves.
    """
    count = len(symbols)
    lead = lead_line = lead_curve = late = late_line = mass = mass_line = mass_square = 0.0
    energy = error_energy = point_energy = echo = 1e-30
    succession = squares = 0j
    for i in range(count):
        symbols[i] *= scale
        symbol, point, (line, parabola) = symbols[i] + 0j, decisions[i] + 0j, _trends(i, count)
        error, ahead = trust[i] * (point - symbol), trust[i] * (symbol * point.conjugate()).imag
        lead, lead_line, lead_curve = lead + ahead, lead_line + ahead * line, lead_curve + ahead * parabola
        energy, error_energy, point_energy = (
            energy + power_of(symbol),
            error_energy + power_of(error),
            point_energy + power_of(point),
        )
        squares += symbol * symbol
        if 0 < i < count - 1:
            succession += symbol * symbols[i - 1].conjugate()
            change = decisions[i - 1] - decisions[i + 1]
            behind, weight = (error.conjugate() * change).real, trust[i] * power_of(change) / 2
            late, late_line = late + behind, late_line + behind * line
            mass, mass_line, mass_square = mass + weight, mass_line + weight * line, mass_square + weight * line * line
    for lag in range(-_ECHO_LAGS, _ECHO_LAGS + 1):
        seen = 0j
        for i in range(_ECHO_LAGS, count - _ECHO_LAGS if lag else 0):
            seen += trust[i] * (decisions[i] - symbols[i]) * decisions[i + lag].conjugate()
        echo += power_of(seen)
    sums[0], sums[1], sums[2], sums[3], sums[4] = lead, lead_line, lead_curve, late, late_line
    sums[5], sums[6], sums[7] = mass, mass_line, mass_square
    sums[8], sums[9] = echo * count / (error_energy * point_energy), echo / count**2
    sums[10], sums[11], sums[12] = energy / count, abs(succession) / count, abs(squares) / count
