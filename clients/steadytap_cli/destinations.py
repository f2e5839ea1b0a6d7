"""Refusing a file that could not or should not be written, before the work and not after it."""

from collections.abc import Iterable
from pathlib import Path

import click

from steadytap.recordings import format_of, split_variable

Location = str | Path | None


def _identities(location: Location) -> set[object]:
    """Equal for two names of one file, whether or not it exists yet. Either name of a SigMF pair means both."""
    if location is None or location == "-":
        return set()
    path = Path(split_variable(str(location))[0])
    is_pair = format_of(path.name) == "sigmf" and path.suffix != ".sigmf"
    paths = [path.with_suffix(".sigmf-meta"), path.with_suffix(".sigmf-data")] if is_pair else [path]
    return {(path.stat().st_dev, path.stat().st_ino) if path.exists() else path.resolve() for path in paths}


def check_destinations(outputs: Iterable[Location], inputs: Iterable[Location] = ()) -> None:
    read = {identity for location in inputs for identity in _identities(location)}
    written: set[object] = set()
    for output in filter(None, outputs):
        identities = _identities(output)
        if identities & read:
            raise click.UsageError(f"the output {output} would overwrite an input")
        if identities & written and not Path(output).is_char_device():
            raise click.UsageError(f"two outputs would both be written to {output}")
        if not Path(output).parent.is_dir():
            raise click.UsageError(f"there is no folder {Path(output).parent} for {Path(output).name}")
        written |= identities
