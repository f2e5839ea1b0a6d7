"""Array types, and the one conversion that every sample goes through."""

from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

Samples = NDArray[np.complex64]
Complexes = NDArray[np.complex128]
Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]
Integers = NDArray[np.int64]
Flags = NDArray[np.bool_]

Scalar = TypeVar("Scalar", bound=np.generic)

_COMPLEX64 = np.dtype(np.complex64)


def as_samples(values: ArrayLike, name: str) -> Samples:
    """Round real or complex numbers to a one-dimensional complex64 array, without a copy if they are one."""
    array = np.asarray(values)
    if array.ndim != 1:
        raise ValueError(f"{name} must be one-dimensional, but its shape is {array.shape}")
    if array.dtype == _COMPLEX64 and array.flags.aligned:
        return array
    if array.dtype.kind not in "iufc":
        raise ValueError(f"{name} must hold real or complex numbers, but its type is {array.dtype}")
    # What is too large for 32 bits becomes infinite, and is then counted as invalid like any other.
    with np.errstate(over="ignore"):
        return array.astype(np.complex64)


def as_inputs(values: ArrayLike, inputs: int) -> Samples:
    """`x` with a column for each of this many inputs, as one row that has the columns of each sample side by side."""
    array = np.asarray(values)
    if array.shape[1:] != (inputs,) and (array.ndim != 1 or inputs > 1):
        wanted = "be one-dimensional" if inputs == 1 else f"have the shape (samples, {inputs})"
        raise ValueError(f"x must {wanted} for inputs={inputs}, but its shape is {array.shape}")
    return as_samples(array if array.ndim == 1 else array.reshape(-1), "x")


def limited(samples: Samples, peak: float) -> Samples:
    """With magnitudes above `peak` cut down to it, and their phases kept."""
    with np.errstate(invalid="ignore", over="ignore"):
        return (samples / np.maximum(np.abs(samples) / np.float32(peak), 1)).astype(np.complex64, copy=False)


def aligned_zeros(rows: int, columns: int, dtype: type[Scalar]) -> NDArray[Scalar]:
    """Zeros that start on a cache line, so that no vector store straddles two."""
    size = rows * columns * np.dtype(dtype).itemsize
    memory = np.zeros(size + 64, np.uint8)
    start = -memory.ctypes.data % 64
    return memory[start : start + size].view(dtype).reshape(rows, columns)
