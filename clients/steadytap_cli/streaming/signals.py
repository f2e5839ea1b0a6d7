"""Which of the sources of `steadytap stream` holds which signals."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import click

from steadytap.arrays import Samples
from steadytap.protocol.wire import signal_names
from steadytap.recordings import Gap, Recording, RecordingError, columns_of, formats_of, is_raw
from steadytap_cli.sources import SourceOptions, open_source, side_by_side


def open_signals(locations: Sequence[str], inputs: int | None, interleaved: bool, options: SourceOptions) -> Recording:
    """A column for each input, and then `d`. A receiver, whose `inputs` is `None`, has `x` alone."""
    shares = _shares(locations, inputs)
    formats = formats_of(locations, options.format)
    if len(shares[0]) > 1 and is_raw(locations[0], formats[0]) and not interleaved:
        if inputs == 1:
            raise click.UsageError(
                "a filter needs x and d: give a second file, or --interleaved if this one holds x, d records. "
                "For symbols from a radio signal, give --constellation and --symbol-rate"
            )
        raise click.UsageError(
            f"{inputs} inputs and d need {sum(map(len, shares))} files, not {len(locations)}; "
            f"or --interleaved, if {locations[0]} holds {', '.join(shares[0])} records"
        )
    each = zip(locations, shares, formats, _column_choices(locations, shares, options), strict=True)
    opened = [
        _open(location, share, replace(options, format=format, columns=columns))
        for location, share, format, columns in each
    ]
    return side_by_side(opened) if len(opened) > 1 else opened[0]


def _shares(locations: Sequence[str], inputs: int | None) -> list[list[str]]:
    """The names of each source's signals."""
    if inputs is None and len(locations) > 1:
        raise click.UsageError("a receiver takes one source, x")
    if locations.count("-") > 1:
        raise click.UsageError("a filter takes different sources for x and d, so only one can be standard input")
    names = signal_names(inputs is not None, inputs or 1)
    if len(locations) == len(names):
        return [[name] for name in names]
    if len(locations) > 2:
        raise click.UsageError(
            f"a filter with inputs={inputs} takes {len(names)} sources ({', '.join(names)}), not {len(locations)}"
        )
    return [names] if len(locations) == 1 else [names[:-1], names[-1:]]


def _column_choices(locations: Sequence[str], shares: list[list[str]], options: SourceOptions) -> list[str | None]:
    """Colons part the signals, in one file or in several. Without any, the tables share the choice."""
    if not options.columns or ":" not in options.columns or len(locations) == 1:
        return columns_of(locations, options.format, options.columns)
    parts, first, signals = options.columns.split(":"), len(shares[0]), sum(map(len, shares))
    if len(parts) not in (first, signals):
        raise click.UsageError(f"--columns chooses {len(parts)} signals, and the filter takes {signals}")
    return [":".join(parts[:first]) or None, *(part or None for part in parts[first:] or [""])]


def _open(location: str, share: list[str], options: SourceOptions) -> Recording:
    if len(share) == 1 or share == ["x", "d"]:
        return open_source(location, options, len(share))
    wanted = f"{location} must hold {len(share)} signals ({', '.join(share)})"
    try:
        recording = open_source(location, options, len(share))
    except RecordingError as error:
        raise RecordingError(f"{wanted}: {error}") from None
    return replace(recording, blocks=_of_width(recording.blocks, len(share), wanted))


def _of_width(blocks: Iterator[Samples | Gap], width: int, wanted: str) -> Iterator[Samples | Gap]:
    for block in blocks:
        if not isinstance(block, Gap) and len(block) and block.shape[1] != width:
            raise RecordingError(f"{wanted}, but it has {block.shape[1]}")
        yield block
