"""IQ balance, in place on a block of input.

What a balanced receiver delivers has `E[x^2] = 0`. With `r = E[x^2] / E[|x|^2]`, adding `c conj(x)` restores that for
`c = -r / (1 + sqrt(1 - |r|^2))`. Nothing is added until `r` stands out from its own uncertainty.
"""

from math import sqrt
from typing import Annotated

from steadytap.arrays import Floats
from steadytap.compiler.jit import inline
from steadytap.compiler.pairs import load_pair, splat_pair, store_pair, times
from steadytap.compiler.record import Range, Record
from steadytap.compiler.scalar import power_of
from steadytap.compiler.simd import f32, fma, next_vector, splat, total
from steadytap.receiver.frontend.blanker import centred

MEMORY_BLOCKS = 16384
_FEWEST_BLOCKS = 24
# In variances. Chance reaches this once in ten million tries.
_SIGNIFICANT = 16.0
# No mixer is this far off (3 dB, or 20 degrees). The signal itself is real, or lies along a line.
_IMPLAUSIBLE = 0.35
# One block scatters by about 0.2, and is left out only beyond this.
_FLAT = 0.85

Ratio = Annotated[float, Range(-2, 2)]


class Balance(Record):
    ratio_real: Ratio
    ratio_imag: Ratio
    scatter: Annotated[float, Range(0, 16)]  # the variance of one block's ratio
    blocks: Annotated[int, Range(0, MEMORY_BLOCKS)]
    paused: bool  # the wanted signal's own symbols would pass for an imbalance
    image_real: Ratio  # c
    image_imag: Ratio


@inline
def _measure(balance: Balance, samples: Floats, first: int, size: int, centre: complex) -> None:
    real = imag = cross = splat(f32(0))
    k = 0
    while k < size:
        i, q = centred(samples, first + k, centre)
        real, imag, cross = fma(i, i, real), fma(q, q, imag), fma(i, q, cross)
        k = next_vector(k)
    power = total(real + imag)
    if not 1e-30 < power < 1e38:
        return
    ratio = complex(balance.ratio_real, balance.ratio_imag)
    change = complex(total(real - imag), 2.0 * total(cross)) * (1 / power) - ratio
    if power_of(ratio + change) > _FLAT**2:
        return
    balance.blocks = min(balance.blocks + 1, MEMORY_BLOCKS)
    balance.scatter += (power_of(change) - balance.scatter) / balance.blocks
    ratio += change * (1 / balance.blocks)
    balance.ratio_real, balance.ratio_imag, size_of = ratio.real, ratio.imag, power_of(ratio)
    proven = balance.blocks >= _FEWEST_BLOCKS and size_of * balance.blocks > _SIGNIFICANT * balance.scatter
    image = ratio * (-1 / (1 + sqrt(1 - size_of))) if proven and size_of < _IMPLAUSIBLE**2 else 0j
    balance.image_real, balance.image_imag = image.real, image.imag


@inline
def restore_balance(balance: Balance, samples: Floats, first: int, size: int, centre: complex) -> None:
    if not balance.paused:
        _measure(balance, samples, first, size, centre)
    if balance.image_real == 0 and balance.image_imag == 0:
        return
    image, k = splat_pair(complex(balance.image_real, balance.image_imag)), 0
    while k < size:
        (i, q), (real, imag) = centred(samples, first + k, centre), load_pair(samples, 0, first + k)
        added = times((i, -q), image)
        store_pair(samples, 0, first + k, (real + added[0], imag + added[1]))
        k = next_vector(k)
