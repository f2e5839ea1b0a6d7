"""Headerless IQ samples."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path

from steadytap.arrays import Samples
from steadytap.protocol.formats import ENCODINGS, Encoding
from steadytap.recordings.base import BLOCK, Recording, RecordingError

_GQRX_NAME = re.compile(r"gqrx_\d{8}_\d{6}_\d+_(\d+)_fc\.raw", re.IGNORECASE)


def whole_records(read: Callable[[int], bytes], size: int, name: str) -> Iterator[memoryview]:
    """Runs of `size`-byte records from a byte stream whose reads may end anywhere, even between I and Q."""
    rest = b""
    while data := read(BLOCK * size):
        data = rest + data
        whole = len(data) - len(data) % size
        rest = data[whole:]
        yield memoryview(data)[:whole]
    if rest:
        raise RecordingError(
            f"{name} is truncated, or in another format: it ends {len(rest)} bytes into a {size}-byte sample"
        )


def decode_stream(read: Callable[[int], bytes], encoding: Encoding, name: str, signals: int = 1) -> Iterator[Samples]:
    for data in whole_records(read, encoding.sample_bytes * signals, name):
        yield encoding.decode(data).reshape(-1, signals)


def _decode_file(path: Path, encoding: Encoding, name: str, signals: int) -> Iterator[Samples]:
    # Unbuffered, so that a pipe's samples come as they arrive and not when a block is full.
    with path.open("rb", buffering=0) as file:
        yield from decode_stream(file.read, encoding, name, signals)


def is_gqrx(name: str) -> bool:
    return bool(_GQRX_NAME.fullmatch(Path(name).name))


def open_raw(path: Path, name: str, signals: int, format: str) -> Recording:
    encoding = ENCODINGS[format]
    length = path.stat().st_size // (encoding.sample_bytes * signals) if path.is_file() else None
    recording = Recording(name, _decode_file(path, encoding, name, signals), length)
    recording.format = "cf32" if format == "cf64" else format
    if described := _GQRX_NAME.fullmatch(Path(name).name):
        recording.sample_rate = float(described[1])
    return recording
