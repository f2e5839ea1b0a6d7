"""Writing records to a file as they come."""

import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from io import BytesIO
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.lib.recfunctions import repack_fields
from numpy.typing import NDArray

from steadytap.protocol.formats import ENCODINGS
from steadytap.recordings.base import RecordingError
from steadytap.recordings.names import format_of, sigmf_pair
from steadytap.recordings.writers.bits import BIT_FORMATS, bit_writer
from steadytap.recordings.writers.replacing import Replacement, replacement

#: Takes a structured array. One field is written as a plain signal.
Write = Callable[[NDArray[np.void]], None]
_TABLE_FORMATS = ("npy", "csv")
# `f32` is for real fields, and `bare` is any fields as they are, in single precision.
RAW_FORMATS = (*ENCODINGS, "f32", *BIT_FORMATS)
_WRITABLE = (*RAW_FORMATS, *_TABLE_FORMATS, "sigmf", "bare")
_PROMISING_EXTENSION = re.compile(
    r"[a-z]{0,7}(4|8|12|16|24|32|64|128)[a-z]?(_\w+)?|u?(float|double|short|int|char|byte)s?|real|bits|soft"
    r"|gz|xz|bz2|zip|zst|7z|tar|tgz|flac|ogg|mp3|aiff?|au|h5|hdf5?|parquet|pkl|tdms|sdriq|ziq|wv|iqw|blue|hdr"
    r"|json|xml|ya?ml|xlsx?|ods|html?|png|jpe?g|svg|pdf|sigmf-\w+"
)


class Writer(NamedTuple):
    write: Write
    #: Until this is called, a file that was at the destination stays as it is.
    commit: Callable[[], None]


class Signals(NamedTuple):
    """Whole signals for one file, side by side under their names."""

    destination: str
    sample_rate: float | None
    by_name: dict[str, NDArray[Any]]


def promised_format(destination: str) -> str:
    """Standard output, and a name that promises nothing, are `bare`."""
    extension = Path(destination).suffix.lower().removeprefix(".")
    promises = _PROMISING_EXTENSION.fullmatch(extension) and not extension.isdigit()
    # SatDump calls its files of signed soft bits `.soft`.
    return format_of(destination) or ("s8" if extension == "soft" else extension if promises else "bare")


def output_format(destination: str, given: str | None = None) -> str:
    """`given` is one of `RAW_FORMATS`, for a name that promises nothing."""
    format = promised_format(destination)
    if given and format not in ("bare", given):
        raise RecordingError(f"{destination} names the type {format}, so it cannot be written as {given}")
    format = given or format
    if format not in _WRITABLE or (format == "sigmf" and not sigmf_pair(Path(destination))):
        raw = ", ".join(f".{name}" for name in RAW_FORMATS)
        raise RecordingError(f"cannot write the type that {destination} names; use .npy, .csv, .sigmf-meta, {raw}")
    return format


def holds_columns(format: str) -> bool:
    return format in _TABLE_FORMATS


def holds_integers(format: str) -> bool:
    encoding = ENCODINGS.get(format)
    return encoding is not None and encoding.full_scale > 1


def _plain(records: NDArray[np.void]) -> NDArray[Any]:
    names = records.dtype.names or ()
    return np.ascontiguousarray(records[names[0]] if len(names) == 1 else repack_fields(records)).reshape(-1)


