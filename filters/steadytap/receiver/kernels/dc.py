"""DC removal.

A plain high-pass filter is either slow to start or adds the data's own running mean as noise. This is a
Kalman filter that starts by believing in no DC, learns most where the signal is quiet, and starts over when
the block means surprise it.
"""

from steadytap.kernels.jit import inline
from steadytap.kernels.scalar import clamp, power_of
from steadytap.receiver.kernels.state import DcTracker

_MEMORY_SYMBOLS = 65536.0
_SURPRISE_SYMBOLS = 1024.0
# In variances. Random data reaches this less than once in ten million tries.
_SURPRISING = 30.0


@inline
def _start_over(dc: DcTracker, change: complex, variance: float) -> complex:
    dc.variance = variance
    dc.surprise_real = dc.surprise_imag = dc.surprise_weight = dc.surprise_variance = 0.0
    return change


@inline
def follow_dc(dc: DcTracker, level: float, mean: complex, symbols: float, locked: bool) -> float:
    """Take in a block of `symbols` symbols, measured about the estimate. Returns its level about the new one."""
    own_level = max(level - power_of(mean), 1e-6 * level)
    # A few like symbols in a row have no variance of their own, yet say nothing about DC.
    dc.noise = noise = max(own_level / symbols, 0.8 * dc.noise, 1e-36)
    keep, weight = 1 - symbols / _SURPRISE_SYMBOLS, 1 / noise
    surprise = keep * complex(dc.surprise_real, dc.surprise_imag) + weight * mean
    dc.surprise_real, dc.surprise_imag = surprise.real, surprise.imag
    dc.surprise_weight = keep * dc.surprise_weight + weight
    dc.surprise_variance = keep * keep * dc.surprise_variance + weight
    if not locked and power_of(mean) > _SURPRISING * noise:
        change = _start_over(dc, mean, noise)
    elif power_of(surprise) > _SURPRISING * dc.surprise_variance:
        change = _start_over(dc, surprise * (1 / dc.surprise_weight), 2 / dc.surprise_weight)
    else:
        dc.variance += noise * (symbols / _MEMORY_SYMBOLS) ** 2
        share = dc.variance / (dc.variance + noise)
        dc.variance *= 1 - share
        change = share * mean
    dc.real, dc.imag = clamp(dc.real + change.real, -1e15, 1e15), clamp(dc.imag + change.imag, -1e15, 1e15)
    return own_level + power_of(mean - change)
