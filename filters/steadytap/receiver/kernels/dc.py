"""DC removal.

A plain high-pass filter is either slow to start or adds the data's own running mean as noise. This is a
Kalman filter that learns most where the signal is quiet, and starts over when the block means surprise it.
Nothing is subtracted until its estimate is significant, so a signal without DC passes untouched.
"""

from steadytap.compiler.jit import inline
from steadytap.compiler.scalar import clamp, power_of
from steadytap.receiver.kernels.state import DcTracker

_MEMORY_SYMBOLS = 65536.0
_SURPRISE_SYMBOLS = 4096.0
# The first belief in no DC weighs as much as this many symbols.
_PRIOR_SYMBOLS = 2048.0
# In variances. Random data reaches this less than once in ten million tries.
_SURPRISING = 30.0
_SIGNIFICANT = 9.0


@inline
def _start_over(dc: DcTracker, change: complex, variance: float) -> complex:
    dc.variance = variance
    dc.surprise_real = dc.surprise_imag = dc.surprise_weight = dc.surprise_variance = 0.0
    return change


@inline
def follow_dc(dc: DcTracker, level: float, mean: complex, symbols: float, locked: bool) -> float:
    """Take in a block of `symbols` symbols, measured less the DC so far. Returns its level less the new DC."""
    own_level = max(level - power_of(mean), 1e-6 * level)
    if dc.variance == 0:
        dc.variance = own_level / _PRIOR_SYMBOLS
    # A few like symbols in a row have no variance of their own, yet say nothing about DC.
    dc.noise = noise = max(own_level / symbols, 0.8 * dc.noise, 1e-36)
    removed, estimate = complex(dc.real, dc.imag), complex(dc.estimate_real, dc.estimate_imag)
    mean += removed - estimate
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
    dc.estimate_real = clamp(estimate.real + change.real, -1e15, 1e15)
    dc.estimate_imag = clamp(estimate.imag + change.imag, -1e15, 1e15)
    doubt = _SIGNIFICANT * dc.variance / (dc.estimate_real**2 + dc.estimate_imag**2 + 1e-60)
    share = 1 - doubt * doubt if doubt < 1 else 0.0
    dc.real, dc.imag = share * dc.estimate_real, share * dc.estimate_imag
    return own_level + power_of(mean + estimate - complex(dc.real, dc.imag))
