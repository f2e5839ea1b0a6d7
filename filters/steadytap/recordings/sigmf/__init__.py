"""SigMF recordings: a pair of files, or an archive.

The `sigmf` package is not used for reading. It takes headers between captures for samples, mixes up the recordings
of one archive, inflates one whole, and follows `core:dataset` to any path, which an upload must not be able to do.
"""

from collections.abc import Iterator
from pathlib import Path

from steadytap.arrays import Samples
from steadytap.recordings.base import Gap, Recording, RecordingError, Request, damage_named
from steadytap.recordings.names import SIGMF_DATA, SIGMF_META, sigmf_pair
from steadytap.recordings.raw import Piece, Stretch, as_signals, count_samples, read_stretches
from steadytap.recordings.sigmf.archives import Dataset, open_archive
from steadytap.recordings.sigmf.metadata import Capture, Global, Metadata, lost_before_each, read_metadata

_WIRE_FORMATS = {"ci16_le": "cs16", "ci8": "cs8"}


def read_pair_metadata(meta: Path, data: Path, name: str) -> tuple[Metadata, Path]:
    """The metadata, and the file in which it says the samples are."""
    if not meta.is_file():
        raise RecordingError(f"{name} cannot be read without its {SIGMF_META} file, which is missing")
    with meta.open("rb") as file:
        metadata = read_metadata(file, meta.stat().st_size, name)
    if foreign := metadata.recording.dataset:
        if Path(foreign).name != foreign or len(foreign.encode()) > 255:
            raise RecordingError(f"{name}: core:dataset must be a bare file name, not {foreign[:80]!r}")
        data = meta.with_name(foreign)
    return metadata, data


def _open_pair(pair: tuple[Path, Path], name: str) -> tuple[Metadata, Dataset]:
    metadata, data = read_pair_metadata(*pair, name)
    if not data.is_file():
        raise RecordingError(f"{name} has no samples: its {metadata.recording.dataset or SIGMF_DATA} file is missing")
    return metadata, Dataset(lambda: data.open("rb"), 0, data.stat().st_size)


def _walk(metadata: Metadata, dataset: Dataset, name: str) -> Iterator[Piece]:
    """The captures as far as the file holds them."""
    recording, count, is_cut = metadata.recording, 0, False
    captures = sorted(metadata.captures, key=lambda capture: capture.sample_start) or [Capture()]
    starts = [0, *(max(capture.sample_start - recording.offset, 0) for capture in captures[1:])]
    at, end = dataset.start, dataset.start + dataset.size - recording.trailing_bytes
    losses = lost_before_each(captures, recording.sample_rate, name)
    for capture, lost, start, stop in zip(captures, losses, starts, [*starts[1:], None], strict=True):
        at += capture.header_bytes
        held = max(end - at, 0) // recording.frame_bytes
        samples = held if stop is None else min(held, stop - start)
        if lost:
            yield Gap(lost)
        yield Stretch(at, samples * recording.frame_bytes)
        at, count = at + samples * recording.frame_bytes, count + samples
        if is_cut := stop is not None and held < stop - start:
            break
    if is_cut or at != end:
        yield RecordingError(f"{name} is truncated: its data ends after {count} whole samples")


def _read(dataset: Dataset, recording: Global, pieces: list[Piece], name: str) -> Iterator[Samples | Gap]:
    with damage_named(f"{name} is damaged"), dataset.open() as file:
        for data in read_stretches(file, pieces, recording.frame_bytes):
            if isinstance(data, Gap):
                yield data
            else:
                yield as_signals(recording.encoding.components(data), recording.is_complex, recording.num_channels)


def open_sigmf(path: Path, request: Request) -> Recording:
    name, signals, pair = request.name, request.signals, sigmf_pair(path)
    metadata, dataset = _open_pair(pair, name) if pair else open_archive(path, request)
    recording = metadata.recording
    if recording.num_channels != signals:
        advice = "give a second file for d" if recording.num_channels == 1 else f"{signals} must be given here"
        raise RecordingError(f"{name} has core:num_channels {recording.num_channels}; {advice}")
    pieces = list(_walk(metadata, dataset, name))
    return Recording(
        name,
        _read(dataset, recording, pieces, name),
        count_samples(pieces, recording.frame_bytes),
        recording.sample_rate,
        _WIRE_FORMATS.get(recording.datatype, "cf32"),
    )
