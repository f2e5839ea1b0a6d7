"""Refusing a file that could not or should not be written, before the work and not after it."""

import os
import stat
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import click

from steadytap.recordings import files_behind, sigmf_pair
from steadytap.recordings.writers.replacing import is_written_in_place

Location = str | Path | None


def _identities(paths: Iterable[Path]) -> set[object]:
    """Equal for two names of one file, whether or not it exists yet."""
    return {(path.stat().st_dev, path.stat().st_ino) if path.exists() else os.path.realpath(path) for path in paths}


def _redirected_file(stream: IO[Any]) -> set[object]:
    """The file that the shell has put behind a standard stream, if it has."""
    with suppress(OSError, ValueError):
        if stat.S_ISREG((status := os.fstat(stream.fileno())).st_mode):
            return {(status.st_dev, status.st_ino)}
    return set()


def _check_writable(path: Path) -> None:
    if path.is_dir():
        raise click.UsageError(f"the output {path} is a folder")
    if path.exists() and not os.access(path, os.W_OK):
        raise click.UsageError(f"the output {path} is write-protected")
    if is_written_in_place(path):
        return
    if not (folder := Path(os.path.realpath(path)).parent).is_dir():
        raise click.UsageError(f"there is no folder {folder if path.is_symlink() else path.parent} for {path.name}")
    if not os.access(folder, os.W_OK):
        raise click.UsageError(f"the folder {folder} is write-protected")


def check_destinations(outputs: Iterable[Location], inputs: Iterable[Location] = ()) -> None:
    """`-` is standard output among the outputs, and standard input among the inputs."""
    read: set[object] = set()
    for location in filter(None, inputs):
        read |= _redirected_file(sys.stdin) if location == "-" else _identities(files_behind(location))
    if read & _redirected_file(sys.stdout):
        raise click.UsageError("standard output would be written to an input")
    written: set[object] = set()
    for output in filter(None, outputs):
        paths = [] if output == "-" else sigmf_pair(Path(output)) or [Path(output)]
        identities = _identities(paths) or {"standard output", *_redirected_file(sys.stdout)}
        if identities & read:
            raise click.UsageError(f"the output {output} would overwrite an input")
        if identities & written and not Path(output).is_char_device():
            raise click.UsageError(f"two outputs would both be written to {output}")
        for path in paths:
            _check_writable(path)
        written |= identities
