"""The search for the known sequence, ahead of the symbols.

The phase change from symbol to symbol does not depend on gain, and a carrier offset only turns it, so it is
correlated at every position. The few positions that pass are then correlated coherently, over frequency. The
same four sums give the correlation with the sequence's mirror image, which an inverted spectrum delivers.
"""

from math import atan2, floor, pi, sqrt

import numpy as np

from steadytap.arrays import Floats, Samples
from steadytap.compiler.bundle import Bundle
from steadytap.compiler.jit import inline, routine
from steadytap.compiler.record import Record, new
from steadytap.compiler.scalar import power_of
from steadytap.compiler.simd import LANES, c64, f32, fma, load, splat, store
from steadytap.receiver.baseband import Baseband, Cycles, Position, backwards, read_matched

# Symbols of start positions in one scan.
SCAN = 64
# The most training symbols that are correlated.
LONGEST_TEMPLATE = 128
# In variances of the first correlation on noise.
_WORTH_A_LOOK = 7.0
_GROUP = 4
_FREQUENCY_REACH = 0.08
_FALSE_ALARMS = 1e-10
_LEAST_MATCH = 0.25


class Search(Record):
    scanned: Position
    centre: Cycles  # of the matched filter, for each sample
    found: bool
    position: Position
    frequency: Cycles  # a symbol, from the centre
    mirrored: bool


class Correlator(Bundle):
    baseband: Baseband
    search: Search
    known: Samples  # the first symbols of the sequence
    template: Samples  # each times the conjugate of the one before, at unit energy
    searched: Samples
    changes: Floats
    scores: Floats  # for the sequence, for its mirror image, and room for the second correlation


def new_correlator(baseband: Baseband, training: Samples) -> Correlator:
    known, per_symbol = training[:LONGEST_TEMPLATE], baseband.shape.per_symbol
    changes = known[1:] * known[:-1].conj()
    searched = (SCAN + len(known)) * per_symbol
    return Correlator(
        baseband=baseband,
        search=new(Search),
        known=known,
        template=changes / np.float32(np.linalg.norm(changes) + 1e-30),
        searched=np.zeros(searched, np.complex64),
        changes=np.zeros((2, searched + LANES), np.float32),
        scores=np.zeros((6, SCAN * per_symbol), np.float32),
    )


@inline
def _correlate_changes(correlator: Correlator, starts: int) -> None:
    searched, changes, template = correlator.searched, correlator.changes, correlator.template
    per_symbol = correlator.baseband.shape.per_symbol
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
        store(correlator.scores, 0, start, real + real_cross)
        store(correlator.scores, 1, start, imag - imag_cross)
        store(correlator.scores, 2, start, real - real_cross)
        store(correlator.scores, 3, start, imag + imag_cross)


@inline
def _match(correlator: Correlator, start: int, around: float, mirrored: bool) -> tuple[float, float]:
    """The share of the energy from `start` on that the sequence explains, and at what frequency."""
    length, groups = len(correlator.known), correlator.scores[4:]
    groups[:] = 0
    turn, phasor, energy, known_energy = backwards(around), 1 + 0j, 1e-60, 1e-60
    for k in range(length):
        seen = correlator.searched[start + k * correlator.baseband.shape.per_symbol] + 0j
        # With magnitudes compressed, an impulse that got through cannot hide a match.
        seen *= 1 / (sqrt(sqrt(power_of(seen))) + 1e-20)
        product = seen * (correlator.known[k] if mirrored else correlator.known[k].conjugate()) * phasor
        groups[0, k // _GROUP] += product.real
        groups[1, k // _GROUP] += product.imag
        energy, known_energy = energy + power_of(seen), known_energy + power_of(correlator.known[k])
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
def _scan(correlator: Correlator, starts: int) -> tuple[float, float]:
    """Among the next `starts` positions: the best match, and the first that is good enough (else -1)."""
    search, scores = correlator.search, correlator.scores
    read_matched(correlator.baseband, search.scanned, 1.0, search.centre, 0.0, 1.0, correlator.searched)
    _correlate_changes(correlator, starts)
    best = max(1 - _FALSE_ALARMS ** (1 / len(correlator.template)), _LEAST_MATCH)
    earliest = best_start = -1.0
    for start in range(starts):
        for row in (0, 2):
            correlation = c64(complex(scores[row, start], scores[row + 1, start]))
            if power_of(correlation) > _WORTH_A_LOOK:
                around = atan2(correlation.imag, correlation.real) / (2 * pi)
                match, frequency = _match(correlator, start, around, row > 0)
                # A sequence that is its own mirror image is taken as it was given.
                if match > best * (1.01 if row and best_start == start else 1):
                    best, best_start, search.frequency, search.mirrored = match, float(start), frequency, row > 0
                    earliest = earliest if earliest >= 0 else best_start
    return best_start, earliest


@inline
def search_ahead(correlator: Correlator, needed: float) -> None:
    """Scan until the sequence is found, or is known not to start before the position `needed`."""
    search, per_symbol = correlator.search, correlator.baseband.shape.per_symbol
    search.scanned = floor(max(search.scanned, needed - 2 * SCAN * per_symbol))
    while not search.found and search.scanned < needed:
        _, earliest = _scan(correlator, SCAN * per_symbol)
        if earliest < 0:
            search.scanned += SCAN * per_symbol
            continue
        # A sequence that repeats within itself also matches early, so the best of what follows counts.
        search.scanned += earliest
        start, _ = _scan(correlator, min(SCAN, len(correlator.known) - 2) * per_symbol)
        search.found, search.position = True, search.scanned + max(start, 0.0)
