"""WAV and RF64: two channels are I and Q, and one is a real signal."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import soundfile

from steadytap.arrays import Samples
from steadytap.formats import Encoding
from steadytap.recordings.base import BLOCK, Recording, RecordingError
from steadytap.recordings.raw import decode_file

_WIDTHS = {"PCM_U8": 1, "PCM_16": 2, "PCM_24": 3, "PCM_32": 4, "FLOAT": 4, "DOUBLE": 8}
_RECORDER_ENCODINGS = {
    "PCM_U8": Encoding("u1", 128, 128),
    "PCM_16": Encoding("<i2", 0, 2**15),
    "PCM_32": Encoding("<i4", 0, 2**31),
    "FLOAT": Encoding("<f4"),
}
# How libsndfile's log says that a file is shorter than its header claims, for WAV and for RF64.
_SHORTFALL = re.compile(
    r"^data\s*: (\d+) \(should be (\d+)\)|Calculated frame count (\d+) does not match", re.MULTILINE
)
_UNKNOWN_SIZE = 0x7FFF0000


def _read(path: Path, problem: str | None) -> Iterator[Samples]:
    with soundfile.SoundFile(path) as file:
        while len(block := file.read(BLOCK, "float32", always_2d=True)):
            yield block.view(np.complex64) if file.channels == 2 else block.astype(np.complex64)
    if problem:
        raise RecordingError(problem)


def open_wav(path: Path, name: str, signals: int) -> Recording:
    with path.open("rb") as stream:
        try:
            file = soundfile.SoundFile(stream)
        except soundfile.LibsndfileError as error:
            raise RecordingError(f"{name} is not a readable WAV file: {error.error_string}") from None
        with file:
            if file.channels > 2 or file.subtype not in _WIDTHS:
                raise RecordingError(
                    f"{name} has {file.channels} channels of {file.subtype}; it needs one or two, of PCM or floats"
                )
            file.seek(0)
            start, frame, log = stream.tell(), file.channels * _WIDTHS[file.subtype], file.extra_info
        end = start + file.frames * frame
        stream.seek(end + end % 2)
        following = stream.read(4)
    recording = Recording(name, _read(path, None), file.frames, float(file.samplerate))
    unclaimed = path.stat().st_size - end
    shortfall = _SHORTFALL.search(log)
    # Recorders leave the size at zero until a clean close, and let it wrap past 4 GiB.
    if unclaimed > frame and (unclaimed > 1 << 30 or not re.fullmatch(rb"[A-Za-z0-9_ ]{4}", following)):
        if file.channels == 2 and file.subtype in _RECORDER_ENCODINGS:
            recording.blocks = decode_file(path, _RECORDER_ENCODINGS[file.subtype], name, start=start)
            recording.length = file.frames + unclaimed // frame
        else:
            recording.blocks = _read(path, f"{name} was not closed: its header leaves out its last {unclaimed} bytes")
    elif shortfall and int(shortfall[1] or 0) < _UNKNOWN_SIZE:
        recording.blocks = _read(
            path, f"{name} is truncated: it ends after {file.frames} samples, before its header says"
        )
    return recording
