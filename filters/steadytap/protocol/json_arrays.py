"""Complex arrays in JSON: `[re, im]` for each number, and `null` for what is not finite.

Both directions run in compiled code, since a message can hold a million numbers.
"""

from itertools import chain
from typing import Annotated, Any

import numpy as np
import orjson
from pydantic import Field, Strict

from steadytap.arrays import Complexes

_Part = Annotated[float, Strict()] | None
JsonSample = Annotated[tuple[_Part, _Part] | _Part, Field(union_mode="left_to_right")]
JsonSamples = Annotated[list[JsonSample], Field(fail_fast=True)]


def from_json(values: list[Any]) -> Complexes:
    """A bare number is real."""
    kinds = set(map(type, values))
    if tuple not in kinds:
        return np.array(values, np.float64).astype(np.complex128)
    if len(kinds) > 1:
        values = [value if type(value) is tuple else (value, 0.0) for value in values]
    return np.array(list(chain.from_iterable(values)), np.float64).view(np.complex128)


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
