"""Constellations, at unit power."""

import numpy as np

from steadytap.arrays import Complexes
from steadytap.config.choices import Constellation
from steadytap.config.receiver import Pairs

# Points along each axis of the square constellations.
GRID_SIDES = {"qpsk": 2, "pi4-dqpsk": 2, "16qam": 4, "64qam": 8, "256qam": 16}
# The DVB-S2 ratio of the rings at code rate 3/4.
_APSK_RING_RATIO = 2.85


def to_complex(pairs: Pairs) -> Complexes:
    return np.array(pairs, np.float64).view(np.complex128).ravel()


def unit_power(points: Complexes) -> Complexes:
    return points / float(np.sqrt(np.mean(np.abs(points) ** 2)))


def _ring(count: int, turn: float = 0.0) -> Complexes:
    return np.exp(2j * np.pi * (np.arange(count) + turn) / count)


def points_of(constellation: Constellation | Pairs) -> Complexes:
    """The points that one symbol may take. `pi4-dqpsk` turns these by 45 degrees at every other symbol."""
    if not isinstance(constellation, str):
        return unit_power(np.unique(to_complex(constellation)))
    if constellation == "bpsk":
        return np.array([-1, 1], np.complex128)
    if constellation == "8psk":
        return _ring(8)
    if constellation == "16apsk":
        return unit_power(np.concatenate([_ring(4, 0.5), _APSK_RING_RATIO * _ring(12, 0.5)]))
    levels = np.arange(1 - GRID_SIDES[constellation], GRID_SIDES[constellation], 2)
    return unit_power((levels[:, None] + 1j * levels).ravel())
