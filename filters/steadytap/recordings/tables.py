"""Text tables, as engineers and their spreadsheets save them."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

import charset_normalizer
import numpy as np
from numpy.typing import NDArray

from steadytap.arrays import Samples
from steadytap.recordings.base import BLOCK, Recording, RecordingError
from steadytap.recordings.columns import Columns, assemble, choose_columns

# The layout is judged from this many lines.
_PREVIEW = 400
_SEPARATORS = (";", "\t", "|", ",", None)
_COMMENTS = ("#", "%", "//")
_FILLER = " \t\n,;|\"'"
_COMPLEX = re.compile(r"[\d.][ij]\b|[+-] ?[ij]\d", re.IGNORECASE)


@dataclass(frozen=True)
class _Dialect:
    separator: str | None  # None is any white space
    decimal_comma: bool = False
    is_complex: bool = False

    def plain(self, text: str) -> str:
        """The same numbers as NumPy reads them."""
        text = text.replace('"', "").replace("'", "").replace("\N{MINUS SIGN}", "-").replace("\N{NO-BREAK SPACE}", " ")
        if self.decimal_comma:
            text = text.replace(",", ".")
        if self.is_complex:
            text = re.sub(
                r"(?<=[\d.]) *([+-]) +(?=[\d.ij])|(?<=[\d.]) +([+-])(?=[\d.eE+-]+[ij])", r"\1\2", text.lower()
            )
            text = re.sub(r"[ij]([\d.]+(?:e[+-]?\d+)?)", r"\1j", text.replace("+-", "-"))
            text = re.sub(r"i\b", "j", text)
        return text

    def cells(self, line: str) -> list[str]:
        cells = [cell.strip() for cell in self.plain(line).split(self.separator)]
        while cells and not cells[-1]:
            cells.pop()
        return cells

    def numbers_in(self, line: str) -> tuple[int, ...]:
        """The columns of this line that hold a number."""
        return tuple(column for column, cell in enumerate(self.cells(line)) if _is_number(cell))


def _is_number(cell: str) -> bool:
    try:
        complex(cell)
    except ValueError:
        return False
    return cell.lower() != "j"


def _is_blank(line: str) -> bool:
    return not line.strip(_FILLER) or line.lstrip().startswith(_COMMENTS)


def _has_decimal_commas(lines: list[str], separator: str | None) -> bool:
    if separator != ",":
        return any("," in line for line in lines) and not any(re.search(r"\d\.\d|,\s|,-", line) for line in lines)
    return False


def _find_dialect(lines: list[str], name: str) -> _Dialect:
    """The first separator under which most of the last lines are rows of numbers."""
    rows = lines[len(lines) // 2 :]
    is_complex = any(
        _COMPLEX.search(line) for line in rows if not re.search(r"[a-df-hk-z]{3}", line.lower().replace("nan", ""))
    )
    quoted_commas = any(re.search(r'"[-+]?\d+,\d', line) for line in rows)
    if quoted_commas and all('","' in line or line.count(",") > 1 for line in rows[-3:-1]) and ";" not in rows[-1]:
        raise RecordingError(f"{name} uses commas both between columns and within numbers; save it with semicolons")
    # "0,0125" can only be one number, and "3,17" could be I and Q.
    if all(re.fullmatch(r'\s*"?[-+]?\d+(,\d+([eE][-+]?\d+)?)?"?\s*', line) for line in rows) and any(
        re.search(r",0\d|-0,|,\d{6}", line) for line in rows
    ):
        return _Dialect(None, decimal_comma=True)
    for separator in _SEPARATORS:
        dialect = _Dialect(separator, _has_decimal_commas(rows[:-1] or rows, separator), is_complex)
        fitting = [line for line in rows if (separator is None or separator in line) and dialect.numbers_in(line)]
        if 2 * len(fitting) >= len(rows):
            return dialect
    raise RecordingError(f"{name} is not a table of numbers; one of its lines is {rows[0].strip()[:60]!r}")


def _find_header(lines: list[str], dialect: _Dialect, width: int) -> list[str] | None:
    """The last line above the numbers that names every column. Lines of units name none."""
    for line in reversed(lines):
        text = line.strip("\n").lstrip("#%/ ")
        cells = text.split() if dialect.separator is None else next(csv.reader([text], delimiter=dialect.separator), [])
        cells = [cell.strip(" \"'") for cell in cells]
        is_units = all(re.fullmatch(r"[(\[].*[)\]]|m?[Vs]|-|", cell) for cell in cells)
        if len(cells) >= width and not any(cells[width:]) and not is_units:
            return cells[:width]
    return None


def _parse(
    lines: list[str], first_number: int, dialect: _Dialect, used: tuple[int, ...], width: int, name: str
) -> NDArray[Any]:
    def load(rows: list[str]) -> NDArray[Any]:
        text = dialect.plain("".join(rows)).split("\n")
        table = np.zeros((len(rows), width), np.complex128 if dialect.is_complex else np.float64)
        table[:, used] = np.loadtxt(text, table.dtype, None, dialect.separator, usecols=used, ndmin=2)
        # Naming the columns makes NumPy overlook any further ones, as when two rows have run together.
        if dialect.separator and any(row.rstrip(_FILLER).count(dialect.separator) >= width for row in rows):
            raise ValueError
        return table

    try:
        return load([line for line in lines if line[0].isdigit() or not _is_blank(line)])
    except ValueError:
        for number, line in enumerate(lines, first_number):
            cells = dialect.cells(line)
            if not _is_blank(line) and (len(cells) > width or not set(used) <= set(dialect.numbers_in(line))):
                raise _BadLine(
                    f"{name}, line {number}: expected {len(used)} numbers, found {line.strip()[:60]!r}",
                    number,
                ) from None
        raise RecordingError(f"{name} has something that is not a number after line {first_number}") from None


class _BadLine(RecordingError):
    def __init__(self, message: str, number: int) -> None:
        super().__init__(message)
        self.number = number


def _read(
    path: Path, encoding: str, skipped: int, dialect: _Dialect, columns: Columns, width: int, name: str
) -> Iterator[Samples]:
    used = tuple(sorted(chain.from_iterable(columns)))
    with path.open(encoding=encoding, errors="replace") as file:
        rows, number = islice(file, skipped, None), skipped + 1
        while lines := [line.lstrip("\ufeff") for line in islice(rows, BLOCK)]:
            problem = None
            while not all(map(_is_blank, lines)):
                try:
                    yield assemble(_parse(lines, number, dialect, used, width, name), columns)
                    break
                except _BadLine as error:
                    problem, lines = RecordingError(str(error)), lines[: error.number - number]
            if problem:
                raise problem
            number += len(lines)


def open_table(path: Path, name: str, signals: int) -> Recording:
    with path.open("rb") as binary:
        guess = charset_normalizer.from_bytes(binary.read(1 << 14), cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
    encoding = guess.encoding if guess else "utf_8"
    with path.open(encoding=encoding, errors="replace") as file:
        preview = [line.lstrip("\ufeff") for line in islice(iter(lambda: file.readline(1 << 16), ""), _PREVIEW)]
    filled = [line for line in preview if not _is_blank(line)]
    if not filled:
        raise RecordingError(f"{name} holds no samples")
    dialect = _find_dialect(filled, name)
    shapes = Counter((dialect.numbers_in(line), len(dialect.cells(line))) for line in filled[len(filled) // 2 :])
    (numeric, width), _ = shapes.most_common(1)[0]
    # The data starts at the first line with nothing but numbers where the rows have them.
    first = next(
        index
        for index, line in enumerate(preview)
        if not _is_blank(line)
        and dialect.numbers_in(line)
        and (len(numeric) == 1 or len(dialect.cells(line)) > 1)
        and all(
            _is_number(cell) or not cell or column not in numeric for column, cell in enumerate(dialect.cells(line))
        )
        and (dialect.cells(line)[numeric[0] : numeric[0] + 1] != [""] or len(dialect.numbers_in(line)) > 0)
    )
    header = _find_header(preview[:first], dialect, width)
    titles = [header[column] for column in numeric] if header else None
    chosen = choose_columns(titles, len(numeric), dialect.is_complex, signals, name)
    columns: Columns = [tuple(numeric[column] for column in group) for group in chosen]
    return Recording(name, _read(path, encoding, first, dialect, columns, width, name))
