"""The correntropy weight `g(e, sigma)` and the rules for its width.

Equation numbers are those of Aquino et al. 2019, doi 10.1186/s13634-019-0652-2. Each rule is written out plainly
in `steadytap.reference`, under the same name.
"""

from math import inf, sqrt

from steadytap.adaptive.kernels.state import CVKW, NO_WIDTH, PERIOD, SampleLoop, Settings
from steadytap.arrays import Floats
from steadytap.compiler.jit import inline
from steadytap.compiler.scalar import LOG2_E, clamp, decay, exp2, greater, lesser, power_of
from steadytap.compiler.simd import f32
from steadytap.config.choices import Width, code_of
from steadytap.output import REJECTED_WIDTHS

MCCC = code_of(Width, "fixed")
AMCCC = code_of(Width, "amccc")
SMCCC = code_of(Width, "smccc")

# A period's errors are dealt in turn into windows of eight. Impulses rarely reach the least of a window.
_WINDOW = 8
_WINDOWS = PERIOD // _WINDOW
# The rms of Gaussian errors over the mean of that least, for complex errors and for real ones.
_COMPLEX_RATIO, _REAL_RATIO = 3.19, 7.08
_SMOOTHING = 0.35
# The spread rises by at most 1% a sample, so that a burst does not open the kernel.
_FASTEST_RISE = 1.01**PERIOD
WIDTH_OVER_SPREAD = 2.0
_NARROWEST, _WIDEST = 1e-18, 1e18
# Beyond this exponent, the weight is taken as zero.
_NO_WEIGHT = 14.0


@inline
def set_width(settings: Settings, loop: SampleLoop) -> None:
    """CVKW (Eq. 36, smoothed): sigma = min(k * spread, sigma_max). Other rules keep the first spread."""
    if settings.width_rule == NO_WIDTH:
        return
    given = f32(settings.kernel_width)
    if settings.width_rule == CVKW:
        width = lesser(f32(WIDTH_OVER_SPREAD) * loop.spread, given if given > 0 else f32(inf))
    elif given > 0:
        width = given
    else:
        width = loop.spread if loop.measured <= 1 else loop.width
    loop.width = width = clamp(width, f32(_NARROWEST), f32(_WIDEST))
    loop.sharpness = f32(0.5) / (width * width)


@inline
def guess_width(settings: Settings, loop: SampleLoop, reference: complex) -> None:
    """CVKW: before any error is measured, take the spread from the smallest reference so far."""
    guess = f32(_COMPLEX_RATIO) * sqrt(power_of(reference))
    if guess > 0:
        loop.spread = lesser(guess, loop.spread) if loop.count > 0 and loop.spread > 0 else guess
        set_width(settings, loop)


@inline
def measure_spread(loop: SampleLoop, squares: Floats) -> float:
    """CVKW: the rms of this period's errors, judged from the least of each window."""
    total, filled = f32(0), f32(0)
    for window in range(_WINDOWS):
        least = squares[window]
        for i in range(1, _WINDOW):
            least = lesser(squares[window + _WINDOWS * i], least)
        if least < f32(inf):
            total += sqrt(least)
            filled += f32(1)
    ratio = f32(_COMPLEX_RATIO) if loop.imaginary > 0 else f32(_REAL_RATIO)
    if loop.count < PERIOD:
        # The least of fewer errors is larger.
        share = f32(loop.count) / (f32(_WINDOW) * filled)
        ratio *= sqrt(share) if loop.imaginary > 0 else share
    return clamp(ratio * total / filled, f32(_NARROWEST), f32(_WIDEST))


@inline
def start_width(settings: Settings, loop: SampleLoop, spread: float) -> None:
    loop.spread, loop.measured, loop.capped = spread, 1, 0
    set_width(settings, loop)


@inline
def follow_errors(settings: Settings, loop: SampleLoop, squares: Floats) -> None:
    """CVKW, at the end of a period: move the spread, and with it the width that the next samples meet."""
    spread = measure_spread(loop, squares)
    if loop.measured == 0:
        start_width(settings, loop, spread)
        return
    loop.measured += 1
    wanted = loop.spread + f32(_SMOOTHING) * (spread - loop.spread)
    ceiling = greater(loop.spread, f32(_NARROWEST)) * f32(_FASTEST_RISE)
    loop.capped = loop.capped + 1 if wanted > ceiling else 0
    loop.spread = lesser(wanted, ceiling)
    set_width(settings, loop)


@inline
def _widen(rule: int, square: float, base: float) -> float:
    """sigma_n^2, for the rules that set it from each error's |e|^2 and from the base width's square."""
    if rule == AMCCC:  # Eq. 30
        return square + base
    if rule == SMCCC:  # Eq. 31
        return greater(f32(0.5) * square, base)
    return base


@inline
def widens(rule: int) -> bool:
    """Whether the rule sets a width for each error."""
    return rule != NO_WIDTH and rule != MCCC and rule != CVKW


@inline
def width_for(rule: int, loop: SampleLoop, square: float) -> float:
    return sqrt(_widen(rule, square, loop.width * loop.width))


@inline
def weigh(rule: int, loop: SampleLoop, square: float) -> tuple[float, float]:
    """The weight of an error with this squared magnitude, and the width that gave it.

    MCCC and CVKW (Eqs. 11, 33):     g = exp(-|e|^2 / 2 sigma^2)
    rules that widen it (Eq. 11):    g = (sigma / sigma_n)^3 exp(-|e|^2 / 2 sigma_n^2)
    """
    if rule == NO_WIDTH:
        return f32(1), loop.width
    exponent = square * loop.sharpness
    if not widens(rule) and exponent < f32(1):
        return decay(exponent), loop.width
    loop.rejected += exponent > f32(REJECTED_WIDTHS**2 / 2)
    if not widens(rule):
        return exp2(f32(-LOG2_E) * exponent) if exponent < f32(_NO_WEIGHT) else f32(0), loop.width
    base = loop.width * loop.width
    widened = _widen(rule, square, base)
    ratio = base / widened
    if not ratio > f32(1e-12):
        return f32(0), sqrt(widened)
    return ratio * sqrt(ratio) * decay(f32(0.5) * square / widened), sqrt(widened)
