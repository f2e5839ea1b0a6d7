"""Band-limited interpolation from a table of pulses."""

from steadytap.arrays import Floats, Samples
from steadytap.compiler.jit import kernel
from steadytap.compiler.simd import LANES, f32, fma, load, splat, total


@kernel
def interpolate(parts: Floats, pulses: Floats, start: float, step: float, out: Samples) -> None:
    """`out[n]` is the window of `parts` from `start + n * step` on, under the pulse for that position's fraction."""
    for n in range(len(out)):
        position = start + n * step
        first = int(position)
        pulse = int((position - first) * (len(pulses) - 1) + 0.5)
        real = imag = splat(f32(0))
        for k in range(0, pulses.shape[1], LANES):
            weights = load(pulses, pulse, k)
            real, imag = fma(weights, load(parts, 0, first + k), real), fma(weights, load(parts, 1, first + k), imag)
        out[n] = complex(total(real), total(imag))
