"""NumPy's `.npy` and MATLAB's `.mat`."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from steadytap.recordings.base import BLOCK, Recording, RecordingError
from steadytap.recordings.columns import assemble, choose_columns, roles_of

_RATE_NAMES = {"fs", "sample_rate", "samplerate"}
# Compression lets a small file claim any size.
_MOST_MAT_VALUES = 200_000_000


def _from_array(array: NDArray[Any], name: str, signals: int) -> Recording:
    if array.dtype.kind not in "iufc" or array.ndim not in (1, 2):
        raise RecordingError(f"{name} must hold a vector or a matrix of numbers, not {array.dtype} {array.shape}")
    table = array[:, None] if array.ndim == 1 else array.T if array.shape[0] < min(array.shape[1], 5) else array
    columns = choose_columns(None, table.shape[1], table.dtype.kind == "c", signals, name)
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
    except (ValueError, SyntaxError, EOFError) as error:
        raise RecordingError(f"{name} is truncated, or not a .npy file of numbers: {error}") from None
    return (_from_records if array.dtype.names else _from_array)(np.asarray(array), name, signals)


def _choose_variables(vectors: list[str], wanted: list[str], name: str) -> list[str]:
    if len(vectors) == 1:
        return vectors
    chosen = [[vector for vector in vectors if role in roles_of(vector)] for role in wanted]
    if all(len(matches) == 1 for matches in chosen):
        return [matches[0] for matches in chosen]
    if len(wanted) == 1 and sorted(map(sorted, map(roles_of, vectors))) == [["imag"], ["real"]]:
        return sorted(vectors, key=lambda vector: "imag" in roles_of(vector))
    raise RecordingError(f"{name} holds the arrays {', '.join(vectors) or '(none)'}; choose one as {name}:NAME")


def open_mat(path: Path, name: str, signals: int, variable: str | None = None) -> Recording:
    from scipy.io import loadmat, whosmat

    try:
        sizes = {
            entry[0]: int(np.prod(entry[1])) for entry in whosmat(path) if entry[2] not in ("char", "cell", "struct")
        }
        contents = loadmat(path, variable_names=list(sizes)) if sum(sizes.values()) <= _MOST_MAT_VALUES else None
    except NotImplementedError:
        raise RecordingError(f"{name} is a MATLAB 7.3 file; save it again with save(..., '-v7')") from None
    except Exception as error:  # SciPy's reader raises nearly anything on a damaged file.
        raise RecordingError(f"{name} is not a readable MATLAB file: {error}") from None
    if contents is None:
        raise RecordingError(f"{name} holds more than the limit of {_MOST_MAT_VALUES} numbers")
    vectors = [key for key, size in sizes.items() if size > 1]
    if variable is not None and variable not in vectors:
        raise RecordingError(f"{name} has no array {variable}, only {', '.join(vectors) or 'scalars'}")
    chosen = [variable] if variable else _choose_variables(vectors, ["x", "d"] if signals == 2 else ["one"], name)
    if len({sizes[key] for key in chosen}) > 1:
        raise RecordingError(
            f"{' and '.join(chosen)} differ in length; give them as {name}:{chosen[0]} {name}:{chosen[1]}"
        )
    array = contents[chosen[0]] if len(chosen) == 1 else np.column_stack([contents[key].ravel() for key in chosen])
    recording = _from_array(np.asarray(array), name, signals)
    rates = [contents[key] for key, size in sizes.items() if size == 1 and key.lower() in _RATE_NAMES]
    recording.sample_rate = float(np.real(rates[0].item())) if rates else None
    return recording
