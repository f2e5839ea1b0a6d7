"""A Fourier transform that compiled code can call, on a row of real parts and a row of imaginary parts.

Every stage has the same geometry (Pease), so every stage fills whole vectors. The bins come out in bit-reversed order
and go back in that way, which products of spectra do not mind.
"""

from steadytap.adaptive.automatic.kernels.state import Transform
from steadytap.arrays import Floats
from steadytap.compiler.jit import routine
from steadytap.compiler.simd import WIDE, deinterleave, f32, fma, interleave, load_wide, splat_wide, store


@routine
def forward(transform: Transform, signal: Floats, spectrum: Floats) -> None:
    """`spectrum` must be other memory than `signal`."""
    twiddles, half, source = transform.twiddles, transform.twiddles.shape[1], signal
    stages = twiddles.shape[0] // 2
    for stage in range(stages):
        target = spectrum if (stages - stage) % 2 else transform.spare
        for k in range(0, half, WIDE):
            a_real, a_imag = load_wide(source, 0, k), load_wide(source, 1, k)
            b_real, b_imag = load_wide(source, 0, half + k), load_wide(source, 1, half + k)
            cosine, sine = load_wide(twiddles, 2 * stage, k), load_wide(twiddles, 2 * stage + 1, k)
            real, imag = a_real - b_real, a_imag - b_imag
            low, high = interleave(a_real + b_real, fma(real, cosine, -(imag * sine)))
            store(target, 0, 2 * k, low)
            store(target, 0, 2 * k + WIDE, high)
            low, high = interleave(a_imag + b_imag, fma(imag, cosine, real * sine))
            store(target, 1, 2 * k, low)
            store(target, 1, 2 * k + WIDE, high)
        source = target


@routine
def backward(transform: Transform, spectrum: Floats, signal: Floats) -> None:
    """The inverse of `forward`."""
    twiddles, half, source = transform.twiddles, transform.twiddles.shape[1], spectrum
    for stage in range(twiddles.shape[0] // 2 - 1, -1, -1):
        target, halve = transform.spare if stage % 2 else signal, splat_wide(f32(0.5))
        for k in range(0, half, WIDE):
            a_real, real = deinterleave(load_wide(source, 0, 2 * k), load_wide(source, 0, 2 * k + WIDE))
            a_imag, imag = deinterleave(load_wide(source, 1, 2 * k), load_wide(source, 1, 2 * k + WIDE))
            cosine, sine = load_wide(twiddles, 2 * stage, k), load_wide(twiddles, 2 * stage + 1, k)
            b_real, b_imag = halve * fma(real, cosine, imag * sine), halve * fma(imag, cosine, -(real * sine))
            store(target, 0, k, fma(halve, a_real, b_real))
            store(target, 1, k, fma(halve, a_imag, b_imag))
            store(target, 0, half + k, fma(halve, a_real, -b_real))
            store(target, 1, half + k, fma(halve, a_imag, -b_imag))
        source = target
