"""Between the receiver's stages and the learnt layer of a snapshot."""

from cmath import phase, rect
from math import pi

import numpy as np

from steadytap.adaptive.core import AdaptiveCore
from steadytap.adaptive.kernels.state import PERIOD
from steadytap.arrays import Complexes, Floats
from steadytap.config import ReceiverConfig
from steadytap.receiver.kernels.lock import FIRST_ATTEMPT, FIRST_EVIDENCE, FULL_EVIDENCE, MER_RUNS
from steadytap.receiver.kernels.loops import FASTEST_RATE, NARROWEST, OLDEST_TIMING, WIDEST
from steadytap.receiver.kernels.pipeline import retune_mixer
from steadytap.receiver.kernels.state import CLOCK_RANGE, LOCKED, Stages
from steadytap.receiver.layout import LONGEST_WINDOW, first_position
from steadytap.state.errors import require
from steadytap.state.learnt import Oscillator, Reception

_LOCKS = ("searching", "verifying", "locked")
# The carrier loop's noise bandwidth, in symbol rates, over its proportional gain.
_NOISE_BANDWIDTH = 0.3125
# Symbols of baseband that are kept for the matched filter's tail.
_MARGIN = 32


def _joined(rows: Floats) -> Complexes:
    signal: Complexes = rows[0].astype(np.float64) + 1j * rows[1]
    return signal


def _oscillator(frequency_hz: float, phase_cycles: float) -> Oscillator:
    return Oscillator.of(frequency_hz=frequency_hz, phase_cycles=phase_cycles % 1)


def _tuner_wave(stages: Stages) -> Complexes:
    """What the mixer took out of the samples that are in the low-pass filter's delay line."""
    frequency, before = stages.plan.nominal_frequency + stages.mixer.frequency, np.arange(-stages.lowpass.shape[1], 0)
    wave: Complexes = np.exp(2j * pi * (stages.mixer.phase + frequency * before))
    return wave


