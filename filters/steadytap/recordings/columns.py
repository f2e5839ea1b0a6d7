"""Which columns of a table or an array make which signal."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from steadytap.arrays import Samples
from steadytap.recordings.base import RecordingError

# For each signal: its one column, or its real and imaginary columns.
Columns = list[tuple[int, ...]]

_WORDS = {
    "real": {"i", "re", "real", "inphase"},
    "imag": {"q", "im", "imag", "imaginary", "quadrature"},
    "x": {"x", "in", "input", "tx", "u"},
    "d": {"d", "out", "output", "desired", "rx", "y"},
    "counter": {
        "",
        "n",
        "k",
        "t",
        "time",
        "timestamp",
        "index",
        "idx",
        "no",
        "nr",
        "row",
        "unnamed",
        "seconds",
    },
}


def roles_of(name: str) -> set[str]:
    """What a column's or a variable's name says about it: `Output_Q (V)` is the imaginary part of `d`."""
    text = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", re.sub(r"\(\w{1,2}\)|\[.*\]", "", name)).lower()
    text = re.sub(r"in[- _]phase", "inphase", re.sub(r"^\s*([xdy])([iq])\s*$", r"\1 \2", text))
    words = set(re.findall(r"[a-z]+", text)) or {""}
    return {role for role, known in _WORDS.items() if words & known}


def choose_columns(header: Sequence[str] | None, width: int, is_complex: bool, signals: int, name: str) -> Columns:
    roles = [roles_of(title) for title in header] if header else [set() for _ in range(width)]
    kept = [column for column in range(width) if roles[column] != {"counter"} or width == 1]
    groups = [[column for column in kept if role in roles[column]] for role in ("x", "d")]
    if signals == 1 or not all(groups):
        parts = [column for column in kept if roles[column] & {"real", "imag"}]
        kept = parts if len(parts) == 2 * signals else kept
        named_pair = signals == 2 and len(parts) == 2
        if len(kept) not in (signals, signals if is_complex else 2 * signals) or named_pair or all(groups):
            found = ", ".join(header)[:80] if header else f"{width} without a header"
            needs = "one column, or I and Q" if signals == 1 else "both x and d, or a second file for d"
            raise RecordingError(f"{name} needs {needs}; its columns are: {found}")
        size = len(kept) // signals
        groups = [kept[start : start + size] for start in range(0, len(kept), size)]
    if any(len(group) > (1 if is_complex else 2) for group in groups):
        raise RecordingError(f"{name} has too many columns for x or d: {', '.join(header or ())[:80]}")
    return [tuple(sorted(group, key=lambda column: "imag" in roles[column])) for group in groups]


def assemble(table: NDArray[Any], columns: Columns) -> Samples:
    block = np.empty((len(table), len(columns)), np.complex64)
    with np.errstate(over="ignore"):
        for signal, (first, *second) in enumerate(columns):
            block[:, signal] = table[:, first]
            if second:
                block[:, signal].imag = table[:, second[0]]
    return block
