"""The fields of SigMF's metadata that say where the samples are, and where some were lost."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from fractions import Fraction
from typing import IO

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveInt

from steadytap.config.problems import explain
from steadytap.config.ranges import MAX_GAP
from steadytap.protocol.formats import Encoding
from steadytap.recordings.base import RecordingError, RecordingTooLongError

MOST_METADATA_BYTES = 64 << 20
_MOST_CAPTURES = 200_000
# How far a radio's sample clock may run from the clock that stamps its captures.
_CLOCK_TOLERANCE = 50e-6
_DECIMALS = re.compile(r"(?<=:\d\d)[.,](\d{1,30})")


class _CoreFields(BaseModel):
    model_config = ConfigDict(alias_generator=lambda name: f"core:{name}", allow_inf_nan=False)


class Global(_CoreFields):
    datatype: str = Field(pattern=r"^[rc]((f32|f64|[iu]32|[iu]16)(_le|_be)?|[iu]8(_le|_be)?)$")
    sample_rate: float | None = Field(None, gt=0)
    num_channels: PositiveInt = 1
    dataset: str | None = None
    trailing_bytes: NonNegativeInt = 0
    offset: NonNegativeInt = 0

    @property
    def is_complex(self) -> bool:
        return self.datatype[0] == "c"

    @property
    def encoding(self) -> Encoding:
        kind, bits = self.datatype[1], int(self.datatype[2:].partition("_")[0])
        stored = f"{'>' if self.datatype.endswith('_be') else '<'}{kind}{bits // 8}"
        half_range = 2 ** (bits - 1)
        return Encoding(stored, half_range if kind == "u" else 0, 1 if kind == "f" else half_range)

    @property
    def frame_bytes(self) -> int:
        return self.num_channels * self.encoding.sample_bytes // (1 if self.is_complex else 2)


class Capture(_CoreFields):
    sample_start: NonNegativeInt = 0
    header_bytes: NonNegativeInt = 0
    global_index: NonNegativeInt | None = None
    datetime: str | None = None


class Metadata(BaseModel):
    recording: Global = Field(alias="global")
    captures: list[Capture] = Field([], max_length=_MOST_CAPTURES)


def read_metadata(file: IO[bytes], size: int, name: str, most: int = MOST_METADATA_BYTES) -> Metadata:
    if size > most:
        raise RecordingTooLongError(f"{name} has {size} bytes of metadata, more than the limit of {most}")
    try:
        return Metadata.model_validate_json(file.read(size).decode("utf-8-sig", errors="replace"))
    except ValueError as error:
        raise RecordingError(f"{name} has unreadable SigMF metadata: {explain(error)}") from None


def _read_stamp(text: str, name: str) -> tuple[Fraction, Fraction]:
    """Seconds, and the value of the last digit. A `datetime` would keep only microseconds."""
    decimals = found[1] if (found := _DECIMALS.search(text)) else ""
    try:
        whole = datetime.fromisoformat(_DECIMALS.sub("", text).upper())
    except ValueError:
        raise RecordingError(f"{name}: core:datetime must be like 2024-03-03T10:00:00Z, not {text[:40]!r}") from None
    step = Fraction(1, 10 ** len(decimals))
    return int(whole.replace(tzinfo=whole.tzinfo or UTC).timestamp()) + int(decimals or 0) * step, step


def lost_before_each(captures: list[Capture], rate: float | None, name: str) -> Iterator[int]:
    """From jumps in the source's own count of samples or, where it gives none, in the time stamps."""
    texts = {capture.datetime for capture in captures if capture.datetime}
    stamps = {text: _read_stamp(text, name) for text in texts} if rate and len(texts) > 1 else {}
    resolution = min((step for _, step in stamps.values()), default=0)
    # How far the source's count is ahead of the file's; and the last stamp, with its place among all samples.
    lead = captures[0].global_index - captures[0].sample_start if captures[0].global_index is not None else 0
    stamped: tuple[Fraction, int] | None = None
    for capture in captures:
        time, lost = stamps[capture.datetime][0] if capture.datetime in stamps else None, 0
        if capture.global_index is not None:
            lost = capture.global_index - capture.sample_start - lead
        elif rate and time is not None and stamped:
            between = capture.sample_start + lead - stamped[1]
            late = (time - stamped[0]) * Fraction(rate) - between
            if late >= max(resolution * Fraction(rate), Fraction(_CLOCK_TOLERANCE) * between):
                lost = round(late)
        if lost > MAX_GAP:
            raise RecordingError(f"{name}: core:global_index or core:datetime jumps further than samples are counted")
        lead += lost
        stamped = stamped if time is None else (time, capture.sample_start + lead)
        yield max(lost, 0)
