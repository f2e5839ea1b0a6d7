"""WAV and RF64: two channels are I and Q, and one is a real signal.

libsndfile decodes the samples, but the chunks are walked here. It stops at the first of a KiwiSDR's many data chunks,
and trusts sizes that radio programs leave unset or let wrap.
"""

import re
import struct
from collections.abc import Iterator
from io import BytesIO
from pathlib import Path
from typing import IO, NamedTuple

import soundfile

from steadytap.arrays import Samples
from steadytap.recordings.base import Gap, Recording, RecordingError, Request, damage_named
from steadytap.recordings.raw import Piece, Stretch, as_signals, count_samples, read_stretches

_PCM, _FLOAT, _EXTENSIBLE = 1, 3, 0xFFFE
# By format tag and bytes a value.
_SUBTYPES = {
    (_PCM, 1): "PCM_U8",
    (_PCM, 2): "PCM_16",
    (_PCM, 3): "PCM_24",
    (_PCM, 4): "PCM_32",
    (_FLOAT, 4): "FLOAT",
    (_FLOAT, 8): "DOUBLE",
}
# What programs put for a size that they do not know yet. SatDump's is four dashes.
_UNKNOWN_SIZES = (0x2D2D2D2D, 0x7FFF0000, 0x7FFFF000, 0x7FFFFFFF, 0x80000000, 0xFFFFFFFF, 2**64 - 1)
# At 4 GiB, SatDump writes RF64's longer header over its first samples, and goes on counting them.
_RF64_GROWTH = 36
_KNOWN_CHUNKS = (b"data", b"kiwi", b"LIST", b"auxi", b"id3 ")
_MUSIC_TAG = re.compile(rb"ID3[\x02-\x04]\x00")
_MOST_CHUNKS_IN_A_ROW = 100
_NO_FIX = 254


class _Layout(NamedTuple):
    channels: int
    subtype: str
    frame_bytes: int
    rate: int
    #: Where the first chunk of samples begins, and the size that an RF64 file gives it.
    data_at: int
    long_size: int | None


def _chunk_at(file: IO[bytes], at: int) -> tuple[bytes, int, int]:
    """Its name, its size, and where the next one begins."""
    file.seek(at)
    header = file.read(8)
    size = int.from_bytes(header[4:], "little")
    return header[:4], size, at + 8 + size + size % 2


