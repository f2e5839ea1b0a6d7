"""A session at one moment, as the bytes that the store keeps."""

import zlib
from typing import Any, NamedTuple, Self

import orjson

from steadytap import Filter, SnapshotError

_FIELDS = {"epoch", "messages", "changed_alone", "snapshot"}


class Checkpoint(NamedTuple):
    epoch: int
    #: How many stream messages the session had answered.
    messages: int
    #: Whether REST changed the filter while no writer was connected.
    changed_alone: bool
    #: A CRC-32 of the rest, then JSON with the fields above and the filter's snapshot.
    data: bytes

    @classmethod
    def of(cls, adaptive: Filter, epoch: int = 0, messages: int = 0, changed_alone: bool = False) -> Self:
        place = {"epoch": epoch, "messages": messages, "changed_alone": changed_alone}
        return cls(epoch, messages, changed_alone, seal(place | {"snapshot": adaptive.snapshot()}))

    @classmethod
    def read(cls, data: bytes) -> Self:
        contents = unseal(data)
        return cls(contents["epoch"], contents["messages"], contents["changed_alone"], data)

    def snapshot(self) -> dict[str, Any]:
        snapshot: dict[str, Any] = unseal(self.data)["snapshot"]
        return snapshot

    def restore(self) -> Filter:
        return Filter.restore(self.snapshot())


def seal(contents: dict[str, Any]) -> bytes:
    body = orjson.dumps(contents)
    return b"%08x" % zlib.crc32(body) + body


def unseal(data: object) -> dict[str, Any]:
    if not isinstance(data, bytes) or len(data) <= 8 or data[:8] != b"%08x" % zlib.crc32(memoryview(data)[8:]):
        raise SnapshotError("its stored state is corrupt (the checksum does not match)")
    contents: dict[str, Any] = orjson.loads(memoryview(data)[8:])
    if contents.keys() != _FIELDS:
        raise SnapshotError("its stored state was written by another release")
    return contents
