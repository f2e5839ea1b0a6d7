"""GNU Radio's ZeroMQ PUB and PUSH sinks, with or without a key and tags."""

import struct
from collections.abc import Iterator
from urllib.parse import urlsplit

import zmq

from steadytap.arrays import Samples
from steadytap.protocol.formats import ENCODINGS, Encoding, wire_format_for
from steadytap.recordings import Gap, Recording, RecordingError
from steadytap.recordings.gnuradio import read_pmts

_TAG_HEADER, _TAG_MAGIC = struct.Struct("<3sQQ"), b"\xf0\x5f\x01"


def split_tags(payload: bytes) -> tuple[int, int] | None:
    """The index of the first item and where the samples start, if the payload has a tag header.

    The header does not say how long it is, so each tag has to be walked.
    """
    try:
        magic, first, tags = _TAG_HEADER.unpack_from(payload)
        at = _TAG_HEADER.size
        for _ in range(tags if magic == _TAG_MAGIC else 0):
            _, at = read_pmts(payload, at + 8, 3)
    except (struct.error, LookupError):
        return None
    return (first, at) if magic == _TAG_MAGIC and at <= len(payload) else None


class _Losses:
    """Counts lost samples from the messages' offsets, which count items of a size that nothing states.

    An item is a vector of samples, or just I or Q. A message's bytes over the step to the next offset give that
    size, or less if messages were lost between them; so the largest whole ratio so far is the size.
    """

    def __init__(self, sample_bytes: int) -> None:
        self._sample_bytes, self._item_bytes = sample_bytes, 0
        self._last: tuple[int, int] | None = None

    def before(self, offset: int, size: int) -> int:
        last, self._last = self._last, (offset, size)
        if last is None or (step := offset - last[0]) <= 0:
            return 0
        if last[1] % (step * self._sample_bytes // 2) == 0:
            self._item_bytes = max(self._item_bytes, last[1] // step)
        return max(step * (self._item_bytes or self._sample_bytes) - last[1], 0) // self._sample_bytes


def _read(
    socket: "zmq.Socket[bytes]", monitor: "zmq.Socket[bytes]", encoding: Encoding, name: str
) -> Iterator[Samples | Gap]:
    losses = _Losses(encoding.sample_bytes)
    with socket, monitor:
        while True:
            # What arrived before a disconnection is still delivered.
            if not socket.poll(100):
                if monitor.poll(0):
                    raise RecordingError(f"{name} went away: the flowgraph closed its socket")
                continue
            payload = socket.recv_multipart()[-1]
            first, start = split_tags(payload) or (None, 0)
            if (len(payload) - start) % encoding.sample_bytes:
                raise RecordingError(
                    f"{name} sent {len(payload) - start} bytes, which are not whole samples; check --format"
                )
            if first is not None and (lost := losses.before(first, len(payload) - start)):
                yield Gap(lost)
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
    return Recording(name, _read(socket, monitor, ENCODINGS[format], name), format=wire_format_for(format))
