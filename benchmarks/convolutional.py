"""The rate-1/2 convolutional code of length 7 that CCSDS and DVB-S use, to judge soft bits by."""

import numba
import numpy as np
from numpy.typing import NDArray

from steadytap.arrays import Doubles

Bits = NDArray[np.int64]

# The two coded bits for each content of the shift register, whose newest bit is the lowest.
_CODED = np.array([[(register & taps).bit_count() & 1 for taps in (0b1001111, 0b1101101)] for register in range(128)])


def encode(data: Bits) -> Bits:
    """A row of two bits for each one."""
    coded: Bits = _CODED[np.convolve(data, 1 << np.arange(7))[: len(data)]]
    return coded


@numba.njit  # type: ignore[untyped-decorator]
def decode(ratios: Doubles) -> Bits:
    """Viterbi's algorithm, from rows of two log-likelihood ratios."""
    scores, older = np.zeros(64), np.zeros((len(ratios), 64), np.bool_)
    paths = np.empty(128)
    for step in range(len(ratios)):
        for register in range(128):
            gain = _CODED[register, 0] * ratios[step, 0] + _CODED[register, 1] * ratios[step, 1]
            paths[register] = scores[register >> 1] + gain
        for state in range(64):
            older[step, state] = paths[state + 64] > paths[state]
            scores[state] = max(paths[state], paths[state + 64])
    data, state = np.empty(len(ratios), np.int64), int(scores.argmax())
    for step in range(len(ratios) - 1, -1, -1):
        data[step], state = state & 1, state >> 1 | older[step, state] << 5
    return data
