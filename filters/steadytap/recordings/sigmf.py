"""SigMF recordings: a pair of files, or an archive.

The `sigmf` package is not used for reading. It takes headers between captures for samples, mixes up the recordings
of one archive, and follows `core:dataset` to any path, which an upload must not be able to do.
"""

import tarfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveInt

from steadytap.arrays import Samples
from steadytap.config.problems import explain
from steadytap.config.ranges import MAX_GAP
from steadytap.protocol.formats import Encoding
from steadytap.recordings.base import BLOCK, Gap, Recording, RecordingError

_META, _DATA = ".sigmf-meta", ".sigmf-data"
_MOST_METADATA_BYTES = 64 << 20
_WIRE_FORMATS = {"ci16_le": "cs16", "ci8": "cs8"}


class _CoreFields(BaseModel):
    model_config = ConfigDict(alias_generator=lambda name: f"core:{name}", allow_inf_nan=False)


class _Global(_CoreFields):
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


class _Capture(_CoreFields):
    sample_start: NonNegativeInt = 0
    header_bytes: NonNegativeInt = 0
    global_index: NonNegativeInt | None = None


class _Metadata(BaseModel):
    recording: _Global = Field(alias="global")
    captures: list[_Capture] = []


class _Dataset(NamedTuple):
    """The place of the samples: a whole file, or a member of an archive."""

    path: Path
    start: int
    size: int


class _Run(NamedTuple):
    """The samples of one capture."""

    lost_before: int
    first_byte: int
    samples: int


def _parse(text: bytes, name: str) -> _Metadata:
    try:
        return _Metadata.model_validate_json(text.decode("utf-8-sig", errors="replace"))
    except ValueError as error:
        raise RecordingError(f"{name} has unreadable SigMF metadata: {explain(error)}") from None


def _open_pair(path: Path, name: str) -> tuple[_Metadata, _Dataset]:
    named = {path.suffix.lower(): path}
    meta, data = (named.get(suffix) or path.with_suffix(suffix) for suffix in (_META, _DATA))
    if not meta.is_file():
        raise RecordingError(f"{name} cannot be read without its {_META} file, which is missing")
    with meta.open("rb") as file:
        metadata = _parse(file.read(_MOST_METADATA_BYTES), name)
    if foreign := metadata.recording.dataset:
        if Path(foreign).name != foreign or len(foreign.encode()) > 255:
            raise RecordingError(f"{name}: core:dataset must be a bare file name, not {foreign[:80]!r}")
        data = path.with_name(foreign)
    if not data.is_file():
        raise RecordingError(f"{name} has no samples: its {foreign or _DATA} file is missing")
    return metadata, _Dataset(data, 0, data.stat().st_size)


def _open_archive(path: Path, name: str) -> tuple[_Metadata, _Dataset]:
    try:
        with tarfile.open(path, "r:") as archive:
            members = {PurePosixPath(member.name): member for member in archive if member.isfile()}
            # macOS adds a `._` twin of each file.
            metas = [place for place in members if place.suffix == _META and not place.name.startswith("._")]
            if len(metas) != 1:
                raise RecordingError(f"{name} holds {len(metas)} recordings; unpack it with tar, and give one {_META}")
            file = archive.extractfile(members[metas[0]])
            metadata = _parse(file.read(_MOST_METADATA_BYTES) if file else b"", name)
    except tarfile.TarError as error:
        raise RecordingError(f"{name} is truncated, or not a SigMF archive: {error}") from None
    data = members.get(metas[0].parent / (metadata.recording.dataset or metas[0].stem + _DATA))
    if data is None or data.issparse():
        raise RecordingError(f"{name} has no samples: its {_DATA} file is missing")
    return metadata, _Dataset(path, data.offset_data, data.size)


def _find_runs(metadata: _Metadata, dataset: _Dataset, name: str) -> tuple[list[_Run], bool]:
    """The captures as far as the file holds them, and whether it is cut short."""
    recording, runs = metadata.recording, []
    captures = sorted(metadata.captures, key=lambda capture: capture.sample_start) or [_Capture()]
    starts = [0, *(max(capture.sample_start - recording.offset, 0) for capture in captures[1:])]
    at, end = dataset.start, dataset.start + dataset.size - recording.trailing_bytes
    # How far the source's own count is ahead of the file's; it jumps where samples were lost.
    lead = captures[0].global_index - captures[0].sample_start if captures[0].global_index is not None else 0
    for capture, start, stop in zip(captures, starts, [*starts[1:], None], strict=True):
        at += capture.header_bytes
        held = max(end - at, 0) // recording.frame_bytes
        lost = 0 if capture.global_index is None else capture.global_index - capture.sample_start - lead
        if lost > MAX_GAP:
            raise RecordingError(f"{name}: core:global_index jumps by {lost}, which cannot be a count of samples")
        runs.append(_Run(max(lost, 0), at, held if stop is None else min(held, stop - start)))
        at, lead = at + runs[-1].samples * recording.frame_bytes, lead + lost
        if stop is not None and held < stop - start:
            return runs, True
    return runs, at != end


def _read(path: Path, recording: _Global, runs: list[_Run], problem: str | None) -> Iterator[Samples | Gap]:
    with path.open("rb") as file:
        for run in runs:
            if run.lost_before:
                yield Gap(run.lost_before)
            for done in range(0, run.samples, BLOCK):
                file.seek(run.first_byte + done * recording.frame_bytes)
                parts = recording.encoding.components(file.read(min(BLOCK, run.samples - done) * recording.frame_bytes))
                samples = parts.view(np.complex64) if recording.is_complex else parts.astype(np.complex64)
                yield samples.reshape(-1, recording.num_channels)
    if problem:
        raise RecordingError(problem)


def open_sigmf(path: Path, name: str, signals: int) -> Recording:
    metadata, dataset = (_open_pair if path.suffix.lower() in (_META, _DATA) else _open_archive)(path, name)
    recording = metadata.recording
    if recording.num_channels != signals:
        advice = "give a second file for d" if recording.num_channels == 1 else f"{signals} must be given here"
        raise RecordingError(f"{name} has core:num_channels {recording.num_channels}; {advice}")
    runs, is_cut = _find_runs(metadata, dataset, name)
    length = sum(run.samples for run in runs)
    problem = f"{name} is truncated: its data ends after {length} whole samples" if is_cut else None
    return Recording(
        name,
        _read(dataset.path, recording, runs, problem),
        length,
        recording.sample_rate,
        _WIRE_FORMATS.get(recording.datatype, "cf32"),
    )
