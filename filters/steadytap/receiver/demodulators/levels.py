"""Two levels on one axis, which is what OQPSK, GMSK, NRZ and FSK come down to: soft decisions and likelihoods.

A level is 1 or -1 plus real Gaussian noise or, rarely, an outlier. As in the demapper, likelihoods are ratios to that
of a Gaussian with the same power.
"""

from math import sqrt

from steadytap.arrays import Floats
from steadytap.compiler.jit import inline, kernel, routine
from steadytap.compiler.scalar import clamp, greater, lesser
from steadytap.compiler.simd import LANES, Vector, f32, fma, if_below, larger, load, root, splat, store, total
from steadytap.receiver.bits.evidence import put_symbol, wants_evidence
from steadytap.receiver.demodulators.linear import is_upset, weigh_doubt, write_records
from steadytap.receiver.demodulators.state import (
    ERROR,
    MISFIT,
    NEAREST,
    REFERENCE,
    RIVALS,
    RUN,
    SCRATCH,
    SILENCE,
    SYMBOL,
    Demodulator,
)
from steadytap.receiver.modem.demapper import OUTLIERS, exponential, likelihood, log_product, or_outlier

#: Noise is judged as at least the first. Beyond the second, the two levels can hardly be told from a Gaussian.
LEAST_NOISE, MOST_NOISE = 0.05, 1.25
#: Rows of levels and of what is known about each: the soft decision, the trust in it, the expected squared error, the
#: likelihood ratio, and that of noise alone.
LEVEL, DECIDED, TRUST, SQUARE, FIT, SILENT, JUDGED_ROWS = range(7)
# The evidence against a lock in a vector without a change. It ends after about 1,600 such symbols.
_STILL, _UPSET_STILL = 0.1, 3.0
# Over the run's mean power: what a symbol counts for at most, and the scatter of the power around one sample.
_TRIMMED, _SCATTER = 1.7, 1.0
# Of the power beyond that, in each sample of a symbol, this much is taken to reach the level.
_IMPULSE_SHARE = 4.0


@inline
def _likelihood(level: Vector, miss: Vector, noise: float) -> Vector:
    return root(likelihood((level, splat(f32(0))), miss * miss, noise))


@routine
def judge(rows: Floats, at: int, noise: float) -> None:
    """Fill in the rows for the vector of levels at `at`."""
    level, one, judged = load(rows, LEVEL, at), splat(f32(1)), f32(max(noise, LEAST_NOISE))
    size = larger(level, -level)
    other = exponential(size * splat(f32(-2) / judged))
    certainty, ratio = (one - other) / (one + other), _likelihood(level, size - one, judged) * (one + other)
    ratio = ratio * splat(f32(0.5))
    store(rows, DECIDED, at, if_below(level, splat(f32(0)), -certainty, certainty))
    store(rows, TRUST, at, ratio * splat(f32(1 - OUTLIERS)) / or_outlier(ratio))
    store(rows, SQUARE, at, fma(size - one, size - one, (size + size) * (one - certainty)))
    store(rows, FIT, at, or_outlier(ratio))
    store(rows, SILENT, at, or_outlier(_likelihood(level, level, judged)))


@kernel
def judge_levels(rows: Floats, noise: float) -> None:
    for at in range(0, rows.shape[1], LANES):
        judge(rows, at, noise)


@inline
def weigh_levels(demodulator: Demodulator, rows: Floats, at: int) -> float:
    """Judge a vector of levels, and set it against the lock. Returns the evidence that it gives for the lock."""
    judge(rows, at, demodulator.loops.noise)
    scratch = demodulator.work[SCRATCH:]
    fitting = log_product(scratch, load(rows, FIT, at))
    weigh_doubt(demodulator, MISFIT, fitting)
    weigh_doubt(demodulator, SILENCE, fitting - log_product(scratch, load(rows, SILENT, at)))
    return fitting


@inline
def weigh_changes(demodulator: Demodulator, evidence: float) -> None:
    """Take in a vector's evidence that its levels change with a clock.

    Without changes, NRZ is DC and FSK a carrier. That ends a lock in the end, and it cannot mend one that is upset.
    """
    weigh_doubt(
        demodulator, RIVALS, evidence - (_UPSET_STILL if evidence < _STILL and is_upset(demodulator) else _STILL)
    )


