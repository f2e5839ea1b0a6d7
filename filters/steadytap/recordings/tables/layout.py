"""Where a table's rows begin, and which of its columns hold the signals."""

import math
from collections import Counter
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from steadytap.arrays import Samples
from steadytap.recordings.base import RecordingError, Request
from steadytap.recordings.columns import (
    Columns,
    assemble,
    choose_columns,
    counters_among,
    is_column_name,
    is_signal_name,
    seconds_per_unit,
)
from steadytap.recordings.rates import rate_of_times, stated_rate
from steadytap.recordings.tables.cells import FILLER, FRACTION, holds_values, is_blank, is_number, is_value
from steadytap.recordings.tables.dialect import Dialect, typical_rows
from steadytap.recordings.tables.preamble import details_of, doubt_in, find_titles


@dataclass(frozen=True)
class Layout:
    dialect: Dialect
    first_row: int
    width: int
    columns: Columns
    sample_rate: float | None

    @property
    def _used(self) -> list[int]:
        return sorted(column for group in self.columns for column in group)

    def parse(self, lines: list[str]) -> Samples:
        """Raises `ValueError` if any line is neither blank nor a row of this table."""
        separator, used = self.dialect.separator, self._used
        filled = [line for line in lines if line[0] in "0123456789-" or not is_blank(line)]
        table = np.zeros((len(filled), self.width), np.complex128 if self.dialect.is_complex else np.float64)
        if filled:
            rows = self.dialect.plain("".join(filled)).removesuffix("\n").split("\n")
            # NumPy overlooks further columns, as when two rows have run together. Between spaces, an empty cell
            # would shift the rest.
            widths = {len(row.rstrip(FILLER).split(separator)) for row in rows}
            if max(widths) > self.width or (separator is None and min(widths) < self.width):
                raise ValueError("rows of another width")
            table[:, used] = np.loadtxt(rows, table.dtype, None, separator, usecols=used, ndmin=2)
        return assemble(table, self.columns)

    def fits(self, line: str) -> bool:
        try:
            self.parse([line])
        except ValueError:
            return False
        return True

    def describe(self) -> str:
        if len(self._used) == self.width:
            return "one number" if self.width == 1 else f"{self.width} numbers"
        return f"{self.width} columns, with numbers in {', '.join(str(column + 1) for column in self._used)}"


def _is_row(line: str, dialect: Dialect, numeric: list[int], width: int, below_header: bool) -> bool:
    """Whether this is data, even if damaged, and not a title, a detail such as `Rate,1e6`, or a line of units."""
    cells = dialect.cells(line)
    if below_header and width == 1 and FRACTION.search(line):
        return True
    in_place = [cells[column] if column < len(cells) else "" for column in numeric]
    if not any(is_value(cell) or (below_header and FRACTION.search(cell)) for cell in in_place):
        return False
    if len(cells) > width and dialect.separator and all(map(is_value, in_place)):
        return True
    if len(cells) != width:
        # A whole number on a line of its own is a count or a rate.
        return all(map(is_value, cells)) and (below_header or len(cells) > 1 or not cells[0].isdigit())
    if cells[1:] == list(map(str, range(width - 1))) and not cells[0]:
        return False  # How pandas heads its index and unnamed columns.
    return below_header or all(not cell or is_value(cell) or FRACTION.search(cell) for cell in in_place)


def _find_first_row(preview: list[str], dialect: Dialect, numeric: list[int], width: int) -> int:
    below_header = False
    for index, line in enumerate(preview):
        if not is_blank(line) and _is_row(line, dialect, numeric, width, below_header):
            return index
        titles = dialect.titles(line)
        if len(titles) >= width and not any(map(is_value, titles)):
            is_known = any(map(is_signal_name, titles)) or all(map(is_column_name, titles))
            below_header = below_header or is_known
    return len(preview)


def _opening(rows: list[list[str]], numeric: list[int], is_complex: bool) -> NDArray[np.inexact]:
    """The numbers of the first rows. Damaged rows are left for the reading to name."""
    cells = ([row[column] for column in numeric] for row in rows if len(row) > numeric[-1])
    table = np.array([list(map(complex, row)) for row in cells if all(map(is_number, row))], complex)
    return (table if is_complex else table.real).reshape(-1, len(numeric))


def find_layout(preview: list[str], dialect: Dialect, request: Request) -> Layout:
    name = request.name
    rows = [cells for cells in map(dialect.cells, typical_rows(preview)) if any(map(is_value, cells))]
    width = Counter(map(len, rows)).most_common(1)[0][0]
    columns = list(zip(*(cells for cells in rows if len(cells) == width), strict=True))
    numeric = [index for index, cells in enumerate(columns) if holds_values(cells)]
    if not numeric:
        raise RecordingError(f"{name} has no column of numbers")
    first_row = _find_first_row(preview, dialect, numeric, width)
    above, rows = preview[:first_row], [dialect.cells(line) for line in preview[first_row:] if not is_blank(line)]
    header = find_titles(above, dialect, numeric, width)
    if not header and width > 1 and rows[:1] == [list(map(str, range(width)))] and FRACTION.search(str(rows[1:2])):
        raise RecordingError(
            f"{name} begins with {preview[first_row].strip()!r}, which may be a sample or pandas' column numbers; "
            "put names such as I,Q above the samples"
        )
    for index, title in enumerate(() if request.columns else header or ()):
        if index not in numeric and is_signal_name(title):
            raise RecordingError(f"{name} has no numbers in its column {title[:40]}")

    # Some oscilloscopes keep their settings to the left of the first rows.
    details = details_of(above, [cells[: numeric[0]] for cells in rows], dialect)
    rate, opening = stated_rate(details), _opening(rows, numeric, dialect.is_complex)
    titles = [header[column] for column in numeric] if header else None
    if titles:
        units = ((column, seconds_per_unit(titles[column])) for column in counters_among(titles))
        rate = rate or next((rate_of_times(opening[:, column].real * unit) for column, unit in units if unit), None)
    elif rate and len(numeric) > 1 and math.isclose(rate_of_times(opening[:, 0].real) or 0, rate, rel_tol=1e-3):
        titles = ["time", *(str(column + 1) for column in numeric[1:])]
    numbers = [column + 1 for column in numeric]
    doubt = doubt_in(above, len(numeric) == 1 and not dialect.is_complex)
    chosen = choose_columns(request, opening, titles, numbers, doubt)
    # A column of remarks may be empty in most rows.
    width = max(width, len(header or ())) if dialect.separator else width
    return Layout(dialect, first_row, width, [tuple(numeric[column] for column in group) for group in chosen], rate)
