"""Writing records to a file as they come."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.lib.recfunctions import repack_fields
from numpy.typing import NDArray

from steadytap.protocol.formats import ENCODINGS
from steadytap.recordings import format_of
from steadytap.recordings.base import RecordingError

#: Takes a structured array. One field is written as a plain signal.
Write = Callable[[NDArray[np.void]], None]
_TABLE_FORMATS = ("npy", "csv")
_WRITABLE = (*ENCODINGS, *_TABLE_FORMATS, "sigmf")


def output_format(destination: str) -> str:
    """Standard output, and a name that promises nothing, get cf32."""
    format = format_of(destination) or "cf32"
    if format not in _WRITABLE or destination.lower().endswith(".sigmf"):
        raise RecordingError(f"cannot write {destination}; use .npy, .csv, .sigmf-meta, or a raw format such as .cf32")
    return format


def holds_columns(destination: str) -> bool:
    return output_format(destination) in _TABLE_FORMATS


def holds_integers(destination: str) -> bool:
    encoding = ENCODINGS.get(output_format(destination))
    return encoding is not None and encoding.full_scale > 1


def _plain(records: NDArray[np.void]) -> NDArray[Any]:
    names = records.dtype.names or ()
    return np.ascontiguousarray(records[names[0]] if len(names) == 1 else repack_fields(records))


def _npy_header(dtype: np.dtype[Any], count: int) -> bytes:
    """NumPy pads it so that its length does not depend on the count."""
    header = BytesIO()
    description = {"descr": np.lib.format.dtype_to_descr(dtype), "fortran_order": False, "shape": (count,)}
    np.lib.format.write_array_header_1_0(header, description)
    return header.getvalue()


def _npy(file: BinaryIO, record: np.dtype[np.void]) -> Write:
    dtype = _plain(np.zeros(0, record)).dtype
    start = file.write(_npy_header(dtype, 0))

    def write(records: NDArray[np.void]) -> None:
        # The header is kept up to date, so that the file is whole however the program ends.
        file.write(_plain(records).view(np.uint8).data)
        end = file.tell()
        file.seek(0)
        file.write(_npy_header(dtype, (end - start) // dtype.itemsize))
        file.seek(end)

    return write


def _csv(file: BinaryIO, record: np.dtype[np.void], separator: str) -> Write:
    titles = [
        f"{name}{part}" for name in record.names or () for part in (("_I", "_Q") if record[name].kind == "c" else ("",))
    ]
    file.write(separator.join(titles).encode() + b"\n")
    row = separator.join(["%.9g"] * len(titles)) + "\n"

    def write(records: NDArray[np.void]) -> None:
        file.write((row * len(records) % tuple(_plain(records).view(np.float32).tolist())).encode())

    return write


def _raw(file: BinaryIO, format: str) -> Write:
    def write(records: NDArray[np.void]) -> None:
        values = _plain(records)
        file.write(values.view(np.uint8).data if format == "cf32" else ENCODINGS[format].encode(values))
        file.flush()

    return write


def _describe_sigmf(path: Path, record: np.dtype[np.void], sample_rate: float | None) -> None:
    import sigmf

    names = record.names or ()
    fields = {
        "core:datatype": "cf32_le" if record[0].kind == "c" else "rf32_le",
        "core:num_channels": len(names),
        "core:description": ", ".join(names),
        "core:recorder": "Steadytap",
    }
    metadata = sigmf.SigMFFile(global_info=fields | ({"core:sample_rate": sample_rate} if sample_rate else {}))
    metadata.add_capture(0)
    path.write_text(metadata.dumps())


def check_fields(destination: str, record: np.dtype[np.void]) -> None:
    """Refuse records that this destination's format cannot hold."""
    format, kinds = output_format(destination), [record[name].kind for name in record.names or ()]
    if format == "sigmf" and len(set(kinds)) > 1:
        raise RecordingError("SigMF cannot mix kernel_width with complex fields; use .npy")
    if format in ENCODINGS and format != "cf32" and kinds != ["c"]:
        raise RecordingError(f"{format} holds one complex field; use .npy, .csv or .cf32 for these")


@contextmanager
def open_writer(destination: str, record: np.dtype[np.void], sample_rate: float | None = None) -> Iterator[Write]:
    """A writer of such records, in the format that the name promises. `-` is standard output."""
    check_fields(destination, record)
    format, path = output_format(destination), Path(destination)
    if destination == "-":
        yield _raw(sys.stdout.buffer, format)
        return
    if format == "sigmf":
        _describe_sigmf(path.with_suffix(".sigmf-meta"), record, sample_rate)
        format, path = "cf32", path.with_suffix(".sigmf-data")
    with path.open("wb") as file:
        if format == "csv":
            yield _csv(file, record, "\t" if path.suffix.lower() == ".tsv" else ",")
        else:
            yield _npy(file, record) if format == "npy" else _raw(file, format)


def write_signals(destination: str, sample_rate: float | None = None, **signals: NDArray[Any]) -> None:
    """Write whole signals, side by side under their names."""
    records = np.rec.fromarrays(list(signals.values()), dtype=[(name, "<c8") for name in signals]).view(np.ndarray)
    with open_writer(destination, records.dtype, sample_rate) as write:
        for start in range(0, len(records), 1 << 16):
            write(records[start : start + (1 << 16)])