@inline
def follow_noise(demodulator: Demodulator, rows: Floats, first: int, count: int) -> tuple[float, float]:
    """Take in a run's judged levels. Returns the share of them that is trusted, and by what share they are too weak."""
    trusted = error = match = splat(f32(0))
    for at in range(first, first + count, LANES):
        trust = load(rows, TRUST, at)
        trusted, error = trusted + trust, fma(trust, load(rows, SQUARE, at), error)
        match = fma(trust * load(rows, LEVEL, at), load(rows, DECIDED, at), match)
    loops = demodulator.loops
    if not is_upset(demodulator):
        loops.noise = clamp(
            loops.noise + (total(error) - total(trusted) * loops.noise) / (16 * count), 1e-9, MOST_NOISE
        )
    return total(trusted) / count, total(trusted - match) / count


@inline
def _find_impulses(demodulator: Demodulator) -> None:
    """The variance that impulses add to each level of the run just made, to the second `ERROR` row of `work`.

    An impulse can put a level right on the other one. It still shows as more power in the baseband than the run has.
    """
    baseband, sync, work, per_symbol = (
        demodulator.baseband,
        demodulator.sync,
        demodulator.work,
        demodulator.baseband.shape.per_symbol,
    )
    powers, excess, gain, symbol = work[ERROR], work[ERROR + 1], f32(sync.gain), per_symbol * sync.step
    start = sync.position - baseband.span.first - (RUN + 1.5) * symbol + 1
    start, usual = clamp(start, 0.0, baseband.samples.shape[1] - (RUN + 3) * symbol), f32(0)
    for k in range(RUN + 2):
        at, power = max(int(start + k * symbol), 0), f32(0)
        for i in range(at, at + per_symbol):
            real, imag = gain * baseband.samples[0, i], gain * baseband.samples[1, i]
            power += real * real + imag * imag
        powers[k] = lesser(power / f32(per_symbol), f32(1e6))
        usual += powers[k]
    for _ in range(2):
        ceiling, usual = usual * f32(_TRIMMED / (RUN + 2)), f32(0)
        for k in range(RUN + 2):
            usual += lesser(powers[k], ceiling)
    ceiling = usual * f32((1 + _SCATTER / sqrt(per_symbol)) / (RUN + 2))
    for k in range(RUN):
        near = f32(0.3) * (powers[k] + powers[k + 2]) + f32(0.4) * powers[k + 1]
        excess[k] = greater(near - ceiling, f32(0)) * f32(_IMPULSE_SHARE / per_symbol)


@routine
def write_levels(demodulator: Demodulator, levels: Floats, noises: Floats, out: Floats, index: int) -> None:
    """Write a run to the queue: one level for each symbol, or I and then Q. `noises` are their variances."""
    work, rails = demodulator.work, len(levels) // RUN
    size, work[SYMBOL + 1], work[NEAREST + 1], work[REFERENCE + 1] = f32(sqrt(1 / rails)), 0, 0, 0
    for rail in range(rails):
        for k in range(RUN):
            level, at = levels[rails * k + rail], LANES + k
            work[SYMBOL + rail, at] = size * level
            work[NEAREST + rail, at] = work[REFERENCE + rail, at] = size if level > 0 else -size
    write_records(demodulator, out, index)
    if wants_evidence(out):
        _find_impulses(demodulator)
        for k in range(RUN):
            first, last, impulse = rails * k, rails * k + rails - 1, work[ERROR + 1, k] * f32(rails) + f32(1e-6)
            real, imag = levels[first] / (noises[first] + impulse), levels[last] / (noises[last] + impulse)
            put_symbol(out, (index + k) & (len(out) - 1), complex(real, imag * (rails - 1)), 0.5 / size)


@inline
def firmness(noise: float) -> float:
    """About the slope of a loop's detector with soft decisions, over that with the truth."""
    return 1 / (1 + 8 * noise * noise)
