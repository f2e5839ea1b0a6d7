"""Everything that the filter's kernels work on: settings, which they only read, and state."""

from math import inf
from typing import Annotated

from steadytap.arrays import Doubles, Floats, Integers, Samples
from steadytap.compiler.bundle import Bundle
from steadytap.compiler.record import Range, Record, Single
from steadytap.config.choices import Features, Update, Width, code_of

# The control period: the width and the step move once in this many outputs. Periods count from the first output,
# so that chunking cannot move them.
PERIOD = 32
# The delay line slides along its buffer for a segment of this many outputs, and is then moved back to the start.
SEGMENT = 256
# The number format's limits: a smaller sample is silence, and a larger one is invalid.
SMALLEST, LARGEST = 1e-15, 1e15

LINEAR, GAUSSIAN = (code_of(Features, name) for name in ("linear", "reduced_gaussian"))
NO_WIDTH, CVKW = (code_of(Width, name) for name in ("none", "cvkw"))
GRADIENT, RECURSIVE = (code_of(Update, name) for name in ("gradient", "recursive"))
NO_EVENT, RESCALED, DIVERGED = range(3)

Unbounded = Annotated[Single, Range(0, inf)]


class Settings(Record):
    """A step, width or scale of zero sets itself."""

    basis: int
    split: bool  # real and imaginary parts have features of their own
    base_channels: int
    channels: int  # features of one input
    inputs: int  # for each output: successive samples in an equalizer, else one from each column of x
    columns: int  # of x
    frame: int  # how far the delay line moves for each output
    memory: int  # outputs for which an input stays in the delay line, cross terms included
    weights: int  # without the padding to whole vectors
    scale_free: bool  # the features are linear in the input, so weights survive a change of scale
    constant: bool  # the last feature of each input is a constant
    input_scale: float
    width_rule: int
    kernel_width: float
    update: int
    step_size: float
    forgetting_factor: float
    automatic: bool  # neither a step nor a forgetting factor was given
    first_step: float
    last_step: float
    frozen: bool
    diverging_periods: int  # in a row with errors far above the reference, after which a given step is too large


class SampleLoop(Record):
    """What the sample loop reads and adds up: the step, the kernel width, and the sums of the present period."""

    # gain = step * g * e / max(share * |phi|^2, floor)
    step: Single  # for the recursive update, how much a sample counts
    share: Single
    floor: Single
    forgetting: Annotated[float, Range(0.5, 1)]
    width: Unbounded
    sharpness: Annotated[Single, Range(0, 3e38)]  # 1 / (2 width^2)
    spread: Single  # the errors' rms, with impulses set aside
    measured: int  # periods since the width last started afresh
    capped: int  # periods in a row in which the spread rose as fast as it may
    rejected: int
    # In this period, over the samples that could be learnt from.
    count: Annotated[int, Range(0, PERIOD)]
    imaginary: Unbounded  # the largest imaginary part of an error
    error_energy: Unbounded
    reference_energy: Unbounded
    feature_energy: Unbounded
    error_real: Single
    error_imag: Single


class State(Record):
    outputs: int
    invalid: int
    hold: int  # outputs until an invalid or missing input has left the delay line
    quiet: int  # silent inputs in a row
    scale: Annotated[float, Range(0, 1e16)]  # the features see x / scale; zero until there is a signal
    levels_seen: int
    loud_checks: int
    faint_checks: int
    feature_power: float  # the mean of |phi|^2
    periods: int  # with something to learn from
    age: float  # samples behind the weights, from which an equalizer's step follows
    seeded_age: float  # samples behind weights that came from outside, until the recursive update has begun
    explains: bool  # the weights have cancelled part of the reference, so they are worth keeping
    worse_periods: int
    diverged: bool
    event: Annotated[int, Range(0, DIVERGED)]
    error_power: float
    reference_power: float
    # The same two, over the periods that no impulse hit.
    calm_error_power: float
    calm_reference_power: float
    calm_error_real: float  # the mean error, which shows a constant in the reference
    calm_error_imag: float


class Pause(Record):
    working_power: float  # the highest mean of |phi|^2 since the filter last accepted a lower level
    active: bool
    # Leaky sums over the pause, of the predictions y and the errors e.
    prediction_energy: float
    error_energy: float
    product_real: float  # of conj(y) e
    product_imag: float
    periods: int


class Core(Bundle):
    settings: Settings
    state: State
    main: SampleLoop
    pause: Pause
    # Complex vectors are two rows, real and imaginary. The oldest tap comes first, after the padding.
    weights: Floats
    padding_mask: Floats
    inputs: Samples  # the delay line before the feature map
    input_parts: Floats  # the same memory, as one row of real and imaginary parts
    line: Floats  # and after the feature map
    factors: Integers  # [term, factor] = lag, channel, operation; a negative lag ends the term
    coefficients: Floats
    levels: Doubles  # input power in the latest periods
    inverse: Doubles  # P, of the recursive update or the Kalman filter: real rows, then imaginary rows
    scratch: Doubles
    # This segment's references: as given, and with NaN wherever nothing may be learnt.
    references: Samples
    targets: Samples
    target_parts: Floats
    squares: Floats  # this period's squared errors, as one row; infinite where nothing was learnt
