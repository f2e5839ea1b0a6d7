"""What a line or a cell of a table is: blank, a number, something in a number's place, or a label."""

import re
from collections.abc import Sequence

FILLER = " \t\n,;|\"'\N{NO-BREAK SPACE}\x1a"
FRACTION = re.compile(r"\d\.\d")
_SPREADSHEET_ERROR = r"#(?:N/A|NV\b|[A-Z/0]+[!?])"
_COMMENT = re.compile(rf"\s*(?:(?!{_SPREADSHEET_ERROR})#|%|//|```)")
_MISSING = re.compile(rf"{_SPREADSHEET_ERROR}|n/?a|null|none", re.IGNORECASE)
_REAL = r"(?:(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?|nan|inf(?:inity)?)"
_NUMBER = re.compile(rf"[+-]?{_REAL}(?:j|[+-]{_REAL}j)?", re.IGNORECASE | re.ASCII)
_DATE_OR_TIME = re.compile(r"\d{1,4}([-/.])\d{1,2}\1\d{2,4}\b|\d{4}-\d\d-\d\dT|\d+:\d\d", re.IGNORECASE)
_STARTS_AS_NUMBER = re.compile(r"[-+(\[.\N{EN DASH}]*\d")


def is_blank(line: str) -> bool:
    """Empty, bare separators, or a comment."""
    return not line.strip(FILLER) or bool(_COMMENT.match(line))


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def is_value(cell: str) -> bool:
    """A number, or what is meant as one, such as `0.5-` or `#DIV/0!`. To pass over those would be to lose data."""
    starts_as_number = _STARTS_AS_NUMBER.match(cell) and not _DATE_OR_TIME.match(cell)
    return bool(starts_as_number or is_number(cell) or _MISSING.fullmatch(cell))


def holds_values(cells: Sequence[str]) -> bool:
    """Whether a column is meant as numbers, even if each has text before it, as in `U=0.25`."""
    fractions = {cell for cell in cells if FRACTION.search(cell) and not _DATE_OR_TIME.search(cell)}
    return 2 * sum(map(is_value, cells)) >= len(cells) or 2 * len(fractions) > max(len(cells), 2)
