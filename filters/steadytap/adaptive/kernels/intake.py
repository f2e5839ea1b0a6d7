"""The way into the delay line: invalid values, silence, missing references and the first scale."""

from math import isnan, nan, sqrt

from steadytap.adaptive.kernels.features import slot_of, write_features
from steadytap.adaptive.kernels.level import set_scale
from steadytap.adaptive.kernels.state import LARGEST, SEGMENT, SMALLEST, Core
from steadytap.arrays import Floats, Samples
from steadytap.compiler.jit import inline, kernel, routine
from steadytap.compiler.scalar import power_of
from steadytap.compiler.simd import c64, f32


@inline
def is_valid(value: complex) -> bool:
    return (abs(value.real) <= f32(LARGEST)) & (abs(value.imag) <= f32(LARGEST))


@inline
def _is_silent(value: complex) -> bool:
    return abs(value.real) + abs(value.imag) < f32(SMALLEST)


@inline
def _all_ordinary(inputs: Samples, reference_parts: Floats) -> bool:
    """Whether `_screen` would find nothing to do. Free of branches, so that it is vectorized."""
    ordinary = True
    for i in range(len(inputs)):
        ordinary &= is_valid(inputs[i]) & (abs(inputs[i].real) + abs(inputs[i].imag) >= f32(SMALLEST))
    for i in range(len(reference_parts)):
        ordinary &= abs(reference_parts[i]) <= f32(LARGEST)
    return ordinary


@routine
def _screen(core: Core, count: int) -> int:
    """Clean the new samples one by one, and take the target from those that must not be learnt from."""
    state, memory, first = core.state, core.settings.memory, core.state.outputs % SEGMENT
    columns, references, targets = core.settings.columns, core.references[first:], core.targets[first:]
    for i in range(count):
        inputs = core.inputs[(memory + first + i) * columns :][:columns]
        valid, silent, loudest = True, True, f32(0)
        for value in inputs:
            valid, silent = valid & is_valid(value), silent & _is_silent(value)
            loudest = max(loudest, power_of(value))
        if valid and state.scale == 0 and not silent:
            # The first signal sets the scale, which the outputs before it must not see.
            if i > 0:
                core.inputs[(memory + first + i) * columns :] = 0
                return i
            set_scale(core, sqrt(loudest))
        known, missing = is_valid(targets[i]), isnan(targets[i].real) or isnan(targets[i].imag)
        state.invalid += not (valid and (known or missing))
        if not valid:
            state.hold = max(state.hold, memory)
        for k in range(columns):
            if not valid or abs(inputs[k].real) + abs(inputs[k].imag) < f32(SMALLEST / 1000):
                inputs[k] = 0
        state.quiet = state.quiet + 1 if silent or not valid else 0
        references[i] = targets[i] if known else c64(complex(nan, nan))
        if not known or state.hold > 0 or state.quiet >= memory:
            targets[i] = complex(nan, nan)
        state.hold = max(state.hold - 1, 0)
    return count


@inline
def admit(core: Core, x: Samples, d: Samples) -> int:
    """Move samples into the delay line, up to the end of the segment. Returns how many it took.

    `x` has the columns of each sample side by side.
    """
    state, first, slot = core.state, core.state.outputs % SEGMENT, slot_of(core, core.state.outputs)
    count, columns = min(len(d), SEGMENT - first), core.settings.columns
    inputs, targets = core.inputs[slot * columns : (slot + count) * columns], core.targets[first : first + count]
    for i in range(len(inputs)):
        inputs[i] = x[i]
    for i in range(len(targets)):
        targets[i] = d[i]
    settled = state.scale > 0 and state.hold == 0
    if settled and _all_ordinary(inputs, core.target_parts[0, 2 * first : 2 * (first + count)]):
        state.quiet = 0
    else:
        count = _screen(core, count)
    write_features(core, slot * columns, (slot + count) * columns)
    return count


@kernel
def hold_back(ring: Samples, position: int, lag: int, samples: Samples, delayed: Samples) -> None:
    """Write `samples` into `ring` from `position` on, and read them `lag` later. `lag` is at most its length."""
    behind = (position - lag) % len(ring)
    for i in range(len(samples)):
        delayed[i] = ring[behind] if lag > 0 else samples[i]
        ring[position] = samples[i]
        position = position + 1 if position + 1 < len(ring) else 0
        behind = behind + 1 if behind + 1 < len(ring) else 0