def _read_layout(file: IO[bytes], name: str) -> _Layout:
    if not re.match(rb"(RIFF|RF64|BW64)....WAVE", file.read(12), re.DOTALL):
        raise ValueError("it does not begin with RIFF or RF64")
    at, bodies = 12, {}
    for _ in range(_MOST_CHUNKS_IN_A_ROW):
        kind, size, following = _chunk_at(file, at)
        if kind == b"data":
            break
        bodies[kind], at = file.read(min(size, 40)), following
    if kind != b"data" or b"fmt " not in bodies:
        raise ValueError("it lacks a fmt or a data chunk")
    tag, channels, rate, _, _, bits = struct.unpack_from("<HHIIHH", bodies[b"fmt "])
    tag, width = struct.unpack_from("<H", bodies[b"fmt "], 24)[0] if tag == _EXTENSIBLE else tag, -(-bits // 8)
    if channels not in (1, 2) or (tag, width) not in _SUBTYPES:
        raise RecordingError(
            f"{name} has {channels} channels of {bits} bits in format {tag}; it needs one or two, of PCM or floats"
        )
    long_size = struct.unpack_from("<Q", bodies[b"ds64"], 8)[0] if b"ds64" in bodies else None
    return _Layout(channels, _SUBTYPES[tag, width], channels * width, rate, at, long_size)


def _is_chunk(file: IO[bytes], at: int, end: int) -> bool:
    """Whether the file goes on with chunks, such as a recorder's notes, and not with samples that look like one."""
    for _ in range(_MOST_CHUNKS_IN_A_ROW):
        kind, size, following = _chunk_at(file, at)
        has_music_tag = _MUSIC_TAG.match(kind + size.to_bytes(4, "little")) or (kind[:3], end - at) == (b"TAG", 128)
        if kind in _KNOWN_CHUNKS or has_music_tag:
            return True
        if not re.fullmatch(rb"[\w ]{4}", kind) or following > end + 1:
            return False
        if (at := following) >= end:
            return True
    return False


class _KiwiClock:
    """Counts the blocks that a KiwiSDR dropped, from the GPS time before each. Its true rate is a little off."""

    def __init__(self, rate: int) -> None:
        self._rate, self._time, self._is_running = rate, 0.0, False

    def lost_before(self, stamp: bytes, last_frames: int) -> int:
        fix_age, _, seconds, nanoseconds = struct.unpack("<BBII", stamp) if len(stamp) == 10 else (0, 0, 0, 0)
        before, self._time = self._time, seconds + nanoseconds / 1e9 if fix_age < _NO_FIX else 0.0
        blocks = round((self._time - before) * self._rate / last_frames) if before and last_frames else 0
        # The first stamps are empty, or left over from an earlier listener.
        self._is_running = blocks == 1 or (self._is_running and blocks > 1)
        return (blocks - 1) * last_frames if self._is_running else 0


def _walk(path: Path, layout: _Layout, name: str) -> Iterator[Piece]:
    at, end, held = layout.data_at, path.stat().st_size, 0
    is_split, clock, last_frames = False, _KiwiClock(layout.rate), 0
    with path.open("rb") as file:
        while at < end:
            kind, size, following = _chunk_at(file, at)
            start, is_cut = at + 8, False
            if kind == b"kiwi":
                is_split, is_cut = True, following >= end
                if lost := clock.lost_before(file.read(min(size, 11)), last_frames):
                    yield Gap(lost)
            elif kind == b"data":
                if layout.long_size is not None and size == 0xFFFFFFFF:
                    size, following = layout.long_size, start + layout.long_size + layout.long_size % 2
                room = max(end - start, 0)
                if size > room:
                    is_satdump = layout.long_size is not None and size - room == _RF64_GROWTH
                    size, is_cut = room, size not in _UNKNOWN_SIZES and not is_satdump
                elif not is_split and room - size > layout.frame_bytes and not _is_chunk(file, following, end):
                    # Recorders leave the size at zero until a clean close, and let it wrap past 4 GiB.
                    size, following = room, end
                yield Stretch(start, size)
                held, last_frames = held + size, size // layout.frame_bytes
                is_cut = is_cut or start > end or size % layout.frame_bytes > 0
            else:
                is_cut = is_split and not _is_chunk(file, at, end)
                following = following if re.fullmatch(rb"[\w ]{4}", kind) else end
            if is_cut:
                yield RecordingError(
                    f"{name} is truncated: it ends after {held // layout.frame_bytes} samples, before its header says"
                )
                return
            at = following


def _read(path: Path, layout: _Layout, name: str) -> Iterator[Samples | Gap]:
    raw = {"format": "RAW", "endian": "LITTLE", "samplerate": 1, "channels": layout.channels, "subtype": layout.subtype}
    with path.open("rb") as file:
        for data in read_stretches(file, _walk(path, layout, name), layout.frame_bytes):
            if isinstance(data, Gap):
                yield data
            else:
                yield as_signals(soundfile.read(BytesIO(data), dtype="float32", **raw)[0], layout.channels == 2)


def open_wav(path: Path, request: Request) -> Recording:
    name = request.name
    if request.signals != 1:
        raise RecordingError(f"{name} holds one signal; give a second file for d")
    with path.open("rb") as file, damage_named(f"{name} is not a readable WAV file"):
        layout = _read_layout(file, name)
    length = count_samples(_walk(path, layout, name), layout.frame_bytes)
    return Recording(name, _read(path, layout, name), length, float(layout.rate) or None)
