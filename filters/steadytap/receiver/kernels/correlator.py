"""The search for the known sequence, ahead of the symbols.

The phase change from symbol to symbol does not depend on gain, and a carrier offset only turns it, so it is
correlated at every position. The few positions that pass are then correlated coherently, over frequency.
"""

from math import atan2, floor, pi, sqrt

from steadytap.compiler.jit import inline, routine
from steadytap.compiler.scalar import power_of
from steadytap.compiler.simd import LANES, c64, f32, fma, load, splat, store
from steadytap.receiver.kernels.mixer import backwards
from steadytap.receiver.kernels.resampler import read_matched
from steadytap.receiver.kernels.state import Stages

# Symbols of start positions in one scan.
SCAN = 64
# The most training symbols that are correlated.
LONGEST_TEMPLATE = 128
# In variances of the first correlation on noise.
_WORTH_A_LOOK = 6.0
_GROUP = 4
_FREQUENCY_REACH = 0.08
_FALSE_ALARMS = 1e-10
_LEAST_MATCH = 0.25


@inline
def _correlate_changes(stages: Stages, starts: int) -> None:
    searched, changes, template, per_symbol = (
        stages.searched,
        stages.changes,
        stages.template,
        stages.plan.inputs,
    )
    later = searched[per_symbol:]
    for i in range(len(later)):
        change = later[i] * searched[i].conjugate()
        shrink = f32(1) / (abs(change.real) + abs(change.imag) + f32(1e-37))
        real, imag = change.real * shrink, change.imag * shrink
        shrink = f32(1) / sqrt(real * real + imag * imag + f32(1e-12))
        changes[0, i], changes[1, i] = real * shrink, imag * shrink
    for start in range(0, starts, LANES):
        real = real_cross = imag = imag_cross = splat(f32(0))
        for k in range(len(template)):
            known_real, known_imag = splat(template[k].real), splat(template[k].imag)
            seen_real, seen_imag = (
                load(changes, 0, start + k * per_symbol),
                load(changes, 1, start + k * per_symbol),
            )
            real, real_cross = fma(seen_real, known_real, real), fma(seen_imag, known_imag, real_cross)
            imag, imag_cross = fma(seen_imag, known_real, imag), fma(seen_real, known_imag, imag_cross)
        store(stages.scores, 0, start, real + real_cross)
        store(stages.scores, 1, start, imag - imag_cross)


@inline
def _match(stages: Stages, start: int, around: float) -> tuple[float, float]:
    """The share of the energy from `start` on that the sequence explains, and at what frequency."""
    length, groups = len(stages.template) + 1, stages.scores[2:]
    groups[:] = 0
    turn, phasor, energy, known_energy = backwards(around), 1 + 0j, 1e-60, 1e-60
    for k in range(length):
        seen = stages.searched[start + k * stages.plan.inputs] + 0j
        # With magnitudes compressed, an impulse that got through cannot hide a match.
        seen *= 1 / (sqrt(sqrt(power_of(seen))) + 1e-20)
        product = seen * stages.training[k].conjugate() * phasor
        groups[0, k // _GROUP] += product.real
        groups[1, k // _GROUP] += product.imag
        energy, known_energy = energy + power_of(seen), known_energy + power_of(stages.training[k])
        phasor *= turn
    best, best_offset, reach = 0.0, 0.0, int(_FREQUENCY_REACH * 4 * length)
    turn, next_turn = backwards(-reach * _GROUP / (4 * length)), backwards(_GROUP / (4 * length))
    for offset in range(-reach, reach + 1):
        summed = 0j
        for group in range((length - 1) // _GROUP, -1, -1):
            summed = summed * turn + complex(groups[0, group], groups[1, group])
        if power_of(summed) > best:
            best, best_offset = power_of(summed), offset / (4 * length)
        turn *= next_turn
    return best / (energy * known_energy), around + best_offset


@routine
def _scan(stages: Stages, first: float, starts: int) -> tuple[float, float, float]:
    """The best match among `starts` positions from `first`, and the first that is good enough (else -1)."""
    read_matched(stages, first, 1.0, 0.0, 0.0, 1.0, stages.searched)
    _correlate_changes(stages, starts)
    needed = max(1 - _FALSE_ALARMS ** (1 / len(stages.template)), _LEAST_MATCH)
    best, earliest, best_start = needed, -1.0, -1.0
    for start in range(starts):
        correlation = c64(complex(stages.scores[0, start], stages.scores[1, start]))
        if power_of(correlation) > _WORTH_A_LOOK:
            match, frequency = _match(stages, start, atan2(correlation.imag, correlation.real) / (2 * pi))
            if match > best:
                best, best_start, stages.correlator.frequency = match, float(start), frequency
                earliest = earliest if earliest >= 0 else best_start
    return best, best_start, earliest


@inline
def search_ahead(stages: Stages, needed: float) -> None:
    """Scan until the sequence is found, or is known not to start before the position `needed`."""
    correlator, per_symbol = stages.correlator, stages.plan.inputs
    correlator.scanned = floor(max(correlator.scanned, needed - 2 * SCAN * per_symbol))
    while not correlator.found and correlator.scanned < needed:
        _, _, earliest = _scan(stages, correlator.scanned, SCAN * per_symbol)
        if earliest < 0:
            correlator.scanned += SCAN * per_symbol
            continue
        # A sequence that repeats within itself also matches early, so the best of what follows counts.
        correlator.scanned += earliest
        _, start, _ = _scan(stages, correlator.scanned, min(SCAN, len(stages.training) - 2) * per_symbol)
        correlator.found, correlator.position = True, correlator.scanned + max(start, 0.0)
