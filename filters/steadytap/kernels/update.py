"""One step of the filter: predict, weigh the error, move the weights.

The weights are kept as `h = conj(w)`, so `y = w^H phi` is `sum h phi`, and a linear filter's weights are its
impulse response.
"""

from steadytap.arrays import Floats
from steadytap.kernels.jit import inline
from steadytap.kernels.recursive import update_recursive
from steadytap.kernels.scalar import greater
from steadytap.kernels.simd import LANES, c64, f32, fma, load, next_vector, splat, store, total
from steadytap.kernels.state import Core, Lane
from steadytap.kernels.width import weigh


@inline
def predict(core: Core, weights: Floats, window: int) -> tuple[complex, float]:
    """`y = sum h phi` and `|phi|^2`, for the features that start at `window`."""
    line, mask = core.line, load(core.padding_mask, 0, 0)
    u_real, u_imag = mask * load(line, 0, window), mask * load(line, 1, window)
    h_real, h_imag = load(weights, 0, 0), load(weights, 1, 0)
    real, real_cross, imag, imag_cross = h_real * u_real, h_imag * u_imag, h_real * u_imag, h_imag * u_real
    power, power_cross = u_real * u_real, u_imag * u_imag
    k = LANES
    while k < weights.shape[1]:
        u_real, u_imag = load(line, 0, window + k), load(line, 1, window + k)
        h_real, h_imag = load(weights, 0, k), load(weights, 1, k)
        real, real_cross = fma(h_real, u_real, real), fma(h_imag, u_imag, real_cross)
        imag, imag_cross = fma(h_real, u_imag, imag), fma(h_imag, u_real, imag_cross)
        power, power_cross = fma(u_real, u_real, power), fma(u_imag, u_imag, power_cross)
        k = next_vector(k)
    return c64(complex(total(real - real_cross), total(imag + imag_cross))), total(power + power_cross)


@inline
def descend(core: Core, weights: Floats, window: int, gain_real: float, gain_imag: float) -> None:
    """`h += gain * conj(phi)`"""
    line, mask = core.line, load(core.padding_mask, 0, 0)
    real, imag = splat(gain_real), splat(gain_imag)
    u_real, u_imag = mask * load(line, 0, window), mask * load(line, 1, window)
    k = 0
    while True:
        store(weights, 0, k, fma(real, u_real, fma(imag, u_imag, load(weights, 0, k))))
        store(weights, 1, k, fma(imag, u_real, fma(real, -u_imag, load(weights, 1, k))))
        k = next_vector(k)
        if k >= weights.shape[1]:
            break
        u_real, u_imag = load(line, 0, window + k), load(line, 1, window + k)


@inline
def learn(
    core: Core,
    lane: Lane,
    weights: Floats,
    window: int,
    error: complex,
    square: float,
    power: float,
    recursive: bool,
) -> float:
    """Learn from one error, and return the kernel width that it met.

    Gradient (Eqs. 11, 33):  h += mu g e conj(phi)
    Normalized:              h += mu g e conj(phi) / |phi|^2
    """
    weight, width = weigh(core.settings.width_rule, lane, square)
    if not recursive:
        step = lane.step / greater(lane.share * power, lane.floor)
        descend(core, weights, window, (step * error.real) * weight, (step * error.imag) * weight)
    elif weight > 0 and lane.step > 0:
        update_recursive(core, window, error, weight, power)
    return width
