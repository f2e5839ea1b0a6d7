"""The bit stage's tables and state."""

from math import ceil

import numpy as np
from numpy.typing import NDArray

from steadytap.arrays import Floats, Samples, aligned_zeros
from steadytap.compiler.bundle import Bundle
from steadytap.compiler.record import Record, new
from steadytap.compiler.simd import LANES
from steadytap.config import ReceiverConfig
from steadytap.receiver.bits.coding import Coding, Reading

#: The most symbols that are searched and written in one go.
BLOCK = 32
# Bits are counted in 64 bits, and a symbol has up to eight.
_FOR_EVER = 2**59


class Form(Record):
    active: bool  # otherwise the queue's rows are the output
    parts: int
    part_bits: int
    bits: int
    differential: bool
    alternates: bool
    whole_symbols: bool  # a sync word starts with the first bit of a symbol
    decisions: bool
    soft_bits: bool
    reach: int  # symbols that must be known beyond one that is given out
    # Takes the queue's symbols to `points`.
    back_real: float
    back_imag: float


class Framing(Record):
    """The lock, in outputs, and the sync word, in bits from the start of the stream."""

    since: int
    until: int
    reading: int
    resolved: bool  # a word has shown the reading
    searched: int  # no further word starts before this
    latest: int  # the start of the word that was last found
    anchor: int  # of the last one that kept the rhythm
    period: int
    steady: bool  # the period has come true
    rival: int  # one more than another reading in which the word was seen since, or zero


class Bits(Bundle):
    form: Form
    framing: Framing
    points: Samples
    decisions: Samples
    word: NDArray[np.int64]
    # By reading.
    matrices: Floats
    sources: NDArray[np.int64]  # [reading, part]: which part it is read from; those of the next symbol count on
    labels: NDArray[np.int64]  # [reading, part, point before * points + point]
    # Scratch.
    registers: NDArray[np.int64]  # [reading, symbol]
    near: NDArray[np.int64]  # whether a symbol may end a word
    nearest: NDArray[np.int64]
    lanes: Floats
    weights: Floats
    ratios: Floats


def _tables(coding: Coding, reading: Reading) -> tuple[list[int], list[NDArray[np.int64]]] | None:
    """The source and the labels of each part, if the reading takes the points onto themselves."""
    matrix, points = reading.matrix(), coding.points
    if coding.rails:
        sources = np.abs(matrix).argmax(axis=1).tolist()
        images = [row.sum() * points for row in matrix]
    else:
        sources, images = [0], [[1, 1j] @ matrix[:, :2] @ [points.real, points.imag]]
    distances = [np.abs(image[:, None] - points) for image in images]
    moves = [distance.argmin(axis=1) for distance in distances]
    if any(len(set(move)) < len(points) for move in moves) or distances[0].min(axis=1).max() > 0.02:
        return None
    labels = [coding.labels[move][:, move] if coding.differential else coding.labels[:, move] for move in moves]
    return sources, [table.ravel() ^ reading.inverted for table in labels]


def readings_of(coding: Coding, settings: ReceiverConfig) -> list[Reading]:
    """Those that give different bits. Known symbols leave the sync word nothing to resolve."""
    distinct: dict[bytes, Reading] = {}
    for reading in coding.readings()[: None if settings.sync_word and not settings.training else 1]:
        if tables := _tables(coding, reading):
            distinct.setdefault(np.column_stack(tables).tobytes(), reading)
    return list(distinct.values())


def new_bits(coding: Coding, settings: ReceiverConfig, grid: float = 0.0) -> Bits:
    """`grid` is the angle by which the demodulator's symbols are turned from the coding's points."""
    readings, word = readings_of(coding, settings), np.array(list(settings.sync_word or ""), np.int64)
    tables = [table for reading in readings if (table := _tables(coding, reading))]
    parts, bits = 1 + coding.rails, max(len(coding.decisions).bit_length() - 1, 1)
    reach = ceil(len(word) / bits) + 1 if len(word) else 0
    form = new(
        Form,
        active=settings.needs_bits,
        parts=parts,
        part_bits=bits // parts,
        bits=bits,
        differential=coding.differential,
        alternates=coding.alternates,
        whole_symbols=coding.offset,
        decisions=settings.decisions,
        soft_bits=settings.soft_bits,
        reach=reach,
        back_real=np.cos(grid),
        back_imag=-np.sin(grid),
    )
    return Bits(
        form=form,
        framing=new(Framing),
        points=coding.points.astype(np.complex64),
        decisions=(coding.decisions * np.exp(1j * grid)).astype(np.complex64),
        word=word,
        matrices=np.array([reading.matrix() for reading in readings], np.float32),
        sources=np.array([sources for sources, _ in tables], np.int64),
        labels=np.array([labels for _, labels in tables], np.int64),
        registers=np.zeros((len(readings), BLOCK + reach), np.int64),
        near=np.zeros(BLOCK + reach, np.int64),
        nearest=np.zeros(parts * (BLOCK + reach + 2 * LANES), np.int64),
        lanes=aligned_zeros(4, LANES, np.float32),
        weights=aligned_zeros(3 * len(coding.points), LANES, np.float32),
        ratios=aligned_zeros(bits, LANES, np.float32),
    )


def begin_lock(bits: Bits, index: int) -> None:
    """Outputs from this one on have bits. Nothing is known of their reading."""
    framing = bits.framing
    framing.since, framing.until, framing.searched = index, _FOR_EVER, 0
    framing.reading = framing.period = framing.rival = 0
    framing.resolved = framing.steady = False


def end_lock(bits: Bits, index: int) -> None:
    bits.framing.until = min(bits.framing.until, index)


def is_resolved(bits: Bits) -> bool:
    """Whether a sync word has fixed the turn of the lock that is going on."""
    return bits.framing.resolved and bits.framing.until == _FOR_EVER and not bits.form.differential
