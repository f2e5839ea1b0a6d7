"""The snapshot format: a filter's whole state as JSON-ready data.

Kernels check no bounds, so nothing is trusted on the way in. Sizes come from the configuration alone, and
every saved number is held to the range that its field declares.
"""

from base64 import b64decode, b64encode
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from steadytap.compiler.record import Record, fields_of
from steadytap.config import FilterConfig
from steadytap.config.problems import explain

FORMAT = "steadytap-snapshot"
VERSION = 1


class SnapshotError(ValueError):
    """A snapshot that cannot be restored."""


# The live state by name. Arrays are views, so that restoring writes through them.
Parts = dict[str, Record | NDArray[Any]]


def wrap(config: FilterConfig, parts: Parts) -> dict[str, Any]:
    state = {name: _save(part) for name, part in parts.items()}
    return {"format": FORMAT, "version": VERSION, "config": config.model_dump(mode="json"), "state": state}


def unwrap(snapshot: object) -> tuple[FilterConfig, dict[str, Any]]:
    """Check a snapshot's envelope, and return its configuration and its saved parts."""
    if not isinstance(snapshot, dict) or snapshot.get("format") != FORMAT:
        raise SnapshotError(f'this is not a snapshot: it needs "format": "{FORMAT}"')
    version = snapshot.get("version")
    if type(version) is not int or version != VERSION:
        newer = type(version) is int and version > VERSION
        raise SnapshotError(
            f"the snapshot has format version {str(version)[:20]}, and this release reads version {VERSION}"
            + ("; it comes from a newer release, so upgrade Steadytap to open it" if newer else "")
        )
    _expect_names(snapshot, {"format", "version", "config", "state"}, "snapshot")
    try:
        config = FilterConfig.model_validate(snapshot["config"])
    except ValueError as error:
        raise SnapshotError(f"snapshot config: {explain(error)}") from None
    return config, snapshot["state"]


def load(saved: Any, parts: Parts) -> None:
    """Write saved values into the parts of a new filter."""
    _expect_names(saved, set(parts), "snapshot state")
    for name, part in parts.items():
        loader = _load_array if isinstance(part, np.ndarray) else _load_record
        loader(saved[name], part, f"snapshot state.{name}")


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


def _save(part: Any) -> Any:
    if isinstance(part, np.ndarray):
        return b64encode(part.astype(part.dtype.newbyteorder("<")).tobytes()).decode()
    values = ((name, getattr(part, name)) for name in fields_of(part.declared))
    # JSON has no infinity, which is the width of a filter without a kernel.
    return {name: value if value - value == 0 else None for name, value in values}


def _expect_names(saved: object, names: set[str], where: str) -> None:
    if not isinstance(saved, dict):
        raise SnapshotError(f"{where} must be an object")
    if missing := names - saved.keys():
        raise SnapshotError(f"{where} lacks {', '.join(sorted(missing))}")
    if unknown := saved.keys() - names:
        raise SnapshotError(f"{where} has an unknown field {ascii(next(iter(unknown)))[:40]}")


def _load_record(saved: Any, part: Any, where: str) -> None:
    fields = fields_of(part.declared)
    _expect_names(saved, set(fields), where)
    for name, (kind, _, (low, high)) in fields.items():
        value = np.inf if saved[name] is None else saved[name]
        # Other languages' JSON writers turn 1.0 into 1.
        fits = type(value) is kind or (kind is float and type(value) is int)
        if not (fits and low <= value <= high):
            expected = "true or false" if kind is bool else f"of type {kind.__name__}, from {low:g} to {high:g}"
            raise SnapshotError(f"{where}.{name} must be {expected}, not {ascii(saved[name])[:40]}")
        setattr(part, name, value)


def _load_array(saved: object, array: Any, where: str) -> None:
    try:
        data = b64decode(saved, validate=True) if isinstance(saved, str) else None
    except ValueError:
        data = None
    if data is None or len(data) != array.nbytes:
        raise SnapshotError(f"{where} must be {array.nbytes} bytes in base64 for this configuration")
    array[...] = np.frombuffer(data, array.dtype.newbyteorder("<")).reshape(array.shape)
