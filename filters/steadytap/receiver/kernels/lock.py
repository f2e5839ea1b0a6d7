"""Lock detection, from the symbols alone, and the schedule of attempts to acquire."""

from steadytap.adaptive.kernels.state import PERIOD
from steadytap.compiler.jit import inline
from steadytap.receiver.kernels.state import (
    ACQUIRE,
    LOCK,
    LOCKED,
    NO_REQUEST,
    SEARCHING,
    UNLOCK,
    Stages,
    Watch,
)

# Evidence rises by each symbol's score less this, which makes a sequential test against noise.
LEAST_SCORE = 0.1
_PROOF = 18.0
# The cap sets how long an outage is ridden out: about 300 symbols.
FULL_EVIDENCE = 30.0
# What a blind acquisition starts with.
FIRST_EVIDENCE = 10.0
FIRST_ATTEMPT = 128
_MOST_PREDICTABLE = 0.42
_MOST_POWER_EXCESS = 0.2
MER_RUNS = 32


@inline
def is_trusted(watch: Watch) -> bool:
    """Whether the equalizer and the loops may learn from the next decisions."""
    return watch.mode != SEARCHING and watch.bad_runs == 0


@inline
def _restart_search(watch: Watch, searched: int) -> None:
    watch.searched, watch.next_attempt, watch.failures = searched, FIRST_ATTEMPT, 0


@inline
def judge_run(stages: Stages, known: bool) -> int:
    """Weigh the run that has just ended. `known` says that it had training symbols for references."""
    watch, sums = stages.watch, stages.sums
    watch.error_runs = min(watch.error_runs + 1, MER_RUNS)
    watch.error_power += (sums.error_energy / sums.count - watch.error_power) * sums.count / PERIOD / watch.error_runs
    if known:
        return NO_REQUEST
    # Decision feedback can keep up a pattern of its own with no input.
    score = sums.score / sums.count if 0.2 < sums.input_power < 50 else 0.0
    # A bare carrier fits one point perfectly. Data does not repeat itself, though a locked link may idle.
    if watch.mode != LOCKED and sums.predictability > _MOST_PREDICTABLE:
        score = -LEAST_SCORE
    # Shrunk and turned, QAM can settle on its own inner points, and fit them fairly well.
    if score > 0:
        watch.power_excess += (sums.reference_energy - sums.count - watch.power_excess * sums.count) / (16 * PERIOD)
    if abs(watch.power_excess) > _MOST_POWER_EXCESS:
        score = -LEAST_SCORE
    if sums.count >= PERIOD // 2:
        watch.bad_runs = 0 if score > 0.3 * watch.usual_score else watch.bad_runs + 1
        watch.usual_score += (max(score, LEAST_SCORE) - watch.usual_score) / 16
    watch.evidence = min(watch.evidence + sums.count * (score - LEAST_SCORE), FULL_EVIDENCE)
    if watch.evidence >= _PROOF and watch.mode != LOCKED and watch.acquired:
        watch.mode, watch.error_runs = LOCKED, 0
        watch.error_power = sums.error_energy / sums.count
        return LOCK
    if watch.evidence > 0 and watch.acquired:
        return NO_REQUEST
    was_locked, watch.mode, watch.evidence = watch.mode == LOCKED, SEARCHING, 0.0
    if not was_locked:
        return NO_REQUEST
    watch.resolved = False
    _restart_search(watch, 0)
    return UNLOCK


@inline
def schedule_attempt(stages: Stages, gain: float) -> int:
    """Ask for an acquisition when one is due. A jump in level may be a new signal, and restarts the schedule."""
    watch, sums = stages.watch, stages.sums
    level = min(sums.input_power / (gain * gain), 1e38)
    watch.searched += sums.count
    if sums.count == PERIOD:
        if level > 2.5 * watch.level or level < watch.level / 8:
            watch.level = level
            _restart_search(watch, 0)
        watch.level += (level - watch.level) / 8
    return ACQUIRE if watch.mode == SEARCHING and watch.searched >= watch.next_attempt else NO_REQUEST
