"""Notches for steady carriers and DC, in place on a block of baseband.

Each follows the amplitude and the frequency of one tone, and subtracts it. Its gains fall like those of a fit to
ever more blocks, so it grows very narrow, and they rise again when the tone changes. It ends when the tone does.
Whether a spectral line is interference or data cannot be seen here: `acquisition/lines.py` starts the notches.
"""

from math import pi

from steadytap.arrays import Doubles, Floats
from steadytap.compiler.jit import routine
from steadytap.compiler.pairs import dot, load_pair, splat_pair, times
from steadytap.compiler.scalar import clamp, power_of
from steadytap.compiler.simd import LANES, f32, splat, total
from steadytap.receiver.baseband import backwards, oscillate
from steadytap.receiver.frontend.blanker import BLOCK_SYMBOLS

NOTCHES = 4
# A notch is a row of these. The amplitude is that at the next sample. An age, in blocks, of zero means unused.
FREQUENCY, REAL, IMAG, AGE, FIXED, SURPRISE_REAL, SURPRISE_IMAG = range(7)
COLUMNS = 7
OLDEST = 2048.0
# In variances. Chance reaches this once in ten million tries.
_SURPRISING = 16.0
_SURPRISE_BLOCKS = 16


@routine
def cancel_tone(notch: Doubles, samples: Floats, first: int, count: int, scratch: Floats) -> None:
    turn, amplitude = backwards(notch[FREQUENCY]), complex(notch[REAL], notch[IMAG])
    wave, stride = oscillate(scratch, 1 + 0j, turn)
    real = imag = energy = splat(f32(0))
    whole, (expected_real, expected_imag) = count // LANES * LANES, splat_pair(amplitude)
    for k in range(0, whole, LANES):
        seen = times(load_pair(samples, 0, first + k), wave)
        rest = seen[0] - expected_real, seen[1] - expected_imag
        real, imag, energy, wave = real + rest[0], imag + rest[1], energy + dot(rest, rest), times(wave, stride)
    change = complex(total(real), total(imag)) * (1 / whole)
    variance = max(total(energy) / whole - power_of(change), 1e-6 * power_of(amplitude), 1e-36) / BLOCK_SYMBOLS
    surprise = complex(notch[SURPRISE_REAL], notch[SURPRISE_IMAG]) * (1 - 1 / _SURPRISE_BLOCKS) + change
    age = min(notch[AGE] + 1, OLDEST)
    if power_of(change) > _SURPRISING * variance:
        # A few like symbols in a row also have a mean, but do not happen to cancel the tone.
        gone = power_of(amplitude + change) < 0.25 * power_of(amplitude)
        age, surprise = 1.0 if gone else max(age / 2, 2.0), 0j
    elif power_of(surprise) > _SURPRISING * variance * _SURPRISE_BLOCKS / 2:
        age, surprise = max(age / 4, 2.0), 0j
    if not notch[FIXED]:
        lead = (change * amplitude.conjugate()).imag / (power_of(amplitude) + 4 * variance / age)
        notch[FREQUENCY] += clamp(6 / ((age + 1) * (age + 2)) * lead, -0.5, 0.5) / (2 * pi * count)
    share = 1 / age if notch[FIXED] else 4 / (age + 3)
    if not 2 * share * variance < power_of(amplitude + share * change) < 1e34:
        notch[:] = 0
        return
    # As a step at each block, the correction would spread over the band. Only a tone that has jumped gets one.
    turn, ramp = turn.conjugate(), share * change / count * (age > 1)
    amplitude += change * (age == 1)
    for i in range(first, first + count):
        samples[0, i] -= amplitude.real
        samples[1, i] -= amplitude.imag
        amplitude, ramp = (amplitude + ramp) * turn, ramp * turn
    notch[REAL], notch[IMAG], notch[AGE] = amplitude.real, amplitude.imag, age
    notch[SURPRISE_REAL], notch[SURPRISE_IMAG] = surprise.real, surprise.imag
