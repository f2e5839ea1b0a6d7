"""Reading recordings from files, a block at a time."""

import math
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from pathlib import Path

import numpy as np

from steadytap.arrays import Samples
from steadytap.protocol.formats import ENCODINGS
from steadytap.recordings.base import Gap, Recording, RecordingError, Request
from steadytap.recordings.gnuradio import has_meta_headers, open_meta_file
from steadytap.recordings.names import (
    FORMATS,
    TABULAR,
    detached_header,
    format_of,
    rate_in,
    sigmf_pair,
    split_variable,
)
from steadytap.recordings.raw import open_raw

__all__ = [
    "FORMATS",
    "Gap",
    "Recording",
    "RecordingError",
    "columns_of",
    "common_rate",
    "files_behind",
    "format_of",
    "formats_of",
    "is_raw",
    "open_recording",
    "read_pair",
    "read_system",
    "sigmf_pair",
    "split_variable",
]

# Each reader's module and function. They load on use, since their libraries are slow to import.
_READERS = {
    "wav": ("wav", "open_wav"),
    "sigmf": ("sigmf", "open_sigmf"),
    "npy": ("arrays.numpy_files", "open_npy"),
    "npz": ("arrays.numpy_files", "open_npz"),
    "mat": ("arrays.matlab", "open_mat"),
    "csv": ("tables", "open_table"),
}
# A rate that was worked out from a rounded interval is not exact.
_SAME_RATE = 1e-5


def _promised_format(location: str | Path) -> str | None:
    return format_of(split_variable(str(location))[0])


def _settled_format(location: str | Path, format: str | None) -> str | None:
    promised = _promised_format(location)
    return promised if promised in _READERS else format or promised


def is_raw(location: str, format: str | None) -> bool:
    return _settled_format(location, format) in ENCODINGS


def formats_of(locations: Sequence[str | Path], format: str | None) -> list[str | None]:
    """One `format` for several files is meant for those whose names do not say, if there are any."""
    promised = list(map(_promised_format, locations))
    return [its or format for its in promised] if None in promised else [format] * len(locations)


def columns_of(locations: Sequence[str | Path], format: str | None, columns: str | None) -> list[str | None]:
    """Each file's share of a choice of columns. For two files `2:3` is one each; without a colon, tables share it."""
    if columns and len(locations) == 2 and ":" in columns:
        return [part or None for part in columns.split(":", 1)]
    formats = map(_settled_format, locations, formats_of(locations, format))
    tabular = [its in TABULAR for its in formats]
    return [columns if is_tabular or not any(tabular) else None for is_tabular in tabular]


def files_behind(location: str | Path) -> list[Path]:
    """Every file that reading this recording may touch."""
    path = Path(split_variable(str(location))[0])
    if not (pair := sigmf_pair(path)):
        return [path, *filter(Path.exists, [detached_header(path)])]
    from steadytap.recordings.sigmf import read_pair_metadata

    with suppress(RecordingError):
        return [*pair, read_pair_metadata(*pair, path.name)[1]]
    return list(pair)


def _open(path: Path, format: str | None, request: Request) -> Recording:
    name = request.name
    if format not in _READERS and has_meta_headers(path):
        return open_meta_file(path, request)
    if format is None or format not in FORMATS:
        raise RecordingError(
            f"the name {name} does not say what the file holds; give its format (--format): {', '.join(FORMATS)}"
        )
    if format in ENCODINGS:
        return open_raw(path, request, format)
    if not path.is_file():
        raise RecordingError(f"{name} is a pipe, which can only carry a raw format: {', '.join(ENCODINGS)}")
    module, function = _READERS[format]
    recording: Recording = getattr(import_module(f"{__name__}.{module}"), function)(path, request)
    return recording


