"""MATLAB's `.mat` files. A variable is compressed as a whole, so the chosen ones are loaded and not streamed."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from scipy.io import loadmat, whosmat

from steadytap.recordings.arrays import from_array
from steadytap.recordings.base import Recording, RecordingError, RecordingTooLongError
from steadytap.recordings.columns import roles_of

_NUMERIC_CLASSES = ("double", "single", "int", "uint")
_RATE_NAMES = {"fs", "sample_rate", "samplerate"}
# Compression lets a small file claim any size.
_MOST_VALUES = 200_000_000


@contextmanager
def _as_recording_errors(name: str) -> Iterator[None]:
    try:
        yield
    except NotImplementedError:
        raise RecordingError(f"{name} is a MATLAB 7.3 file; save it again with save(..., '-v7')") from None
    except Exception as error:  # SciPy's reader raises nearly anything on a damaged file.
        raise RecordingError(f"{name} is not a readable MATLAB file: {error}") from None


def _choose_variables(arrays: list[str], signals: int, name: str) -> list[str]:
    """One array, or a pair: `x` and `d` for two signals, I and Q for one."""
    if not arrays:
        raise RecordingError(f"{name} holds no array of numbers; save each signal as a variable, not in a struct")
    if len(arrays) == 1:
        return arrays
    roles = ("x", "d") if signals == 2 else ("real", "imag")
    pair = [[array for array in arrays if role in roles_of(array)] for role in roles]
    if all(len(matches) == 1 for matches in pair) and pair[0] != pair[1]:
        return [matches[0] for matches in pair]
    raise RecordingError(f"{name} holds the arrays {', '.join(arrays)[:200]}; choose one as {name}:NAME")


def open_mat(path: Path, name: str, signals: int, variable: str | None = None) -> Recording:
    with _as_recording_errors(name):
        sizes = {
            key: math.prod(shape)
            for key, shape, kind in whosmat(path, appendmat=False)
            if kind.startswith(_NUMERIC_CLASSES)
        }
    arrays = [key for key, size in sizes.items() if size > 1]
    if variable and variable not in arrays:
        raise RecordingError(f"{name} has no array {variable}, only {', '.join(arrays)[:200] or 'scalars'}")
    chosen = [variable] if variable else _choose_variables(arrays, signals, name)
    if sum(sizes[key] for key in chosen) > _MOST_VALUES:
        raise RecordingTooLongError(f"{name} holds more than the limit of {_MOST_VALUES} numbers")
    rates = [key for key, size in sizes.items() if size == 1 and key.lower() in _RATE_NAMES]
    with _as_recording_errors(name):
        contents = loadmat(path, appendmat=False, variable_names=chosen + rates)
    if len(chosen) == 1:
        recording = from_array(contents[chosen[0]], name, signals)
    else:
        first, second = (from_array(contents[key], f"{name}:{key}", 1).read() for key in chosen)
        if len(first) != len(second):
            advice = f"; give them as {name}:{chosen[0]} {name}:{chosen[1]}" if signals == 2 else ""
            raise RecordingError(f"{' and '.join(chosen)} in {name} differ in length{advice}")
        recording = from_array(np.hstack([first, second]) if signals == 2 else first + 1j * second, name, signals)
    if rates and 0 < (rate := float(contents[rates[0]].real.item())) < math.inf:
        recording.sample_rate = rate
    return recording
