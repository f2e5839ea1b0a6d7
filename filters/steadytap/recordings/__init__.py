"""Reading recordings from files, a block at a time."""

from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from steadytap.arrays import Samples
from steadytap.protocol.formats import ENCODINGS
from steadytap.recordings.base import Gap, Recording, RecordingError
from steadytap.recordings.raw import is_gqrx, open_raw

__all__ = [
    "FORMATS",
    "Gap",
    "Recording",
    "RecordingError",
    "common_rate",
    "format_of",
    "formats_of",
    "is_raw",
    "open_recording",
    "read_pair",
    "split_variable",
]

# Each reader's module and function. They load on use, since their libraries are slow to import.
_READERS = {
    "wav": ("wav", "open_wav"),
    "sigmf": ("sigmf", "open_sigmf"),
    "npy": ("arrays", "open_npy"),
    "mat": ("matlab", "open_mat"),
    "csv": ("tables", "open_table"),
}
FORMATS = (*ENCODINGS, *_READERS)
_EXTENSIONS = {
    **{name: name for name in FORMATS},
    **dict.fromkeys(["complex16u"], "cu8"),
    **dict.fromkeys(["complex16s"], "cs8"),
    **dict.fromkeys(["sc16", "ci16"], "cs16"),
    **dict.fromkeys(["cfile", "complex", "fc32"], "cf32"),
    **dict.fromkeys(["rf64"], "wav"),
    **dict.fromkeys(["sigmf-meta", "sigmf-data"], "sigmf"),
    **dict.fromkeys(["tsv", "txt"], "csv"),
}


def format_of(name: str) -> str | None:
    """The format that a file's name promises, if any."""
    return "cf32" if is_gqrx(name) else _EXTENSIONS.get(Path(name).suffix.lower().removeprefix("."))


def _settled_format(location: str, format: str | None) -> str | None:
    promised = format_of(split_variable(location)[0])
    return promised if promised in _READERS else format or promised


def is_raw(location: str, format: str | None) -> bool:
    return _settled_format(location, format) in ENCODINGS


def formats_of(locations: Sequence[str | Path], format: str | None) -> list[str | None]:
    """One `format` for several files is meant for those whose names do not say, if there are any."""
    promised = [format_of(split_variable(str(location))[0]) for location in locations]
    return [its or format for its in promised] if None in promised else [format] * len(locations)


def split_variable(location: str) -> tuple[str, str | None]:
    """`capture.mat:rx` is the variable `rx` of a MATLAB file."""
    path, _, variable = location.rpartition(":")
    return (path, variable) if path.lower().endswith(".mat") else (location, None)


def open_recording(
    location: str | Path, format: str | None = None, *, signals: int = 1, name: str | None = None
) -> Recording:
    """Open a file of one signal, or of two: `x` and `d`.

    `name` stands for the file in messages. `format` is for files whose extension does not settle it; it also
    overrides the extension of a headerless file.
    """
    text, variable = split_variable(str(location))
    path, name = Path(text), name or text
    if not path.exists() or path.is_dir():
        raise RecordingError(f"{name}: {'a folder, not a file' if path.is_dir() else 'no such file'}")
    format = _settled_format(text, format)
    if format is None or format not in FORMATS:
        raise RecordingError(
            f"the name {name} does not say what the file holds; give its format (--format): {', '.join(FORMATS)}"
        )
    if format in ENCODINGS:
        return open_raw(path, name, signals, format)
    if not path.is_file():
        raise RecordingError(f"{name} is a pipe, which can only carry a raw format: {', '.join(ENCODINGS)}")
    if format == "wav" and signals != 1:
        raise RecordingError(f"{name} holds one signal; give a second file for d")
    module, function = _READERS[format]
    reader = getattr(import_module(f"{__name__}.{module}"), function)
    recording: Recording = reader(path, name, signals, *([variable] if variable else []))
    return recording


def read_pair(
    locations: Sequence[str | Path],
    format: str | None = None,
    *,
    names: Sequence[str] = (),
    limit: int | None = None,
) -> tuple[Samples, Samples, float | None]:
    """All of `x` and `d`, from a file each or from one with both, and their sample rate if it is known."""
    names = names or [str(location) for location in locations]
    if len(locations) == 1 and is_raw(str(locations[0]), format):
        raise RecordingError(f"{names[0]} holds one signal; give a second file for d")
    recordings = [
        open_recording(location, its_format, signals=3 - len(locations), name=name)
        for location, its_format, name in zip(locations, formats_of(locations, format), names, strict=True)
    ]
    rate = common_rate(recordings)
    x, d = (signal for recording in recordings for signal in recording.read(limit).T)
    return x, d, rate


def common_rate(recordings: Sequence[Recording]) -> float | None:
    rates = sorted({recording.sample_rate for recording in recordings if recording.sample_rate})
    if len(rates) > 1:
        raise RecordingError(f"the recordings have different sample rates, {rates[0]:g} and {rates[1]:g}; resample one")
    return rates[0] if rates else None
