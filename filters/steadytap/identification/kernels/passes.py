"""`X w` and `X^H r`, where row `n` of `X` is the window of `line` from `n * channels` on. `X` is never built."""

from steadytap.arrays import Doubles, Samples
from steadytap.compiler.jit import kernel
from steadytap.compiler.simd import DOUBLE_LANES, f64, fma, load, splat, store, total


@kernel
def convolve(line: Doubles, channels: int, weights: Doubles, out: Samples) -> None:
    for n in range(len(out)):
        real = real_cross = imag = imag_cross = splat(0.0)
        for k in range(0, weights.shape[1], DOUBLE_LANES):
            u_real, u_imag = load(line, 0, n * channels + k), load(line, 1, n * channels + k)
            h_real, h_imag = load(weights, 0, k), load(weights, 1, k)
            real, real_cross = fma(h_real, u_real, real), fma(h_imag, u_imag, real_cross)
            imag, imag_cross = fma(h_real, u_imag, imag), fma(h_imag, u_real, imag_cross)
        out[n] = complex(total(real - real_cross), total(imag + imag_cross))


@kernel
def correlate(line: Doubles, channels: int, residuals: Samples, sums: Doubles) -> None:
    for n in range(len(residuals)):
        real, imag = splat(f64(residuals[n].real)), splat(f64(residuals[n].imag))
        for k in range(0, sums.shape[1], DOUBLE_LANES):
            u_real, u_imag = load(line, 0, n * channels + k), load(line, 1, n * channels + k)
            store(sums, 0, k, fma(real, u_real, fma(imag, u_imag, load(sums, 0, k))))
            store(sums, 1, k, fma(imag, u_real, fma(real, -u_imag, load(sums, 1, k))))
