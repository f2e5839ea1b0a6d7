"""The snapshot format: a filter's whole state as JSON-ready data.

Kernels check no bounds, so nothing is trusted on the way in. Sizes come from the configuration alone, and
every saved number is held to the range that its field declares.
"""

from base64 import b64decode, b64encode
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from steadytap.config import FilterConfig, explain
from steadytap.kernels.record import Record, fields_of

FORMAT = "steadytap-snapshot"
VERSION = 1


class SnapshotError(ValueError):
    """A snapshot that cannot be restored."""


class Scalars(NamedTuple):
    declared: type[Record]
    record: Any


# The live state by name. Arrays are views, so that restoring writes through them.
Parts = dict[str, Scalars | NDArray[Any]]


def wrap(config: FilterConfig, parts: Parts) -> dict[str, Any]:
    state = {name: _save(part) for name, part in parts.items()}
    return {"format": FORMAT, "version": VERSION, "config": config.model_dump(mode="json"), "state": state}


def unwrap(snapshot: object) -> tuple[FilterConfig, dict[str, Any]]:
    """Check a snapshot's envelope, and return its configuration and its saved parts."""
    if not isinstance(snapshot, dict) or snapshot.get("format") != FORMAT:
        raise SnapshotError(f"this is not a snapshot: it needs \"format\": \"{FORMAT}\"")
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
        if isinstance(part, Scalars):
            _load_scalars(saved[name], part, f"snapshot state.{name}")
        else:
            _load_array(saved[name], part, f"snapshot state.{name}")


def _save(part: Scalars | NDArray[Any]) -> Any:
    if not isinstance(part, Scalars):
        return b64encode(part.astype(part.dtype.newbyteorder("<")).tobytes()).decode()
    values = zip(fields_of(part.declared), part.record.item(), strict=True)
    # JSON has no infinity, which is the width of a filter without a kernel.
    return {name: value if value - value == 0 else None for name, value in values}


def _expect_names(saved: object, names: set[str], where: str) -> None:
    if not isinstance(saved, dict):
        raise SnapshotError(f"{where} must be an object")
    if missing := names - saved.keys():
        raise SnapshotError(f"{where} lacks {', '.join(sorted(missing))}")
    if unknown := saved.keys() - names:
        raise SnapshotError(f"{where} has an unknown field {ascii(next(iter(unknown)))[:40]}")


def _load_scalars(saved: Any, part: Scalars, where: str) -> None:
    fields = fields_of(part.declared)
    _expect_names(saved, set(fields), where)
    for name, (kind, _, (low, high)) in fields.items():
        value = np.inf if saved[name] is None else saved[name]
        # Other languages' JSON writers turn 1.0 into 1.
        fits = type(value) is kind or (kind is float and type(value) is int)
        if not (fits and low <= value <= high):
            expected = "true or false" if kind is bool else f"of type {kind.__name__}, from {low:g} to {high:g}"
            raise SnapshotError(f"{where}.{name} must be {expected}, not {ascii(saved[name])[:40]}")
        part.record[name] = value


def _load_array(saved: object, array: NDArray[Any], where: str) -> None:
    try:
        data = b64decode(saved, validate=True) if isinstance(saved, str) else None
    except ValueError:
        data = None
    if data is None or len(data) != array.nbytes:
        raise SnapshotError(f"{where} must be {array.nbytes} bytes in base64 for this configuration")
    array[...] = np.frombuffer(data, array.dtype.newbyteorder("<")).reshape(array.shape)
