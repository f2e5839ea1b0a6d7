"""Figures and tables for a terminal."""

from collections.abc import Sequence


def in_db(value: float | None) -> str:
    return "unknown" if value is None else f"{value:.2f} dB"


def printable(text: str) -> str:
    """Someone's text, with whatever a terminal would take as a command written out as an escape."""
    return "".join(each if each.isprintable() else each.encode("unicode_escape").decode() for each in text)


def table(rows: Sequence[Sequence[str]]) -> str:
    """Aligned columns: the first to the left, and if there are several more, those to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    align = str.rjust if len(widths) > 2 else str.ljust
    lines = ([row[0].ljust(widths[0]), *map(align, row[1:], widths[1:])] for row in rows)
    return "\n".join("  ".join(cells).rstrip() for cells in lines)
