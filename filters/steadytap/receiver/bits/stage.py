"""The bit stage: from rows of the queue to output records.

It knows nothing of the demodulator but the rows (`evidence.py`) and the modulation's `Coding`, and nothing of the lock
but where it begins and ends.
"""

from steadytap.arrays import Floats
from steadytap.compiler.jit import inline, routine
from steadytap.compiler.simd import LANES
from steadytap.receiver.bits.evidence import DECISION, ERROR, EVIDENCE, PREDICTION, WIDTH
from steadytap.receiver.bits.ratios import find_ratios
from steadytap.receiver.bits.state import BLOCK, Bits
from steadytap.receiver.bits.sync import find_word, follow_word


@inline
def _copy_rows(queue: Floats, first: int, out: Floats) -> None:
    done = 0
    while done < len(out):
        row = (first + done) & (len(queue) - 1)
        piece = min(len(out) - done, len(queue) - row)
        source, target = queue[row : row + piece].reshape(-1), out[done : done + piece].reshape(-1)
        for i in range(len(source)):
            target[i] = source[i]
        done += piece


@inline
def _read_column(bits: Bits, queue: Floats, index: int, column: int, record: Floats) -> None:
    matrix, mask = bits.matrices[bits.framing.reading], len(queue) - 1
    now, later = queue[index & mask, column:], queue[(index + 1) & mask, column:]
    for k in range(2):
        record[column + k] = matrix[k, 0] * now[0] + matrix[k, 1] * now[1] + matrix[k, 2] * later[0]


@routine
def _write_records(bits: Bits, queue: Floats, first: int, out: Floats) -> None:
    form, framing, ratios = bits.form, bits.framing, bits.ratios
    size, soft = form.bits, EVIDENCE if form.decisions else DECISION
    for done in range(0, len(out), LANES):
        find_ratios(bits, queue, first + done, framing.reading)
        for lane in range(min(LANES, len(out) - done)):
            index, record = first + done + lane, out[done + lane]
            row, locked = queue[index & (len(queue) - 1)], framing.since <= index < framing.until
            for column in range(WIDTH + 1):
                record[column] = row[column]
            if form.decisions:
                record[DECISION], record[DECISION + 1] = row[DECISION], row[DECISION + 1]
            if framing.reading and locked:
                _read_column(bits, queue, index, PREDICTION, record)
                _read_column(bits, queue, index, ERROR, record)
                if form.decisions:
                    _read_column(bits, queue, index, DECISION, record)
            if form.decisions and form.differential and locked:
                label = 0
                for bit in range(size):
                    label = 2 * label + (ratios[bit, lane] > 0)
                record[DECISION], record[DECISION + 1] = bits.decisions[label].real, bits.decisions[label].imag
            if form.soft_bits:
                for bit in range(size):
                    # Sums of equal likelihoods are equal only to their rounding.
                    record[soft + bit] = ratios[bit, lane] if locked else 0


@routine
def give_records(bits: Bits, queue: Floats, first: int, known: int, out: Floats) -> tuple[int, bool]:
    """Fill `out` from the output `first` on, but stop at a sync word. Returns the count, and whether it did stop.

    The queue holds the outputs before `known`.
    """
    if not bits.form.active:
        _copy_rows(queue, first, out)
        return len(out), False
    for done in range(0, len(out), BLOCK):
        index, count, start, reading = first + done, min(BLOCK, len(out) - done), -1, 0
        if len(bits.word) > 0 and bits.framing.since < index + count and known < bits.framing.until:
            skipped = max(bits.framing.since - index, 0)
            start, reading = find_word(bits, queue, index + skipped, count - skipped, known)
        count = min(max(start // bits.form.bits - index, 0), count) if start >= 0 else count
        _write_records(bits, queue, index, out[done : done + count])
        if start >= 0:
            follow_word(bits, start, reading)
            return done + count, True
    return len(out), False
