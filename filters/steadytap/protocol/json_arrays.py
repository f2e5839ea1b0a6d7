"""Complex arrays in JSON: `[re, im]` for each number, and `null` for what is not finite.

Both directions run in compiled code, since a message can hold a million numbers. That code keeps the GIL, so a thread
would not stop it from holding up a server. A stream's messages are therefore read and written in slices.
"""

import struct
from collections.abc import Generator, Iterator
from itertools import chain
from typing import Annotated, Any, TypeVar

import numpy as np
import orjson
from numpy.typing import NDArray
from pydantic import Field, Strict, TypeAdapter, ValidationError

from steadytap.arrays import Complexes, Samples, as_samples

_Part = Annotated[float, Strict()] | None
JsonSample = Annotated[tuple[_Part, _Part] | _Part, Field(union_mode="left_to_right")]
JsonSamples = Annotated[list[JsonSample], Field(fail_fast=True)]
SAMPLE_FORMS = "a number, [re, im] or null"

Result = TypeVar("Result")
#: Work that pauses often, and returns its result at the end.
Steps = Generator[None, None, Result]

_SAMPLES: TypeAdapter[list[Any]] = TypeAdapter(JsonSamples)
# Each is under a millisecond's work.
_SLICE_CHARACTERS, _SLICE_VALUES = 16384, 2048
# A message has a few keys. These bounds keep the parsing of anything else short.
_MAX_QUOTES = _MAX_COMMAS = 64


def from_json(values: list[Any]) -> Complexes:
    """A bare number is real."""
    kinds = set(map(type, values))
    if tuple not in kinds:
        return np.array(values, np.float64).astype(np.complex128)
    if len(kinds) > 1:
        values = [value if type(value) is tuple else (value, 0.0) for value in values]
    return np.array(list(chain.from_iterable(values)), np.float64).view(np.complex128)


def set_lists_aside(text: str) -> tuple[str, list[slice]]:
    """Replace the contents of each list of numbers by its number. Returns that outline, and where the contents are.

    Such a list holds no string, so it runs from the first `[` to the last `]` between two quotation marks.
    """
    outline, lists, start = [], list[slice](), 0
    for _ in range(_MAX_QUOTES):
        end = text.find('"', start) + 1 or len(text)
        opening, closing = text.find("[", start, end) + 1, text.rfind("]", start, end)
        if 0 < opening <= closing:
            outline += [text[start:opening], str(len(lists))]
            lists.append(slice(opening, closing))
            start = closing
        outline.append(text[start:end])
        if (start := end) == len(text):
            if (whole := "".join(outline)).count(",") <= _MAX_COMMAS:
                return whole, lists
            break
    raise ValueError(f"a text message is a JSON object with a few keys, and each of its samples is {SAMPLE_FORMS}")


def read_samples(text: str, contents: slice, name: str) -> Steps[Samples]:
    """The samples of the list that has these contents."""
    start, stop = contents.start, contents.stop
    # Pages that are never written take no memory.
    samples, count = np.empty((stop - start + 1) // 2, np.complex64), 0
    while True:
        cut = text.find(",", start + _SLICE_CHARACTERS, stop)
        if cut >= 0 and text.rfind("[", start, cut) > text.rfind("]", start, cut):
            # That was the comma within a pair.
            cut = text.find(",", cut + 1, stop)
        piece = text[start : stop if cut < 0 else cut]
        values = _read_pairs(piece)
        values = _read_any(piece, name, count) if values is None else values
        if not len(values) and (count or cut >= 0):
            raise _not_samples(name, count, is_json=False)
        samples[count : count + len(values)] = as_samples(values, name)
        count += len(values)
        if cut < 0:
            return samples[:count]
        start = cut + 1
        yield


def _read_pairs(piece: str) -> Complexes | None:
    """The usual list has only pairs of numbers. Without their brackets they parse several times faster."""
    data = piece.encode(errors="replace")
    skeleton = data.translate(None, b"0123456789.eE+- ") + b","
    if skeleton != b"[,]," * (len(skeleton) // 4):
        return None
    try:
        numbers = orjson.loads(data.replace(b"], [" if b" " in data else b"],[", b","))
    except orjson.JSONDecodeError:
        return None
    return np.frombuffer(struct.pack(f"{len(numbers)}d", *numbers), np.complex128)


def _read_any(piece: str, name: str, first: int) -> Complexes:
    try:
        return from_json(_SAMPLES.validate_json(f"[{piece}]"))
    except ValidationError as error:
        place = error.errors(include_input=False)[0]["loc"]
        raise _not_samples(name, first + int(place[0]) if place else first, is_json=bool(place)) from None


def _not_samples(name: str, index: int, *, is_json: bool) -> ValueError:
    if is_json:
        return ValueError(f"{name}.{index}: a sample is {SAMPLE_FORMS}")
    return ValueError(f"{name} is not a valid JSON list, at sample {index} or soon after")


def write_array(array: NDArray[Any]) -> Iterator[bytes]:
    """The pieces of a JSON list."""
    yield b"["
    for start in range(0, len(array), _SLICE_VALUES):
        yield b"," * (start > 0) + to_json(array[start : start + _SLICE_VALUES])[1:-1]
    yield b"]"


def _as_pairs(value: object) -> Any:
    if isinstance(value, complex):
        return [value.real, value.imag]
    if not isinstance(value, np.ndarray):
        raise TypeError(f"{type(value).__name__} has no JSON form")
    array = np.ascontiguousarray(value)
    return array.view(array.real.dtype).reshape(*array.shape, 2) if array.dtype.kind == "c" else array.copy()


def to_json(value: object) -> bytes:
    """JSON for plain data that may hold NumPy arrays and complex numbers."""
    return orjson.dumps(value, default=_as_pairs, option=orjson.OPT_SERIALIZE_NUMPY)


def json_ready(value: object) -> Any:
    return orjson.loads(to_json(value))
