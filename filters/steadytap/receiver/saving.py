"""Between the receiver's stages and the learnt layer of a snapshot.

Symbols that are held back are not saved. The baseband is, and the state is taken back to the first of them.
"""

from math import pi, remainder

import numpy as np

from steadytap.adaptive.core import AdaptiveCore
from steadytap.arrays import Samples
from steadytap.compiler.simd import LANES
from steadytap.config import ReceiverConfig
from steadytap.receiver.assembly import longest_window, stage_parts
from steadytap.receiver.baseband import joined, rows_between
from steadytap.receiver.bits.saving import load_bits, save_bits
from steadytap.receiver.control.audit import centre_passband
from steadytap.receiver.control.handover import start_loops
from steadytap.receiver.control.lock import Lock
from steadytap.receiver.demodulators.equalizer import CAUTION
from steadytap.receiver.demodulators.linear import MER_RUNS
from steadytap.receiver.demodulators.saving import load_weighting, save_weighting
from steadytap.receiver.demodulators.state import CLOCK_RANGE, REFERENCE, RUN, TURN
from steadytap.receiver.demodulators.tracker import steps_behind
from steadytap.receiver.frontend.balance import MEMORY_BLOCKS
from steadytap.receiver.frontend.blanker import BLOCK_SYMBOLS
from steadytap.receiver.frontend.chain import lag_of
from steadytap.receiver.frontend.notch import AGE, NOTCHES, OLDEST, SURPRISE_REAL
from steadytap.receiver.pipeline import LOCKED, SEARCHING
from steadytap.state.errors import require
from steadytap.state.learnt import Counters, Notch, Oscillator, Reception

# Symbols of baseband that are kept for the matched filter's tail.
_MARGIN = 32
_LARGEST_STATE = 1e20


def _oscillator(frequency_hz: float, phase_cycles: float) -> Oscillator:
    return Oscillator.of(frequency_hz=frequency_hz, phase_cycles=phase_cycles % 1)


def _decisions_before(lock: Lock, core: AdaptiveCore, phase: float) -> Samples:
    """The decisions that feed back into the first held symbol, at which the residual carrier has this phase."""
    watch, demodulator = lock.stages.watch, lock.stages.demodulator
    work, orientation = demodulator.work[:, LANES - 1], demodulator.orientation
    last = complex(*work[REFERENCE : REFERENCE + 2]) * complex(*work[TURN : TURN + 2]).conjugate()
    latest: Samples = np.append(joined(core.feedback_line[:, core.line_slots]), last)
    if watch.mode != LOCKED or watch.given == watch.made:
        return latest
    back = np.arange(-len(latest), 0)
    rows = lock.stages.queue.take(watch.given + back, 0, mode="wrap")[:, :4].copy().view(np.complex64)
    points = rows.sum(axis=1) * np.exp(-1j * orientation.turn) * (watch.given + back >= watch.start)
    turns = np.exp(1j * (phase + demodulator.loops.slope * back / LANES))
    return np.asarray((points.conj() if orientation.mirrored else points) * turns, np.complex64)


