"""The samples that a survey looks at: the whole recording, or pieces from all over a long one."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.ndimage import maximum_filter1d

from steadytap.arrays import Samples, as_samples
from steadytap.recordings import Gap, Recording, RecordingError
from steadytap.surveying.spans import Span

MAX_SAMPLES = 1 << 24
_PIECES = 16
# An impulse is this many times the median magnitude of the blocks around it, in complex and in real samples. Gaussian
# noise gets there once in a million. The mean would not do, since impulses that ring can hold most of the power.
_IMPULSE, _REAL_IMPULSE, _BLOCK = 4.5, 7.2, 128
_LARGEST = 1e15


class Excerpt(NamedTuple):
    samples: Samples  # the pieces end to end, without impulses or invalid values, and at most 1 in magnitude
    pieces: list[Span]  # where they lie in the recording
    total: int
    is_real: bool
    scale: float  # what the samples were divided by
    notes: list[str]

    def split(self, span: Span) -> Iterator[tuple[Span, int]]:
        """The parts of a span of `samples` that have no seam, each with how much later it lies in the recording."""
        at = 0
        for piece in self.pieces:
            part = Span(max(span.start, at), min(span.stop, at + piece.length))
            if part.length > 0:
                yield part, piece.start - at
            at += piece.length

    def in_recording(self, spans: list[Span]) -> list[Span]:
        """A signal that is on at both sides of a seam is taken to be on between them."""
        placed = [[Span(part.start + late, part.stop + late) for part, late in self.split(span)] for span in spans]
        return [Span(parts[0].start, parts[-1].stop) for parts in placed if parts]


def _chosen(total: int, most: int) -> list[Span]:
    if total <= most:
        return [Span(0, total)]
    length = most // _PIECES
    return [Span(start := (total - length) * k // (_PIECES - 1), start + length) for k in range(_PIECES)]


def _cleaned(parts: list[Samples], pieces: list[Span], total: int, notes: list[str]) -> Excerpt:
    count = sum(map(len, parts))
    samples = np.concatenate([*parts, np.zeros(-count % _BLOCK, np.complex64)])
    parts.clear()
    with np.errstate(over="ignore", invalid="ignore"):
        sizes = np.abs(samples)
    invalid = np.flatnonzero(~(sizes < _LARGEST))
    samples[invalid] = sizes[invalid] = 0
    if len(invalid):
        notes = [*notes, f"{len(invalid):,} samples were not finite or above {_LARGEST:g}, and were taken as zero."]
    # A narrow filter would smear an impulse over many symbols, where the receiver could no longer blank it.
    blocks, is_real = sizes.reshape(-1, _BLOCK), not samples.imag.any()
    usual = maximum_filter1d(np.sort(blocks[:, ::3])[:, _BLOCK // 6], 5)
    impulses = np.flatnonzero(
        blocks > (_REAL_IMPULSE if is_real else _IMPULSE) * np.where(usual, usual, np.inf)[:, None]
    )
    samples[impulses] = sizes[impulses] = 0
    scale = max(float(sizes.max()), 1e-30)
    samples *= np.float32(1 / scale)
    return Excerpt(samples[:count], pieces, total, is_real, scale, notes)


def excerpt_of_array(x: ArrayLike, most: int) -> Excerpt:
    """Only the pieces are read, so `x` may be a memory map."""
    array: np.ndarray[Any, Any] = np.asarray(x)
    if not len(as_samples(array[:1] if array.ndim == 1 else array, "x")):
        raise ValueError("x holds no samples")
    pieces = _chosen(len(array), most)
    return _cleaned([as_samples(array[slice(*piece)], "x") for piece in pieces], pieces, len(array), [])


def _placed_blocks(recording: Recording, notes: list[str]) -> Iterator[tuple[int, Samples]]:
    """Each block with the index of its first sample. What comes before any damage is still worth a survey."""
    at = 0
    try:
        for block in recording.blocks:
            if not isinstance(block, Gap):
                yield at, block[:, 0]
            at += block.samples if isinstance(block, Gap) else len(block)
    except RecordingError as error:
        if not at:
            raise
        notes.append(f"Only the first {at:,} samples could be read: {error}.")


def excerpt_of_recording(recording: Recording, most: int) -> Excerpt:
    """One pass in bounded memory, whether the length is known or not. An endless source gives its first samples."""
    length, notes, total = most // _PIECES, list[str](), 0
    # Every `stride`-th piece is kept. When they are too many, the stride doubles.
    stride = 1 if recording.is_endless else -(-(recording.length or 1) // most)
    kept: dict[int, list[tuple[int, Samples]]] = {}
    for at, block in _placed_blocks(recording, notes):
        if recording.is_endless:
            block = block[: max(most - at, 0)]
        total = at + len(block)
        for index in range(at // length, -(-total // length)):
            if index % stride == 0 and len(part := block[max(index * length - at, 0) : (index + 1) * length - at]):
                kept.setdefault(index, []).append((max(at, index * length), part.copy()))
            while len(kept) > _PIECES:
                stride *= 2
                kept = {index: parts for index, parts in kept.items() if index % stride == 0}
        if recording.is_endless and total >= most:
            break
    if not kept:
        raise RecordingError(f"{recording.name} holds no samples")
    parts, pieces = list[Samples](), list[Span]()
    for index in list(kept):
        for at, part in kept.pop(index):
            parts.append(part)
            pieces.append(Span(pieces.pop().start if pieces and pieces[-1].stop == at else at, at + len(part)))
    return _cleaned(parts, pieces, total, notes)
