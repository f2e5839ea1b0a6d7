"""Where a table's rows begin, and which of its columns hold the signals."""

import re
from collections import Counter
from dataclasses import dataclass

import numpy as np

from steadytap.arrays import Samples
from steadytap.recordings.base import RecordingError
from steadytap.recordings.columns import Columns, assemble, choose_columns, is_signal_name, rises_evenly
from steadytap.recordings.tables.cells import FILLER, is_blank, is_number, is_value
from steadytap.recordings.tables.dialect import Dialect, typical_rows

_UNIT = re.compile(r"[(\[].*[)\]]|[mu]?[vs]|volts?|-|", re.IGNORECASE)
_FRACTION = re.compile(r"\d\.\d")


@dataclass(frozen=True)
class Layout:
    dialect: Dialect
    first_row: int
    width: int
    columns: Columns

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
    in_place = [cells[column] if column < len(cells) else "" for column in numeric]
    if not any(is_value(cell) or (below_header and _FRACTION.search(cell)) for cell in in_place):
        return False
    if len(cells) > width and dialect.separator and all(map(is_value, in_place)):
        return True
    if len(cells) != width:
        # A whole number on a line of its own is a count or a rate.
        return all(map(is_value, cells)) and (below_header or len(cells) > 1 or not cells[0].isdigit())
    if cells[1:] == list(map(str, range(width - 1))) and not cells[0]:
        return False  # How pandas heads its index and unnamed columns.
    return below_header or all(not cell or is_value(cell) or _FRACTION.search(cell) for cell in in_place)


def _is_header(titles: list[str], width: int, dialect: Dialect) -> bool:
    """Whether these name every column. A line of units names none, and neither does `Rate,1e6`."""
    spans_the_table = len(titles) >= width if dialect.separator else len(titles) == width
    return spans_the_table and not all(map(_UNIT.fullmatch, titles)) and not (titles[0] and any(map(is_value, titles)))


def _find_start(preview: list[str], dialect: Dialect, numeric: list[int], width: int) -> tuple[int, list[str] | None]:
    """The first row, and the header: of the lines above that row, the last with the most known names."""
    header, known_names = None, 0
    for index, line in enumerate(preview):
        if not is_blank(line) and _is_row(line, dialect, numeric, width, known_names > 0):
            return index, header
        titles = dialect.titles(line)
        if _is_header(titles, width, dialect) and (count := sum(map(is_signal_name, titles))) >= known_names:
            header, known_names = titles, count
    return len(preview), header


def find_layout(preview: list[str], dialect: Dialect, signals: int, name: str) -> Layout:
    rows = [cells for cells in map(dialect.cells, typical_rows(preview)) if any(map(is_value, cells))]
    width = Counter(map(len, rows)).most_common(1)[0][0]
    columns = list(zip(*(cells for cells in rows if len(cells) == width), strict=True))
    numeric = [index for index, cells in enumerate(columns) if 2 * sum(map(is_value, cells)) >= len(cells)]
    if not numeric:
        raise RecordingError(f"{name} has no column of numbers")
    first_row, header = _find_start(preview, dialect, numeric, width)
    opening = preview[first_row : first_row + 2]
    counts_columns = width > 1 and any(dialect.cells(line) == list(map(str, range(width))) for line in opening[:1])
    if header is None and counts_columns and _FRACTION.search(opening[-1]):
        raise RecordingError(
            f"{name} begins with {opening[0].strip()!r}, which may be a sample or pandas' column numbers; "
            "put names such as I,Q above the samples"
        )
    for index, title in enumerate(header or ()):
        if index not in numeric and is_signal_name(title):
            raise RecordingError(f"{name} has no numbers in its column {title[:40]}")
    leading = np.array([complex(cell) for cell in columns[numeric[0]] if is_number(cell)])
    titles = [header[column] for column in numeric] if header else None
    chosen = choose_columns(titles, len(numeric), dialect.is_complex, signals, name, rises_evenly(leading))
    # A column of remarks may be empty in most rows.
    width = max(width, len(header or ())) if dialect.separator else width
    return Layout(dialect, first_row, width, [tuple(numeric[column] for column in group) for group in chosen])