def save_reception(
    lock: Lock, core: AdaptiveCore, settings: ReceiverConfig, outputs: int, reported: bool, unreported: bool
) -> Reception:
    stages, per_symbol, symbol_rate = lock.stages, lock.signal.per_symbol, settings.symbol_rate
    front, watch, demodulator, span = stages.front, stages.watch, stages.demodulator, stages.baseband.span
    sync, loops, orientation, balance = demodulator.sync, demodulator.loops, demodulator.orientation, front.balance
    held, position, head, locked = (
        watch.made - watch.given,
        lock.position_of(watch.given),
        span.first + span.filled,
        watch.mode == LOCKED,
    )
    searched = 0 if locked else min(max(int((position - watch.onset) / per_symbol), 0), longest_window(lock.alphabet))
    earliest = position - (1 + CLOCK_RANGE) * per_symbol * (searched + core.memory.settings.memory + _MARGIN)
    vectors = -(held + (LANES - 1) / 2) / LANES
    phase = loops.phase + loops.slope * vectors + loops.curve * vectors**2 / 2
    training_at = loops.training_at - held if locked and loops.training_at < len(demodulator.training) else None
    pending = training_at is not None and training_at <= 0
    return Reception.of(
        input=joined(front.samples[:, : front.samples.shape[1] - front.blocks.size + front.intake.filled]),
        baseband=joined(rows_between(stages.baseband, earliest, head)),
        baseband_lag=lag_of(front),
        symbol_lag=lag_of(front) + (head - position) * front.resampler.rates.ratio,
        flushed_symbols=outputs - watch.given,
        dc_real=front.blanker.centre_real,
        dc_imag=front.blanker.centre_imag,
        input_power=front.blanker.following,
        input_kurtosis=front.blanker.kurtosis,
        blanked=front.blanker.blanked,
        iq_ratio_real=balance.ratio_real,
        iq_ratio_imag=balance.ratio_imag,
        iq_ratio_variance=balance.scatter / max(balance.blocks, 1),
        symbols_behind_iq_ratio=balance.blocks * BLOCK_SYMBOLS,
        mixer_phase_cycles=front.resampler.tuning.phase,
        passband_offset_hz=stages.correlator.search.centre * per_symbol * symbol_rate,
        notches=[
            Notch.of(
                frequency_hz=frequency * per_symbol * symbol_rate,
                real=real,
                imag=imag,
                symbols_behind=age * BLOCK_SYMBOLS,
                is_dc=bool(fixed),
            )
            for frequency, real, imag, age, fixed in front.notches[front.notches[:, AGE] > 0, :SURPRISE_REAL].tolist()
        ],
        carrier=_oscillator(
            sync.frequency * symbol_rate * per_symbol, sync.phase + sync.frequency * (position - sync.position)
        ),
        residual_carrier=_oscillator(
            (loops.slope + loops.curve * vectors * (held > 0)) / (2 * pi * LANES) * symbol_rate,
            phase / (2 * pi),
        ),
        carrier_drift_hz_per_s=loops.curve / (2 * pi * LANES**2) * symbol_rate**2,
        symbols_behind_carrier=steps_behind(demodulator.carrier) * LANES,
        clock_offset_ppm=1e6 * (1 / sync.step - 1),
        symbols_behind_clock=steps_behind(demodulator.clock) * RUN,
        gain=loops.steady_gain if locked else sync.gain,
        precursor_symbols=lock.signal.cursor,
        decisions=_decisions_before(lock, core, phase),
        noise_power=loops.noise,
        error_power=loops.error_power,
        locked=locked,
        reported_locked=reported,
        lock_is_unreported=unreported,
        searched_symbols=searched,
        phase_resolved=lock.standing.resolved,
        output_turn_cycles=((orientation.next_turn if pending else orientation.turn) - lock.grid) / (2 * pi) % 1,
        mirrored=orientation.next_mirrored if pending else orientation.mirrored,
        training_index=training_at,
        odd_symbol=loops.odd != (held % 2 == 1),
        spike_share=front.blanker.spikes,
        sample_weights=save_weighting(demodulator.weighting),
        **lock.family.save(),
        decoding=save_bits(stages.bits, lock.readings, stages.queue, watch.given),
    )


def load_reception(
    lock: Lock, core: AdaptiveCore, settings: ReceiverConfig, saved: Reception, counters: Counters
) -> None:
    """Make new stages go on from what was learnt."""
    stages, baseband, watch = lock.stages, lock.stages.baseband, lock.stages.watch
    _load_front_end(lock, settings, saved, counters)
    samples, kept = saved.baseband[-baseband.shape.kept :], baseband.shape.kept
    baseband.samples[:, kept - len(samples) : kept] = samples.real, samples.imag
    ahead = (saved.symbol_lag - saved.baseband_lag) / stages.front.resampler.rates.ratio
    require(
        -4 * RUN * lock.signal.per_symbol < ahead <= len(samples),
        "receiver.symbol_lag",
        "lies outside the baseband samples",
    )
    watch.given = watch.settled = watch.start = watch.vouched = counters.outputs - saved.flushed_symbols
    lock.begin_search(watch.given, -ahead if lock.signal.per_symbol > 1 else -round(ahead))
    watch.onset -= min(saved.searched_symbols * lock.signal.per_symbol, int(len(samples) - ahead))
    _load_demodulator(lock, core, settings, saved)
    lock.family.load(saved)
    if saved.locked:
        _load_lock(lock, saved)


