"""The stages for a receiver's settings, and the sizes of the buffers between them."""

from math import ceil

import numpy as np

from steadytap.adaptive.core import AdaptiveCore
from steadytap.arrays import Floats, Samples
from steadytap.compiler.record import new
from steadytap.config import ReceiverConfig
from steadytap.config.terms import is_linear
from steadytap.receiver.acquisition.correlator import LONGEST_TEMPLATE, SCAN, new_correlator
from steadytap.receiver.acquisition.trained import LONGEST_FIT
from steadytap.receiver.baseband import matched_filter, new_baseband
from steadytap.receiver.bits.evidence import COLUMNS, DECISION, EVIDENCE
from steadytap.receiver.bits.state import Bits
from steadytap.receiver.demodulators.state import CLOCK_RANGE, RUN, cursor_of, new_demodulator
from steadytap.receiver.frontend.chain import new_front_end
from steadytap.receiver.modem.alphabet import Alphabet
from steadytap.receiver.modem.keying import PER_SYMBOL, channel_filter, laurent_filter
from steadytap.receiver.pipeline import Plan, Stages, Watch
from steadytap.state.working import Parts

#: Outputs that stay in the queue after they have been given, for the audit of a lock.
AUDITED = 1024
# A known sequence is noticed up to a run after its start.
_LEAST_LOOKBACK = RUN + 8


def longest_window(alphabet: Alphabet) -> int:
    """The most symbols that an acquisition looks back on. The more points, the fainter the carrier's line."""
    return 4096 if len(alphabet.points) <= 4 else 16384


def _pulse(settings: ReceiverConfig, per_symbol: int) -> Floats:
    if settings.modulation == "fsk":
        # Each lock writes its own into it.
        return channel_filter(1.0).copy()
    return laurent_filter() if settings.modulation == "gmsk" else matched_filter(settings.rolloff, per_symbol)


def assemble(settings: ReceiverConfig, core: AdaptiveCore, alphabet: Alphabet, training: Samples, bits: Bits) -> Stages:
    per_symbol = PER_SYMBOL if settings.modulation == "fsk" else core.config.inputs_per_output
    cursor, pulse = cursor_of(core.config.taps, settings.decision_feedback), _pulse(settings, per_symbol)
    lookback = max(settings.lookback, _LEAST_LOOKBACK + bits.form.reach)
    scanned, checked = 2 * SCAN + min(len(training), LONGEST_TEMPLATE), min(len(training), LONGEST_FIT) + RUN
    ahead = RUN + cursor + 2 + (max(scanned, checked) + 16 if len(training) else 0)
    lookahead = ceil(ahead * per_symbol * (1 + CLOCK_RANGE)) + pulse.shape[1] // 2 + 2
    behind = max(longest_window(alphabet), lookback + 2 * RUN) + core.memory.settings.memory + 4 * RUN
    baseband = new_baseband(per_symbol, pulse, behind * (1 + CLOCK_RANGE) + (lookahead + pulse.shape[1]) / per_symbol)
    queued = 1 << max(lookback + 2 * RUN, AUDITED).bit_length()
    front = new_front_end(settings, per_symbol)
    # The response that explains the samples is linear.
    weighted = core.config.width != "none" and is_linear(core.config) and settings.modulation == "linear"
    clues = front.clues if weighted else None
    return Stages(
        plan=new(Plan, lookahead=lookahead, lookback=lookback),
        watch=new(Watch),
        front=front,
        baseband=baseband,
        correlator=new_correlator(baseband, training),
        demodulator=new_demodulator(
            baseband, core.memory, alphabet.demapper, training, cursor, settings.decision_feedback, clues
        ),
        bits=bits,
        queue=np.zeros(
            (queued, COLUMNS if bits.form.active else EVIDENCE if settings.decisions else DECISION), np.float32
        ),
        places=np.zeros(queued),
    )


def demodulator_parts(stages: Stages) -> Parts:
    names = ("sync", "loops", "pace", "orientation", "carrier", "clock", "doubts", "moves", "work")
    weighting = stages.demodulator.weighting
    return {name: getattr(stages.demodulator, name) for name in names} | {
        name: getattr(weighting, name) for name in ("vigil", "response", "readings", "runs", "window")
    }


def stage_parts(stages: Stages) -> Parts:
    """All that lasts from call to call, but for the equalizer's core."""
    front = stages.front
    return demodulator_parts(stages) | {
        "intake": front.intake,
        "blanker": front.blanker,
        "gathering": front.clues.gathering,
        "clues": front.clues.values,
        "balance": front.balance,
        "tuning": front.resampler.tuning,
        "notches": front.notches,
        "input": front.samples,
        "span": stages.baseband.span,
        "baseband": stages.baseband.samples,
        "search": stages.correlator.search,
        "watch": stages.watch,
        "framing": stages.bits.framing,
        "queue": stages.queue,
        "places": stages.places,
    }