def _npy_header(dtype: np.dtype[Any], count: int) -> bytes:
    """NumPy pads it so that its length does not depend on the count."""
    header = BytesIO()
    shape = (count, *dtype.shape)
    description = {"descr": np.lib.format.dtype_to_descr(dtype.base), "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(header, description)
    return header.getvalue()


def _npy(file: BinaryIO, record: np.dtype[np.void]) -> Write:
    dtype = record[0] if len(record.names or ()) == 1 else repack_fields(record)
    start = file.write(_npy_header(dtype, 0))

    def write(records: NDArray[np.void]) -> None:
        # The header is kept up to date, so that the file is whole however the program ends.
        file.write(_plain(records).view(np.uint8).data)
        end = file.tell()
        file.seek(0)
        file.write(_npy_header(dtype, (end - start) // dtype.itemsize))
        file.seek(end)

    return write


def _parts_of(field: np.dtype[Any]) -> list[str]:
    return [f"_{bit}" for bit in range(*field.shape)] if field.shape else ["_I", "_Q"] if field.kind == "c" else [""]


def _csv(file: BinaryIO, record: np.dtype[np.void], separator: str) -> Write:
    titles = [f"{name}{part}" for name in record.names or () for part in _parts_of(record[name])]
    file.write(separator.join(titles).encode() + b"\n")
    row = separator.join(["%.9g"] * len(titles)) + "\n"

    def write(records: NDArray[np.void]) -> None:
        file.write((row * len(records) % tuple(_plain(records).view(np.float32).tolist())).encode())
        file.flush()

    return write


def _raw(file: BinaryIO, format: str) -> Write:
    is_converted = format in ENCODINGS and format != "cf32"

    def write(records: NDArray[np.void]) -> None:
        values = _plain(records)
        file.write(ENCODINGS[format].encode(values) if is_converted else values.view(np.uint8).data)
        file.flush()

    return write


def _describe_sigmf(record: np.dtype[np.void], sample_rate: float | None) -> bytes:
    import sigmf

    names = record.names or ()
    fields = {
        "core:datatype": "cf32_le" if record[0].kind == "c" else "rf32_le",
        "core:num_channels": record.itemsize // record[0].base.itemsize,
        "core:description": ", ".join(names),
        "core:recorder": "Steadytap",
    }
    metadata = sigmf.SigMFFile(global_info=fields | ({"core:sample_rate": sample_rate} if sample_rate else {}))
    metadata.add_capture(0)
    return str(metadata.dumps()).encode()


def check_fields(format: str, record: np.dtype[np.void]) -> None:
    """Refuse records that this format cannot hold."""
    names = record.names or ()
    kinds = [record[name].base.kind for name in names]
    real = [name for name, kind in zip(names, kinds, strict=True) if kind != "c"]
    if format == "sigmf" and real and "c" in kinds:
        raise RecordingError(f"SigMF cannot mix {real[0]} with complex fields; use .npy")
    if format in ENCODINGS and "soft_bits" in names:
        raise RecordingError(
            f"{format} cannot hold soft_bits; use .f32, .s8, .u8 or .bits, or give --fields prediction"
        )
    if format in ENCODINGS and format != "cf32" and kinds != ["c"]:
        raise RecordingError(f"{format} holds one complex field; use .npy or .csv for these")
    if format == "cf32" and real:
        raise RecordingError("cf32 holds complex fields; use .f32 for kernel_width alone, or .npy or .csv")
    if format == "f32" and "c" in kinds:
        raise RecordingError("f32 holds real numbers, such as soft_bits or kernel_width; use .cf32 for complex ones")
    if format in BIT_FORMATS and names != ("soft_bits",):
        raise RecordingError(f"{format} holds only a receiver's soft_bits, not {', '.join(names)}")


@contextmanager
def open_writer(
    destination: str, record: np.dtype[np.void], sample_rate: float | None = None, format: str | None = None
) -> Iterator[Writer]:
    """A writer of such records, in the format that the name promises unless one is given. `-` is standard output."""
    format, path = format or output_format(destination), Path(destination)
    check_fields(format, record)
    with ExitStack() as stack:
        if destination == "-":
            parts = [Replacement(sys.stdout.buffer, sys.stdout.buffer.flush)]
        else:
            parts = [stack.enter_context(replacement(part)) for part in sigmf_pair(path) or [path]]
        file = parts[-1].file
        if format == "sigmf":
            parts[0].file.write(_describe_sigmf(record, sample_rate))
            parts[0].file.flush()

        def commit() -> None:
            for part in reversed(parts):
                part.commit()

        if format == "csv":
            yield Writer(_csv(file, record, "\t" if path.suffix.lower() == ".tsv" else ","), commit)
        elif format in BIT_FORMATS:
            write_bits = stack.enter_context(bit_writer(file, format))
            yield Writer(lambda records: write_bits(_plain(records)), commit)
        else:
            yield Writer(_npy(file, record) if format == "npy" else _raw(file, format), commit)


def write_files(files: Sequence[Signals]) -> None:
    """No file is replaced until all have been written."""
    with ExitStack() as stack:
        writers = []
        for destination, sample_rate, signals in files:
            record = np.dtype([(name, "<c8") for name in signals])
            records = np.rec.fromarrays(list(signals.values()), dtype=record).view(np.ndarray)
            writers.append(stack.enter_context(open_writer(destination, records.dtype, sample_rate)))
            for start in range(0, len(records), 1 << 16):
                writers[-1].write(records[start : start + (1 << 16)])
        for writer in writers:
            writer.commit()


def write_signals(destination: str, sample_rate: float | None = None, **signals: NDArray[Any]) -> None:
    write_files([Signals(destination, sample_rate, signals)])
