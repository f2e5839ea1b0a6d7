"""Everything that the automatic update keeps, beside the adaptive core."""

from typing import Annotated

from steadytap.adaptive.kernels.state import Core
from steadytap.arrays import Doubles, Floats, Integers
from steadytap.compiler.bundle import Bundle
from steadytap.compiler.record import Range, Record

# Who moves the weights: the Kalman filter on the first samples, least squares on blocks, the Kalman filter on a
# system that moves fast, or the frequency-domain Kalman filter of a long response.
STARTING, SOLVING, TRACKING, PARTITIONED = range(4)

# Rows of `Learner.period`, which has a column for each sample of the present period. A complex signal takes two.
ROTATION = 0  # by the carrier loop
PREDICTION = 2  # by the weights that stand still, before the rotation
ERROR = 4  # of that prediction, and zero where there is no reference
SQUARE = 6  # infinite where there is no reference
WEIGHT = 7  # of the error: its correntropy weight
COUNTS = 8  # how much the sample counts in the least-squares fit, where an ordinary one counts 1
INNER = 9  # 1, but 0 at the period's two ends
PROBE = 10  # what the weights' recent move adds to the prediction
SCORE = 12  # WEIGHT times ERROR. One such row pair for each feature of a frame follows: see `least_squares`.

SHORTEST_HORIZON, LONGEST_HORIZON = 8, 512
Positive = Annotated[float, Range(0, 1e300)]


class Pace(Record):
    """How well the weights are known, and how fast they are thought to move."""

    mode: Annotated[int, Range(STARTING, PARTITIONED)]
    noise: Positive  # the present power of the errors, impulses aside; zero until it is measured
    log_noise: Annotated[float, Range(-120, 120)]
    slope: Positive  # of the weighted error against the error, over this period's ordinary samples
    information: Positive  # 1 / the variance of one weight
    inflow: Positive  # the information that one sample brings
    drift: Positive  # the variance that one weight gains with each sample
    seeded_memory: Positive  # samples behind weights from outside, until the noise and the input have been seen
    age: int  # samples with a reference since the start
    horizon: Annotated[
        int, Range(SHORTEST_HORIZON, LONGEST_HORIZON)
    ]  # samples after which `x` no longer repeats itself
    can_shift: bool
    segments: int  # on which the horizon was measured
    tracker_noise: Positive
    from_model: bool  # the weights began as those of a batch fit
    # The mean of |phi|^2 over all periods since the start, and how many in a row have been far above it.
    mean_power: Positive
    periods: int
    loud_periods: int
    # While starting: the power of one feature for which P was set, and the samples that have been learnt from.
    first_level: Positive
    first_samples: int


class Evidence(Record):
    """A test of whether the weights' last move would have been worth continuing. It runs over one window at a time."""

    elapsed: int
    length: int
    inflow: Positive  # summed over the window
    usual_noise: Positive
    # Products of the probe with the errors: of the stretch under way, and of finished stretches.
    product: float
    stretch: int
    stretches: int
    narrowness: Positive  # of the errors: near 1 for a tone
    windows: int
    glances: int  # short windows since the last long one
    products: float
    squares: Positive
    probe_energy: Positive
    tested: int
    suspicion: Positive  # the cumulative sum that declares a jump
    since_jump: int
    jump_drift: Positive  # the drift that would have explained the last jump


class Sums(Record):
    """The least-squares sums since the last solution."""

    elapsed: int
    count: int
    interval: int
    unit: Positive  # what an ordinary sample counts: 1 / noise, held while that changes little
    last: Positive  # what the latest sample counted
    error_energy: Positive  # weighted, of the errors in G
    prior_energy: Positive
    is_well_conditioned: bool
    shapeless: bool  # the information is known, but not yet the directions in which it lies


class TrackingLoop(Record):
    """A second-order loop, for the carrier or for the clock. It is off until the errors call for it."""

    rate: Annotated[float, Range(-4, 4)]  # radians, or samples, for each sample
    position: float  # the carrier's phase; the clock's shift that the weights have not yet made
    memory: Positive  # updates behind the rate, and zero while the loop is off
    # Since the last update.
    elapsed: int
    product: float
    in_phase: float
    energy: Positive
    usual_energy: Positive
    variance: Positive  # of the normalized error: 1 for white noise
    last_normalized: float
    is_steady: bool  # the rate is known from elsewhere, so the errors may not speed the loop up
    travelled: float  # since a long filter last looked
    # The carrier's last error as a unit vector, and the mean turn from one to the next.
    last_real: float
    last_imag: float
    turn_real: float
    turn_imag: float
    wound: float  # the sum of those turns, in radians
    # A run of errors of one sign.
    run: float
    run_product: float
    run_energy: Positive
    run_length: int


class Offset(Record):
    """With `dc`: the constant in `d`, once the carrier loop turns everything that the weights predict."""

    real: Annotated[float, Range(-1e18, 1e18)]
    imag: Annotated[float, Range(-1e18, 1e18)]
    periods: int


class Partitioning(Record):
    block: int
    count: int
    first_drift: float


class Progress(Record):
    """Of a partitioned filter."""

    blocks: int  # with input and a reference, since the start
    known: int  # samples of the present block with a reference
    reference_energy: Positive  # of the present block
    reference_power: Positive
    weight_power: Positive  # the mean over all bins
    move_power: Positive  # likewise, of their last move
    variance: Positive  # likewise
    judged: int  # the output at which the last window ended
    turn: float  # of the whole response over the last window, in radians
    is_complex: bool


class Transform(Bundle):
    twiddles: Floats  # [2 * stage + part, butterfly]
    spare: Floats


class Partitions(Bundle):
    """Spectra have `2 * block` bins, in the transform's order. Their rows are [partition, channel, part]."""

    layout: Partitioning
    progress: Progress
    transform: Transform
    recent: Floats  # [channel, part]: the previous block of features, and the present one
    inputs: Floats  # the spectra of the latest blocks, as a ring
    excitation: Floats  # their power, without leakage
    taper: Floats
    weights: Floats
    earlier: Floats  # the weights at the start of the window
    probe: Floats
    variances: Floats  # of the weights; real
    levels: Doubles  # each channel's mean power
    scores: Floats  # the present block's weighted errors, after a block of zeros
    predictions: Floats  # likewise
    tail: Floats  # in its second half, what all but the first partition add to the present block's predictions
    error_power: Floats
    frequencies: Floats  # in radians a sample
    neighbours: Integers  # the bins below and above each
    work: Floats


class Learner(Bundle):
    core: Core
    pace: Pace
    evidence: Evidence
    sums: Sums
    carrier: TrackingLoop
    clock: TrackingLoop
    offset: Offset
    partitions: Partitions
    period: Floats
    # Vectors of weights, oldest tap first, with zeros after them up to a whole wide vector.
    held: Floats  # the weights that stand still between updates; of a long filter, its first partition
    probe: Floats
    moved: Doubles  # since the window began
    products: Floats  # the latest sums of each row pair from SCORE on with the features
    gradient: Doubles
    loading: Doubles  # of each channel's diagonal
    solution: Doubles  # two rows, then a step from eight zeros to eight ones, then two rows for G
    displacement: Doubles  # the features' covariance, less the same one tap earlier
    shifted: Floats
    coherence: Doubles  # the input's autocorrelation at a few lags, over its power
