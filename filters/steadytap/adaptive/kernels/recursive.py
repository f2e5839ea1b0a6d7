"""The recursive update: least squares in which each sample counts `g` times. P is kept in float64."""

from math import sqrt

from steadytap.adaptive.kernels.state import Core
from steadytap.compiler.jit import inline, routine
from steadytap.compiler.simd import LANES, doubled, f64, fma, halved, load, load_wide, splat_wide, store, total

# P starts at, and is held below, this over the mean power of one feature.
_LOOSEST = 1e3
_SEEDED_DOUBT = 8.0
# A sample far louder than any before it would cancel all the digits of P.
MOST_LEVERAGE = 1e12
# Rows of `scratch`: phi, and the direction v = P conj(phi).
_FEATURES, _DIRECTION = 0, 2


@routine
def project(core: Core, window: int) -> float:
    """Find the direction `v = P conj(phi)` of the features at `window`, and return their leverage `phi^T v`."""
    inverse, scratch, size = core.inverse, core.scratch, core.settings.weights
    padding, leverage = inverse.shape[1] - size, splat_wide(0.0)
    for k in range(0, inverse.shape[1], LANES):
        for part in range(2):
            store(scratch, _FEATURES + part, k, doubled(load(core.line, part, window + k)))
    # P is Hermitian, so conj(v) is the sum of its rows, each times one feature.
    for k in range(0, inverse.shape[1], LANES):
        real = real_cross = imag = imag_cross = splat_wide(0.0)
        for row in range(size):
            u_real, u_imag = (
                splat_wide(scratch[_FEATURES, padding + row]),
                splat_wide(scratch[_FEATURES + 1, padding + row]),
            )
            p_real, p_imag = load_wide(inverse, row, k), load_wide(inverse, size + row, k)
            real, real_cross = fma(p_real, u_real, real), fma(p_imag, u_imag, real_cross)
            imag, imag_cross = fma(p_real, u_imag, imag), fma(p_imag, u_real, imag_cross)
        real, imag = real - real_cross, -(imag + imag_cross)
        store(scratch, _DIRECTION, k, real)
        store(scratch, _DIRECTION + 1, k, imag)
        leverage = leverage + fma(
            load_wide(scratch, _FEATURES, k), real, -(load_wide(scratch, _FEATURES + 1, k) * imag)
        )
    return total(leverage)


@routine
def absorb(core: Core, gain: complex, shrink: float, growth: float) -> None:
    """h += gain v,  P = growth (P - shrink v v^H), for the direction `v` that `project` has found."""
    inverse, scratch, size = core.inverse, core.scratch, core.settings.weights
    padding, keep, cut = inverse.shape[1] - size, splat_wide(growth), splat_wide(-shrink * growth)
    gain_real, gain_imag = splat_wide(f64(gain.real)), splat_wide(f64(gain.imag))
    for k in range(0, inverse.shape[1], LANES):
        v_real, v_imag = load_wide(scratch, _DIRECTION, k), load_wide(scratch, _DIRECTION + 1, k)
        store(core.weights, 0, k, load(core.weights, 0, k) + halved(fma(gain_real, v_real, -(gain_imag * v_imag))))
        store(core.weights, 1, k, load(core.weights, 1, k) + halved(fma(gain_real, v_imag, gain_imag * v_real)))
        v_real, v_imag = cut * v_real, cut * v_imag
        for row in range(size):
            real, imag = (
                splat_wide(scratch[_DIRECTION, padding + row]),
                splat_wide(scratch[_DIRECTION + 1, padding + row]),
            )
            p_real, p_imag = keep * load_wide(inverse, row, k), keep * load_wide(inverse, size + row, k)
            store(inverse, row, k, fma(real, v_real, fma(imag, v_imag, p_real)))
            store(inverse, size + row, k, fma(imag, v_real, fma(-real, v_imag, p_imag)))


@inline
def loosest_variance(core: Core, feature_power: float) -> float:
    return _LOOSEST * core.settings.weights / max(feature_power, 1e-30)


@routine
def restart_inverse(core: Core) -> None:
    """Forget the past. The next sample sets P afresh, from its own power."""
    core.inverse[:] = 0


@inline
def is_restarted(core: Core) -> bool:
    return bool(core.inverse[0, core.inverse.shape[1] - core.settings.weights] == 0)


@inline
def add_variance(core: Core, variance: float) -> float:
    """P += variance I. Returns the trace of P."""
    padding, trace = core.inverse.shape[1] - core.settings.weights, 0.0
    for row in range(core.settings.weights):
        core.inverse[row, padding + row] += variance
        trace += core.inverse[row, padding + row]
    return trace


@routine
def update_recursive(core: Core, window: int, error: complex, weight: float, power: float) -> None:
    """With v = P conj(phi) and c = g / (lambda + g phi^T v):  h += c v e,  P = (P - c v v^H) / lambda."""
    state, forgetting = core.state, core.main.forgetting
    if is_restarted(core):
        # Weights that are already good must not be thrown about by the first few samples.
        trust = 1 + _LOOSEST * abs(state.seeded_age) / _SEEDED_DOUBT
        add_variance(core, loosest_variance(core, max(f64(power), state.feature_power)) / trust)
        state.seeded_age = 0.0
    leverage = project(core, window)
    if not 0 <= leverage < MOST_LEVERAGE:
        restart_inverse(core)
        return
    weight *= core.main.step
    shrink = weight / (forgetting + weight * leverage)
    absorb(core, complex(shrink * error.real, shrink * error.imag), shrink, 1 / forgetting)


@routine
def tend_inverse(core: Core, loosest: float) -> None:
    """Keep P Hermitian, and keep it from winding up in directions that the input does not excite."""
    inverse, scratch, size = core.inverse, core.scratch, core.settings.weights
    padding = inverse.shape[1] - size
    for row in range(size):
        inverse[size + row, padding + row] = 0
        for column in range(row):
            inverse[column, padding + row] = inverse[row, padding + column]
            inverse[size + column, padding + row] = -inverse[size + row, padding + column]
    for row in range(size):
        diagonal = inverse[row, padding + row]
        if not 0 <= diagonal < 1e9 * loosest:
            restart_inverse(core)
            return
        if diagonal > 4 * loosest:
            # As if this weight had been faintly observed to be zero, which leaves the others' memory alone.
            share = 1 - loosest / diagonal
            pull = complex(core.weights[0, padding + row], core.weights[1, padding + row]) * (-share / sqrt(diagonal))
            for k in range(inverse.shape[1]):
                scratch[_DIRECTION, k] = inverse[row, k] / sqrt(diagonal)
                scratch[_DIRECTION + 1, k] = -inverse[size + row, k] / sqrt(diagonal)
            absorb(core, pull, share, 1.0)