def _baseband_lag(stages: Stages) -> float:
    return float(stages.intake.filled + stages.plan.block + stages.lowpass.shape[1] // 2 + 1 - stages.resampler.time)


def save_reception(stages: Stages, core: AdaptiveCore, settings: ReceiverConfig) -> Reception:
    plan, sync, loops, watch = stages.plan, stages.sync, stages.loops, stages.watch
    wave, dc = _tuner_wave(stages), complex(stages.dc.estimate_real, stages.dc.estimate_imag)
    unmixed = _joined(stages.mixed[:, : len(wave)]) * wave + dc
    filled, ahead = stages.resampler.filled, stages.resampler.filled - sync.position
    searched = 0 if watch.mode == LOCKED else min(watch.searched, LONGEST_WINDOW)
    earlier = (1 + CLOCK_RANGE) * plan.inputs * (searched + core.memory.settings.memory + _MARGIN)
    kept = min(max(int(ahead + earlier), 0), filled)
    turn = complex(loops.turn_real, loops.turn_imag)
    last = complex(loops.last_reference_real, loops.last_reference_imag) * turn.conjugate()
    return Reception.of(
        input=np.concatenate([unmixed, _joined(stages.blocks[:, : plan.block + stages.intake.filled])]),
        baseband=_joined(stages.history[:, filled - kept : filled]),
        baseband_lag=_baseband_lag(stages),
        symbol_lag=_baseband_lag(stages) + ahead * plan.ratio,
        flushed_symbols=watch.emitted - core.memory.state.outputs,
        dc_real=dc.real,
        dc_imag=dc.imag,
        dc_variance=stages.dc.variance,
        input_power=stages.blanker.following,
        input_kurtosis=stages.blanker.kurtosis,
        blanked=stages.blanker.blanked,
        tuner=_oscillator(stages.mixer.frequency * settings.sample_rate, phase(wave[0]) / (2 * pi)),
        carrier=_oscillator(sync.frequency * settings.symbol_rate * plan.inputs, sync.phase),
        residual_carrier=_oscillator(loops.rate / (2 * pi) * settings.symbol_rate, -phase(turn) / (2 * pi)),
        carrier_bandwidth_hz=loops.bandwidth * _NOISE_BANDWIDTH * settings.symbol_rate,
        clock_offset_ppm=1e6 * (1 / sync.step - 1),
        symbols_behind_clock=loops.timing_age * PERIOD,
        gain=sync.gain,
        precursor_symbols=plan.cursor,
        decisions=np.append(_joined(core.feedback_line[:, core.line_slots]), last),
        lock=_LOCKS[watch.mode],
        acquired=watch.acquired,
        searched_symbols=searched,
        phase_resolved=watch.resolved,
        training_index=loops.training_at if loops.training_at < len(stages.training) else None,
        odd_symbol=loops.odd,
        error_power=watch.error_power,
    )


def load_reception(
    stages: Stages, core: AdaptiveCore, settings: ReceiverConfig, saved: Reception, samples: int
) -> None:
    """Make new stages go on from what was learnt, after this many input samples."""
    _load_front_end(stages, settings, saved)
    _load_history(stages, saved, samples)
    _load_loops(stages, core, settings, saved)
    _load_lock(stages, saved)


def _cycles(oscillator: Oscillator, rate: float, name: str) -> float:
    """The oscillator's frequency, in cycles for each sample at this rate."""
    require(abs(oscillator.frequency_hz) <= rate, f"receiver.{name}.frequency_hz", f"must be within {rate:g} Hz")
    return oscillator.frequency_hz / rate


def _load_front_end(stages: Stages, settings: ReceiverConfig, saved: Reception) -> None:
    plan, dc, blanker, mixer, taps = stages.plan, stages.dc, stages.blanker, stages.mixer, stages.lowpass.shape[1]
    stages.intake.filled = filled = len(saved.input) - taps - plan.block
    require(0 <= filled < plan.block, "receiver.input", "has a length that does not fit these settings")
    time = _baseband_lag(stages) - saved.baseband_lag
    require(-1e-6 < time < plan.ratio + 1e-6, "receiver.baseband_lag", "does not fit the length of the input")
    stages.resampler.time = min(max(time, 0.0), plan.ratio)
    dc.real = dc.estimate_real = saved.dc_real
    dc.imag = dc.estimate_imag = saved.dc_imag
    dc.variance = saved.dc_variance
    blanker.previous = blanker.current = blanker.following = blanker.usual = saved.input_power
    blanker.kurtosis, blanker.blanked = saved.input_kurtosis, saved.blanked
    mixer.frequency = _cycles(saved.tuner, settings.sample_rate, "tuner")
    mixer.phase = (saved.tuner.phase_cycles + taps * (plan.nominal_frequency + mixer.frequency)) % 1
    retune_mixer(stages)
    mixed, untreated = (saved.input[:taps] - complex(dc.real, dc.imag)) / _tuner_wave(stages), saved.input[taps:]
    stages.mixed[:, :taps] = mixed.real, mixed.imag
    stages.blocks[:, : len(untreated)] = untreated.real, untreated.imag


def _load_history(stages: Stages, saved: Reception, samples: int) -> None:
    plan, baseband = stages.plan, saved.baseband[-stages.plan.kept :]
    stages.history[:, plan.kept - len(baseband) : plan.kept] = baseband.real, baseband.imag
    ahead = (saved.symbol_lag - saved.baseband_lag) / plan.ratio
    require(ahead <= min(len(baseband), plan.kept / 2), "receiver.symbol_lag", "lies before the baseband samples")
    stages.sync.position = plan.kept - ahead if plan.inputs > 1 else round(plan.kept - ahead)
    stages.intake.samples = samples
    stages.intake.first_sample = samples - saved.baseband_lag + (first_position(stages) - plan.kept) * plan.ratio


def _load_loops(stages: Stages, core: AdaptiveCore, settings: ReceiverConfig, saved: Reception) -> None:
    plan, sync, loops, symbol_rate = stages.plan, stages.sync, stages.loops, settings.symbol_rate
    require(saved.precursor_symbols == plan.cursor, "receiver.precursor_symbols", f"must be {plan.cursor}")
    reach = CLOCK_RANGE if plan.inputs > 1 else 0
    sync.step = np.clip(1 / (1 + saved.clock_offset_ppm / 1e6), 1 - reach, 1 + reach)
    sync.frequency = _cycles(saved.carrier, symbol_rate * plan.inputs, "carrier")
    sync.phase, sync.gain = saved.carrier.phase_cycles, saved.gain
    turn = rect(1, -2 * pi * saved.residual_carrier.phase_cycles)
    loops.turn_real, loops.turn_imag = turn.real, turn.imag
    rate = 2 * pi * _cycles(saved.residual_carrier, symbol_rate, "residual_carrier")
    loops.rate = np.clip(rate, -FASTEST_RATE, FASTEST_RATE)
    loops.bandwidth = np.clip(saved.carrier_bandwidth_hz / (_NOISE_BANDWIDTH * symbol_rate), NARROWEST, WIDEST)
    loops.timing_age = min(saved.symbols_behind_clock / PERIOD, OLDEST_TIMING)
    require((np.abs(saved.decisions) < 1e6).all(), "receiver.decisions", "lie far outside the constellation")
    depth = core.memory.settings.memory
    decisions = np.concatenate([np.zeros(depth + 1), saved.decisions])[-depth - 1 :]
    if plan.feedback:
        core.feedback_line[:, core.line_slots] = decisions[:-1].real, decisions[:-1].imag
    loops.last_reference_real, loops.last_reference_imag = (decisions[-1] * turn).real, (decisions[-1] * turn).imag


def _load_lock(stages: Stages, saved: Reception) -> None:
    plan, watch, loops, known = stages.plan, stages.watch, stages.loops, len(stages.training)
    watch.mode, watch.acquired, watch.resolved = _LOCKS.index(saved.lock), saved.acquired, saved.phase_resolved
    watch.evidence = (0.0, FIRST_EVIDENCE, FULL_EVIDENCE)[watch.mode]
    watch.error_power, watch.error_runs = saved.error_power, MER_RUNS if saved.error_power else 0
    watch.level = saved.gain**-2
    watch.searched = min(saved.searched_symbols, len(saved.baseband) // plan.inputs)
    watch.next_attempt = max(FIRST_ATTEMPT, 1 << (watch.searched - 1).bit_length())
    loops.odd, index = saved.odd_symbol, saved.training_index
    require(index is None or (known and index < known), "receiver.training_index", "lies outside the training")
    loops.training_at = known if index is None else index
    # The search for the known sequence goes on from the next symbol, or from the end of the one that is under way.
    skipped = 0 if index is None else known * (1 - CLOCK_RANGE) - index
    stages.correlator.scanned = stages.sync.position + (skipped - 2) * plan.inputs
