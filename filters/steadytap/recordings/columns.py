"""Which columns of a table or an array make which signal.

The user's choice comes first, and then the columns' names. Columns without names are taken in order. Their values
never decide between two readings: if they cast doubt on the order, the file is refused.
"""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from steadytap.arrays import Samples
from steadytap.recordings.base import RecordingError, Request

# For each signal: its one column, or its real and imaginary columns.
Columns = list[tuple[int, ...]]

_WORDS = {
    "real": {"i", "re", "real", "inphase"},
    "imag": {"q", "im", "imag", "imaginary", "quadrature"},
    "x": {"x", "in", "input", "tx", "u"},
    "d": {"d", "out", "output", "desired", "rx", "y"},
    "counter": {"n", "k", "t", "time", "timestamp", "index", "idx", "no", "nr", "row", "unnamed", "seconds", "second"}
    | {"sequence", "zeit"},
    "polar": {"phase", "angle", "arg", "deg", "degrees", "rad", "db", "dbm", "dbv", "dbfs"},
    "channel": {"ch", "channel"},
}
_PARTS, _SIDES = {"real", "imag"}, {"x", "d"}
_SECONDS = {"s": 1.0, "sec": 1.0, "second": 1.0, "seconds": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9, "ps": 1e-12}
_UNIT = re.compile(r"(?:[(\[_/]|\bin )\s*(\w+)\s*[)\]]?\s*$")
# What pandas, MATLAB, NumPy and spreadsheets call columns that have no names.
_PLACEHOLDER = re.compile(r"(var|col|column|f)? ?\d+", re.IGNORECASE)
#: How many rows show whether a column could be time.
OPENING_ROWS = 1000
_FEWEST_TIMES = 4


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
    if re.search(r"[(\[]dB", name):
        roles.add("polar")
    # `I/Q` is both parts, and so neither.
    return roles - _PARTS if roles >= _PARTS else roles


def is_signal_name(name: str) -> bool:
    """Whether this is plainly a signal or a part of one, and not a title that happens to contain `in`."""
    words = _words_of(name)
    known = [word for word in words if any(word in _WORDS[role] for role in _PARTS | _SIDES)]
    return 2 * len(known) > len(words)


def is_column_name(name: str) -> bool:
    return is_signal_name(name) or roles_of(name) in ({"counter"}, {"channel"})


def seconds_per_unit(title: str) -> float | None:
    """Of a column whose title gives a unit of time: `Time (ms)`, `t_us`, `in s`, `Second`."""
    text = unicodedata.normalize("NFKC", title).strip().casefold().replace("\N{GREEK SMALL LETTER MU}", "u")
    unit = found[1] if (found := _UNIT.search(text)) else text if text.startswith("sec") else ""
    return _SECONDS.get(unit)


def counters_among(titles: Sequence[str]) -> list[int]:
    """The columns whose names say that they are a time or an index."""
    roles = [roles_of(title) for title in titles]
    return [
        column
        for column, (title, its) in enumerate(zip(titles, roles, strict=True))
        if its == {"counter"}
        or (column == 0 and seconds_per_unit(title) and not its & _PARTS)
        # Beside an oscilloscope's channels, `X` is the time axis.
        or (column == 0 and title.upper().split()[:1] == ["X"] and {"channel"} in roles)
    ]


def _steps(opening: NDArray[Any], column: int) -> NDArray[np.float64]:
    with np.errstate(invalid="ignore", over="ignore"):
        return np.diff(opening[:, column].real.astype(np.float64))


def _could_be_time(opening: NDArray[Any]) -> bool:
    """Whether the first column never falls. A time that is printed with few digits may well stand still."""
    first = opening[:, 0]
    if len(first) < _FEWEST_TIMES or first.imag.any() or not first.any() or (opening == opening[0]).all():
        return False
    return bool((_steps(opening, 0) >= 0).all())


def _refusal(request: Request, problem: str, labels: Sequence[str]) -> RecordingError:
    choice = "one for a real signal, or I,Q" if request.signals == 1 else "x:d, where each is one column or I,Q"
    return RecordingError(
        f"{request.name} {problem}. Its columns are: {', '.join(labels)[:120]}. "
        f"Choose by number or name with --columns ({choice}), or name them in the file"
    )


