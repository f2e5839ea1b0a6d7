"""Steering the front end from a lock, every few thousand symbols: the passband, IQ balance, and notches."""

from math import pi

import numpy as np

from steadytap.arrays import Samples
from steadytap.compiler.simd import LANES
from steadytap.receiver.acquisition import lines
from steadytap.receiver.assembly import AUDITED
from steadytap.receiver.control.search import dc_frequency
from steadytap.receiver.demodulators.equalizer import refill_line
from steadytap.receiver.frontend.notch import AGE, FREQUENCY
from steadytap.receiver.frontend.resampler import tune
from steadytap.receiver.pipeline import Stages

# In cycles a symbol. Beyond this from its centre, the passband cuts into the signal.
_COMFORTABLE_OFFSET = 0.1
# A carrier this close to zero does not turn the data's own lopsidedness away before IQ balance believes it.
_STILL_CARRIER = 0.002
_FIRST_AUDIT, _LONGEST_INTERVAL = 256, 16384
# A tone must be this many variances strong for a notch to remove more than it adds.
_WORTH_A_NOTCH = 4.0


def carrier_of(stages: Stages) -> float:
    """In cycles for each nominal symbol, from `frequency_offset`."""
    sync, loops = stages.demodulator.sync, stages.demodulator.loops
    return sync.frequency * stages.baseband.shape.per_symbol + loops.slope / (2 * pi * LANES)


def centre_passband(stages: Stages, carrier: float) -> None:
    per_symbol, resampler = stages.baseband.shape.per_symbol, stages.front.resampler
    if per_symbol > 1 and carrier / per_symbol != stages.correlator.search.centre:
        stages.correlator.search.centre = carrier / per_symbol
        tune(resampler, carrier / per_symbol / resampler.rates.ratio)


def _notch_leftover(stages: Stages, errors: Samples) -> None:
    """Notch a line in the errors. They do not say on which side of the carrier it lies, but the baseband does."""
    baseband, notches, sync = stages.baseband, stages.front.notches, stages.demodulator.sync
    if notches[:, AGE].all() or (line := lines.find_line(errors)) is None:
        return
    symbol, carrier = baseband.shape.per_symbol * sync.step, carrier_of(stages) / baseband.shape.per_symbol
    start = sync.position - min(stages.watch.made - stages.watch.start, 4 * AUDITED) * symbol
    line, reach = -line % 1 if stages.demodulator.orientation.mirrored else line, 2 / (len(errors) * symbol)
    options = [
        lines.measure_tone(baseband, start, carrier + side / symbol, reach, dc_frequency(stages))
        for side in (line, line - 1)
    ]
    tone, strength = max(options, key=lambda option: option[1])
    apart = np.abs((notches[notches[:, AGE] > 0, FREQUENCY] - tone.frequency + 0.5) % 1 - 0.5)
    # A line of the data's own is far stronger in the baseband than in the errors.
    leftover = abs(tone.amplitude * sync.gain) ** 2 < 30 * float(np.vdot(errors, errors).real) / len(errors)
    if strength > _WORTH_A_NOTCH and leftover and (apart > reach).all():
        lines.subtract(baseband, tone, start)
        lines.engage(notches, baseband, tone)
        refill_line(stages.demodulator)


def audit(stages: Stages, leaves_tones: bool) -> None:
    """`leaves_tones` says whether a tone in the input is a tone in the errors."""
    watch, demodulator, per_symbol = stages.watch, stages.demodulator, stages.baseband.shape.per_symbol
    carrier, rates, age = carrier_of(stages), stages.front.resampler.rates, watch.made - watch.start
    if abs(carrier - stages.correlator.search.centre * per_symbol) > _COMFORTABLE_OFFSET:
        centre_passband(stages, carrier)
    if leaves_tones and age >= _FIRST_AUDIT and watch.vouched == watch.made:
        records = stages.queue[np.arange(watch.made - min(age, AUDITED), watch.made) % len(stages.queue)]
        symbols, errors = records[:, :4].copy().view(np.complex64).T
        still = abs(carrier + rates.nominal_frequency * rates.ratio * per_symbol) < _STILL_CARRIER
        stages.front.balance.paused = still and abs((symbols + errors) @ (symbols + errors)) > 4 * len(symbols) ** 0.5
        _notch_leftover(stages, errors)
    drift = abs(demodulator.loops.curve) / (2 * pi * LANES**2)
    interval = max(min(age, _LONGEST_INTERVAL, _COMFORTABLE_OFFSET / (2 * drift + 1e-30)), 2 * _FIRST_AUDIT)
    watch.due = demodulator.sync.position + interval * per_symbol
