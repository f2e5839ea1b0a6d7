"""What the lines above a table's rows say: the columns' names, and an instrument's settings."""

import re
from itertools import pairwise

from steadytap.recordings.columns import is_column_name, roles_of
from steadytap.recordings.tables.cells import FILLER, is_blank, is_number, is_value
from steadytap.recordings.tables.dialect import Dialect

_UNIT = re.compile(r"[(\[].*[)\]]|.?[vs]|volts?|seconds?|sequence|-|", re.IGNORECASE)
_SETTING = re.compile(r"([a-z][^=:,;\t]*)[=:]\s*([-+.\d]+(?:,\d+)?[^,;\t]*)", re.IGNORECASE)
_NOT_I_AND_Q = re.compile(
    r"\b(polar|magnitude|mag|(?<!in.)phase|angle)\b"
    r"|\b(format|type)\W+(real|q\W?i)\b(?!\W*imag)"
    r"|\bx\W?(domain\W+(1|freq)|unit\W+hz)|\by\W?unit\W+db|\bhz +s +(ma|db)\b",
    re.IGNORECASE,
)
_COMPLEX = re.compile(r"\bformat\W+(complex|iq|i/q)\b", re.IGNORECASE)


def find_titles(above: list[str], dialect: Dialect, numeric: list[int], width: int) -> list[str] | None:
    """The last line that gives every column a known name, or else the line right above the rows; with its units."""
    lines = [(line, dialect.titles(line)) for line in above if line.strip(FILLER)]

    def names_columns(titles: list[str]) -> bool:
        spans = len(titles) >= width if dialect.separator else len(titles) == width
        # `Rate,1e6` and `Time,12:00:00` are details. Only pandas numbers its columns, after an empty cell.
        return spans and not (titles[0] and any(re.match(r"[-+.]?\d", titles[column]) for column in numeric))

    def are_units(titles: list[str]) -> bool:
        return len(titles) >= width and all(_UNIT.fullmatch(titles[column]) for column in numeric)

    units = lines.pop()[1] if lines and are_units(lines[-1][1]) else None
    candidates = [titles for _, titles in lines if names_columns(titles)]
    known = [titles for titles in candidates if all(is_column_name(titles[column]) for column in numeric)]
    header = known[-1] if known else None
    if not header and candidates and candidates[-1] is lines[-1][1]:
        is_adjacent = bool(units) or not is_blank(above[-1])
        # A comment, or a title that an empty line sets apart, may have as many words as there are columns.
        header = candidates[-1] if is_adjacent or any(map(roles_of, candidates[-1])) else None
    if not units:
        return header
    if not header:
        # `Second,Volt` tells the columns apart, and `V,V` does not.
        return units if len({units[column] for column in numeric}) > 1 else None
    return [
        f"{title} ({units[at].strip('()[]')})" if at in numeric and title and units[at] else title
        for at, title in enumerate(header)
    ]


def details_of(above: list[str], margins: list[list[str]], dialect: Dialect) -> list[tuple[str, str]]:
    """Each name and value, whether written `name,value,unit`, `name = value`, or one above the other."""
    rows = [dialect.titles(line) for line in above]
    if dialect.separator is None:
        rows = [re.split(r"\s+(?=[-+.]?\d)", " ".join(cells), maxsplit=1) for cells in rows]
    # A line of settings need not use the table's separator.
    rows += [re.split(r"[,;\t]", line.strip(FILLER + "#%"), maxsplit=1) for line in above if dialect.separator != ","]
    details = [(cells[0], " ".join(cells[1:3])) for cells in rows + margins if len(cells) > 1]
    details += [setting for line in above for setting in _SETTING.findall(line)]
    for names, values in pairwise(rows[: len(above)]):
        if not any(map(is_value, names)):
            details += [(name, value) for name, value in zip(names, values, strict=False) if is_number(value)]
    return details


def doubt_in(above: list[str], is_one_real_column: bool) -> str | None:
    """Why columns without names may not be what they usually are."""
    pattern = _COMPLEX if is_one_real_column else _NOT_I_AND_Q
    line = next((line.strip() for line in above if pattern.search(line)), None)
    return line and f"says {line[:60]!r}, so its columns may not be I and Q"
