"""GNU Radio's serialized values (PMTs), and the files of its File Meta Sink, whose headers are made of them."""

import struct
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

from steadytap.arrays import Samples
from steadytap.config.ranges import MAX_GAP
from steadytap.protocol.formats import Encoding
from steadytap.recordings.base import Gap, Recording, RecordingError, Request, damage_named
from steadytap.recordings.names import detached_header
from steadytap.recordings.raw import META_SINK_HEADER, Piece, Stretch, as_signals, count_samples, read_stretches

_CONSTANTS = {0x00: True, 0x01: False, 0x06: None}
_NUMBERS = {0x03: ">i", 0x04: ">d", 0x05: ">2d", 0x0B: ">Q", 0x0D: ">q"}
_SYMBOL, _PAIRS, _SEQUENCES, _UNIFORM_VECTOR = 0x02, (0x07, 0x09), (0x08, 0x0C), 0x0A
_ELEMENT_SIZES = (1, 1, 2, 2, 4, 4, 8, 8, 4, 8, 8, 16)
# The fixed part of a header. The flowgraph's own tags follow it, up to the byte that `strt` gives.
_HEADER_BYTES = 149
_ITEM_TYPES = {
    0: Encoding("i1", 0, 2**7),
    1: Encoding("<i2", 0, 2**15),
    2: Encoding("<i4", 0, 2**31),
    5: Encoding("<f4"),
    6: Encoding("<f8"),
}


def read_pmts(data: bytes, at: int, count: int) -> tuple[list[Any], int]:
    """The plain values within `count` PMTs, in order and without their nesting, and where the PMTs end.

    Raises `struct.error` or `LookupError` if these are not PMTs.
    """
    values: list[Any] = []
    while count:
        kind, at, count = data[at], at + 1, count - 1
        if kind in _CONSTANTS:
            values.append(_CONSTANTS[kind])
        elif kind == _SYMBOL:
            end = at + 2 + struct.unpack_from(">H", data, at)[0]
            values.append(data[at + 2 : end])
            at = end
        elif kind in _PAIRS:
            count += 2
        elif kind in _SEQUENCES:
            at, count = at + 4, count + struct.unpack_from(">I", data, at)[0]
        elif kind == _UNIFORM_VECTOR:
            element, length, padding = struct.unpack_from(">BIB", data, at)
            at += 6 + padding + length * _ELEMENT_SIZES[element]
        else:
            values += struct.unpack_from(_NUMBERS[kind], data, at)
            at += struct.calcsize(_NUMBERS[kind])
    return values, at


class _Items(NamedTuple):
    encoding: Encoding
    is_complex: bool
    size: int
    rate: float


class _Header(NamedTuple):
    items: _Items
    header_bytes: int
    data_bytes: int
    seconds: int
    fraction: float


def _read_header(file: IO[bytes], at: int, name: str) -> _Header:
    file.seek(at)
    with damage_named(f"{name} is truncated or damaged: GNU Radio's header at byte {at} cannot be read"):
        values, _ = read_pmts(file.read(_HEADER_BYTES), 0, 1)

        def field(key: bytes, part: int = 1) -> Any:
            return values[values.index(key) + part]

        if field(b"strt") < _HEADER_BYTES or field(b"bytes") < 0 or not 0 < field(b"rx_rate") < 1e15:
            raise ValueError("its sizes or its rate are impossible")
        if field(b"type") not in _ITEM_TYPES or not 0 <= field(b"rx_time", 2) < 1e15:
            raise ValueError("its item type or its time is unknown")
        items = _Items(_ITEM_TYPES[field(b"type")], bool(field(b"cplx")), int(field(b"size")), float(field(b"rx_rate")))
        sizes = int(field(b"strt")), int(field(b"bytes"))
        return _Header(items, *sizes, int(field(b"rx_time")), field(b"rx_time", 2))


def _begins_with_header(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return bool(META_SINK_HEADER.match(file.read(_HEADER_BYTES)))


def has_meta_headers(path: Path) -> bool:
    return _begins_with_header(path) or (path.is_file() and _begins_with_header(detached_header(path)))


def _walk(path: Path, headers: Path, name: str) -> Iterator[Piece]:
    """The sink begins a segment whenever one is full, and at each tag, such as a radio's time after an overflow."""
    header_at, at, before = 0, 0, None
    size, headers_size = path.stat().st_size, headers.stat().st_size
    with headers.open("rb") as file:
        while header_at < headers_size:
            try:
                header = _read_header(file, header_at, name)
            except RecordingError as error:
                yield error
                return
            if before and header.items != before.items:
                yield RecordingError(f"{name} changes its sample rate or its type at byte {at}; split it there")
                return
            if before:
                elapsed = header.seconds - before.seconds + (header.fraction - before.fraction)
                lost = round(elapsed * header.items.rate) - before.data_bytes // header.items.size
                if lost > 0:
                    yield Gap(min(lost, MAX_GAP))
            header_at += header.header_bytes
            at = header_at if headers == path else at
            file.seek(min(header_at, headers_size))
            # The size is filled in when a segment is closed, which a flowgraph that is killed never does.
            is_open = not header.data_bytes and not META_SINK_HEADER.match(file.read(_HEADER_BYTES))
            stated = max(size - at, 0) if is_open else header.data_bytes
            yield Stretch(at, max(min(stated, size - at), 0))
            at, before = at + stated, header
            header_at = at if headers == path else header_at
            if at > size or stated % header.items.size:
                yield RecordingError(f"{name} is truncated: it ends inside a segment")
                return
    if at < size:
        yield RecordingError(f"{name} goes on past the last of its headers, at byte {at}")


def open_meta_file(path: Path, request: Request) -> Recording:
    name, headers = request.name, path if _begins_with_header(path) else detached_header(path)
    with headers.open("rb") as file:
        items = _read_header(file, 0, name).items
    if items.size != (expected := request.signals * items.encoding.sample_bytes // (1 if items.is_complex else 2)):
        raise RecordingError(
            f"{name} has items of {items.size} bytes, and {expected} are needed; check the sink's type"
        )

    def blocks() -> Iterator[Samples | Gap]:
        with path.open("rb") as file:
            for data in read_stretches(file, _walk(path, headers, name), items.size):
                if isinstance(data, Gap):
                    yield data
                else:
                    yield as_signals(items.encoding.components(data), items.is_complex, request.signals)

    return Recording(name, blocks(), count_samples(_walk(path, headers, name), items.size), items.rate)
