"""A session at one moment, as the bytes that the store keeps."""

import zlib
from typing import Any, NamedTuple, Self

import orjson

from steadytap import Filter, SnapshotError


class Checkpoint(NamedTuple):
    epoch: int
    #: How many stream messages the session had answered.
    messages: int
    #: A CRC-32 of the rest, then JSON with the two numbers above and the filter's snapshot.
    data: bytes

    @classmethod
    def of(cls, adaptive: Filter, epoch: int, messages: int) -> Self:
        return cls(epoch, messages, seal({"epoch": epoch, "messages": messages, "snapshot": adaptive.snapshot()}))

    @classmethod
    def read(cls, data: bytes) -> Self:
        contents = _unseal(data)
        return cls(contents["epoch"], contents["messages"], data)

    def snapshot(self) -> dict[str, Any]:
        snapshot: dict[str, Any] = _unseal(self.data)["snapshot"]
        return snapshot

    def restore(self) -> Filter:
        return Filter.restore(self.snapshot())


def seal(contents: dict[str, Any]) -> bytes:
    body = orjson.dumps(contents)
    return b"%08x" % zlib.crc32(body) + body


def _unseal(data: object) -> dict[str, Any]:
    if not isinstance(data, bytes) or data[:8] != b"%08x" % zlib.crc32(memoryview(data)[8:]):
        raise SnapshotError("its stored state is corrupt (the checksum does not match)")
    contents: dict[str, Any] = orjson.loads(memoryview(data)[8:])
    return contents