def _cycles(hertz: float, rate: float, name: str, most: float = 1e3) -> float:
    """In cycles for each sample at this rate."""
    require(abs(hertz) <= most * rate, f"receiver.{name}", f"must be within {most * rate:g} Hz")
    return hertz / rate


def _load_front_end(lock: Lock, settings: ReceiverConfig, saved: Reception, counters: Counters) -> None:
    front, rate = lock.stages.front, settings.symbol_rate * lock.signal.per_symbol
    intake, blanker, balance, tuning, ratio = (
        front.intake,
        front.blanker,
        front.balance,
        front.resampler.tuning,
        front.resampler.rates.ratio,
    )
    intake.filled = filled = len(saved.input) - front.samples.shape[1] + front.blocks.size
    require(0 <= filled < front.blocks.size, "receiver.input", "has a length that does not fit these settings")
    time = lag_of(front) - saved.baseband_lag
    require(-1e-6 < time < ratio + 1e-6, "receiver.baseband_lag", "does not fit the length of the input")
    tuning.time, tuning.phase = min(max(time, 0.0), ratio), saved.mixer_phase_cycles
    intake.samples, intake.invalid, intake.origin = (
        counters.samples,
        counters.invalid,
        counters.samples - saved.baseband_lag,
    )
    front.samples[:, : len(saved.input)] = saved.input.real, saved.input.imag
    blanker.centre_real, blanker.centre_imag = saved.dc_real, saved.dc_imag
    blanker.previous = blanker.current = blanker.following = blanker.usual = saved.input_power
    blanker.kurtosis, blanker.blanked, blanker.blocks = (
        saved.input_kurtosis,
        saved.blanked,
        min(counters.samples // front.blocks.size, 15),
    )
    blanker.spikes = saved.spike_share
    balance.ratio_real, balance.ratio_imag = saved.iq_ratio_real, saved.iq_ratio_imag
    balance.blocks = min(int(saved.symbols_behind_iq_ratio / BLOCK_SYMBOLS), MEMORY_BLOCKS)
    balance.scatter = min(saved.iq_ratio_variance * balance.blocks, 4.0)
    centre_passband(lock.stages, _cycles(saved.passband_offset_hz, settings.symbol_rate, "passband_offset_hz"))
    require(len(saved.notches) <= NOTCHES, "receiver.notches", f"must be at most {NOTCHES}")
    for row, notch in zip(front.notches, saved.notches, strict=False):
        age = min(max(notch.symbols_behind / BLOCK_SYMBOLS, 1), OLDEST)
        row[:SURPRISE_REAL] = _cycles(notch.frequency_hz, rate, "notches"), notch.real, notch.imag, age, notch.is_dc


def _load_demodulator(lock: Lock, core: AdaptiveCore, settings: ReceiverConfig, saved: Reception) -> None:
    demodulator, signal, symbol_rate = lock.stages.demodulator, lock.signal, settings.symbol_rate
    sync, loops, reach = demodulator.sync, demodulator.loops, CLOCK_RANGE if signal.per_symbol > 1 else 0
    require(saved.precursor_symbols == signal.cursor, "receiver.precursor_symbols", f"must be {signal.cursor}")
    require((np.abs(saved.decisions) < 1e6).all(), "receiver.decisions", "lie far outside the constellation")
    sync.step = np.clip(1 / (1 + saved.clock_offset_ppm / 1e6), 1 - reach, 1 + reach)
    sync.frequency = _cycles(saved.carrier.frequency_hz, symbol_rate * signal.per_symbol, "carrier.frequency_hz")
    sync.phase, sync.gain = saved.carrier.phase_cycles, saved.gain
    loops.slope = (
        2 * pi * LANES * _cycles(saved.residual_carrier.frequency_hz, symbol_rate, "residual_carrier.frequency_hz", 1)
    )
    loops.phase = 2 * pi * remainder(saved.residual_carrier.phase_cycles, 1) + loops.slope * (LANES - 1) / (2 * LANES)
    loops.curve = np.clip(2 * pi * LANES**2 * saved.carrier_drift_hz_per_s / symbol_rate**2, -1, 1)
    loops.error_power, loops.error_runs = saved.error_power, MER_RUNS if saved.error_power else 0
    demodulator.pace.age = min(core.memory.state.age / (1 + CAUTION * saved.noise_power), 1e9)
    carrier, clock = (
        min(max(behind, RUN), 1e6) for behind in (saved.symbols_behind_carrier, saved.symbols_behind_clock)
    )
    start_loops(demodulator, min(max(saved.noise_power, 1e-7), 8.0), carrier, clock, clock)
    load_weighting(demodulator.weighting, saved.sample_weights)
    depth = core.memory.settings.memory
    decisions = np.concatenate([np.zeros(depth + 1), saved.decisions])[-depth - 1 :]
    if signal.feedback:
        core.feedback_line[:, core.line_slots] = decisions[:-1].real, decisions[:-1].imag
    demodulator.work[[REFERENCE, REFERENCE + 1, TURN], LANES - 1] = decisions[-1].real, decisions[-1].imag, 1


def _load_lock(lock: Lock, saved: Reception) -> None:
    stages, index = lock.stages, saved.training_index
    loops, orientation, known = (
        stages.demodulator.loops,
        stages.demodulator.orientation,
        len(stages.demodulator.training),
    )
    stages.watch.mode, lock.standing.resolved, loops.odd = LOCKED, saved.phase_resolved, saved.odd_symbol
    load_bits(stages.bits, lock.readings, stages.queue, stages.watch.given, saved.decoding)
    orientation.turn = orientation.next_turn = lock.grid + 2 * pi * saved.output_turn_cycles
    orientation.mirrored = orientation.next_mirrored = saved.mirrored
    if index is not None:
        require(known and index < known, "receiver.training_index", "lies outside the training")
        # The search for the known sequence goes on from the end of the one that is under way.
        loops.training_at = index
        stages.correlator.search.scanned += (known * (1 - CLOCK_RANGE) - index) * lock.signal.per_symbol


def is_sound(lock: Lock) -> bool:
    """Whether working memory keeps the kernels, which check no bounds, within their buffers."""
    stages, per_symbol = lock.stages, lock.signal.per_symbol
    front, watch, span, kept = stages.front, stages.watch, stages.baseband.span, stages.baseband.shape.kept
    sync, search, head = stages.demodulator.sync, stages.correlator.search, span.first + span.filled
    arrays = [
        part
        for name, part in (stage_parts(stages) | lock.family.parts()).items()
        if isinstance(part, np.ndarray) and name != "queue"
    ]
    held = np.arange(watch.given, min(watch.made, watch.given + len(stages.places))) % len(stages.places)
    return (
        all((np.abs(array) < _LARGEST_STATE).all() for array in arrays)
        and front.intake.filled < front.blocks.size
        and front.resampler.tuning.time <= front.resampler.rates.ratio
        and abs(lock.input_index(head) + lag_of(front) - front.intake.samples) < front.blocks.size
        and kept <= span.filled <= stages.baseband.samples.shape[1]
        and -4 * RUN * per_symbol < head - sync.position < kept / 2
        and bool((np.abs(stages.places[held] - sync.position) < kept).all())
        and bool((np.abs(stages.queue[held, :4]) < _LARGEST_STATE).all() and (stages.queue[held, 4] > 0).all())
        and bool(np.isfinite(stages.queue[:, 5:]).all())
        and stages.bits.framing.reading < len(lock.readings)
        and (per_symbol > 1 or sync.step == 1)
        and watch.given == watch.settled <= watch.made <= watch.given + stages.plan.lookback
        and (watch.mode == SEARCHING or max(watch.start, watch.vouched) <= watch.made)
        and watch.onset <= sync.position + per_symbol
        and (not search.found or abs(sync.position - search.position) < 2 * stages.plan.lookahead)
        and stages.demodulator.loops.training_at <= len(stages.demodulator.training)
        and stages.demodulator.core.state.outputs % RUN == 0
    )
