"""How a table separates its cells and spells its numbers."""

import re
from dataclasses import dataclass

from steadytap.recordings.base import RecordingError, Request
from steadytap.recordings.columns import is_signal_name
from steadytap.recordings.tables.cells import is_blank, is_number, is_value

_SEPARATORS = (";", "\t", "|", ",", None)
_QUOTED = re.compile(r'"[^"\n]*"')
_IMAGINARY = re.compile(r"(?<![a-df-z_])\d\.?\*?[ij]\b|\d ?[+-] ?[ij]\*?\d", re.IGNORECASE)
# Each way of writing a complex number, and what makes `1+2j` of it.
_COMPLEX_SPELLINGS = (
    (re.compile(r"\(([^()\n]*[ij])\)"), r"\1"),  # (1+2j)
    (re.compile(r"\+ ?-"), "-"),  # 1+-2j
    (re.compile(r"(?<=[\d.]) *([+-]) +(?=[\d.ij])"), r"\1"),  # 1 + 2j
    (re.compile(r"(?<=[\d.]) +([+-])(?=[\d.]*(?:e[+-]?\d+)?[ij])"), r"\1"),  # 1 +2j
    (re.compile(r"[ij]\*?([\d.]+(?:e[+-]?\d+)?)"), r"\1j"),  # 1+j2
    (re.compile(r"\*?[ij]\b"), "j"),  # 1+2i, 1+2*i
)
_DIGITS_AROUND_A_COMMA = re.compile(r"\s*[-+]?\d+(,\d+([eE][-+]?\d+)?)?\s*")
# What two whole numbers do not look like.
_ONLY_A_FRACTION = re.compile(r",0\d|-0,|,\d{6}|[eE]")


@dataclass(frozen=True)
class Dialect:
    #: `None` is any white space. A comma that does not separate is a decimal comma.
    separator: str | None
    is_complex: bool = False

    def plain(self, text: str) -> str:
        """The same numbers as NumPy reads them."""
        if separator := self.separator:
            # Within quotes it does not separate.
            text = _QUOTED.sub(lambda quoted: quoted[0].replace(separator, "." if separator == "," else " "), text)
        text = text.replace('"', "").replace("'", "").replace("\N{MINUS SIGN}", "-").replace("\N{NO-BREAK SPACE}", " ")
        if self.separator != ",":
            text = text.replace(",", ".")
        if self.is_complex:
            text = text.lower()
            for spelling, replacement in _COMPLEX_SPELLINGS:
                text = spelling.sub(replacement, text)
        return text

    def cells(self, line: str) -> list[str]:
        cells = [cell.strip() for cell in self.plain(line).split(self.separator)]
        while cells and not cells[-1]:
            cells.pop()
        return cells

    def titles(self, line: str) -> list[str]:
        """The cells of a header, which may be a comment."""
        text = re.sub(r"^\s*(#|%|//)+ *", "", line)
        if self.separator is None:
            # The unit in `I (V)  Q (V)` is no column.
            text = re.sub(r"(?<=\w) [(\[]\S*[)\]]", "", text)
        return Dialect(self.separator).cells(text)


def typical_rows(preview: list[str]) -> list[str]:
    """Lines that are far enough down to be data, and not titles."""
    filled = [line for line in preview if not is_blank(line)]
    return filled[len(filled) // 2 :][-100:]


def _fitness(dialect: Dialect, rows: list[str]) -> tuple[int, int]:
    """The more numbers the better; a mangled number counts against, and other text settles a tie."""
    cells = [cell for line in rows for cell in dialect.cells(line) if cell]
    numbers = sum(map(is_number, cells))
    mangled = sum(map(is_value, cells)) - numbers
    return numbers - 2 * mangled, numbers - len(cells)


def _is_one_column_of_fractions(preview: list[str], request: Request) -> bool:
    """`3,17` could be one number or two."""
    rows = [line for line in preview if not is_blank(line) and is_value(line.partition(",")[0].strip())]
    if not any("," in line for line in rows) or not all(map(_DIGITS_AROUND_A_COMMA.fullmatch, rows)):
        return False
    headers = [Dialect(",").titles(line) for line in preview[: preview.index(rows[0])] if line.strip()]
    if any(len(titles) == 2 and all(map(is_signal_name, titles)) for titles in headers):
        return False
    if any("," not in line or _ONLY_A_FRACTION.search(line) for line in rows):
        return True
    if headers and len(headers[-1]) == 1 and is_signal_name(headers[-1][0]):
        return True
    if request.signals == 2 or request.columns not in (None, "1") or all(line.rstrip().endswith(",0") for line in rows):
        return False
    raise RecordingError(
        f"{request.name}, line {preview.index(rows[0]) + 1}: {rows[0].strip()[:60]!r} could be one number with a "
        "decimal comma, or I and Q; put the header I,Q above two columns (or give --columns 1,2), or x above one"
    )


def _refuse_thousands(rows: list[str], dialect: Dialect, name: str) -> None:
    text = "".join(_QUOTED.findall("".join(rows)) if dialect.separator == "," else rows)
    with_commas = re.findall(r"(?<![\d.])[\d.]+,[\d.,]*\d", text)
    if with_commas and all(re.fullmatch(r"[1-9]\d{0,2}(,\d{3})+(\.\d+)?", number) for number in with_commas):
        raise RecordingError(
            f"{name}: the comma in {with_commas[0]} could mark thousands or decimals; "
            "save the numbers with a decimal point and no grouping"
        )


def find_dialect(preview: list[str], request: Request) -> Dialect:
    name, rows = request.name, typical_rows(preview)
    is_complex = any(map(_IMAGINARY.search, rows + [line for line in preview if is_value(line)]))
    separators = [separator for separator in _SEPARATORS if separator is None or separator in "".join(rows)]
    if re.search(r"\d[;\t][-+]?\d", "".join(rows)):
        separators = [separator for separator in separators if separator != ","]
    elif _is_one_column_of_fractions(preview, request):
        separators = [None]
    dialects = [Dialect(separator, is_complex) for separator in separators]
    dialect = max(dialects, key=lambda dialect: _fitness(dialect, rows))
    if not any(is_number(cell) for line in rows for cell in dialect.cells(line)):
        raise RecordingError(f"{name} has no rows of numbers; one of its lines is {rows[-1].strip()[:60]!r}")
    _refuse_thousands(rows, dialect, name)
    return dialect
