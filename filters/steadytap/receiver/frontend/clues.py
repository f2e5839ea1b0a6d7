"""Clues to impulses that the baseband has lost: what the blanker took out, and the power outside the signal's band.

A burst can look like symbols within the band, and a blanked impulse like a quiet moment. The clues let the weighting
of samples see both. They are gathered only while it asks for them.
"""

from math import ceil

import numpy as np

from steadytap.arrays import Floats
from steadytap.compiler.bundle import Bundle
from steadytap.compiler.jit import inline, routine
from steadytap.compiler.pairs import dot, splat_pair, times
from steadytap.compiler.record import Record, new
from steadytap.compiler.scalar import clamp
from steadytap.compiler.simd import f32, if_below, load, next_vector, splat, store
from steadytap.receiver.baseband import Position, Power
from steadytap.receiver.frontend.blanker import centred

# A clue is in units of the noise's power. This is that of a blanked sample.
BLANKED = 6.0
# Power outside the band counts from this many times its mean, by this share, and up to this much. So a neighbour
# that comes and goes can do little harm.
LOUD, SHARE, MOST = 1.5, 0.6, 5.0
# More than the front end is ever ahead of a demodulator.
_KEPT = 2048
_PARTS = 4


class Gathering(Record):
    wanted: bool
    # The baseband's samples that have clues.
    since: Position
    until: Position
    level: Power  # outside the band, without impulses


class Clues(Bundle):
    gathering: Gathering
    values: Floats  # a ring, by position
    outside: Floats


def new_clues() -> Clues:
    return Clues(gathering=new(Gathering), values=np.zeros(_KEPT, np.float32), outside=np.zeros(128, np.float32))


@inline
def clue_at(clues: Clues, position: float) -> float:
    known = max(clues.gathering.since, clues.gathering.until - _KEPT) <= position + 0.5 < clues.gathering.until
    return clamp(clues.values[int(position + 0.5) & (_KEPT - 1)], f32(0), f32(BLANKED + MOST)) if known else f32(0)


@inline
def _high_pass(samples: Floats, first: int, powers: Floats, centre: complex, onward: complex) -> None:
    """Replace `powers` by those of each sample less its neighbours' mean. Negative ones mark blanking, and stay."""
    k = 0
    while k < powers.shape[1]:
        sample, marks = centred(samples, first + k, centre), load(powers, 0, k)
        before = times(centred(samples, first + k - 1, centre), splat_pair(onward))
        after = times(centred(samples, first + k + 1, centre), splat_pair(onward.conjugate()))
        rest = sample[0] - before[0] - after[0], sample[1] - before[1] - after[1]
        store(powers, 0, k, if_below(marks, splat(f32(0)), marks, dot(rest, rest)))
        k = next_vector(k)


@routine
def gather_clues(
    clues: Clues, samples: Floats, first: int, powers: Floats, about: tuple[complex, complex], at: tuple[float, float]
) -> None:
    """From the block at `first`, once it is blanked.

    `about` is the samples' centre and a neighbour's share, as the blanker has them. `at` is the position of the block's
    first sample, and the input samples for each of the baseband.
    """
    gathering, outside, size, (position, ratio) = clues.gathering, clues.outside, powers.shape[1], at
    _high_pass(samples, first, powers, about[0], about[1])
    start = ceil(position)
    count = min(ceil(position + size / ratio) - start, len(outside))
    for n in range(count):
        low = min(max(int((start + n - position - 0.5) * ratio + 1), 0), size - 1)
        high = min(max(int((start + n - position + 0.5) * ratio + 1), low + 1), size)
        energy = blanked = f32(0)
        for i in range(low, high):
            energy, blanked = energy + max(powers[0, i], f32(0)), blanked + f32(powers[0, i] < 0)
        outside[n] = energy / f32(high - low)
        clues.values[(start + n) & (_KEPT - 1)] = f32(BLANKED) * blanked / f32(high - low)
    if abs(start - gathering.until) > 1:
        gathering.since, gathering.level = start, 0.0
    gathering.until = start + count
    # Below three samples a symbol, the signal leaves no room.
    if ratio < 1.5:
        return
    quietest, length = f32(1e37), count // _PARTS
    for part in range(_PARTS):
        energy = f32(0)
        for n in range(part * length, (part + 1) * length):
            energy += outside[n]
        quietest = min(quietest, energy / f32(length))
    level, usual = f32(clamp(gathering.level, quietest, 4 * quietest)) + f32(1e-36), f32(0)
    for n in range(count):
        clues.values[(start + n) & (_KEPT - 1)] += clamp(
            f32(SHARE) * (outside[n] / level - f32(LOUD)), f32(0), f32(MOST)
        )
        usual += min(outside[n], f32(4) * level)
    gathering.level = clamp(level + (usual / count - level) / 8, 0.0, 1e37)
