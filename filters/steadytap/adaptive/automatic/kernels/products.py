"""The two products of a period's features: with weights, and with a number for each sample.

Weights stand still through a period, so no sample waits for another, and the work fills wide vectors.
"""

from steadytap.adaptive.kernels.features import slot_of
from steadytap.adaptive.kernels.state import PERIOD, Core
from steadytap.arrays import Floats
from steadytap.compiler.jit import inline, routine
from steadytap.compiler.simd import LANES, WIDE, f32, fma, load_wide, splat_wide, store, total


@inline
def window_end(core: Core, output: int) -> int:
    """Where in `line` the features of this output end."""
    return LANES + (slot_of(core, output) + 1) * core.settings.frame


@routine
def convolve(core: Core, first: int, weights: Floats, size: int, out: Floats, row: int) -> None:
    """`sum h phi` over the newest `size` features, for the period that begins with output `first`."""
    line, frame, start = core.line, core.settings.frame, window_end(core, first) - size
    zero = splat_wide(f32(0))
    if frame == 1:
        real = imag = late_real = late_imag = real_cross = imag_cross = late_real_cross = late_imag_cross = zero
        for k in range(size):
            h_real, h_imag = splat_wide(weights[0, k]), splat_wide(weights[1, k])
            u_real, u_imag = load_wide(line, 0, start + k), load_wide(line, 1, start + k)
            real, real_cross = fma(h_real, u_real, real), fma(h_imag, u_imag, real_cross)
            imag, imag_cross = fma(h_real, u_imag, imag), fma(h_imag, u_real, imag_cross)
            u_real, u_imag = load_wide(line, 0, start + k + WIDE), load_wide(line, 1, start + k + WIDE)
            late_real, late_real_cross = fma(h_real, u_real, late_real), fma(h_imag, u_imag, late_real_cross)
            late_imag, late_imag_cross = fma(h_real, u_imag, late_imag), fma(h_imag, u_real, late_imag_cross)
        store(out, row, 0, real - real_cross)
        store(out, row + 1, 0, imag + imag_cross)
        store(out, row, WIDE, late_real - late_real_cross)
        store(out, row + 1, WIDE, late_imag + late_imag_cross)
        return
    for i in range(PERIOD):
        real = imag = real_cross = imag_cross = zero
        for k in range(0, size, WIDE):
            h_real, h_imag = load_wide(weights, 0, k), load_wide(weights, 1, k)
            u_real, u_imag = load_wide(line, 0, start + k), load_wide(line, 1, start + k)
            real, real_cross = fma(h_real, u_real, real), fma(h_imag, u_imag, real_cross)
            imag, imag_cross = fma(h_real, u_imag, imag), fma(h_imag, u_real, imag_cross)
        out[row, i], out[row + 1, i] = total(real - real_cross), total(imag + imag_cross)
        start += frame


@routine
def correlate(core: Core, first: int, signals: Floats, sums: Floats) -> None:
    """Add `sum_n a[n] conj(phi[n])` to `sums` for each complex signal `a`. Two at a time share the loads."""
    line, frame, size = core.line, core.settings.frame, core.settings.weights
    start, zero = window_end(core, first) - size, splat_wide(f32(0))
    for row in range(0, sums.shape[0], 4):
        for k in range(0, size, WIDE):
            a_real = a_imag = b_real = b_imag = a_real_cross = a_imag_cross = b_real_cross = b_imag_cross = zero
            for i in range(PERIOD):
                u_real, u_imag = load_wide(line, 0, start + i * frame + k), load_wide(line, 1, start + i * frame + k)
                real, imag = splat_wide(signals[row, i]), splat_wide(signals[row + 1, i])
                a_real, a_real_cross = fma(real, u_real, a_real), fma(imag, u_imag, a_real_cross)
                a_imag, a_imag_cross = fma(imag, u_real, a_imag), fma(real, u_imag, a_imag_cross)
                real, imag = splat_wide(signals[row + 2, i]), splat_wide(signals[row + 3, i])
                b_real, b_real_cross = fma(real, u_real, b_real), fma(imag, u_imag, b_real_cross)
                b_imag, b_imag_cross = fma(imag, u_real, b_imag), fma(real, u_imag, b_imag_cross)
            store(sums, row, k, load_wide(sums, row, k) + (a_real + a_real_cross))
            store(sums, row + 1, k, load_wide(sums, row + 1, k) + (a_imag - a_imag_cross))
            store(sums, row + 2, k, load_wide(sums, row + 2, k) + (b_real + b_real_cross))
            store(sums, row + 3, k, load_wide(sums, row + 3, k) + (b_imag - b_imag_cross))
