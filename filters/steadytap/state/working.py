"""The second layer of saved state: working memory, which only makes the next outputs the same bits.

It is a copy of the kernels' records and arrays. It is used only by the code that wrote it, and only beside the
settings and the learnt layer that it was written with; otherwise it is dropped. So a kernel's memory may change
freely, and an edit to a snapshot is never overridden.
"""

import re
import sys
from base64 import b64decode, b64encode
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from steadytap.compiler.record import Record, is_in_range

# The live memory by name. Arrays are views, so that loading writes through them.
Parts = dict[str, Record | NDArray[Any]]

# JSON writers of other languages lose the sign of a zero.
_NEGATIVE_ZERO = re.compile(rb"-0\.0\b")


def _tag_code() -> str:
    package = Path(__file__).parents[1]
    folders = ("adaptive", "receiver", "compiler", "config", "state")
    paths = sorted([*package.glob("*.py"), *(path for name in folders for path in (package / name).rglob("*.py"))])
    return sha256(sys.byteorder.encode() + b"".join(path.read_bytes() for path in paths)).hexdigest()[:16]


# Read now, since an upgrade may replace the files under a running program.
CODE = _tag_code()


def checksum(*contents: Any) -> str:
    return sha256(_NEGATIVE_ZERO.sub(b"0.0", orjson.dumps(contents, option=orjson.OPT_SORT_KEYS))).hexdigest()[:16]


def save(parts: Parts, context: Any) -> dict[str, Any]:
    """`context` is the rest of the snapshot, as JSON."""
    saved = {name: b64encode(_as_array(part).tobytes()).decode() for name, part in parts.items()}
    return {"code": CODE, "checksum": checksum(context, saved), "parts": saved}


def load(working: Any, parts: Parts, context: Any) -> bool:
    """Write working memory into the parts. If this returns false, they must not be used.

    Kernels check no bounds, and anyone can compute a checksum. So sizes and ranges are checked all the same.
    """
    try:
        if working["code"] != CODE or working["checksum"] != checksum(context, working["parts"]):
            return False
        for name, part in parts.items():
            array = _as_array(part)
            array[...] = np.frombuffer(b64decode(working["parts"][name]), array.dtype).reshape(array.shape)
    except (KeyError, TypeError, ValueError):
        return False
    return all(isinstance(part, np.ndarray) or is_in_range(part) for part in parts.values())


@contextmanager
def borrowed(parts: Parts) -> Iterator[None]:
    """Undo, at the end, whatever happens to these parts."""
    arrays = [_as_array(part) for part in parts.values()]
    saved = [array.copy() for array in arrays]
    try:
        yield
    finally:
        for array, before in zip(arrays, saved, strict=True):
            array[...] = before


def _as_array(part: Any) -> NDArray[Any]:
    return part if isinstance(part, np.ndarray) else np.frombuffer(part, np.uint8)
