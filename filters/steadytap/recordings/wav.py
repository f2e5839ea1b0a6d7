"""WAV and RF64: two channels are I and Q, and one is a real signal."""

import re
from collections.abc import Iterator
from io import BytesIO
from pathlib import Path

import numpy as np
import soundfile

from steadytap.arrays import Floats, Samples
from steadytap.recordings.base import BLOCK, Recording, RecordingError
from steadytap.recordings.raw import whole_records

_WIDTHS = {"PCM_U8": 1, "PCM_16": 2, "PCM_24": 3, "PCM_32": 4, "FLOAT": 4, "DOUBLE": 8}
# How libsndfile's log says that a file is shorter than its header claims, for WAV and for RF64.
_SHORTFALL = re.compile(
    r"^data\s*: (\d+) \(should be (\d+)\)|Calculated frame count (\d+) does not match", re.MULTILINE
)
# What programs that write to a pipe put for the size, since they cannot go back to correct it.
_UNKNOWN_SIZES = (0x7FFF0000, 0x7FFFF000, 0x7FFFFFFF, 0x80000000, 0xFFFFFFFF)


def _as_samples(frames: Floats) -> Samples:
    return frames.view(np.complex64) if frames.shape[1] == 2 else frames.astype(np.complex64)


def _read(path: Path, problem: str | None) -> Iterator[Samples]:
    with path.open("rb") as stream, soundfile.SoundFile(stream) as file:
        while len(frames := file.read(BLOCK, "float32", always_2d=True)):
            yield _as_samples(frames)
    if problem:
        raise RecordingError(problem)


def _read_to_the_end(path: Path, start: int, channels: int, subtype: str, name: str) -> Iterator[Samples]:
    """For a file whose header has the wrong size."""
    layout = {"format": "RAW", "endian": "LITTLE", "samplerate": 1, "channels": channels, "subtype": subtype}
    with path.open("rb") as stream:
        stream.seek(start)
        for data in whole_records(stream.read, channels * _WIDTHS[subtype], name):
            yield _as_samples(soundfile.read(BytesIO(data), dtype="float32", always_2d=True, **layout)[0])


def _is_chunk(header: bytes, room: int) -> bool:
    """Whether the file goes on with a chunk, such as a recorder's notes, and not with more samples."""
    is_named = re.match(rb"[A-Za-z0-9_ ]{4}", header) and int.from_bytes(header[4:], "little") <= room
    return bool(is_named) or header.startswith((b"ID3", b"TAG"))


def open_wav(path: Path, name: str, signals: int) -> Recording:
    with path.open("rb") as stream:
        try:
            file = soundfile.SoundFile(stream)
        except soundfile.LibsndfileError as error:
            raise RecordingError(f"{name} is not a readable WAV file: {error.error_string}") from None
        with file:
            channels, subtype, frames, log = file.channels, file.subtype, file.frames, file.extra_info
            if channels > 2 or subtype not in _WIDTHS:
                raise RecordingError(
                    f"{name} has {channels} channels of {subtype}; it needs one or two, of PCM or floats"
                )
            file.seek(0)
            start, frame_bytes, rate = stream.tell(), channels * _WIDTHS[subtype], float(file.samplerate)
        end = start + frames * frame_bytes
        stream.seek(end + end % 2)
        following = stream.read(8)
    unclaimed = path.stat().st_size - end
    # Recorders leave the size at zero until a clean close, and let it wrap past 4 GiB.
    if unclaimed > frame_bytes and not _is_chunk(following, unclaimed):
        blocks = _read_to_the_end(path, start, channels, subtype, name)
        return Recording(name, blocks, frames + unclaimed // frame_bytes, rate)
    shortfall = _SHORTFALL.search(log)
    is_cut = shortfall and int(shortfall[1] or 0) not in _UNKNOWN_SIZES
    problem = f"{name} is truncated: it ends after {frames} samples, before its header says" if is_cut else None
    return Recording(name, _read(path, problem), frames, rate)
