"""Starting the symbol loop from what an acquisition has found."""

import numpy as np

from steadytap.adaptive.core import AdaptiveCore, feature_channels
from steadytap.adaptive.kernels.features import refresh_line
from steadytap.adaptive.kernels.state import PERIOD, SEGMENT
from steadytap.arrays import Complexes
from steadytap.receiver.fitting import Reading, Solution
from steadytap.receiver.kernels.loops import FIRST_BANDWIDTH


def identity_mix(core: AdaptiveCore) -> Complexes:
    """The mix of feature channels that comes closest to passing a sample of unit power unchanged."""
    mix = np.zeros(core.memory.settings.channels, np.complex128)
    if core.config.features != "reduced_gaussian":
        mix[0] = 1
        return mix
    turns = np.arange(256)
    samples = 2 * np.sqrt(turns / 256) * np.exp(2.4j * turns)
    base = core.memory.settings.base_channels
    plain = core.config.model_copy(update={"receiver": None, "input_scale": core.memory.settings.input_scale})
    channels = feature_channels(plain, samples)[:, :base].astype(np.complex128)
    mix[:base] = np.linalg.solve(channels.conj().T @ channels + 1e-3 * np.eye(base), channels.conj().T @ samples)
    return mix / core.memory.settings.input_scale


def set_equalizer(core: AdaptiveCore, mix: Complexes, forward: Complexes, feedback: Complexes) -> None:
    """Make the core a linear equalizer with these taps, oldest first."""
    settings = core.memory.settings
    frames = np.zeros((core.config.taps, settings.frame), np.complex128)
    frames[:, : settings.inputs * settings.channels] = np.outer(forward * settings.input_scale, mix).reshape(
        len(frames), -1
    )
    if len(feedback):
        frames[:, -1] = feedback
    core.memory.weights[:, -settings.weights :] = frames.real.ravel(), frames.imag.ravel()


def _align_frozen(core: AdaptiveCore, solution: Solution, reading: Reading) -> tuple[Reading, complex]:
    """The timing, gain and phase at which the taps that must not change act most like the solution's."""
    size = 1024
    frequencies = np.fft.fftfreq(size) * reading.per_symbol
    in_band = np.abs(frequencies) <= 0.5
    held = np.fft.fft(core.impulse_response[::-1], size) * in_band
    wanted = np.fft.fft(solution.forward, size) * in_band
    shifts = np.arange(-64, 65) / 32 if reading.per_symbol > 1 else np.arange(-2.0, 3.0)
    likeness = np.exp(2j * np.pi * np.outer(shifts, frequencies)) @ (wanted * held.conj())
    best = int(np.argmax(np.abs(likeness)))
    factor = complex(likeness[best] / (np.vdot(held, held).real + 1e-30)) or 1
    gain = min(max(reading.gain * abs(factor), 1e-16), 1e16)
    return reading.later(float(shifts[best]))._replace(gain=gain), factor / abs(factor)


def _fill_line(core: AdaptiveCore, reading: Reading, past: Complexes) -> None:
    """Give the delay line what it would hold had `reading` been in use, with `past` as the earlier symbols."""
    memory, settings = core.memory, core.memory.settings
    depth, per_symbol = settings.memory, reading.per_symbol
    end = depth + memory.state.outputs % SEGMENT
    first = reading.stages.plan.cursor - depth - (per_symbol - 1) / per_symbol
    memory.inputs[(end - depth) * per_symbol : end * per_symbol] = reading.later(first).samples(depth * per_symbol)
    refresh_line(memory)
    if reading.stages.plan.feedback:
        # Each frame holds the symbol before its own.
        fed_back = np.concatenate([np.zeros(depth + 1), past])[-depth - 1 : -1]
        core.feedback_line[:, end - depth : end] = fed_back.real, fed_back.imag


def hand_over(core: AdaptiveCore, mix: Complexes, solution: Solution, start: int) -> None:
    """Continue from symbol `start` of the solution's stretch, which may lie a little outside it."""
    reading, count = solution.reading.later(start), len(solution.references)
    stages = reading.stages
    turn = complex(np.exp(-1j * solution.wander[min(max(start, 0), count - 1)]))
    if core.config.frozen:
        reading, correction = _align_frozen(core, solution, reading)
        turn *= correction
    else:
        set_equalizer(core, mix, solution.forward, solution.feedback)
    core.restart_from(samples=count, error_rms=solution.error_power**0.5)
    past = np.pad(solution.references, (0, max(start - count, 0)))[: max(start, 0)]
    _fill_line(core, reading, past / turn)
    sync, loops = stages.sync, stages.loops
    sync.position, sync.step, sync.gain = reading.position, reading.step, reading.gain
    sync.frequency, sync.phase = reading.frequency, reading.phase % 1
    stages.watch.acquired, stages.watch.power_excess = True, 0.0
    loops.turn_real, loops.turn_imag = turn.real, turn.imag
    loops.rate = loops.sensitivity = loops.last_error_real = loops.last_error_imag = 0
    loops.bandwidth, loops.timing_age = FIRST_BANDWIDTH, count / PERIOD
    last = complex(past[-1]) if len(past) else 0j
    loops.last_reference_real, loops.last_reference_imag = last.real, last.imag
