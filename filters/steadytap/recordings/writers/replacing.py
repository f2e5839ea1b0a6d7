"""Writing a file so that what was there stays until there is something to take its place."""

import errno
import os
import secrets
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple


class Replacement(NamedTuple):
    file: BinaryIO
    #: Put what has been written in the destination's place. Writing may go on afterwards.
    commit: Callable[[], None]


def is_written_in_place(path: Path) -> bool:
    """Pipes and devices, and names such as `/dev/stdout` for what is already open."""
    is_descriptor = path.parent.resolve().match("/proc/*/fd") or path.parent in (Path("/dev"), Path("/dev/fd"))
    return path.exists() and (is_descriptor or not path.is_file())


@contextmanager
def replacement(path: Path) -> Iterator[Replacement]:
    """A new file beside `path`, which is thrown away unless it is committed."""
    if is_written_in_place(path):
        with path.open("ab") as file:
            yield Replacement(file, file.flush)
        return
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".steadytap-{secrets.token_hex(6)}.part")

    def commit() -> None:
        file.flush()
        if draft.exists():
            os.fsync(file.fileno())
            draft.replace(target)

    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield Replacement(file, commit)
    except OSError as error:
        # A full disk names no file, and the draft's name means nothing to the user.
        if error.filename == str(draft) or (error.errno in (errno.ENOSPC, errno.EFBIG) and not error.filename):
            error.filename = str(path)
        raise
    finally:
        draft.unlink(missing_ok=True)


def replace_file(path: Path, contents: bytes) -> None:
    with replacement(path) as (file, commit):
        file.write(contents)
        commit()
