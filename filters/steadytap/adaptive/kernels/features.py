"""The feature maps. Each input's features are computed once, and then shift along the delay line."""

from math import sqrt

from steadytap.adaptive.kernels.state import GAUSSIAN, LARGEST, LINEAR, SEGMENT, SMALLEST, Core
from steadytap.arrays import Floats, Samples
from steadytap.compiler.jit import inline, kernel, routine
from steadytap.compiler.scalar import LOG2_E, clamp, exp2, greater, power_of
from steadytap.compiler.simd import LANES, c64, f32
from steadytap.config.terms import CONJUGATE, MAGNITUDE, UNIT_KERNEL_PARAMETER

# Nonlinear features see at most this many times the input's rms, which keeps the ninth power in range.
_REACH = 48.0
# A feature below this is dropped before its square can become a denormal number, which is slow.
_NEGLIGIBLE = 1e-12
# RGKLMS: f_p(u) = f_{p-1}(u) * u * sqrt(2a / p)
_GAUSSIAN_RATIOS = tuple(f32(sqrt(2 * UNIT_KERNEL_PARAMETER / p)) for p in range(1, 10))


@inline
def slot_of(core: Core, output: int) -> int:
    """Where in the buffers the newest inputs of this output stand, in outputs."""
    return core.settings.memory + (output & (SEGMENT - 1))


@inline
def window_of(core: Core, slot: int) -> int:
    """Where in `line` the padded feature vector starts whose newest frame is at `slot`."""
    return LANES + (slot + 1) * core.settings.frame - len(core.weights[0])


@inline
def _flush(value: float, smallest: float) -> float:
    return value if abs(value) > smallest else f32(0)


@inline
def _gaussian(square: float) -> float:
    """RGKLMS: f_0(u) = exp(-a u^2)"""
    return exp2(greater(square * f32(-UNIT_KERNEL_PARAMETER * LOG2_E), f32(-60)))


@inline
def _write_base(core: Core, at: int, real: float, imag: float) -> None:
    """RGKLMS (Eq. 7) as envelope, u f_p(|u|), or split, f_p(Re u) and f_p(Im u). Or the polynomial u |u|^p."""
    line, base, count = core.line, core.settings.basis, core.settings.base_channels
    negligible = f32(_NEGLIGIBLE)
    if not core.settings.split:
        square = real * real + imag * imag
        magnitude = sqrt(square)
        envelope = _gaussian(square) if base == GAUSSIAN else f32(1)
        for p in range(count):
            line[0, at + p] = _flush(real * envelope, negligible)
            line[1, at + p] = _flush(imag * envelope, negligible)
            ratio = _GAUSSIAN_RATIOS[p] if base == GAUSSIAN else f32(1)
            envelope = _flush(envelope * (magnitude * ratio), negligible)
    else:
        for part, value in enumerate((real, imag)):
            feature = _gaussian(value * value)
            for p in range(count // 2):
                # Less its value at zero, so that a real input gives the paper's real filter and no more.
                line[0, at + 2 * p + part] = _flush(feature - f32(p == 0 and part == 1), negligible)
                feature = _flush(feature * (value * _GAUSSIAN_RATIOS[p]), negligible)


@inline
def _place_of(core: Core, index: int) -> int:
    """Where in `line` the features of `inputs[index]` start."""
    settings = core.settings
    # An equalizer has one or two inputs to a frame, and perhaps a fed-back decision after them.
    fed_back = settings.frame - settings.inputs * settings.channels
    return LANES + index * settings.channels + fed_back * (index >> (settings.inputs - 1))


@inline
def _write_terms(core: Core, index: int) -> None:
    line, at = core.line, _place_of(core, index) + core.settings.base_channels
    for term in range(len(core.coefficients)):
        product = c64(core.coefficients[term])
        for factor in range(core.factors.shape[1]):
            lag = core.factors[term, factor, 0]
            if lag < 0:
                break
            source = _place_of(core, max(index - lag * core.settings.columns, 0)) + core.factors[term, factor, 1]
            value = c64(complex(line[0, source], line[1, source]))
            if core.factors[term, factor, 2] == CONJUGATE:
                value = value.conjugate()
            elif core.factors[term, factor, 2] == MAGNITUDE:
                value = c64(sqrt(power_of(value)))
            product *= value
        line[0, at + term] = _flush(product.real, f32(SMALLEST))
        line[1, at + term] = _flush(product.imag, f32(SMALLEST))


@routine
def write_features(core: Core, start: int, stop: int) -> None:
    """Bring `line` up to date with `inputs[start:stop]`."""
    settings, line, inputs = core.settings, core.line, core.inputs
    gain = f32(1 / core.state.scale if core.state.scale > 0 else 1)
    reach = f32(LARGEST if settings.basis == LINEAR else _REACH)
    if settings.frame == settings.inputs and settings.basis == LINEAR:
        # The default filter's case, on slices so that it is vectorized.
        source, real, imag = inputs[start:stop], line[0, LANES + start :], line[1, LANES + start :]
        for i in range(len(source)):
            real[i] = _flush(clamp(source[i].real * gain, -reach, reach), f32(SMALLEST))
            imag[i] = _flush(clamp(source[i].imag * gain, -reach, reach), f32(SMALLEST))
        return
    for index in range(start, stop):
        u_real = _flush(clamp(inputs[index].real * gain, -reach, reach), f32(SMALLEST))
        u_imag = _flush(clamp(inputs[index].imag * gain, -reach, reach), f32(SMALLEST))
        at = _place_of(core, index)
        if settings.basis == LINEAR:
            line[0, at], line[1, at] = u_real, u_imag
        else:
            _write_base(core, at, u_real, u_imag)
        _write_terms(core, index)


@routine
def rewrite_line(core: Core) -> None:
    """Compute the features of the whole delay line again, after its inputs or their scale have changed."""
    write_features(core, 0, len(core.inputs))


@inline
def _move_back(values: Floats | Samples, count: int, distance: int) -> None:
    later = values[distance:]
    for i in range(count):
        values[i] = later[i]


@routine
def rewind_line(core: Core) -> None:
    """Move the delay line from the end of its buffers to their start."""
    settings = core.settings
    _move_back(core.inputs, settings.memory * settings.inputs, SEGMENT * settings.inputs)
    for part in range(2):
        _move_back(core.line[part, LANES:], settings.memory * settings.frame, SEGMENT * settings.frame)


@kernel
def refresh_line(core: Core) -> None:
    rewrite_line(core)


@kernel
def expand(core: Core, x: Samples, channels: Samples) -> None:
    """Write the features of `x[n]` to `channels[n]`, through an otherwise unused filter's delay line."""
    first = core.settings.memory
    for start in range(0, len(x), SEGMENT):
        count = min(SEGMENT, len(x) - start)
        for i in range(count):
            core.inputs[first + i] = x[start + i]
        write_features(core, first, first + count)
        for i in range(count):
            at = _place_of(core, first + i)
            for channel in range(core.settings.channels):
                channels[start + i, channel] = complex(core.line[0, at + channel], core.line[1, at + channel])
        rewind_line(core)
