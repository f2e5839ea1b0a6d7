"""A long response as partitions of one block each, convolved by overlap-save.

The first partition is also kept as taps, and applied in the time domain. All the others need only blocks that have
ended, so each input still gets its output at once.
"""

from steadytap.adaptive.automatic.kernels.fft import backward, forward
from steadytap.adaptive.automatic.kernels.products import window_end
from steadytap.adaptive.automatic.kernels.state import Learner
from steadytap.adaptive.kernels.state import PERIOD
from steadytap.arrays import Floats
from steadytap.compiler.jit import inline, routine, view
from steadytap.compiler.simd import WIDE, Vector, f32, fma, if_below, load_wide, splat_wide, store

# A little of the leakage counts as excitation, so that bins which hold nothing else also come to rest.
_LEAKAGE_COUNTS = 0.1


@view
def spectrum(rows: Floats, index: int) -> Floats:
    return rows[2 * index : 2 * index + 2]


@inline
def power_at(spectrum: Floats, k: int) -> Vector:
    real, imag = load_wide(spectrum, 0, k), load_wide(spectrum, 1, k)
    return fma(real, real, imag * imag)


@inline
def input_index(learner: Learner, newest: int, partition: int) -> int:
    """Where the spectra begin that meet this partition, when those of block number `newest` meet the first."""
    return (newest - partition) % learner.partitions.layout.count * learner.core.settings.frame


@inline
def head_size(learner: Learner) -> int:
    settings = learner.core.settings
    return min(learner.partitions.layout.block * settings.frame, settings.weights)


@routine
def note_features(learner: Learner, first: int) -> None:
    """Copy the features of the period that begins with output `first` into the present block."""
    core, parts, frame = learner.core, learner.partitions, learner.core.settings.frame
    at, start = parts.layout.block + first % parts.layout.block, window_end(core, first) - frame
    for part in range(2):
        if frame == 1:
            for k in range(0, PERIOD, WIDE):
                store(parts.recent, part, at + k, load_wide(core.line, part, start + k))
        else:
            for channel in range(frame):
                for i in range(PERIOD):
                    parts.recent[2 * channel + part, at + i] = core.line[part, start + i * frame + channel]


@routine
def transform_block(learner: Learner, number: int) -> None:
    """Put the spectra of the block that has just ended into the ring.

    A bin outside the signal's band holds mostly what the block's edges leak into it, which teaches nothing. So its
    excitation is measured through a taper.
    """
    parts, block = learner.partitions, learner.partitions.layout.block
    for channel in range(learner.core.settings.frame):
        recent = spectrum(parts.recent, channel)
        row = input_index(learner, number, 0) + channel
        plain, faded, tapered = spectrum(parts.inputs, row), parts.work[:2], parts.work[2:4]
        forward(parts.transform, recent, plain)
        for part in range(2):
            for k in range(0, 2 * block, WIDE):
                store(faded, part, k, load_wide(recent, part, k) * load_wide(parts.taper, 0, k))
        forward(parts.transform, faded, tapered)
        for k in range(0, 2 * block, WIDE):
            power = power_at(plain, k)
            own = fma(splat_wide(f32(_LEAKAGE_COUNTS)), power, power_at(tapered, k))
            store(parts.excitation, row, k, if_below(own, power, own, power))
        for part in range(2):
            for k in range(0, block, WIDE):
                store(recent, part, k, load_wide(recent, part, block + k))


@routine
def apply_spectra(learner: Learner, weights: Floats, newest: int, first_partition: int, out: Floats) -> None:
    """The sum over the partitions from this one on, and over the channels, of the weights times the inputs."""
    parts, frame = learner.partitions, learner.core.settings.frame
    out[:] = 0
    for partition in range(first_partition, parts.layout.count):
        for channel in range(frame):
            x, h = (
                spectrum(parts.inputs, input_index(learner, newest, partition) + channel),
                spectrum(weights, partition * frame + channel),
            )
            for k in range(0, out.shape[1], WIDE):
                x_real, x_imag, h_real, h_imag = (
                    load_wide(x, 0, k),
                    load_wide(x, 1, k),
                    load_wide(h, 0, k),
                    load_wide(h, 1, k),
                )
                store(out, 0, k, fma(x_real, h_real, fma(-x_imag, h_imag, load_wide(out, 0, k))))
                store(out, 1, k, fma(x_real, h_imag, fma(x_imag, h_real, load_wide(out, 1, k))))


@routine
def predict_tail(learner: Learner) -> None:
    parts = learner.partitions
    apply_spectra(learner, parts.weights, learner.core.state.outputs // parts.layout.block, 1, parts.work[:2])
    backward(parts.transform, parts.work[:2], parts.tail)
    if not parts.progress.is_complex:
        parts.tail[1] = 0


@inline
def _taps_of(learner: Learner, partition: int) -> int:
    settings, block = learner.core.settings, learner.partitions.layout.block
    return min(block, settings.weights // settings.frame - partition * block)


@routine
def _read_taps(learner: Learner, partition: int, channel: int, taps: Floats) -> None:
    """A partition's response, cut to its length. An update in the frequency domain makes it longer."""
    parts = learner.partitions
    backward(parts.transform, spectrum(parts.weights, partition * learner.core.settings.frame + channel), taps)
    taps[0, _taps_of(learner, partition) :] = 0
    taps[1, _taps_of(learner, partition) if parts.progress.is_complex else 0 :] = 0


@routine
def constrain(learner: Learner, partition: int) -> None:
    parts, frame, newest = (
        learner.partitions,
        learner.core.settings.frame,
        head_size(learner) - learner.core.settings.frame,
    )
    for channel in range(frame):
        taps = parts.work[:2]
        _read_taps(learner, partition, channel, taps)
        forward(parts.transform, taps, spectrum(parts.weights, partition * frame + channel))
        for k in range(_taps_of(learner, 0) if partition == 0 else 0):
            learner.held[0, newest - k * frame + channel], learner.held[1, newest - k * frame + channel] = (
                taps[0, k],
                taps[1, k],
            )


@routine
def exchange_weights(learner: Learner, to_core: bool) -> None:
    """Copy the response into the core's weights, or take it from there."""
    core, parts, frame = learner.core, learner.partitions, learner.core.settings.frame
    for partition in range(parts.layout.count):
        newest = core.weights.shape[1] - (partition * parts.layout.block + 1) * frame
        for channel in range(frame):
            taps = parts.work[:2]
            _read_taps(learner, partition, channel, taps)
            for k in range(_taps_of(learner, partition)):
                for part in range(2):
                    if to_core:
                        core.weights[part, newest - k * frame + channel] = taps[part, k]
                    else:
                        taps[part, k] = core.weights[part, newest - k * frame + channel]
            if not to_core:
                forward(parts.transform, taps, spectrum(parts.weights, partition * frame + channel))


@routine
def reload_inputs(learner: Learner) -> None:
    """Make the inputs' spectra again from the delay line, after that has changed."""
    core, parts, frame, block = (
        learner.core,
        learner.partitions,
        learner.core.settings.frame,
        learner.partitions.layout.block,
    )
    now = core.state.outputs
    end = window_end(core, now) - frame
    for number in range(now // block - parts.layout.count, now // block + 1):
        for i in range(block):
            back = now - (number * block + i)
            inside = 0 < back <= core.settings.memory
            for row in range(2 * frame):
                parts.recent[row, block + i] = core.line[row % 2, end - back * frame + row // 2] if inside else f32(0)
        if number < now // block:
            transform_block(learner, number)
    parts.scores[:] = 0
    parts.progress.known, parts.progress.reference_energy = 0, 0.0
    predict_tail(learner)
