"""Filters and buffer sizes for a receiver's settings."""

from collections.abc import Callable
from functools import lru_cache
from math import ceil

import numpy as np

from steadytap.adaptive.core import AdaptiveCore
from steadytap.adaptive.kernels.state import PERIOD
from steadytap.arrays import Complexes, Doubles, Floats, aligned_zeros
from steadytap.compiler.record import new
from steadytap.compiler.simd import LANES
from steadytap.config import ReceiverConfig
from steadytap.receiver.alphabet import Alphabet
from steadytap.receiver.kernels import state
from steadytap.receiver.kernels.correlator import LONGEST_TEMPLATE, SCAN
from steadytap.receiver.kernels.lock import FIRST_ATTEMPT
from steadytap.receiver.kernels.loops import FIRST_BANDWIDTH
from steadytap.receiver.kernels.resampler import PIECE
from steadytap.receiver.modem.pulses import root_raised_cosine, windowed_sinc

# Polyphase filters place a sample to this fraction of a symbol, which keeps their error near -60 dB.
_PHASES_PER_SYMBOL = 512
# The low-pass filter is flat to 0.8 of the symbol rate, and 60 dB down from 1.2.
_LOWPASS_SYMBOLS, _LOWPASS_BETA = 9, 5.6
# The most training symbols that the first equalizer is solved from; it adapts on the rest.
LONGEST_FIT = 256
LONGEST_WINDOW = 8192


def _whole_vectors(count: float) -> int:
    return LANES * ceil(count / LANES)


def _bank(pulse: Callable[[Doubles], Doubles], symbols: float, samples_per_symbol: float) -> Floats:
    """`[phase, tap]` of a pulse, centred on tap `taps / 2 - 1` plus the phase."""
    if samples_per_symbol == 1:
        return np.eye(1, LANES, LANES // 2 - 1, dtype=np.float32)
    taps, phases = _whole_vectors(symbols * samples_per_symbol), ceil(_PHASES_PER_SYMBOL / samples_per_symbol)
    offsets = np.arange(taps) - (taps // 2 - 1) - np.arange(phases + 1)[:, None] / phases
    bank = aligned_zeros(phases + 1, taps, np.float32)
    bank[:] = pulse(offsets / samples_per_symbol) / samples_per_symbol
    return bank


@lru_cache(maxsize=16)
def _lowpass(samples_per_symbol: float) -> Floats:
    return _bank(
        lambda t: 2 * windowed_sinc(2 * t, _LOWPASS_SYMBOLS, _LOWPASS_BETA),
        _LOWPASS_SYMBOLS,
        samples_per_symbol,
    )


@lru_cache(maxsize=16)
def _matched(rolloff: float, inputs: int) -> Floats:
    symbols = min(max(4.2 / rolloff, 12), 48)
    return _bank(lambda t: root_raised_cosine(t, rolloff), symbols, inputs)


def longest_window(alphabet: Alphabet) -> int:
    """The most symbols that a blind acquisition looks back on. Denser constellations need more."""
    return 2048 if len(alphabet.points) <= 8 else 4096 if len(alphabet.points) <= 32 else LONGEST_WINDOW


def first_position(stages: state.Stages) -> float:
    """Where in a new history the first input sample arrives."""
    plan = stages.plan
    return float(plan.kept + (plan.block + stages.lowpass.shape[1] // 2 + 1) / plan.ratio)


def _template(training: Complexes) -> Complexes:
    """At unit energy, so that the correlation with noise has a variance of one."""
    first = training[:LONGEST_TEMPLATE]
    changes = first[1:] * first[:-1].conj()
    return changes / max(float(np.linalg.norm(changes)), 1e-30)


def lay_out(settings: ReceiverConfig, core: AdaptiveCore, alphabet: Alphabet) -> state.Stages:
    per_symbol, inputs, taps = settings.samples_per_symbol, core.config.inputs_per_output, core.config.taps
    training = alphabet.scale_training(settings.training) if settings.training else np.zeros(0, np.complex128)
    lowpass, matched, template = _lowpass(per_symbol), _matched(settings.rolloff, inputs), _template(training)
    block = _whole_vectors(32 * per_symbol)
    # Echoes mostly follow the main path. Feedback cancels those, and leaves the taps to what comes before it.
    cursor = (taps * 5 if settings.decision_feedback else taps * 3) // 8
    search_span = max(2 * SCAN + len(template), min(len(training), LONGEST_FIT)) + 16 if len(training) else 0
    lookahead = ceil((PERIOD + cursor + search_span + 2) * inputs * (1 + state.CLOCK_RANGE)) + matched.shape[1]
    looked_back = (longest_window(alphabet) + core.memory.settings.memory + 8) * inputs * (1 + state.CLOCK_RANGE)
    kept = _whole_vectors(looked_back + matched.shape[1] + lookahead + 64 * inputs)
    searched = (SCAN + len(template) + 1) * inputs
    plan = new(
        state.Plan,
        block=block,
        symbols_per_block=block / per_symbol,
        blanking=settings.blanking,
        mending=0.5 if inputs > 1 else 0,
        nominal_frequency=settings.frequency_offset / settings.sample_rate,
        ratio=per_symbol / inputs,
        inputs=inputs,
        kept=kept,
        cursor=cursor,
        lookahead=lookahead,
        feedback=settings.decision_feedback,
        decisions=settings.decisions,
    )
    return state.Stages(
        plan=plan,
        core=core.memory,
        slicer=alphabet.slicer,
        intake=new(state.Intake),
        blanker=new(state.Blanker, kurtosis=2),
        dc=new(state.DcTracker),
        mixer=new(state.Mixer),
        resampler=new(state.Resampler),
        sync=new(state.Sync, step=1, gain=1),
        loops=new(state.Loops, turn_real=1, bandwidth=FIRST_BANDWIDTH, training_at=len(training)),
        sums=new(state.Sums),
        watch=new(state.Watch, next_attempt=FIRST_ATTEMPT),
        correlator=new(state.Correlator),
        blocks=aligned_zeros(2, 2 * block, np.float32),
        powers=aligned_zeros(1, block, np.float32),
        oscillator=aligned_zeros(2, block, np.float32),
        mixed=aligned_zeros(2, lowpass.shape[1] + block, np.float32),
        lowpass=lowpass,
        history=aligned_zeros(2, kept + _whole_vectors(kept / 4), np.float32),
        derotated=aligned_zeros(2, 2 * PIECE + matched.shape[1], np.float32),
        matched=matched,
        training=training.astype(np.complex64),
        template=template.astype(np.complex64),
        searched=np.zeros(searched, np.complex64),
        changes=np.zeros((2, searched + LANES), np.float32),
        scores=np.zeros((4, SCAN * inputs), np.float32),
    )
