"""Hard decisions, and how well symbols fit their constellation."""

from math import sqrt

import numpy as np

from steadytap.arrays import Floats, Samples
from steadytap.compiler.jit import inline, kernel, routine
from steadytap.compiler.scalar import clamp, lesser, power_of
from steadytap.compiler.simd import c64, f32
from steadytap.receiver.kernels.state import Slicer

EIGHTH_TURN = complex(sqrt(0.5), sqrt(0.5))
_CLEARLY = 0.75


@inline
def _nearest_level(value: float, spacing: float, last: float) -> float:
    return clamp((np.floor(value * (f32(1) / spacing)) + f32(0.5)) * spacing, -last, last)


@inline
def nearest(slicer: Slicer, symbol: complex, odd: bool) -> complex:
    """The nearest point. For pi/4-DQPSK, `odd` symbols lie on the turned points."""
    grid = slicer.grid
    turned = grid.alternates and odd
    if turned:
        symbol = symbol * c64(EIGHTH_TURN).conjugate()
    if grid.spacing > 0:
        real = _nearest_level(symbol.real, grid.spacing, grid.last_real)
        point = c64(complex(real, _nearest_level(symbol.imag, grid.spacing, grid.last_imag)))
    else:
        best, least = 0, power_of(symbol - slicer.points[0])
        for i in range(1, len(slicer.points)):
            distance = power_of(symbol - slicer.points[i])
            best, least = i if distance < least else best, lesser(distance, least)
        point = slicer.points[best]
    return point * c64(EIGHTH_TURN) if turned else point


@inline
def score(slicer: Slicer, symbol: complex, decision: complex, odd: bool) -> float:
    """How much better a symbol fits the constellation than the same symbol turned off it.

    The mean is about 0.6 to 1 for clean symbols. It is zero for anything without a preferred phase: noise, or a
    constellation that spins. A small decision error alone would not tell those from a lock.
    """
    grid = slicer.grid
    decoy = symbol * c64(complex(grid.decoy_real, grid.decoy_imag))
    decoy_miss = lesser(power_of(decoy - nearest(slicer, decoy, odd)) * grid.closeness, f32(1))
    return decoy_miss - lesser(power_of(symbol - decision) * grid.closeness, f32(1))


@routine
def better_turn(slicer: Slicer, records: Floats) -> complex:
    """A turn under which these outputs fit clearly better, else 1.

    Turned by 30 degrees, 16APSK's outer ring still fits, and a carrier loop would stay there.
    """
    decoy = c64(complex(slicer.grid.decoy_real, slicer.grid.decoy_imag))
    turn = best = c64(1)
    least = f32(0)
    for root in range(slicer.grid.near_symmetries + 1):
        misses = f32(0)
        for i in range(len(records)):
            symbol = c64(complex(records[i, 0], records[i, 1])) * turn
            misses += power_of(symbol - nearest(slicer, symbol, False))
        if root == 0 or misses < least:
            best, least = turn, misses * f32(_CLEARLY if root == 0 else 1)
        turn *= decoy * decoy
    return best


@kernel
def decide_all(slicer: Slicer, symbols: Samples, decisions: Samples) -> float:
    """Slice symbols of which the first is even. Returns their mean score."""
    summed = 0.0
    for i in range(len(symbols)):
        decisions[i] = nearest(slicer, symbols[i], i % 2 == 1)
        summed += score(slicer, symbols[i], decisions[i], i % 2 == 1)
    return summed / len(symbols)
