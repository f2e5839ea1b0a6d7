"""The search for a sync word, at every bit and in every reading.

Hard decisions pick the places that are worth a look. There the soft bits give the log-likelihood ratio of the word to
random data, which random data brings above `t` with a chance below `exp(-t)`. How much is asked depends on how
surprising the word would be: a false one in another reading would garble a frame.
"""

from math import exp, inf, log, log1p

from steadytap.arrays import Floats
from steadytap.compiler.jit import inline, routine
from steadytap.compiler.simd import LANES, f32, if_below, load, splat, store
from steadytap.receiver.bits.ratios import find_ratios, weigh_points
from steadytap.receiver.bits.state import Bits

# The evidence that is asked: where the rhythm of the frames expects a word, in the same reading and in another; and
# elsewhere, in the same reading and in another.
_EXPECTED, _EXPECTED_TURNED, _UNEXPECTED, _UNEXPECTED_TURNED = 6.0, 10.0, 14.0, 20.0
# A word that is too short to give that much may fall this far short of a perfect match.
_SHORTFALL = 2.0
# The rhythm is kept through this many frames without a word.
_MISSED_FRAMES = 4
# Hard decisions are compared on at most this many of the word's last bits.
_COMPARED = 48


@inline
def _count_ones(x: int) -> int:
    x -= x >> 1 & 0x5555555555555555
    x = (x & 0x3333333333333333) + (x >> 2 & 0x3333333333333333)
    return ((x + (x >> 4)) & 0x0F0F0F0F0F0F0F0F) * 0x0101010101010101 >> 56 & 0xFF


@inline
def _decide(bits: Bits, queue: Floats, first: int, count: int) -> None:
    """Write the likeliest point of each part of these symbols to `nearest`."""
    parts = bits.form.parts
    for done in range(0, count, LANES):
        for part in range(parts):
            top, best = weigh_points(bits, queue, first + done, part, 0), splat(f32(0))
            for k in range(1, len(bits.points)):
                best = if_below(load(bits.weights, k, 0), top, best, splat(f32(k)))
            store(bits.lanes, 0, 0, best)
            for lane in range(LANES):
                bits.nearest[(done + lane) * parts + part] = int(bits.lanes[0, lane])


@inline
def _shift_in(bits: Bits, reading: int, count: int) -> None:
    """Write the latest hard bits after each of these symbols of `nearest`, which has one more before them."""
    form, labels, registers, register = bits.form, bits.labels[reading], bits.registers[reading], 0
    parts, part_bits, stride = form.parts, form.part_bits, len(bits.points) * form.differential
    first, last = bits.nearest[bits.sources[reading, 0] :], bits.nearest[bits.sources[reading, parts - 1] :]
    for symbol in range(count):
        at = symbol * parts
        label = labels[0, first[at] * stride + first[at + parts]]
        if parts > 1:
            label = label << part_bits | labels[1, last[at] * stride + last[at + parts]]
        registers[symbol] = register = register << (parts * part_bits) | label


@routine
def _weigh_word(bits: Bits, queue: Floats, start: int, reading: int) -> float:
    """Each bit can give `log(2)`, less what it doubts. The sum stops once no threshold is within reach."""
    size, evidence = bits.form.bits, len(bits.word) * log(2)
    hopeless = min(_EXPECTED, evidence - _SHORTFALL)
    for k in range(len(bits.word)):
        symbol, bit = divmod(start % size + k, size)
        if k == 0 or (bit == 0 and symbol % LANES == 0):
            find_ratios(bits, queue, start // size + symbol, reading)
        against = (1 - 2 * bits.word[k]) * bits.ratios[bit, symbol % LANES]
        evidence -= max(against, 0.0) + (log1p(exp(-abs(against))) if abs(against) < 10 else 0.0)
        if evidence < hopeless - 1:
            break
    return evidence


@inline
def _is_expected(bits: Bits, start: int) -> bool:
    period, distance = bits.framing.period, start - bits.framing.anchor
    return period > 0 and distance <= _MISSED_FRAMES * period and distance % period == 0


@routine
def _is_word(bits: Bits, start: int, reading: int, evidence: float) -> bool:
    framing, perfect = bits.framing, len(bits.word) * log(2) - _SHORTFALL
    same = reading == framing.reading or not framing.resolved
    if _is_expected(bits, start):
        return evidence >= min(_EXPECTED if same else _EXPECTED_TURNED, perfect)
    if evidence < min(_UNEXPECTED, perfect):
        return False
    if same:
        return True
    if framing.steady and start - framing.anchor < framing.period:
        return False
    # What one word cannot prove, two in a row can.
    again, framing.rival = framing.rival == reading + 1, reading + 1
    return again or evidence >= _UNEXPECTED_TURNED


@routine
def find_word(bits: Bits, queue: Floats, first: int, count: int, known: int) -> tuple[int, int]:
    """The bit at which the next word starts in these symbols, or -1, and its reading. The queue ends at `known`."""
    form, framing, length = bits.form, bits.framing, len(bits.word)
    compared, pattern, size = min(length, _COMPARED), 0, form.bits
    for k in range(length - compared, length):
        pattern = pattern << 1 | bits.word[k]
    mask, tolerance, symbols = (1 << compared) - 1, compared // 4 - 1, min(count + form.reach - 1, known - first - 1)
    _decide(bits, queue, first - 1, symbols + 2)
    near = bits.near[: max(symbols, 0)]
    near[:] = 0
    for reading in range(len(bits.registers)):
        _shift_in(bits, reading, symbols)
        registers = bits.registers[reading]
        for spare in range(size):
            for symbol in range(len(near)):
                near[symbol] |= _count_ones((registers[symbol] >> spare ^ pattern) & mask) <= tolerance
    for symbol in range(symbols):
        for spare in range(size - 1 if near[symbol] else -1, -1, -1):
            start = (first + symbol + 1) * size - spare - length
            is_new = max(first * size, framing.searched) <= start < (first + count) * size
            if not is_new or (form.whole_symbols and start % size):
                continue
            best, most = -1, -inf
            for reading in range(len(bits.registers)):
                if _count_ones((bits.registers[reading, symbol] >> spare ^ pattern) & mask) <= tolerance:
                    # A word may look the same in two readings.
                    evidence = _weigh_word(bits, queue, start, reading) + 0.01 * (reading == framing.reading)
                    best, most = (reading, evidence) if evidence > most else (best, most)
            if best >= 0 and _is_word(bits, start, best, most):
                return start, best
    return -1, 0


@inline
def follow_word(bits: Bits, start: int, reading: int) -> None:
    """Go on in the reading of this word, and learn the rhythm of the frames from it."""
    framing, distance = bits.framing, start - bits.framing.anchor
    if _is_expected(bits, start):
        framing.anchor, framing.steady = start, True
    elif not framing.resolved or reading != framing.reading:
        framing.anchor, framing.period, framing.steady = start, 0, False
    elif not framing.steady or distance > framing.period or framing.period % max(distance, 1) == 0:
        framing.anchor, framing.period, framing.steady = start, max(distance, 0), False
    framing.reading, framing.resolved, framing.rival = reading, True, 0
    framing.latest, framing.searched = start, start + len(bits.word)
