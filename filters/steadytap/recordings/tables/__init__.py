"""Text tables, as engineers and their spreadsheets save them."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import charset_normalizer

from steadytap.arrays import Samples
from steadytap.recordings.base import BLOCK, Recording, RecordingError, Request
from steadytap.recordings.tables.cells import is_blank
from steadytap.recordings.tables.dialect import find_dialect
from steadytap.recordings.tables.layout import Layout, find_layout

# The dialect and the layout are judged from this many lines.
_PREVIEW = 1000
_LONGEST_LINE = 4096
# Only the numbers matter, so Latin-1 stands for every one-byte code page, however odd a title looks in it.
_ENCODINGS = ["utf_8", "utf_16", "latin_1"]


def _encoding_of(path: Path, name: str) -> str:
    with path.open("rb") as file:
        text = charset_normalizer.from_bytes(file.read(1 << 14), cp_isolation=_ENCODINGS, threshold=10).best()
    if text is None:
        raise RecordingError(f"{name} is not text; check its format")
    return text.encoding


def _lines(path: Path, encoding: str, name: str) -> Iterator[str]:
    with path.open(encoding=encoding, errors="replace") as file:
        while line := file.readline(_LONGEST_LINE):
            if len(line) == _LONGEST_LINE:
                raise RecordingError(f"{name} has a line of over {_LONGEST_LINE} characters; put one sample on a line")
            yield line.lstrip("\ufeff")


def _read(lines: Iterator[str], layout: Layout, name: str) -> Iterator[Samples]:
    """The rows before a bad one are delivered before the error."""
    rows, lines_before = islice(lines, layout.first_row, None), layout.first_row
    while batch := list(islice(rows, BLOCK)):
        try:
            block = layout.parse(batch)
        except ValueError:
            bad = next(index for index, line in enumerate(batch) if not layout.fits(line))
            yield layout.parse(batch[:bad])
            number, found = lines_before + bad + 1, batch[bad].strip()[:60]
            raise RecordingError(f"{name}, line {number}: expected {layout.describe()}, found {found!r}") from None
        yield block
        lines_before += len(batch)


def open_table(path: Path, request: Request) -> Recording:
    name = request.name
    encoding = _encoding_of(path, name)
    preview = list(islice(_lines(path, encoding, name), _PREVIEW))
    if all(map(is_blank, preview)):
        raise RecordingError(f"{name} holds no samples")
    layout = find_layout(preview, find_dialect(preview, request), request)
    return Recording(name, _read(_lines(path, encoding, name), layout, name), sample_rate=layout.sample_rate)
