"""The recursive update (RLS): least squares in which each sample counts `g` times. P is kept in float64."""

from math import sqrt

from steadytap.adaptive.kernels.state import Core
from steadytap.arrays import Doubles
from steadytap.compiler.jit import inline, routine
from steadytap.compiler.simd import DOUBLE_LANES, f64, fma, load, splat, store, total

# P starts at, and is held below, this over the mean power of one feature.
_LOOSEST = 1e3
_SEEDED_DOUBT = 8.0
# Rows of `scratch`: conj(phi), and P conj(phi).
_REGRESSOR, _DIRECTION = 0, 2


@inline
def _downdate(inverse: Doubles, scratch: Doubles, shrink: float, growth: float) -> None:
    """P = growth * P - shrink * v v^H, where v is the direction in `scratch`."""
    size, keep = inverse.shape[0] // 2, splat(growth)
    padding = inverse.shape[1] - size
    for row in range(size):
        real = splat(-shrink * scratch[_DIRECTION, padding + row])
        imag = splat(-shrink * scratch[_DIRECTION + 1, padding + row])
        for k in range(0, inverse.shape[1], DOUBLE_LANES):
            v_real, v_imag = load(scratch, _DIRECTION, k), load(scratch, _DIRECTION + 1, k)
            p_real, p_imag = keep * load(inverse, row, k), keep * load(inverse, size + row, k)
            store(inverse, row, k, fma(real, v_real, fma(imag, v_imag, p_real)))
            store(inverse, size + row, k, fma(imag, v_real, fma(-real, v_imag, p_imag)))


@inline
def _move_weights(core: Core, gain: complex) -> None:
    """h += gain * v, where v is the direction in `scratch`."""
    scratch = core.scratch
    for k in range(scratch.shape[1]):
        core.weights[0, k] += gain.real * scratch[_DIRECTION, k] - gain.imag * scratch[_DIRECTION + 1, k]
        core.weights[1, k] += gain.real * scratch[_DIRECTION + 1, k] + gain.imag * scratch[_DIRECTION, k]


@inline
def _loosest(core: Core, feature_power: float) -> float:
    return _LOOSEST * core.settings.weights / max(feature_power, 1e-30)


@routine
def restart_inverse(core: Core) -> None:
    """Forget the past. The next sample sets P afresh, from its own power."""
    core.inverse[:] = 0


@routine
def loosen_inverse(core: Core, factor: float) -> None:
    """Keep what P knows of the input's shape, as if it had seen `factor` times fewer samples."""
    for row in range(core.inverse.shape[0]):
        for k in range(core.inverse.shape[1]):
            core.inverse[row, k] *= factor


@routine
def update_recursive(core: Core, window: int, error: complex, weight: float, power: float) -> None:
    """With v = P conj(phi) and c = g / (lambda + g phi^T v):  h += c v e,  P = (P - c v v^H) / lambda."""
    inverse, scratch, size = core.inverse, core.scratch, core.settings.weights
    padding, forgetting = inverse.shape[1] - size, core.main.forgetting
    if inverse[0, padding] == 0:
        loosest = _loosest(core, max(f64(power), core.state.feature_power))
        for row in range(size):
            # Weights that are already good must not be thrown about by the first few samples.
            inverse[row, padding + row] = loosest / (1 + _LOOSEST * abs(core.state.seeded_age) / _SEEDED_DOUBT)
        core.state.seeded_age = 0.0
    for k in range(padding, padding + size):
        scratch[_REGRESSOR, k] = core.line[0, window + k]
        scratch[_REGRESSOR + 1, k] = -core.line[1, window + k]
    leverage = 0.0
    for row in range(size):
        real = real_cross = imag = imag_cross = splat(0.0)
        for k in range(0, inverse.shape[1], DOUBLE_LANES):
            p_real, p_imag = load(inverse, row, k), load(inverse, size + row, k)
            u_real, u_imag = load(scratch, _REGRESSOR, k), load(scratch, _REGRESSOR + 1, k)
            real, real_cross = fma(p_real, u_real, real), fma(p_imag, u_imag, real_cross)
            imag, imag_cross = fma(p_real, u_imag, imag), fma(p_imag, u_real, imag_cross)
        k = padding + row
        scratch[_DIRECTION, k] = v_real = total(real - real_cross)
        scratch[_DIRECTION + 1, k] = v_imag = total(imag + imag_cross)
        leverage += scratch[_REGRESSOR, k] * v_real + scratch[_REGRESSOR + 1, k] * v_imag
    # A sample far louder than any before it would cancel all the digits of P.
    if not 0 <= leverage < 1e12:
        restart_inverse(core)
        return
    weight *= core.main.step
    shrink = weight / (forgetting + weight * leverage)
    _move_weights(core, complex(shrink * error.real, shrink * error.imag))
    _downdate(inverse, scratch, shrink / forgetting, 1 / forgetting)


@routine
def tend_inverse(core: Core) -> None:
    """Keep P Hermitian, and keep it from winding up in directions that the input does not excite."""
    inverse, scratch, size = core.inverse, core.scratch, core.settings.weights
    padding = inverse.shape[1] - size
    for row in range(size):
        inverse[size + row, padding + row] = 0
        for column in range(row):
            inverse[column, padding + row] = inverse[row, padding + column]
            inverse[size + column, padding + row] = -inverse[size + row, padding + column]
    loosest = _loosest(core, core.state.feature_power)
    for row in range(size):
        diagonal = inverse[row, padding + row]
        if not 0 <= diagonal < 1e9 * loosest:
            restart_inverse(core)
            return
        if diagonal > 4 * loosest:
            # As if this weight had been faintly observed to be zero, which leaves the others' memory alone.
            share = 1 - loosest / diagonal
            pull = complex(core.weights[0, padding + row], core.weights[1, padding + row]) * (-share / sqrt(diagonal))
            for k in range(padding, padding + size):
                scratch[_DIRECTION, k] = inverse[row, k] / sqrt(diagonal)
                scratch[_DIRECTION + 1, k] = -inverse[size + row, k] / sqrt(diagonal)
            _move_weights(core, pull)
            _downdate(inverse, scratch, share, 1.0)
