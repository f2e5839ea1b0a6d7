"""Polyphase filtering: down to two samples a symbol, and then the matched filter at the recovered timing."""

from steadytap.arrays import Floats, Samples
from steadytap.compiler.jit import inline, kernel, routine
from steadytap.compiler.scalar import clamp
from steadytap.compiler.simd import LANES, c64, f32, fma, load, next_vector, splat, store, total
from steadytap.receiver.kernels.mixer import backwards
from steadytap.receiver.kernels.state import Stages

# The most outputs that one pass through `derotated` gives.
PIECE = 64


@inline
def _interpolate(signal: Floats, bank: Floats, time: float) -> tuple[float, float]:
    """The filter whose first tap lies at `time`. The bank's last row is its first, one sample on."""
    start = int(time)
    phase = int((time - start) * (bank.shape[0] - 1) + 0.5)
    taps = load(bank, phase, 0)
    real, imag = taps * load(signal, 0, start), taps * load(signal, 1, start)
    k = LANES
    while k < bank.shape[1]:
        taps = load(bank, phase, k)
        real, imag = fma(taps, load(signal, 0, start + k), real), fma(taps, load(signal, 1, start + k), imag)
        k = next_vector(k)
    return total(real), total(imag)


@inline
def move_back(rows: Floats, count: int, distance: int) -> None:
    """Copy `count` samples, a whole number of vectors, from `distance` on to the start."""
    k = 0
    while k < count:
        store(rows, 0, k, load(rows, 0, k + distance))
        store(rows, 1, k, load(rows, 1, k + distance))
        k = next_vector(k)


@inline
def resample(stages: Stages) -> None:
    """Append the newest block of `mixed` to the history."""
    resampler, size, ratio = stages.resampler, stages.plan.block, stages.plan.ratio
    time, real, imag = (
        resampler.time,
        stages.history[0, resampler.filled :],
        stages.history[1, resampler.filled :],
    )
    count = 0
    while time < size:
        real[count], imag[count] = _interpolate(stages.mixed, stages.lowpass, time)
        time += ratio
        count += 1
    resampler.time, resampler.filled = time - size, resampler.filled + count
    move_back(stages.mixed, stages.lowpass.shape[1], size)


@inline
def _derotate(stages: Stages, first: int, count: int, start: complex, turn: complex) -> None:
    history, derotated = stages.history, stages.derotated
    stride = 1 + 0j
    for lane in range(LANES):
        derotated[0, lane], derotated[1, lane] = (start * stride).real, (start * stride).imag
        stride *= turn
    turn_real, turn_imag = load(derotated, 0, 0), load(derotated, 1, 0)
    stride_real, stride_imag = splat(f32(stride.real)), splat(f32(stride.imag))
    k = 0
    while k < count:
        real, imag = load(history, 0, first + k), load(history, 1, first + k)
        store(derotated, 0, k, fma(real, turn_real, -(imag * turn_imag)))
        store(derotated, 1, k, fma(real, turn_imag, imag * turn_real))
        turn_real, turn_imag = (
            fma(turn_real, stride_real, -(turn_imag * stride_imag)),
            fma(turn_real, stride_imag, turn_imag * stride_real),
        )
        k = next_vector(k)


@routine
def read_matched(
    stages: Stages, position: float, step: float, frequency: float, phase: float, gain: float, out: Samples
) -> None:
    """`out[i]` is the matched filter's output at `position + i * step`, derotated from `phase` on."""
    taps, turn = stages.matched.shape[1], backwards(frequency)
    for done in range(0, len(out), PIECE):
        piece = out[done : done + PIECE]
        count = int(len(piece) * step) + taps + 2
        # Only a damaged snapshot can point outside the history.
        time = clamp(position + done * step - (taps // 2 - 1), 0.0, stages.history.shape[1] - count - LANES + 0.0)
        first = int(time)
        _derotate(stages, first, count, gain * backwards(phase + frequency * (first - position)), turn)
        time -= first
        for i in range(len(piece)):
            real, imag = _interpolate(stages.derotated, stages.matched, time)
            piece[i] = c64(complex(real, imag))
            time += step


@kernel
def read_history(
    stages: Stages, position: float, step: float, frequency: float, phase: float, gain: float, out: Samples
) -> None:
    read_matched(stages, position, step, frequency, phase, gain, out)
