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
    "counter": {"n", "k", "t", "time", "timestamp", "index", "idx", "no", "nr", "row", "unnamed", "seconds"},
    "angle": {"phase", "angle", "arg", "deg", "degrees", "rad"},
}
_PARTS, _SIDES = {"real", "imag"}, {"x", "d"}
# Fewer values could rise evenly by chance.
_SHORTEST_RAMP = 8


def _words_of(name: str) -> list[str]:
    without_units = re.sub(r"\((?![IQ]\))\w{1,2}\)|\[(?![IQ]\]).*\]|(?<=\w) in \w{1,2}$", "", name)
    text = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", without_units).lower()
    text = re.sub(r"in[- _]phase", "inphase", re.sub(r"^\s*([xdy])([iq])\s*$", r"\1 \2", text))
    return re.findall(r"[a-z]+", re.sub(r"^\s*([iq])(in|out)\s*$", r"\1 \2", text))


def roles_of(name: str) -> set[str]:
    """What a column's or a variable's name says about it: `Output_Q (V)` is the imaginary part of `d`."""
    if name.strip() in ("", "#"):
        return {"counter"}
    roles = {role for role, known in _WORDS.items() if known.intersection(_words_of(name))}
    # `I/Q` is both parts, and so neither.
    return roles - _PARTS if roles >= _PARTS else roles


def is_signal_name(name: str) -> bool:
    """Whether this is plainly a signal or a part of one, and not a title that happens to contain `in`."""
    words = _words_of(name)
    known = [word for word in words if any(word in _WORDS[role] for role in _PARTS | _SIDES)]
    return 2 * len(known) > len(words)


def rises_evenly(column: NDArray[Any]) -> bool:
    """As a time or an index does, and no signal."""
    with np.errstate(invalid="ignore", over="ignore"):
        steps = np.diff(column.astype(np.complex128))
        if len(column) < _SHORTEST_RAMP or steps.imag.any():
            return False
        return bool(steps.real.min() > 0 and steps.real.max() < 1.5 * steps.real.min())


def _without_counters(roles: list[set[str]], signals: int, first_rises: bool) -> list[int]:
    kept = [column for column, its in enumerate(roles) if its != {"counter"} or len(roles) == 1]
    # An oscilloscope heads its time axis `X`, but beside `d` that is a swept input.
    is_signal = roles[0] & (_PARTS | _SIDES if signals == 2 else _PARTS)
    return kept[1:] if first_rises and kept[:1] == [0] and len(kept) > signals and not is_signal else kept


def _group(kept: list[int], roles: list[set[str]], is_complex: bool, signals: int) -> list[list[int]] | None:
    """The columns of each signal: by their names as far as those go, and otherwise in order."""
    x, d, reals, imaginaries = (
        [column for column in kept if role in roles[column]] for role in ("x", "d", "real", "imag")
    )
    if x and d:
        return [x, d] if signals == 2 and not set(x) & set(d) else None
    if reals and len(reals) == len(imaginaries):
        groups = [list(pair) for pair in zip(reals, imaginaries, strict=True)]
    elif len(kept) in (signals, 2 * signals) and not (is_complex and len(kept) > signals):
        size = len(kept) // signals
        groups = [kept[start : start + size] for start in range(0, len(kept), size)]
    else:
        return None
    return sorted(groups, key=lambda group: (group[0] in d) - (group[0] in x)) if len(groups) == signals else None


def choose_columns(
    header: Sequence[str] | None, width: int, is_complex: bool, signals: int, name: str, first_rises: bool = False
) -> Columns:
    roles = [roles_of(title) for title in header] if header else [set() for _ in range(width)]
    found = ", ".join(header)[:80] if header else f"{width} without a header"
    groups = _group(_without_counters(roles, signals, first_rises), roles, is_complex, signals)
    if groups is None:
        needs = "one column, or I and Q" if signals == 1 else "both x and d, or a second file for d"
        raise RecordingError(f"{name} needs {needs}; its columns are: {found}")
    if any(len(group) > (1 if is_complex else 2) for group in groups):
        raise RecordingError(f"{name} has too many columns for x or d: {found}")
    if any("angle" in roles[column] and not roles[column] & _PARTS for group in groups for column in group):
        raise RecordingError(f"{name} holds a phase; convert it to I and Q. Its columns are: {found}")
    return [
        tuple(sorted(group, key=lambda column: ("imag" in roles[column]) - ("real" in roles[column])))
        for group in groups
    ]


def assemble(table: NDArray[Any], columns: Columns) -> Samples:
    block = np.empty((len(table), len(columns)), np.complex64)
    with np.errstate(over="ignore"):
        for signal, (first, *second) in enumerate(columns):
            block[:, signal] = table[:, first]
            if second:
                block[:, signal].imag = table[:, second[0]]
    return block
