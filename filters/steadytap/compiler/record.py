"""Groups of scalars that kernels read and write in place.

A subclass of `Record` only declares fields. `new` makes a C structure with them, which kernels reach
through a `Bundle`, and which a snapshot saves as working memory.
"""

from ctypes import Structure
from functools import cache
from typing import Annotated, Any, NamedTuple, TypeVar, cast, get_args, get_origin, get_type_hints

import numpy as np


class Range(NamedTuple):
    """The values that saved working memory may put in a field. Declare one for whatever is used as an index."""

    low: float
    high: float


class Record:
    """A plain `float` field is float64, and a plain `int` is a count: int64, and never negative."""


Single = Annotated[float, np.float32]
Declared = TypeVar("Declared", bound=Record)

_STORAGE = {float: np.float64, int: np.int64, bool: np.bool_}
_COUNT = Range(0, 2**60)


class Field(NamedTuple):
    kind: type
    storage: Any
    allowed: Range


@cache
def fields_of(declared: type) -> dict[str, Field]:
    fields = {}
    for name, hint in get_type_hints(declared, include_extras=True).items():
        kind, *notes = get_args(hint) if get_origin(hint) is Annotated else (hint,)
        storage = next((note for note in notes if isinstance(note, type)), _STORAGE[kind])
        largest = float(np.finfo(storage).max) if kind is float else 1
        widest = _COUNT if kind is int else Range(-largest, largest)
        fields[name] = Field(kind, storage, next((note for note in notes if isinstance(note, Range)), widest))
    return fields


@cache
def _structure_of(declared: type) -> type[Structure]:
    layout = [(name, np.ctypeslib.as_ctypes_type(field.storage)) for name, field in fields_of(declared).items()]
    return type(declared.__name__, (Structure,), {"_fields_": layout, "__slots__": (), "declared": declared})


def is_in_range(record: Any) -> bool:
    return all(low <= getattr(record, name) <= high for name, (_, _, (low, high)) in fields_of(record.declared).items())


def new(declared: type[Declared], **values: float) -> Declared:
    """A record with the given values, and zeros in its other fields."""
    return cast(Declared, _structure_of(cast(type, declared))(**values))
