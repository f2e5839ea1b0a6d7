"""The state of each stage of the receiver, and the buffers between them.

    input -> blocks -> (DC, mixer, blanker) -> mixed -> (resampler) -> history
          -> (derotation, matched filter, gain) -> equalizer -> (carrier loop, slicer) -> symbols

The history has two samples for each nominal symbol, whatever the input's rate (one, if the input has one).
Positions are indices into it.
"""

from typing import Annotated

from steadytap.adaptive.kernels.state import Core
from steadytap.arrays import Floats, Samples
from steadytap.compiler.bundle import Bundle
from steadytap.compiler.record import Range, Record, Single

SEARCHING, VERIFYING, LOCKED = range(3)
NO_REQUEST, LOCK, UNLOCK, ACQUIRE, PREAMBLE, OUTPUT_FULL, DIVERGENCE = range(7)
# The symbol clock may be this far from its nominal rate.
CLOCK_RANGE = 0.02

Power = Annotated[float, Range(0, 1e38)]
Value = Annotated[float, Range(-1e16, 1e16)]
Position = Annotated[float, Range(-1e9, 1e9)]
Cycles = Annotated[float, Range(-2, 2)]
Small = Annotated[Single, Range(-1e6, 1e6)]


class Plan(Record):
    """What follows from the settings."""

    block: int  # input samples that the front end treats at once
    symbols_per_block: float
    blanking: bool
    mending: Single  # the share of each neighbour in a blanked sample's replacement
    nominal_frequency: float  # cycles for each input sample
    ratio: float  # input samples for each sample of the history
    inputs: int  # samples of the history for each symbol
    kept: int  # samples that stay when the history moves back
    cursor: int  # symbols by which the equalizer's newest input leads its output
    lookahead: int  # samples of the history that must exist beyond the position of the next symbol
    feedback: bool
    decisions: bool


class Grid(Record):
    """A constellation. A rectangular one has a spacing, and is sliced by rounding."""

    spacing: Single
    last_real: Single
    last_imag: Single
    alternates: bool
    closeness: Single  # 1 / (half the least distance between points)^2
    decoy_real: Single  # the turn that takes the points furthest from each other
    decoy_imag: Single
    near_symmetries: int  # turns by twice the decoy under which most points, but not all, map onto points


class Slicer(Bundle):
    grid: Grid
    points: Samples


class Intake(Record):
    samples: int
    invalid: int
    filled: int
    dropped: int  # samples that have left the start of the history
    first_sample: float  # the index of the input with which the history began


class Blanker(Record):
    # Power without impulses, in the blocks before, at and after the one being blanked.
    previous: Power
    current: Power
    following: Power
    usual: Power  # their slow mean
    kurtosis: Annotated[float, Range(0, 1e3)]
    blanked: int


class DcTracker(Record):
    # What is subtracted: the estimate, once it stands out from its own uncertainty.
    real: Value
    imag: Value
    estimate_real: Value
    estimate_imag: Value
    variance: Power
    noise: Power  # of one block's mean
    # A leaky sum of what the estimate failed to explain, its weight, and its variance if nothing is amiss.
    surprise_real: float
    surprise_imag: float
    surprise_weight: Power
    surprise_variance: Power


class Mixer(Record):
    frequency: Cycles  # for each input sample, beyond the nominal one
    phase: Cycles


class Resampler(Record):
    time: Annotated[float, Range(0, 2048)]  # of the next output, in `mixed`
    filled: int  # samples in the history


class Sync(Record):
    """How the next symbol is read from the history."""

    position: Position
    step: Annotated[float, Range(1 - CLOCK_RANGE, 1 + CLOCK_RANGE)]
    frequency: Cycles  # for each sample of the history
    phase: Cycles  # at `position`
    gain: Annotated[float, Range(1e-18, 1e18)]


class Loops(Record):
    """The carrier, timing and gain loops."""

    turn_real: Small  # the equalizer's output is multiplied by this
    turn_imag: Small
    rate: Small  # radians a symbol
    bandwidth: Annotated[Single, Range(1e-3, 1)]
    sensitivity: Small  # of the phase to the bandwidth
    timing_age: Annotated[float, Range(0, 1e6)]
    gain_age: Annotated[float, Range(0, 1e6)]
    last_error_real: Small
    last_error_imag: Small
    last_reference_real: Value
    last_reference_imag: Value
    odd: bool  # pi/4-DQPSK: the next symbol is on the turned points
    training_at: Annotated[int, Range(-1024, 1 << 20)]  # the next symbol's index in the training sequence


class Sums(Record):
    """Over one run of symbols."""

    count: int
    input_power: Single
    late_by_shape: Single
    late_by_decisions: Single
    too_weak: Single
    too_slow: Single
    phase_energy: Single
    error_energy: Single
    score: Single
    predictability: Single
    reference_energy: Single


class Watch(Record):
    """Lock detection, and when to try to acquire."""

    mode: Annotated[int, Range(SEARCHING, LOCKED)]
    evidence: float
    usual_score: float
    bad_runs: int
    power_excess: float  # of the decisions, over the constellation's
    error_power: Power
    least_error: Power
    late_error: Power
    error_runs: int
    level: Power  # before the gain
    searched: int  # symbols since the signal last changed
    next_attempt: int
    failures: int
    acquired: bool  # at least once, so the equalizer and the loops may still fit a signal that returns
    resolved: bool  # a known sequence has fixed the constellation's rotation
    emitted: int  # outputs that have been handed over; ahead of the equalizer's count after a flush


class Correlator(Record):
    """The search for the known sequence, which runs ahead of the symbols."""

    scanned: Position
    found: bool
    position: Position
    frequency: Cycles  # a symbol


class Stages(Bundle):
    plan: Plan
    core: Core
    slicer: Slicer
    intake: Intake
    blanker: Blanker
    dc: DcTracker
    mixer: Mixer
    resampler: Resampler
    sync: Sync
    loops: Loops
    sums: Sums
    watch: Watch
    correlator: Correlator
    # Signals are two rows, real and imaginary.
    blocks: Floats  # the block being treated, then the one being filled
    powers: Floats
    oscillator: Floats  # one block of it, from phase zero
    mixed: Floats
    lowpass: Floats  # [phase, tap]
    history: Floats
    derotated: Floats
    matched: Floats  # [phase, tap]
    training: Samples
    template: Samples  # the first training symbols, each times the conjugate of the one before
    searched: Samples
    changes: Floats
    scores: Floats
