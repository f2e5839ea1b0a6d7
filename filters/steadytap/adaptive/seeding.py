"""What a filter takes from an identified model besides its weights, and how it finds its place in a new stream."""

from typing import NamedTuple

import numpy as np

from steadytap.arrays import Complexes, Samples

#: A seeded filter compares this many predictions with their references before it learns.
LISTENING = 256
#: A response is moved between samples by a pulse that reaches this many taps each way.
SHIFT_REACH = 8
_FARTHEST, _FRACTIONS = 40, 128


class Seed(NamedTuple):
    #: Cycles a sample.
    carrier_offset: float = 0.0
    clock_offset_ppm: float = 0.0
    #: The constant in `d`. The filter needs `dc`, and the weights of its constant feature should be zero.
    dc: complex = 0j
    #: Where an automatic delay starts.
    delay: int | None = None
    #: The weights give the conjugate of `d`.
    mirrored: bool = False
    #: The largest magnitudes of `x` and of the prediction, or zero for any.
    limits: tuple[float, float] = (0.0, 0.0)


def _pulse(fraction: float) -> Complexes:
    times = np.arange(-SHIFT_REACH, SHIFT_REACH + 1) - fraction
    return np.asarray(np.sinc(times) * np.cos(np.pi * times / (2 * SHIFT_REACH + 2)) ** 2, np.complex128)


def shifted(values: Complexes, fraction: float) -> Complexes:
    """Each column, delayed by up to half a sample."""
    inner = slice(SHIFT_REACH, -SHIFT_REACH)
    return np.apply_along_axis(lambda column: np.convolve(column, _pulse(fraction))[inner], 0, values)


def find_place(predictions: Samples, references: Samples, *, any_delay: bool) -> tuple[float, complex]:
    """The delay and the turn that make the predictions most like the references. None of either, without a match."""
    y, d = predictions.astype(np.complex128), references.astype(np.complex128)
    edge = _FARTHEST + SHIFT_REACH if any_delay else 0
    inner = slice(edge, len(y) - edge)
    # An impulse has no more say than a peak of the signal.
    heard = (d / np.maximum(np.abs(d) / (4 * np.quantile(np.abs(d), 0.8) + 1e-30), 1))[inner]

    def match(delay: float) -> complex:
        whole = round(delay)
        expected = np.roll(shifted(y, delay - whole) if delay != whole else y, whole)[inner]
        return complex(np.vdot(expected, heard) / (np.linalg.norm(expected) * np.linalg.norm(heard) + 1e-300))

    delay = 0.0
    if any_delay:
        delay = max(range(-_FARTHEST, _FARTHEST + 1), key=lambda lag: abs(match(lag)))
        for step in (1 / 8, 1 / _FRACTIONS):
            delay = max((delay + step * k for k in range(-8, 9)), key=lambda lag: abs(match(lag)))
    found = match(delay)
    return (delay, found / abs(found)) if abs(found) > 0.5 else (0.0, 1)
