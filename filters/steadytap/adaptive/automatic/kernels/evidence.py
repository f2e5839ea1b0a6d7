"""Telling a system that moves from a wanted signal in `d`.

A fast filter lowers its error in both cases, in the second by cancelling what the user wants. The difference is in how
long the gain lasts. A move of the system stays. What the weights pick up from an unrelated signal is worthless as soon
as `x` has stopped resembling itself. So the weights' move over one window, the probe, is tried on the next window's
errors, from one horizon after its start. If going further would have helped, the filter is too slow.
"""

from math import sqrt

from steadytap.adaptive.automatic.kernels.state import LONGEST_HORIZON, SHORTEST_HORIZON, Evidence, Learner
from steadytap.adaptive.kernels.state import PERIOD, SEGMENT
from steadytap.compiler.jit import inline, routine
from steadytap.compiler.scalar import power_of

# A cumulative-sum test, in standard deviations: what one window must exceed, and the sum that declares a jump.
# A window of n stretches can reach no more than sqrt(n), so a short one must exceed less.
_ALLOWANCE, _SHORT_ALLOWANCE, _SHORT, _JUMP = 1.5, 1.0, 16, 4.0
#: The input's autocorrelation is measured at these many lags, from FIRST_LAG on, each twice the one before.
FIRST_LAG, LAGS = 4, 6
# The horizon is this many times the longest lag at which the input is more like itself than not.
_HORIZON_OVER_LAG = LONGEST_HORIZON // (FIRST_LAG << (LAGS - 1))
_COHERENCE_SEGMENTS = 10


@inline
def add_product(evidence: Evidence, product: float, probe_energy: float, samples: int, horizon: int) -> None:
    """Products over stretches of one horizon are independent, so their scatter is that of chance."""
    evidence.product += product
    evidence.probe_energy += probe_energy
    evidence.tested += samples
    evidence.stretch += samples
    if evidence.stretch >= horizon:
        _end_stretch(evidence)


@inline
def _end_stretch(evidence: Evidence) -> None:
    evidence.stretches += evidence.stretch > 0
    evidence.products += evidence.product
    evidence.squares += evidence.product * evidence.product
    evidence.product, evidence.stretch = 0.0, 0


@inline
def clear_window(evidence: Evidence) -> None:
    evidence.elapsed = evidence.tested = evidence.stretch = evidence.stretches = 0
    evidence.inflow = evidence.product = evidence.products = evidence.squares = evidence.probe_energy = 0.0


@routine
def conclude(evidence: Evidence) -> tuple[float, float]:
    """End a window. Returns how far the probe helped, in standard deviations, and then zero or, if the system has
    jumped, the share of the errors' power that the probe explains.
    """
    _end_stretch(evidence)
    score = share = 0.0
    evidence.since_jump += evidence.elapsed
    if 0 < evidence.squares < 1e300 and 0 < evidence.probe_energy < 1e300:
        score = evidence.products / sqrt(evidence.squares)
        evidence.suspicion = max(
            evidence.suspicion + score - (_SHORT_ALLOWANCE if evidence.stretches <= _SHORT else _ALLOWANCE), 0.0
        )
        if evidence.suspicion > _JUMP:
            evidence.suspicion, share = 0.0, evidence.products**2 / (evidence.probe_energy * evidence.tested)
    clear_window(evidence)
    return score, share


@routine
def follow_horizon(learner: Learner) -> None:
    """At the end of a segment: measure on its last period how long the input stays like itself."""
    core, coherence = learner.core, learner.coherence
    inputs = core.inputs[core.settings.memory * core.settings.columns :: core.settings.columns]
    energy = 1e-30
    for i in range(SEGMENT - PERIOD - (FIRST_LAG << (LAGS - 1)), SEGMENT, 4):
        energy += power_of(inputs[i])
    if not energy > 1e-29:
        return
    learner.pace.segments += 1
    kept = 1 - 1 / min(learner.pace.segments, _COHERENCE_SEGMENTS)
    # Every segment counts alike, so that neither an impulse nor a pause decides.
    unit = (PERIOD + (FIRST_LAG << (LAGS - 1))) / (4 * PERIOD * energy)
    learner.pace.horizon = SHORTEST_HORIZON
    for k in range(LAGS):
        lag, product = FIRST_LAG << k, inputs[0] - inputs[0]
        for i in range(SEGMENT - PERIOD, SEGMENT):
            product += inputs[i] * inputs[i - lag].conjugate()
        size = max(unit * sqrt(float(product.real) ** 2 + float(product.imag) ** 2) / 2, 1.0)
        coherence[0, k] = kept * coherence[0, k] + (1 - kept) * unit * product.real / size
        coherence[1, k] = kept * coherence[1, k] + (1 - kept) * unit * product.imag / size
        if coherence[0, k] ** 2 + coherence[1, k] ** 2 > 0.25 + 0.75 / learner.pace.segments:
            learner.pace.horizon = _HORIZON_OVER_LAG * lag
