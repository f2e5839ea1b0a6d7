"""Constellations at unit power, and the bits that their points carry."""

import numpy as np
from numpy.typing import NDArray

from steadytap.arrays import Complexes
from steadytap.config.choices import POINTS_OF, Constellation
from steadytap.config.receiver import Pairs

# Points along each axis of the square constellations.
GRID_SIDES = {"qpsk": 2, "pi4-dqpsk": 2, "16qam": 4, "64qam": 8, "256qam": 16}
# DVB-S2's rings at code rate 3/4, from the inside: the radius, the turn in steps, and the labels counterclockwise.
_RINGS: dict[str, list[tuple[float, float, list[int]]]] = {
    "8psk": [(1, 0, [1, 0, 4, 6, 2, 3, 7, 5])],
    "16apsk": [(1, 0.5, [12, 14, 15, 13]), (2.85, 0.5, [4, 0, 8, 10, 2, 6, 7, 3, 11, 9, 1, 5])],
    "32apsk": [
        (1, 0.5, [17, 21, 23, 19]),
        (2.84, 0.5, [16, 0, 1, 5, 4, 20, 22, 6, 7, 3, 2, 18]),
        (5.27, 0, [24, 8, 25, 9, 13, 29, 12, 28, 30, 14, 31, 15, 11, 27, 10, 26]),
    ],
}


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
    constellation = POINTS_OF.get(constellation, constellation)
    if constellation == "bpsk":
        return np.array([-1, 1], np.complex128)
    if rings := _RINGS.get(constellation):
        return unit_power(np.concatenate([radius * _ring(len(labels), turn) for radius, turn, labels in rings]))
    levels = np.arange(1 - GRID_SIDES[constellation], GRID_SIDES[constellation], 2)
    return unit_power((levels[:, None] + 1j * levels).ravel())


def gray(numbers: NDArray[np.int64]) -> NDArray[np.int64]:
    return numbers ^ numbers >> 1


def labelled_points(constellation: Constellation | Pairs) -> Complexes:
    """The points in the order of their labels. A label's highest bit is sent first."""
    if not isinstance(constellation, str):
        return unit_power(to_complex(constellation))
    points = points_of(constellation)
    if side := GRID_SIDES.get(POINTS_OF.get(constellation, constellation)):
        return points[(side * gray(np.arange(side))[:, None] + gray(np.arange(side))).ravel().argsort()]
    if rings := _RINGS.get(constellation):
        return points[np.argsort([label for _, _, labels in rings for label in labels])]
    return points
