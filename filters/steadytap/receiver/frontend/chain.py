"""The front end's stages in order. It takes input at any rate, and gives baseband one to two blocks later."""

import numpy as np

from steadytap.adaptive.kernels.intake import is_valid
from steadytap.adaptive.kernels.state import SMALLEST
from steadytap.arrays import Doubles, Floats, Samples, aligned_zeros
from steadytap.compiler.bundle import Bundle
from steadytap.compiler.jit import inline, routine
from steadytap.compiler.record import Record, new
from steadytap.compiler.simd import f32
from steadytap.config import ReceiverConfig
from steadytap.receiver.baseband import Baseband, backwards, make_room, move_back, whole_vectors
from steadytap.receiver.frontend.balance import Balance, restore_balance
from steadytap.receiver.frontend.blanker import BLOCK_SYMBOLS, Blanker, blank, centre_of, measure_block
from steadytap.receiver.frontend.clues import Clues, gather_clues, new_clues
from steadytap.receiver.frontend.notch import AGE, COLUMNS, NOTCHES, cancel_tone
from steadytap.receiver.frontend.resampler import Resampler, new_resampler, resample


class Blocks(Record):
    size: int
    blanking: bool
    mending: float  # the share of each neighbour in a blanked sample's replacement
    centring: bool  # DC is taken out, whatever it is
    balancing: bool


class Intake(Record):
    samples: int
    invalid: int
    filled: int
    origin: float  # the input index of the baseband's position zero


class FrontEnd(Bundle):
    blocks: Blocks
    intake: Intake
    blanker: Blanker
    clues: Clues
    balance: Balance
    resampler: Resampler
    notches: Doubles
    samples: Floats  # the low-pass filter's memory, the block to be treated, and the one being filled
    powers: Floats


def new_front_end(settings: ReceiverConfig, per_symbol: int) -> FrontEnd:
    size = whole_vectors(BLOCK_SYMBOLS * settings.samples_per_symbol)
    frequency = settings.frequency_offset / settings.sample_rate
    resampler = new_resampler(settings.samples_per_symbol, per_symbol, frequency, size)
    return FrontEnd(
        blocks=new(
            Blocks,
            size=size,
            blanking=settings.blanking,
            mending=0.5 if settings.samples_per_symbol >= 2 else 0,
            centring=settings.modulation == "nrz",
            # Frequency keying is not circular, so it would pass for an imbalance.
            balancing=settings.modulation in ("linear", "oqpsk"),
        ),
        intake=new(Intake),
        blanker=new(Blanker, kurtosis=2),
        clues=new_clues(),
        balance=new(Balance),
        resampler=resampler,
        notches=np.zeros((NOTCHES, COLUMNS)),
        samples=aligned_zeros(2, resampler.lowpass.shape[1] + 2 * size, np.float32),
        powers=aligned_zeros(1, size, np.float32),
    )


def lag_of(front: FrontEnd) -> float:
    """Input samples from the next sample of baseband to the next of the input."""
    resampler = front.resampler
    return float(front.intake.filled + front.blocks.size + resampler.lowpass.shape[1] // 2 + 1 - resampler.tuning.time)


@routine
def _treat_block(front: FrontEnd, baseband: Baseband) -> None:
    """Measure the block that has just filled, and take the one before it through to the baseband."""
    samples, size, resampler = front.samples, front.blocks.size, front.resampler
    first = resampler.lowpass.shape[1]
    measure_block(front.blanker, samples, first + size, front.powers)
    if front.blanker.blocks == 1:
        # DC was there before the stream began. As a step, it would ring.
        samples[0, : first + size], samples[1, : first + size] = front.blanker.centre_real, front.blanker.centre_imag
    onward = front.blocks.mending * backwards(-resampler.rates.nominal_frequency - resampler.tuning.frequency)
    if front.blocks.blanking:
        blank(front.blanker, samples, first, front.powers, onward)
    if front.clues.gathering.wanted:
        ratio = resampler.rates.ratio
        position = baseband.span.first + baseband.span.filled + (first // 2 + 1 - resampler.tuning.time) / ratio
        gather_clues(front.clues, samples, first, front.powers, (centre_of(front.blanker), onward), (position, ratio))
    if front.blocks.balancing:
        restore_balance(front.balance, samples, first, size, centre_of(front.blanker))
    make_room(baseband)
    count = resample(resampler, samples, baseband)
    if front.blocks.centring:
        for i in range(baseband.span.filled - count, baseband.span.filled):
            baseband.samples[0, i] -= front.blanker.centre_real
    for row in range(NOTCHES):
        if front.notches[row, AGE] > 0:
            cancel_tone(front.notches[row], baseband.samples, baseband.span.filled - count, count, resampler.mixed)
    move_back(samples, first + size, size)


@inline
def take_input(front: FrontEnd, x: Samples, baseband: Baseband) -> int:
    """Take as much of `x` as fills a block, and treat the block if it is full. Returns the samples taken."""
    intake, size = front.intake, front.blocks.size
    first, count = front.samples.shape[1] - size + intake.filled, min(len(x), size - intake.filled)
    real, imag, invalid = front.samples[0, first : first + count], front.samples[1, first:], 0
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
    if intake.filled == size:
        _treat_block(front, baseband)
        intake.filled = 0
    return count
