"""Acquiring OQPSK, GMSK and NRZ: from the band's edges to a fit, the extent of its signal, and the tests of it."""

from math import pi

import numpy as np

from steadytap.compiler.simd import LANES
from steadytap.receiver.acquisition.binary.edges import find_edges
from steadytap.receiver.acquisition.binary.levels import (
    stretches,
)
from steadytap.receiver.acquisition.binary.mimics import rail_objection
from steadytap.receiver.acquisition.binary.rail_fit import RailFit, equalized
from steadytap.receiver.acquisition.blind import SHORTEST, Attempt, surplus_of
from steadytap.receiver.acquisition.reading import Signal
from steadytap.receiver.demodulators.rails import Rails

_BLOCK = 32
# The mean size of Gaussian noise, squared, over its power. Two levels without noise give 1.
_GAUSSIAN = 2 / pi


def _learnt(fit: RailFit) -> RailFit:
    fit.settle(5)
    return equalized(fit)


def _open_parts(fit: RailFit) -> list[tuple[int, int]]:
    """Where the eye is open, whatever the power is."""
    levels = fit.levels()
    blocks = levels[: len(levels) // _BLOCK * _BLOCK].reshape(-1, _BLOCK)
    blocks = np.abs(blocks - fit.form.audio * blocks.mean(axis=1, keepdims=True))
    openness = (
        blocks.mean(axis=1) ** 2 / (np.square(blocks).mean(axis=1) + 1e-9 * np.square(blocks).max() + 1e-60) - _GAUSSIAN
    )
    best = float(np.sort(openness)[-max(len(blocks) // 8, 2) :].mean()) - 0.06
    # One block of noise scatters by 0.055.
    found = stretches((openness - best / 2) * best / 0.055**2) if best > 0.1 else []
    size = _BLOCK // fit.form.rails
    return [(first * size, last * size) for first, last in found] or [(0, fit.count)]


def _whole_signal(fit: RailFit, earliest: float, end: float) -> RailFit | None:
    """Move the fit's ends to those of its signal, between two positions. It reaches back a little at a time."""
    for _ in range(4):
        back = max(min(int((fit.reading.position - earliest) / fit.reading.symbol), fit.count), 0)
        wide = fit.part(
            -back,
            max(min(int((end - fit.reading.position) / fit.reading.symbol), 2 * fit.count), fit.count) + LANES - 1,
        )
        wide.judge()
        membership = wide.judged.membership.reshape(wide.count, -1).sum(axis=1)
        if fit.form.audio:
            # A level that stands still is DC.
            is_still = np.abs(np.convolve(np.sign(wide.judged.levels), np.ones(_BLOCK + 1), "same")) > _BLOCK - 3
            membership[is_still] = -0.1
        found = stretches(membership, 8)
        first, last = max(found, key=lambda ends: min(ends[1], back + fit.count) - max(ends[0], back), default=(0, 0))
        if last - first < SHORTEST:
            return None
        moved, before, fit = abs(first - back) + max(back + fit.count - last, 0), fit, wide.part(first, last)
        if moved < 2 * LANES and fit.count < 1.5 * before.count:
            fit.decide()
            break
        fit = _learnt(fit)
    return fit


def acquire_rails(rails: Rails, signal: Signal, start: int, count: int, middle: float, earliest: float) -> Attempt:
    """Try to make sense of `count` symbols from the position `start`. The signal may go back to `earliest`."""
    start, count = start + 2 * (count % 16), count // 16 * 16
    reading, drift, occupied = find_edges(signal, start, count, middle)
    if not reading:
        return Attempt(peaked=occupied)
    whole = RailFit(reading.later(0.5 * (rails.form.rails - 1)), int(count / reading.step) // LANES * LANES, rails)
    whole.curve, whole.phase, note = 2 * pi * drift, pi * drift * count**2 / 12, None
    for first, last in _open_parts(whole):
        if last - first < SHORTEST:
            continue
        part = whole.part(first, last)
        part.begin()
        part = _learnt(part)
        fit = _whole_signal(part, min(earliest, start), start + 2 * count) if surplus_of(part) > 0 else part
        if fit and not (note := rail_objection(fit)):
            return Attempt(reading, count, fit)
    return Attempt(reading, count, note=note)
