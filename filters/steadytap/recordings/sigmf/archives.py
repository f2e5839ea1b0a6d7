"""SigMF archives: a tar, perhaps compressed, or a zip. Nothing is unpacked, and no more is inflated than is needed."""

import bz2
import gzip
import lzma
import tarfile
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any, NamedTuple, cast

from steadytap.recordings.base import RecordingError, RecordingTooLongError, Request, damage_named
from steadytap.recordings.names import SIGMF_DATA, SIGMF_META
from steadytap.recordings.sigmf.metadata import MOST_METADATA_BYTES, Metadata, read_metadata
from steadytap.recordings.zips import open_member, zip_members

_DECOMPRESSORS: dict[bytes, Callable[..., Any]] = {b"\x1f\x8b": gzip.open, b"\xfd7zXZ": lzma.open, b"BZh": bz2.open}
# Parsed, metadata can take fifty times its size, and a few kilobytes inflate to this.
_MOST_INFLATED_METADATA = 4 << 20
_MOST_TAR_HEADER_BYTES = 1 << 20
_WIDEST_SAMPLE = 16


class Dataset(NamedTuple):
    """The place of the samples: a whole file, or a member of an archive."""

    open: Callable[[], AbstractContextManager[IO[bytes]]]
    start: int
    size: int


class _Bounded:
    """What `tarfile` may do to list an archive. It would read a header, and skip a member, of any stated size."""

    def __init__(self, file: IO[bytes], most: float, request: Request) -> None:
        self._file, self._most, self._request = file, most, request
        self._header_bytes, self.tell = 0, file.tell

    def seek(self, at: int) -> int:
        if at > self._most:
            raise _too_long(self._request)
        return self._file.seek(at)

    def read(self, size: int) -> bytes:
        self._header_bytes += abs(size)
        if size < 0 or self._header_bytes > _MOST_TAR_HEADER_BYTES:
            raise RecordingTooLongError(f"{self._request.name} has too many files, or too long a header; unpack it")
        return self._file.read(size)

    def check_to_the_end(self) -> None:
        """A decompressor compares its checksum only there."""
        while self._file.read(1 << 20):
            self.seek(self.tell())


def _too_long(request: Request) -> RecordingTooLongError:
    return RecordingTooLongError(f"{request.name} holds more than the limit of {request.limit} samples")


def _most_bytes(request: Request) -> float:
    if request.limit is None:
        return float("inf")
    return request.limit * request.signals * _WIDEST_SAMPLE + 2 * _MOST_INFLATED_METADATA


def _tar_members(reopen: Callable[[], IO[bytes]], request: Request) -> Iterable[tuple[str, Dataset]]:
    with reopen() as file:
        bounded = _Bounded(file, _most_bytes(request), request)
        with tarfile.open(fileobj=cast(IO[bytes], bounded), mode="r:") as archive:
            for member in archive:
                if member.isfile() and not member.issparse():
                    yield member.name, Dataset(reopen, member.offset_data, member.size)
        bounded.check_to_the_end()


def _zip_members(path: Path, request: Request) -> Iterable[tuple[str, Dataset]]:
    for member in zip_members(path, request.name):
        yield member.filename, Dataset(partial(open_member, path, member), 0, member.file_size)


def open_archive(path: Path, request: Request) -> tuple[Metadata, Dataset]:
    name = request.name
    with path.open("rb") as file:
        start = file.read(8)
    decompressor = next((opener for magic, opener in _DECOMPRESSORS.items() if start.startswith(magic)), None)
    is_zip = start.startswith(b"PK\x03\x04")
    with damage_named(f"{name} is truncated, or not a SigMF archive"):
        reopen: Callable[[], Any] = partial(decompressor or open, path, "rb")
        listed = _zip_members(path, request) if is_zip else _tar_members(reopen, request)
        members = {PurePosixPath(place): member for place, member in listed}
        # macOS adds a `._` twin of each file.
        metas = [place for place in members if place.suffix == SIGMF_META and not place.name.startswith("._")]
        if len(metas) != 1:
            raise RecordingError(f"{name} holds {len(metas)} recordings; unpack it, and give one {SIGMF_META}")
        meta = members[metas[0]]
        with meta.open() as file:
            file.seek(meta.start)
            most = _MOST_INFLATED_METADATA if is_zip or decompressor else MOST_METADATA_BYTES
            metadata = read_metadata(file, meta.size, name, most)
    data = members.get(metas[0].parent / (metadata.recording.dataset or metas[0].stem + SIGMF_DATA))
    if data is None:
        raise RecordingError(f"{name} has no samples: its {SIGMF_DATA} file is missing")
    if data.size > _most_bytes(request):
        raise _too_long(request)
    return metadata, data
