"""Members of a zip file, for `.npz` and `.sigmf.zip`."""

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from steadytap.recordings.base import RecordingError


def zip_members(path: Path, name: str) -> list[zipfile.ZipInfo]:
    with zipfile.ZipFile(path) as archive:
        members = [member for member in archive.infolist() if not member.is_dir()]
    # Only with these does `zipfile` inflate no more than was asked for.
    if any(member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for member in members):
        raise RecordingError(f"{name} is not compressed with deflate; unpack it, or zip it again in the usual way")
    return members


@contextmanager
def open_member(path: Path, member: zipfile.ZipInfo) -> Iterator[IO[bytes]]:
    """It ends at its stated size, whatever more its data would inflate to."""
    with zipfile.ZipFile(path) as archive, archive.open(member) as file:
        yield file