def _picked(request: Request, titles: Sequence[str] | None, numbers: Sequence[int], labels: list[str]) -> Columns:
    def find(pick: str) -> int:
        if pick.isdecimal():
            matches = [column for column, number in enumerate(numbers) if str(number) == pick]
        else:
            plain = re.compile(rf"{re.escape(pick)}(\s*[(\[].*| in \w+)?", re.IGNORECASE)
            matches = [column for column, title in enumerate(titles or ()) if pick and plain.fullmatch(title)]
        if len(matches) != 1:
            raise _refusal(request, f"has {len(matches) or 'no'} columns of numbers called {pick[:40]!r}", labels)
        return matches[0]

    groups = [tuple(find(pick.strip()) for pick in part.split(",")) for part in (request.columns or "").split(":")]
    if request.signals == 2 and len(groups) == 1 and len(picks := groups[0]) in (2, 4):
        groups = [picks[: len(picks) // 2], picks[len(picks) // 2 :]]
    if len(groups) != request.signals or any(len(group) > 2 or len(set(group)) < len(group) for group in groups):
        raise _refusal(request, f"cannot be read with the columns {request.columns!r:.60}", labels)
    return groups


def _in_order(kept: Sequence[int], signals: int) -> Columns:
    size = len(kept) // signals
    fits = len(kept) in (signals, 2 * signals)
    return [tuple(kept[start : start + size]) for start in range(0, len(kept), size)] if fits else []


def _by_names(kept: list[int], roles: list[set[str]], signals: int) -> Columns:
    """Nothing, unless the names leave one reading."""
    x, d, reals, imaginaries = ([at for at in kept if role in roles[at]] for role in ("x", "d", "real", "imag"))
    if x and d:
        groups = [x, d] if not set(x) & set(d) else []
    elif reals and len(reals) == len(imaginaries):
        groups = [list(pair) for pair in zip(reals, imaginaries, strict=True)]
    elif len(kept) == signals and (signals == 1 or x or d) and len(x) < 2 and len(d) < 2:
        groups = [[column] for column in kept]
    else:
        return []
    ordered: Columns = []
    for group in sorted(groups, key=lambda group: (group[0] in d) - (group[0] in x)):
        parts = [[at for at in group if at in part] for part in (reals, imaginaries)]
        if len(group) > 1 and (len(group), *map(len, parts)) != (2, 1, 1):
            return []
        ordered.append(tuple(parts[0] + parts[1] if len(group) > 1 else group))
    return ordered if len(ordered) == signals else []


def choose_columns(
    request: Request,
    opening: NDArray[Any],
    titles: Sequence[str] | None = None,
    numbers: Sequence[int] = (),
    doubt: str | None = None,
) -> Columns:
    """`opening` is the first rows, and `numbers` the columns' places in the file, from 1, if some were left out.

    `doubt` is what else in the file speaks against taking columns without names in order.
    """
    width, signals = opening.shape[1], request.signals
    numbers = numbers or range(1, width + 1)
    labels = [f"{n} {title}" for n, title in zip(numbers, titles, strict=True)] if titles else list(map(str, numbers))
    kept = list(range(width))
    if titles and (width > 1 or _could_be_time(opening)):
        kept = sorted(set(kept) - set(counters_among(titles)))
    if request.columns:
        groups = _picked(request, titles, numbers, labels)
    elif titles and not (doubt and width == 1) and not all(_PLACEHOLDER.fullmatch(titles[column]) for column in kept):
        roles = [roles_of(title) for title in titles]
        groups = _by_names(kept, roles, signals)
        read = [column for group in groups for column in group] or kept
        if any("polar" in roles[column] and not roles[column] & _PARTS for column in read):
            raise _refusal(request, "holds a phase or decibels; convert it to I and Q", labels)
    else:
        if doubt:
            raise _refusal(request, doubt, labels)
        if len(kept) == width > 1 and request.is_timed and _could_be_time(opening):
            kept = kept[1:]
            if _in_order(range(width), signals) and (width == signals or opening.dtype.kind != "c"):
                raise _refusal(request, "has a first column that never falls, so it may be time or a signal", labels)
        groups = _in_order(kept, signals)
    if not groups:
        needs = "one column, or I and Q" if signals == 1 else "both x and d, or a second file for d"
        raise _refusal(request, f"needs {needs}, and does not say which is which", labels)
    if opening.dtype.kind == "c" and any(len(group) > 1 for group in groups):
        raise _refusal(request, "holds complex numbers, so one column is a whole signal", labels)
    for column in () if request.columns or not titles else set(range(width)) - set(kept):
        if (_steps(opening, column) < 0).sum() > max(len(opening) / 4, 1):
            raise _refusal(request, f"has a time or an index that keeps falling, in column {numbers[column]}", labels)
    return groups


def assemble(table: NDArray[Any], columns: Columns) -> Samples:
    block = np.empty((len(table), len(columns)), np.complex64)
    with np.errstate(over="ignore"):
        for signal, (first, *second) in enumerate(columns):
            block[:, signal] = table[:, first]
            if second:
                block[:, signal].imag = table[:, second[0]]
    return block
