"""MATLAB's `.mat` files.

SciPy inflates a compressed variable as far as its data goes, whatever its stated shape. So variables are inflated
here, no further than their shapes call for, and SciPy reads each one as a file of its own.
"""

import math
import zlib
from collections.abc import Iterator
from io import BytesIO
from itertools import islice
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any, Literal, NamedTuple

from numpy.typing import NDArray
from scipy.io import loadmat, whosmat
from scipy.io.matlab import matfile_version

from steadytap.recordings.arrays import MOST_VARIABLES, Shapes, from_variables
from steadytap.recordings.base import Recording, RecordingError, Request, damage_named

_NUMERIC_CLASSES = ("double", "single", "int", "uint")
_FILE_HEADER_BYTES, _COMPRESSED, _OPAQUE_CLASS = 128, 15, 17
# Enough for a variable's class, shape and name.
_DESCRIPTION_BYTES = 1024
_WIDEST_VALUE, _STEP = 16, 1 << 20


class _Element(NamedTuple):
    start: int
    end: int
    is_compressed: bool


def _elements(file: IO[bytes], order: Literal["little", "big"]) -> Iterator[_Element]:
    at = _FILE_HEADER_BYTES
    while file.seek(at) and (tag := file.read(8)):
        is_compressed, end = int.from_bytes(tag[:4], order) == _COMPRESSED, at + 8 + int.from_bytes(tag[4:], order)
        yield _Element(at + 8 if is_compressed else at, end, is_compressed)
        at = end


def _copy(file: IO[bytes], element: _Element, most: int, copy: IO[bytes]) -> bool:
    """Copy the element's first bytes, inflated. Returns whether that was all of it."""
    file.seek(element.start)
    inflater = zlib.decompressobj()
    while most and not inflater.eof:
        data = inflater.unconsumed_tail or file.read(min(_STEP, most, element.end - file.tell()))
        plain = inflater.decompress(data, min(_STEP, most)) if element.is_compressed else data
        if not data and not plain:
            break
        most -= copy.write(plain)
    return inflater.eof if element.is_compressed else file.tell() == element.end


def _describe(file: IO[bytes], header: bytes) -> Iterator[tuple[str, tuple[int, ...], _Element]]:
    """The numeric variables."""
    order: Literal["little", "big"] = "little" if header.endswith(b"IM") else "big"
    elements = list(islice(_elements(file, order), MOST_VARIABLES + 1))
    if len(elements) > MOST_VARIABLES:
        raise ValueError(f"it has more than the limit of {MOST_VARIABLES} variables")
    for element in elements:
        _copy(file, element, _DESCRIPTION_BYTES, beginning := BytesIO())
        # SciPy cannot list strings, tables and other objects.
        if int.from_bytes(beginning.getvalue()[16:20], order) & 0xFF != _OPAQUE_CLASS:
            key, shape, kind = whosmat(BytesIO(header + beginning.getvalue()))[0]  # type: ignore[arg-type]
            if kind.startswith(_NUMERIC_CLASSES) and not key.startswith("__"):
                yield key, shape, element


def open_mat(path: Path, request: Request) -> Recording:
    name = request.name
    problem = f"{name} is not a readable MATLAB file"
    shapes: Shapes = {}
    elements: dict[str, _Element] = {}
    with path.open("rb") as file, damage_named(problem):
        version, _ = matfile_version(str(path), appendmat=False)
        if version == 2:
            raise RecordingError(f"{name} is a MATLAB 7.3 file; save it again with save(..., '-v7')")
        if version == 0:  # Version 4 knows no compression.
            listed = whosmat(str(path), appendmat=False)
            shapes = {key: shape for key, shape, kind in listed if kind.startswith(_NUMERIC_CLASSES)}
        else:
            header = file.read(_FILE_HEADER_BYTES)
            for key, shape, element in _describe(file, header):
                shapes[key], elements[key] = shape, element

    def load(key: str) -> NDArray[Any]:
        with path.open("rb") as file, TemporaryFile() as alone, damage_named(problem):
            if elements:
                alone.write(header)
                most = _DESCRIPTION_BYTES + _WIDEST_VALUE * math.prod(shapes[key])
                if not _copy(file, elements[key], most, alone):
                    raise ValueError(f"{key} is cut short, or holds more than its size says")
                alone.seek(0)
            source: Any = alone if elements else file
            array: NDArray[Any] = loadmat(source, variable_names=[key])[key]
            return array

    return from_variables(shapes, load, request)
