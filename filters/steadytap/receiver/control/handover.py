"""Starting the demodulator from what an acquisition has found."""

from math import remainder

import numpy as np

from steadytap.adaptive.core import AdaptiveCore, feature_channels
from steadytap.arrays import Complexes
from steadytap.compiler.simd import LANES
from steadytap.receiver.acquisition.fitting import Fit
from steadytap.receiver.acquisition.reading import Reading
from steadytap.receiver.demodulators.equalizer import refill_line
from steadytap.receiver.demodulators.linear import DECISION_SLOPE
from steadytap.receiver.demodulators.state import KNOWN, RUN, Demodulator, start_weighting
from steadytap.receiver.demodulators.tracker import start_tracker

# A matched filter in which no echo showed is trusted like an equalizer learnt from this many times more symbols.
_NO_ECHO = 16
# Most clocks are nearer to their nominal rate than this many symbols can measure.
_GOOD_CLOCK = 192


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


def _align_frozen(core: AdaptiveCore, forward: Complexes, reading: Reading) -> tuple[Reading, float]:
    """The timing, gain and phase at which the taps that must not change act most like these."""
    size, per_symbol = 1024, reading.signal.per_symbol
    frequencies = np.fft.fftfreq(size) * per_symbol
    in_band = np.abs(frequencies) <= 0.5
    held, wanted = np.fft.fft(core.impulse_response[::-1], size) * in_band, np.fft.fft(forward, size) * in_band
    shifts = np.arange(-64, 65) / 32 if per_symbol > 1 else np.arange(-2.0, 3.0)
    likeness = np.exp(2j * np.pi * np.outer(shifts, frequencies)) @ (wanted * held.conj())
    best = int(np.argmax(np.abs(likeness)))
    factor = complex(likeness[best] / (np.vdot(held, held).real + 1e-30)) or 1
    return reading.later(float(shifts[best])).at_unit_power(abs(factor) ** -2), float(np.angle(factor))


def start_loops(
    demodulator: Demodulator, noise: float, carrier_symbols: float, clock_symbols: float, rate_symbols: float
) -> None:
    """Set the loops going as if from fits to this many symbols. `sync` and the taps must be in place."""
    loops = demodulator.loops
    start_tracker(demodulator.carrier, carrier_symbols / LANES, carrier_symbols / LANES)
    start_tracker(demodulator.clock, clock_symbols / RUN, rate_symbols / RUN)
    loops.noise, loops.steady_gain, loops.power = noise, demodulator.sync.gain, 1.0
    # Until they are measured: wide enough for what the fit has left, and for wrong decisions.
    loops.phase_scatter = 1e-2 * demodulator.structure.phase_tolerance**2 + noise / LANES
    loops.timing_scatter = 1e-3 + 8 * noise * (1 + noise) / (RUN * DECISION_SLOPE**2)
    demodulator.doubts[:] = demodulator.work[:KNOWN] = demodulator.moves[2:] = demodulator.pace.path = 0
    demodulator.moves[:2] = demodulator.core.weights
    start_weighting(demodulator.weighting, noise)


def start_reading(demodulator: Demodulator, reading: Reading, fit: Fit) -> None:
    """Go on with this reading, and loops that rest on the fit."""
    sync, loops, noise = demodulator.sync, demodulator.loops, min(fit.fresh_noise, 8.0)
    sync.position, sync.step, sync.gain = reading.position, reading.step, reading.gain
    sync.frequency, sync.phase = reading.frequency, reading.phase % 1
    loops.error_power, loops.error_runs = noise, 1
    start_loops(demodulator, noise, fit.count, fit.count, max(fit.count, _GOOD_CLOCK))


def hand_over(demodulator: Demodulator, core: AdaptiveCore, mix: Complexes, fit: Fit, start: int) -> None:
    """Go on from symbol `start` of the fit's stretch."""
    signal, loops, noise = fit.reading.signal, demodulator.loops, min(fit.fresh_noise, 8.0)
    reading, (phase, slope, curve) = fit.reading.later(start), fit.carrier_at(start + (LANES - 1) / 2)
    forward, feedback = np.zeros(signal.taps * signal.per_symbol, np.complex128), np.zeros(signal.taps, np.complex128)
    scale = fit.gain / (1 + noise)
    forward[fit.columns], feedback[len(feedback) - len(fit.feedback) :] = scale * fit.taps, scale * fit.feedback
    if core.config.frozen:
        reading, turn = _align_frozen(core, forward, reading)
        phase -= turn
    else:
        set_equalizer(core, mix, forward, feedback[: signal.taps * signal.feedback])
    demodulator.pace.age = fit.count * (1 if fit.is_equalized else _NO_ECHO)
    core.restart_from(samples=int(demodulator.pace.age), error_rms=noise**0.5)
    core.feedback_line[:] = 0
    loops.phase, loops.slope, loops.curve = remainder(phase, 2 * np.pi), slope * LANES, curve * LANES**2
    loops.odd = start % 2 == 1
    start_reading(demodulator, reading, fit)
    refill_line(demodulator)
