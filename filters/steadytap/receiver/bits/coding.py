"""How a modulation carries its bits, and the readings of its symbols that only a sync word can tell apart."""

from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from steadytap.arrays import Complexes, Doubles
from steadytap.config.choices import Constellation
from steadytap.config.receiver import Pairs
from steadytap.receiver.modem.constellations import GRID_SIDES, gray, labelled_points


class Reading(NamedTuple):
    """What is done to the demodulator's symbols, in this order."""

    late: bool = False  # each Q is paired with the I after it, and they change places
    mirrored: bool = False
    turn_cycles: float = 0.0
    inverted: bool = False  # the bits, after differential decoding

    def matrix(self) -> Doubles:
        """From I and Q of a symbol and of the next one, to I and Q."""
        cos, sin = np.cos(2 * np.pi * self.turn_cycles), np.sin(2 * np.pi * self.turn_cycles)
        turn = np.array([[cos, -sin], [sin, cos]]).round(12)
        matrix: Doubles = turn @ np.diag([1, -1 if self.mirrored else 1]) @ np.eye(2, 4, int(self.late))
        return matrix


class Coding(NamedTuple):
    """A symbol is one part, or two rails with the same real points. The first bit of a label is its highest."""

    points: Complexes  # of one part
    labels: NDArray[np.int64]  # [point before, point]; one row, unless the coding is differential
    rails: bool
    decisions: Complexes  # for each label of a whole symbol
    turns: int  # that a blind receiver cannot tell apart
    alternates: bool = False  # the even and the odd points take turns
    offset: bool = False  # the rails are half a symbol apart

    @property
    def differential(self) -> bool:
        return len(self.labels) > 1

    def readings(self) -> list[Reading]:
        """All that may be right. The first changes nothing."""
        lates, inversions = range(1 + self.offset), range(1 + (self.differential and len(self.points) == 2))
        return [
            Reading(bool(late), bool(mirrored), turn / self.turns, bool(inverted))
            for inverted, late, mirrored, turn in product(inversions, lates, range(2), range(self.turns))
        ]


def _steps(count: int, stride: int = 1) -> NDArray[np.int64]:
    """Gray labels of the steps between points that lie in order round a circle."""
    return gray((np.arange(count) - np.arange(count)[:, None]) % count // stride)


def _on_rails(points: Complexes, differential: bool) -> Coding:
    levels = np.unique(points.real.round(9)).astype(np.complex128)
    return Coding(levels, _steps(2) if differential else gray(np.arange(len(levels)))[None], True, points, 4)


def linear_coding(constellation: Constellation | Pairs, differential: bool, turns: int) -> Coding:
    points = labelled_points(constellation)
    if constellation == "pi4-dqpsk":
        ring = np.exp(0.25j * np.pi * np.arange(1, 9))
        labels = np.abs(ring[::2, None] - points).argmin(axis=1).repeat(2)[None]
        return Coding(ring, _steps(8, 2) if differential else labels, False, points, turns, alternates=True)
    if differential:
        return Coding(points[np.angle(points).argsort()], _steps(len(points)), False, points, turns)
    if constellation in GRID_SIDES:
        return _on_rails(points, False)
    return Coding(points, np.arange(len(points))[None], False, points, turns)


def offset_coding(differential: bool) -> Coding:
    """OQPSK, where a symbol is one rail and the other half a symbol later. Each rail is differential by itself."""
    return _on_rails(labelled_points("qpsk"), differential)._replace(offset=True)