def open_recording(
    location: str | Path,
    format: str | None = None,
    *,
    signals: int = 1,
    name: str | None = None,
    columns: str | None = None,
    limit: int | None = None,
    is_timed: bool = True,
) -> Recording:
    """Open a file of one signal, or of two: `x` and `d`.

    `format` is for files whose extension does not settle it; it also overrides the extension of a headerless file.
    `name` is what the user calls the file, if it is kept under another name. `Request` describes the rest.
    """
    text, variable = split_variable(str(location))
    path, name = Path(text), name or text
    if not path.exists() or path.is_dir():
        raise RecordingError(f"{name}: {'a folder, not a file' if path.is_dir() else 'no such file'}")
    format = _settled_format(name if format_of(name) else text, format)
    if columns and format and format not in TABULAR:
        raise RecordingError(f"--columns chooses from a table or an array, and {name} is {format}")
    recording = _open(path, format, Request(name, signals, columns, limit, variable, is_timed))
    recording.sample_rate = recording.sample_rate or rate_in(name)
    return recording


def read_pair(
    locations: Sequence[str | Path],
    format: str | None = None,
    *,
    names: Sequence[str] = (),
    limit: int | None = None,
    columns: str | None = None,
) -> tuple[Samples, Samples, float | None]:
    """All of `x` and `d`, from a file each or from one with both, and their sample rate if it is known."""
    recordings = _open_system(locations, format, 1, names, limit, columns)
    rate = common_rate(recordings)
    x, d = (signal for recording in recordings for signal in recording.read(limit).T)
    return x, d, rate


def read_system(
    locations: Sequence[str | Path],
    format: str | None = None,
    *,
    inputs: int = 1,
    names: Sequence[str] = (),
    limit: int | None = None,
    columns: str | None = None,
) -> tuple[Samples, Samples, dict[str, float]]:
    """Like `read_pair`, but `x` has a column for each input, and `d`, which comes last, may have another rate.

    The rates that the files state are given as settings of `identify`.
    """
    recordings = _open_system(locations, format, inputs, names, limit, columns)
    d_rate = recordings[-1].sample_rate
    rate = common_rate(recordings[:-1]) or d_rate
    rates = {"sample_rate": rate} if rate else {}
    if rate and d_rate and not math.isclose(rate, d_rate, rel_tol=_SAME_RATE):
        rates["d_sample_rate"] = d_rate
    *each, d = (signal for recording in recordings for signal in recording.read(limit).T)
    if len(lengths := {len(x) for x in each}) > 1:
        raise RecordingError(f"the inputs must be equally long, but have {min(lengths)} to {max(lengths)} samples")
    return np.stack(each, axis=1) if inputs > 1 else each[0][:, None], d, rates


def _open_system(
    locations: Sequence[str | Path],
    format: str | None,
    inputs: int,
    names: Sequence[str],
    limit: int | None,
    columns: str | None,
) -> list[Recording]:
    """A file for each signal; or one for all the inputs and one for `d`; or one for everything."""
    names = names or [str(location) for location in locations]
    labels = [name if format_of(name) else str(location) for name, location in zip(names, locations, strict=True)]
    if len(locations) == 1 and is_raw(labels[0], format):
        raise RecordingError(f"{names[0]} holds one signal; give a second file for d")
    if len(locations) not in (1, 2, inputs + 1):
        raise RecordingError(f"x has {len(locations) - 1} files, but inputs is {inputs}")
    counts = [inputs + 2 - len(locations)] + [1] * (len(locations) - 1)
    shares = columns_of(labels, format, columns)
    if inputs > 1 and columns and len(parts := columns.split(":")) >= inputs:
        shares = [":".join(parts[: counts[0]]), *parts[counts[0] :], None][: len(locations)]
    each = zip(locations, names, formats_of(labels, format), shares, counts, strict=True)
    return [
        open_recording(location, its_format, signals=count, name=name, columns=its_columns, limit=limit)
        for location, name, its_format, its_columns, count in each
    ]


def common_rate(recordings: Sequence[Recording]) -> float | None:
    rates = [recording.sample_rate for recording in recordings if recording.sample_rate]
    if rates and not math.isclose(min(rates), max(rates), rel_tol=_SAME_RATE):
        raise RecordingError(
            f"the recordings have different sample rates, {min(rates):g} and {max(rates):g}; resample one"
        )
    return rates[0] if rates else None
