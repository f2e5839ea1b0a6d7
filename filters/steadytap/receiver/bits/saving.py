"""Between the bit stage and the learnt layer of a snapshot."""

from steadytap.arrays import Floats
from steadytap.receiver.bits.coding import Reading
from steadytap.receiver.bits.evidence import EVIDENCE
from steadytap.receiver.bits.state import Bits, begin_lock
from steadytap.state.errors import require
from steadytap.state.learnt import Decoding


def save_bits(bits: Bits, readings: list[Reading], queue: Floats, index: int) -> Decoding | None:
    """Of a lock whose next output is `index`."""
    framing, bit = bits.framing, index * bits.form.bits
    if not bits.form.active or not framing.since <= index < framing.until:
        return None
    real, imag, precision = queue[(index - 1) % len(queue), EVIDENCE:].tolist() if index > framing.since else (0, 0, 0)
    return Decoding.of(
        last_real=real,
        last_imag=imag,
        last_precision=precision,
        synchronized=framing.resolved,
        **readings[framing.reading]._asdict(),
        bits_since_word=bit - framing.anchor if framing.resolved else 0,
        bits_left_of_word=framing.searched - bit,
        frame_bits=framing.period,
        frames_are_steady=framing.steady,
    )


def load_bits(bits: Bits, readings: list[Reading], queue: Floats, index: int, saved: Decoding | None) -> None:
    """Go on with a lock at the output `index`."""
    begin_lock(bits, index)
    if not saved or not bits.form.active:
        return
    framing, bit = bits.framing, index * bits.form.bits
    framing.since = max(index - 1, 0)
    queue[(index - 1) % len(queue), EVIDENCE:] = saved.last_real, saved.last_imag, saved.last_precision
    reading = Reading(saved.late, saved.mirrored, saved.turn_cycles, saved.inverted)
    require(reading in readings, "receiver.decoding", "has a turn, mirror or inversion that these settings lack")
    framing.reading, framing.resolved = readings.index(reading), saved.synchronized
    framing.anchor, framing.searched = max(bit - saved.bits_since_word, 0), bit + saved.bits_left_of_word
    framing.period, framing.steady = saved.frame_bits, saved.frames_are_steady
