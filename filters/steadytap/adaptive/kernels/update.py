"""One step of the filter: predict, weigh the error, move the weights.

The weights are kept as `h = conj(w)`, so `y = w^H phi` is `sum h phi`, and a linear filter's weights are its
impulse response.

Each sample waits for the one before, so the loop is bound by latency and not by arithmetic. That is why `learn`
only returns a move, which the next `predict` applies on its way through the weights, and why the correntropy
weight, which is ready last, multiplies last.
"""

from steadytap.adaptive.kernels.recursive import update_recursive
from steadytap.adaptive.kernels.state import Core, SampleLoop
from steadytap.adaptive.kernels.width import weigh
from steadytap.arrays import Floats
from steadytap.compiler.jit import inline
from steadytap.compiler.scalar import greater
from steadytap.compiler.simd import LANES, Vector, c64, f32, fma, load, next_vector, splat, store, total

#: `h += g * gain * conj(phi)`, as the real and imaginary parts of the gain, and `g`.
Move = tuple[float, float, float]


@inline
def no_move() -> Move:
    return f32(0), f32(0), f32(0)


@inline
def _moved(weights: Floats, k: int, u_real: Vector, u_imag: Vector, move: Move) -> tuple[Vector, Vector]:
    real, imag, weight = splat(move[0]), splat(move[1]), splat(move[2])
    h_real = fma(weight, fma(real, u_real, imag * u_imag), load(weights, 0, k))
    h_imag = fma(weight, fma(imag, u_real, -(real * u_imag)), load(weights, 1, k))
    store(weights, 0, k, h_real)
    store(weights, 1, k, h_imag)
    return h_real, h_imag


@inline
def predict(core: Core, weights: Floats, window: int, move: Move) -> tuple[complex, float]:
    """Make the previous sample's move. Then `y = sum h phi` and `|phi|^2`, for the features at `window`."""
    line, mask, before = core.line, load(core.padding_mask, 0, 0), window - core.settings.frame
    h_real, h_imag = _moved(weights, 0, mask * load(line, 0, before), mask * load(line, 1, before), move)
    u_real, u_imag = mask * load(line, 0, window), mask * load(line, 1, window)
    real, real_cross, imag, imag_cross = h_real * u_real, h_imag * u_imag, h_real * u_imag, h_imag * u_real
    power, power_cross = u_real * u_real, u_imag * u_imag
    k = LANES
    while k < weights.shape[1]:
        h_real, h_imag = _moved(weights, k, load(line, 0, before + k), load(line, 1, before + k), move)
        u_real, u_imag = load(line, 0, window + k), load(line, 1, window + k)
        real, real_cross = fma(h_real, u_real, real), fma(h_imag, u_imag, real_cross)
        imag, imag_cross = fma(h_real, u_imag, imag), fma(h_imag, u_real, imag_cross)
        power, power_cross = fma(u_real, u_real, power), fma(u_imag, u_imag, power_cross)
        k = next_vector(k)
    return c64(complex(total(real - real_cross), total(imag + imag_cross))), total(power + power_cross)


@inline
def settle(core: Core, weights: Floats, window: int, move: Move) -> None:
    """Make the last move of a run, when there is no sample at `window` yet to carry it."""
    line, mask, before = core.line, load(core.padding_mask, 0, 0), window - core.settings.frame
    k = 0
    while k < weights.shape[1]:
        _moved(weights, k, mask * load(line, 0, before + k), mask * load(line, 1, before + k), move)
        k, mask = next_vector(k), splat(f32(1))


@inline
def learn(
    core: Core, loop: SampleLoop, window: int, error: complex, square: float, power: float, recursive: bool
) -> tuple[Move, float]:
    """The move that an error calls for, and the kernel width that it met.

    LMS (Eqs. 11, 33):  h += mu g e conj(phi)
    Normalized:         h += mu g e conj(phi) / |phi|^2
    """
    weight, width = weigh(core.settings.width_rule, loop, square)
    if weight == 0:
        return no_move(), width
    if not recursive:
        step = loop.step / greater(loop.share * power, loop.floor)
        return (step * error.real, step * error.imag, weight), width
    if loop.step > 0:
        update_recursive(core, window, error, weight, power)
    return no_move(), width
