"""Arrays of numbers, and files that hold several under names."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from steadytap.recordings.base import BLOCK, Recording, RecordingError, RecordingTooLongError, Request
from steadytap.recordings.columns import OPENING_ROWS, assemble, choose_columns, roles_of
from steadytap.recordings.rates import is_rate_key, stated_rate

# A variable is compressed as a whole, so it is loaded and not streamed, and a small file can claim any size.
_MOST_VALUES = 200_000_000
MOST_VARIABLES = 1000
Shapes = dict[str, tuple[int, ...]]


def from_array(array: NDArray[Any], request: Request) -> Recording:
    name = request.name
    if array.dtype.kind not in "iufc" or array.ndim not in (1, 2):
        raise RecordingError(f"{name} must hold a vector or a matrix of numbers, not {array.dtype} {array.shape}")
    table = array[:, None] if array.ndim == 1 else array
    if array.ndim == 2 and len(array) < min(array.shape[1], 5):
        table = array.T
    if not table.size:
        raise RecordingError(f"{name} holds no samples")
    columns = choose_columns(request, table[:OPENING_ROWS])
    blocks = (assemble(table[start : start + BLOCK], columns) for start in range(0, len(table), BLOCK))
    return Recording(name, blocks, len(table))


def _choose_variables(arrays: list[str], request: Request) -> list[str]:
    """One array, or a pair: `x` and `d` for two signals, I and Q for one."""
    name, found = request.name, ", ".join(arrays)[:200]
    if request.variable:
        if request.variable not in arrays:
            raise RecordingError(f"{name} has no array {request.variable}, only {found or 'scalars'}")
        return [request.variable]
    if not arrays:
        raise RecordingError(f"{name} holds no array of numbers; save each signal as a variable, not in a struct")
    if len(arrays) == 1:
        return arrays
    roles = ("x", "d") if request.signals == 2 else ("real", "imag")
    pair = [[array for array in arrays if role in roles_of(array)] for role in roles]
    if all(len(matches) == 1 for matches in pair) and pair[0] != pair[1]:
        return [matches[0] for matches in pair]
    raise RecordingError(f"{name} holds the arrays {found}; choose one as {name}:NAME")


def _check_sizes(shapes: list[tuple[int, ...]], request: Request) -> None:
    most = _MOST_VALUES
    if request.limit is not None:
        if any(max(shape) > request.limit for shape in shapes):
            raise RecordingTooLongError(f"{request.name} has more than the limit of {request.limit} samples")
        # Room for I and Q of each signal and a time; small limits leave room for other columns too.
        most = min(most, max((2 * request.signals + 1) * request.limit, 1_000_000))
    if sum(map(math.prod, shapes)) > most:
        raise RecordingTooLongError(f"{request.name} holds more than the limit of {most} numbers")


def from_variables(shapes: Shapes, load: Callable[[str], NDArray[Any]], request: Request) -> Recording:
    """`shapes` are the stated ones of the numeric variables. Nothing is loaded until they have been checked."""
    name = request.name
    chosen = _choose_variables([key for key, shape in shapes.items() if math.prod(shape) > 1], request)
    _check_sizes([shapes[key] for key in chosen], request)
    if len(chosen) == 1:
        recording = from_array(load(chosen[0]), request)
    else:
        each = (from_array(load(key), replace(request, name=f"{name}:{key}", signals=1)) for key in chosen)
        first, second = (its.read(request.limit) for its in each)
        if len(first) != len(second):
            advice = f"; give them as {name}:{chosen[0]} {name}:{chosen[1]}" if request.signals == 2 else ""
            raise RecordingError(f"{' and '.join(chosen)} in {name} differ in length{advice}")
        table = np.hstack([first, second]) if request.signals == 2 else first + 1j * second
        recording = Recording(name, (table[at : at + BLOCK] for at in range(0, len(table), BLOCK)), len(table))
    scalars = [key for key, shape in shapes.items() if math.prod(shape) == 1 and is_rate_key(key)]
    recording.sample_rate = stated_rate([(key, repr(float(load(key).real.item()))) for key in scalars])
    return recording
