"""NumPy's `.npy` and `.npz` files."""

from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from steadytap.recordings.arrays import MOST_VARIABLES, Shapes, from_array, from_variables
from steadytap.recordings.base import BLOCK, Recording, RecordingError, RecordingTooLongError, Request, damage_named
from steadytap.recordings.columns import OPENING_ROWS, assemble, choose_columns
from steadytap.recordings.zips import open_member, zip_members

_MOST_HEADER_BYTES = 1 << 14


def _from_records(array: NDArray[np.void], request: Request) -> Recording:
    titles = array.dtype.names or ()
    if array.ndim != 1 or any(array.dtype[title].kind not in "iufc" for title in titles):
        raise RecordingError(f"{request.name} must hold numbers, not {array.dtype}")

    def rows(start: int, count: int) -> NDArray[Any]:
        return np.column_stack([array[title][start : start + count] for title in titles])

    columns = choose_columns(request, rows(0, OPENING_ROWS), titles)
    blocks = (assemble(rows(start, BLOCK), columns) for start in range(0, len(array), BLOCK))
    return Recording(request.name, blocks, len(array))


def open_npy(path: Path, request: Request) -> Recording:
    with damage_named(f"{request.name} is truncated, or not a .npy file of numbers"):
        array = npy.open_memmap(path, "r")
    return (_from_records if array.dtype.names else from_array)(np.asarray(array), request)


def open_npz(path: Path, request: Request) -> Recording:
    problem = f"{request.name} is truncated, or not a .npz file of numbers"
    shapes: Shapes = {}
    with damage_named(problem):
        members = {member.filename.removesuffix(".npy"): member for member in zip_members(path, request.name)}
        if len(members) > MOST_VARIABLES:
            raise RecordingTooLongError(f"{request.name} has more than the limit of {MOST_VARIABLES} variables")
        for key, member in members.items():
            with open_member(path, member) as file:
                header = BytesIO(file.read(_MOST_HEADER_BYTES))
            read_header = npy.read_array_header_1_0 if npy.read_magic(header) == (1, 0) else npy.read_array_header_2_0
            shape, _, dtype = read_header(header)
            if dtype.kind in "iufc":
                shapes[key] = shape

    def load(key: str) -> NDArray[Any]:
        with damage_named(problem), open_member(path, members[key]) as file:
            return npy.read_array(file, allow_pickle=False)

    return from_variables(shapes, load, request)
