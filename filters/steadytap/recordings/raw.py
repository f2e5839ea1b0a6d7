"""Interleaved samples: a headerless file or stream, or the stretches between another format's headers."""

import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from steadytap.arrays import Floats, Samples
from steadytap.protocol.formats import ENCODINGS, Encoding, wire_format_for
from steadytap.recordings.base import BLOCK, Gap, Recording, RecordingError, Request

META_SINK_HEADER = re.compile(rb"[\x07\x09]\x07\x02\x00.(strt|bytes|cplx|type|size|rx_time|rx_rate|version)", re.DOTALL)
# How files begin that are not bare samples, whatever they are called.
_SIGNATURES = {
    "a WAV file": re.compile(rb"(RIFF|RF64|BW64)....WAVE", re.DOTALL),
    "a NumPy file": re.compile(rb"\x93NUMPY"),
    "a MATLAB file": re.compile(rb"MATLAB \d"),
    "a file of GNU Radio's File Meta Sink": META_SINK_HEADER,
}


class Stretch(NamedTuple):
    """Where in a file samples lie."""

    first_byte: int
    size: int


#: What a walk through a file finds: samples, lost samples, or the reason why it cannot go on.
Piece = Stretch | Gap | RecordingError


def as_signals(parts: Floats, is_complex: bool, signals: int = 1) -> Samples:
    return (parts.view(np.complex64) if is_complex else parts.astype(np.complex64)).reshape(-1, signals)


def count_samples(stretches: Iterable[Piece], frame_bytes: int) -> int:
    return sum(stretch.size for stretch in stretches if isinstance(stretch, Stretch)) // frame_bytes


def read_stretches(file: IO[bytes], stretches: Iterable[Piece], frame_bytes: int) -> Iterator[bytes | Gap]:
    """Whole frames, with short stretches joined into blocks. An error is raised after all that comes before it."""
    held, full = bytearray(), BLOCK * frame_bytes

    def release() -> Iterator[bytes]:
        if whole := len(held) - len(held) % frame_bytes:
            yield bytes(held[:whole])
        held.clear()

    for stretch in stretches:
        if not isinstance(stretch, Stretch):
            yield from release()
            if isinstance(stretch, RecordingError):
                raise stretch
            yield stretch
            continue
        at, end = stretch.first_byte, stretch.first_byte + stretch.size
        while at < end:
            size = min(full - len(held), end - at)
            file.seek(at)
            if len(data := file.read(size)) < size:
                raise EOFError("it holds fewer bytes than it states")
            held += data
            at += size
            if len(held) == full:
                yield from release()
    yield from release()


def decode_stream(read: Callable[[int], bytes], encoding: Encoding, name: str, signals: int = 1) -> Iterator[Samples]:
    """Samples from a byte stream whose reads may end anywhere, even between I and Q."""
    size, rest, is_first = encoding.sample_bytes * signals, b"", True
    while data := read(BLOCK * size):
        if is_first and (kinds := [kind for kind, signature in _SIGNATURES.items() if signature.match(data)]):
            raise RecordingError(f"{name} is {kinds[0]}, not bare samples; give it as a file with its usual extension")
        data, is_first = rest + data, False
        whole = len(data) - len(data) % size
        rest = data[whole:]
        yield encoding.decode(memoryview(data)[:whole]).reshape(-1, signals)
    if rest:
        raise RecordingError(
            f"{name} is truncated, or in another format: it ends {len(rest)} bytes into a {size}-byte sample"
        )


def _decode_file(path: Path, encoding: Encoding, request: Request) -> Iterator[Samples]:
    # Unbuffered, so that a pipe's samples come as they arrive and not when a block is full.
    with path.open("rb", buffering=0) as file:
        yield from decode_stream(file.read, encoding, request.name, request.signals)


def open_raw(path: Path, request: Request, format: str) -> Recording:
    encoding = ENCODINGS[format]
    length = path.stat().st_size // (encoding.sample_bytes * request.signals) if path.is_file() else None
    return Recording(request.name, _decode_file(path, encoding, request), length, format=wire_format_for(format))
