"""GNU Radio's ZeroMQ PUB and PUSH sinks, with or without a key and tags."""

import struct
from collections.abc import Iterator
from urllib.parse import urlsplit

import zmq

from steadytap.arrays import Samples
from steadytap.protocol.formats import ENCODINGS, Encoding
from steadytap.recordings import Gap, Recording, RecordingError

_TAG_HEADER, _TAG_MAGIC = struct.Struct("<3sQQ"), b"\xf0\x5f\x01"
# Body sizes of the serialized PMTs that have a fixed one, and of the elements of uniform vectors.
_PMT_SIZES = {0x00: 0, 0x01: 0, 0x06: 0, 0x03: 4, 0x04: 8, 0x05: 16, 0x0B: 8, 0x0D: 8}
_ELEMENT_SIZES = (1, 1, 2, 2, 4, 4, 8, 8, 4, 8, 8, 16)


def _skip_pmts(data: bytes, at: int, count: int) -> int:
    while count:
        kind, at, count = data[at], at + 1, count - 1
        if kind == 0x02:  # symbol
            at += 2 + struct.unpack_from(">H", data, at)[0]
        elif kind in (0x07, 0x09):  # pair, dict
            count += 2
        elif kind in (0x08, 0x0C):  # vector, tuple
            at, count = at + 4, count + struct.unpack_from(">I", data, at)[0]
        elif kind == 0x0A:  # uniform vector
            element, length, padding = struct.unpack_from(">BIB", data, at)
            at += 6 + padding + length * _ELEMENT_SIZES[element]
        else:
            at += _PMT_SIZES[kind]
    return at


def split_tags(payload: bytes) -> tuple[int, int] | None:
    """The index of the first item and where the samples start, if the payload has a tag header.

    The header does not say how long it is, so each tag has to be walked.
    """
    try:
        magic, first, tags = _TAG_HEADER.unpack_from(payload)
        at = _TAG_HEADER.size
        for _ in range(tags if magic == _TAG_MAGIC else 0):
            at = _skip_pmts(payload, at + 8, 3)
    except (struct.error, LookupError):
        return None
    return (first, at) if magic == _TAG_MAGIC and at <= len(payload) else None


def _read(
    socket: "zmq.Socket[bytes]", monitor: "zmq.Socket[bytes]", encoding: Encoding, name: str
) -> Iterator[Samples | Gap]:
    expected: int | None = None
    with socket, monitor:
        while True:
            # What arrived before a disconnection is still delivered.
            if not socket.poll(100):
                if monitor.poll(0):
                    raise RecordingError(f"{name} went away: the flowgraph closed its socket")
                continue
            payload = socket.recv_multipart()[-1]
            first, start = split_tags(payload) or (None, 0)
            count, rest = divmod(len(payload) - start, encoding.sample_bytes)
            if rest:
                raise RecordingError(
                    f"{name} sent {len(payload) - start} bytes, which are not whole samples; check --format"
                )
            if first is not None and expected is not None and first > expected:
                yield Gap(first - expected)
            expected = None if first is None else first + count
            yield encoding.decode(payload[start:]).reshape(-1, 1)


def open_zeromq(address: str, pull: bool, format: str) -> Recording:
    """Connect to a sink, which may start later."""
    name = f"zmq+{'pull' if pull else 'sub'}://{address}"
    if format not in ENCODINGS or not urlsplit(f"//{address}").port:
        raise RecordingError(f"{name} needs a host and a port, and one of the formats {', '.join(ENCODINGS)}")
    socket: zmq.Socket[bytes] = zmq.Context.instance().socket(zmq.PULL if pull else zmq.SUB)
    socket.linger = 0
    if not pull:
        socket.subscribe(b"")
    monitor = socket.get_monitor_socket(zmq.EVENT_DISCONNECTED)
    try:
        socket.connect(f"tcp://{address}")
    except zmq.ZMQError as error:
        raise RecordingError(f"cannot connect to {name}: {error}") from None
    return Recording(
        name, _read(socket, monitor, ENCODINGS[format], name), format="cf32" if format == "cf64" else format
    )
