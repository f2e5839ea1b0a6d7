"""The stages in order.

A block of input is treated only when the symbol loop has run out of history. So the stages always take turns in
the same order, however the input is cut, and later ones may steer earlier ones.
"""

from steadytap.adaptive.kernels.intake import is_valid
from steadytap.adaptive.kernels.state import DIVERGED, NO_EVENT, PERIOD, SMALLEST
from steadytap.arrays import Floats, Samples
from steadytap.compiler.jit import inline, kernel, routine
from steadytap.compiler.simd import f32
from steadytap.receiver.kernels.blanker import blank, measure_block
from steadytap.receiver.kernels.correlator import search_ahead
from steadytap.receiver.kernels.dc import follow_dc
from steadytap.receiver.kernels.loops import follow_doppler
from steadytap.receiver.kernels.mixer import mix, tune_oscillator
from steadytap.receiver.kernels.resampler import move_back, resample
from steadytap.receiver.kernels.state import DIVERGENCE, LOCKED, NO_REQUEST, OUTPUT_FULL, PREAMBLE, Stages
from steadytap.receiver.kernels.tracker import run_length, track

# The symbol loop stops this many symbols before a known sequence, which a blind equalizer may see early.
PREAMBLE_MARGIN = 3


@inline
def _fill_block(stages: Stages, x: Samples) -> int:
    intake, first = stages.intake, stages.plan.block + stages.intake.filled
    count = min(len(x), stages.plan.block - intake.filled)
    real, imag, invalid = stages.blocks[0, first : first + count], stages.blocks[1, first:], 0
    for i in range(len(real)):
        real[i], imag[i] = x[i].real, x[i].imag
    for i in range(len(real)):
        valid = is_valid(complex(real[i], imag[i]))
        kept = valid & (abs(real[i]) + abs(imag[i]) >= f32(SMALLEST / 1000))
        real[i], imag[i] = real[i] if kept else f32(0), imag[i] if kept else f32(0)
        invalid += not valid
    intake.filled += count
    intake.samples += count
    intake.invalid += invalid
    return count


@inline
def _make_room(stages: Stages) -> None:
    plan, resampler = stages.plan, stages.resampler
    if resampler.filled + plan.block / plan.ratio + 2 < stages.history.shape[1]:
        return
    distance = resampler.filled - plan.kept
    move_back(stages.history, plan.kept, distance)
    resampler.filled = plan.kept
    stages.intake.dropped += distance
    stages.sync.position -= distance
    stages.correlator.scanned = max(stages.correlator.scanned - distance, 0.0)
    stages.correlator.position = max(stages.correlator.position - distance, 0.0)


@routine
def treat_block(stages: Stages) -> None:
    """Measure the block that has just filled, and take the one before it through to the history."""
    plan = stages.plan
    level, mean = measure_block(stages)
    level = follow_dc(stages.dc, level, mean, plan.symbols_per_block, stages.watch.mode == LOCKED)
    mix(stages)
    if plan.blanking:
        blank(stages, level)
    _make_room(stages)
    resample(stages)
    move_back(stages.blocks, plan.block, plan.block)
    stages.intake.filled = 0


@kernel
def run_receiver(stages: Stages, x: Samples, out: Floats) -> tuple[int, int, int]:
    """Work until the input ends or Python is needed. Returns samples taken, symbols given, and a request."""
    plan, sync, correlator = stages.plan, stages.sync, stages.correlator
    taken = given = 0
    while True:
        if stages.core.state.event == DIVERGED:
            stages.core.state.event = NO_EVENT
            return taken, given, DIVERGENCE
        if sync.position + plan.lookahead > stages.resampler.filled:
            if taken == len(x):
                return taken, given, NO_REQUEST
            taken += _fill_block(stages, x[taken:])
            if stages.intake.filled == plan.block:
                treat_block(stages)
            continue
        count = run_length(stages)
        if len(stages.training) > 0:
            search_ahead(stages, sync.position + (PERIOD + PREAMBLE_MARGIN + 1) * plan.inputs)
            if correlator.found:
                count = min(count, int((correlator.position - sync.position) / plan.inputs) - PREAMBLE_MARGIN)
                if count <= 0:
                    return taken, given, PREAMBLE
        if given + count > len(out):
            return taken, given, OUTPUT_FULL
        request = track(stages, out[given : given + count])
        given += count
        if stages.watch.mode == LOCKED:
            follow_doppler(stages)
        if request != NO_REQUEST:
            return taken, given, request


@kernel
def retune_mixer(stages: Stages) -> None:
    tune_oscillator(stages)
