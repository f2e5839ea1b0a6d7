"""When a receiver without a lock tries to acquire, on how many symbols, and with which lines notched."""

from math import pi

import numpy as np

from steadytap.receiver.acquisition import blind, lines
from steadytap.receiver.acquisition.blind import Attempt
from steadytap.receiver.acquisition.fitting import Fit
from steadytap.receiver.assembly import longest_window
from steadytap.receiver.baseband import rows_between
from steadytap.receiver.control.families import Family, contradicts
from steadytap.receiver.frontend.blanker import BLOCK_SYMBOLS
from steadytap.receiver.frontend.notch import AGE, FIXED, IMAG, REAL
from steadytap.receiver.pipeline import FIRST_ATTEMPT, Stages

# Once a signal is older than this, attempts come at multiples of it.
_STRIDE = 1024
# A drifting or wobbling carrier only shows on a stretch this short.
_SHORT = 256
# A line that has stood alone for this many symbols is not the lead-in of a packet.
_STEADY = 2048
# Taking lines out must lower the errors to this share.
_CLEANER = 0.8
# What lies this far below a notched tone is the notch's own ripple. DC has a known frequency, and leaves less.
_DEEPEST_NOTCH, _DEEPEST_DC = 1e5, 1e8
# A signal that will not lock is tried again at least this often, in seconds.
_LONGEST_WAIT = 0.25


def dc_frequency(stages: Stages) -> float:
    """Where the input's DC lies in the baseband."""
    rates = stages.front.resampler.rates
    return -rates.nominal_frequency * rates.ratio % 1


def _attempt(family: Family, count: int) -> Attempt:
    """Acquire on the latest symbols, as they are and without their lines. Notch those if they are interference."""
    stages, signal = family.stages, family.signal
    baseband, notches, per_symbol = stages.baseband, stages.front.notches, signal.per_symbol
    start, middle = (
        round(stages.demodulator.sync.position) - count * per_symbol,
        stages.correlator.search.centre * per_symbol,
    )
    plain = family.acquire(start, count, middle)
    # Behind an open eye, any line can wait for the lock's audit. A faint one on its own waits for the longest stretch.
    if plain.fit and not plain.fit.is_equalized and plain.fit.noise < signal.alphabet.open_noise:
        return plain
    free = int((notches[:, AGE] == 0).sum()) if plain.peaked or count == longest_window(signal.alphabet) else 0
    free = min(free, family.most_lines)
    if not free or count < FIRST_ATTEMPT // 2 or lines.find_line(lines.samples_from(baseband, start)) is None:
        return plain
    since = start - (signal.taps + 16) * per_symbol
    # The baseband begins a block before the stream does. A restored one lies before position zero.
    at_start, since = start >= 0 and since < BLOCK_SYMBOLS * per_symbol, max(since, min(start, 0))
    rows = rows_between(baseband, since, baseband.span.first + baseband.span.filled)
    before, tones = rows.copy(), lines.strip_tones(baseband, start, since, free, dc_frequency(stages))
    stripped = family.acquire(start, count, middle)
    cleaner = stripped.fit and (not plain.fit or stripped.fit.fresh_noise < _CLEANER * plain.fit.fresh_noise)
    cleaner = cleaner and not any(family.explains(stripped.fit, tone) for tone in tones)
    if cleaner and signal.modulation != "linear":
        cleaner = bool(tones) and not lines.has_ended(tones[0], before[:, -FIRST_ATTEMPT * per_symbol :])
    alone = not plain.reading and not stripped.reading
    only_dc = all(tone.is_dc for tone in tones)
    # FSK may rest on one of its tones for any time.
    if cleaner or (alone and signal.modulation != "fsk" and (count >= _STEADY or (at_start and only_dc))):
        for tone in tones:
            lines.engage(notches, baseband, tone)
        return stripped
    rows[:] = before
    return plain if plain.reading else stripped


def is_clipped(stages: Stages) -> bool:
    """Whether most of the latest input sits at the converter's limits."""
    sizes = np.abs(stages.front.samples[:, : -stages.front.blocks.size])
    return bool(np.mean(sizes > 0.95 * sizes.max()) > 0.5)


def _is_artefact(stages: Stages, fit: Fit, ended_clipped: bool) -> bool:
    """Whether the radio or the front end has made what was fitted."""
    reading, notches = fit.reading, stages.front.notches.tolist()
    if any(
        (notch[REAL] ** 2 + notch[IMAG] ** 2) * reading.gain**2 > (_DEEPEST_DC if notch[FIXED] else _DEEPEST_NOTCH)
        for notch in notches
    ):
        return True
    if reading.signal.modulation != "linear":
        return False
    # Clipping I and Q makes QPSK at zero frequency of any carrier. Only its steps within a symbol give it away.
    turns = 4 * (
        reading.carrier
        + fit.slope / (2 * pi)
        + stages.front.resampler.rates.nominal_frequency * stages.front.resampler.rates.ratio * reading.symbol
    )
    return (
        abs(turns - round(turns)) * fit.count < 1
        and fit.trusted < 0.99 * fit.count
        and (ended_clipped or is_clipped(stages))
    )


def search(family: Family, symbol_rate: float, ended_clipped: bool) -> Attempt:
    """Make the attempts that are due, and schedule the next.

    A new signal is tried often, on all that there is of it. An old one is tried on stretches whose lengths go like
    the marks of a ruler, so that a weak signal gets a long one, and each length costs about the same.
    """
    stages, signal = family.stages, family.signal
    watch, per_symbol, longest = stages.watch, signal.per_symbol, longest_window(signal.alphabet)
    age = int((stages.demodulator.sync.position - watch.onset) / per_symbol)
    mark = age // _SHORT * _SHORT
    count = min(age if age < 2 * _STRIDE else max(mark & -mark, _STRIDE), longest)
    if family.stride and age >= 2 * family.stride + FIRST_ATTEMPT // 2:
        mark = (age + FIRST_ATTEMPT // 2) // family.stride * family.stride
        count = min(age, 2 * (mark & -mark), family.longest)
    attempt = _attempt(family, count) if count >= blind.SHORTEST else Attempt()
    seen = attempt.reading is not None or (family.drifts_hide and attempt.peaked)
    # The higher the harmonic that shows the carrier, the more a drift smears it.
    shortest = _SHORT if signal.alphabet.harmonic <= 4 else FIRST_ATTEMPT
    clock = attempt.reading
    while seen and not attempt.fit and count >= 2 * shortest:
        count = max(count // 4, shortest)
        attempt = _attempt(family, count)
        # A short stretch of a weak signal can show a clock by chance.
        if (fit := attempt.fit) and contradicts(clock, fit.reading.step, fit.noise, count):
            attempt = attempt._replace(fit=None)
    if age < 2 * _STRIDE:
        stride = FIRST_ATTEMPT if age < 2 * _SHORT else _SHORT if seen or attempt.peaked else 2 * _SHORT
    else:
        patience = min(age // 8, max(longest, int(_LONGEST_WAIT * symbol_rate))) if seen else 0
        stride = 1 << max(patience, _STRIDE).bit_length() - 1
    if family.stride and (age < 2 * _STRIDE or stride == _STRIDE):
        stride = min(stride, family.stride)
    watch.due = watch.onset + ((age + FIRST_ATTEMPT // 2) // stride + 1) * stride * per_symbol
    return attempt._replace(fit=None) if attempt.fit and _is_artefact(stages, attempt.fit, ended_clipped) else attempt
