"""Arrays of numbers, and NumPy's `.npy` files."""

from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.typing import NDArray

from steadytap.recordings.base import BLOCK, Recording, RecordingError
from steadytap.recordings.columns import assemble, choose_columns, rises_evenly


def from_array(array: NDArray[Any], name: str, signals: int) -> Recording:
    if array.dtype.kind not in "iufc" or array.ndim not in (1, 2):
        raise RecordingError(f"{name} must hold a vector or a matrix of numbers, not {array.dtype} {array.shape}")
    table = array[:, None] if array.ndim == 1 else array
    if array.ndim == 2 and len(array) < min(array.shape[1], 5):
        table = array.T
    if not table.size:
        raise RecordingError(f"{name} holds no samples")
    columns = choose_columns(None, table.shape[1], table.dtype.kind == "c", signals, name, rises_evenly(table[:100, 0]))
    blocks = (assemble(table[start : start + BLOCK], columns) for start in range(0, len(table), BLOCK))
    return Recording(name, blocks, len(table))


def _from_records(array: NDArray[np.void], name: str, signals: int) -> Recording:
    titles = array.dtype.names or ()
    if array.ndim != 1 or any(array.dtype[title].kind not in "iufc" for title in titles):
        raise RecordingError(f"{name} must hold numbers, not {array.dtype}")
    columns = choose_columns(
        titles, len(titles), any(array.dtype[title].kind == "c" for title in titles), signals, name
    )
    tables = (
        np.column_stack([array[title][start : start + BLOCK] for title in titles])
        for start in range(0, len(array), BLOCK)
    )
    return Recording(name, (assemble(table, columns) for table in tables), len(array))


def open_npy(path: Path, name: str, signals: int) -> Recording:
    try:
        array = np.lib.format.open_memmap(path, "r")
    except (ValueError, SyntaxError, EOFError, OverflowError, TokenError) as error:
        raise RecordingError(f"{name} is truncated, or not a .npy file of numbers: {error}") from None
    return (_from_records if array.dtype.names else from_array)(np.asarray(array), name, signals)
