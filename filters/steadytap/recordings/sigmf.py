"""SigMF recordings: a pair of files, or an archive."""

import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import sigmf

from steadytap.arrays import Samples
from steadytap.recordings.base import BLOCK, Gap, Recording, RecordingError


def _read(dataset: Any, signals: int, problem: str | None) -> Iterator[Samples | Gap]:
    captures = dataset.get_captures()
    # How far the source's own count is ahead of the file's; it jumps where samples were lost.
    leads = {
        c["core:sample_start"]: c["core:global_index"] - c["core:sample_start"]
        for c in captures
        if "core:global_index" in c
    }
    starts = sorted({0, *(start for start in leads if start < dataset.sample_count)})
    lead = leads.get(0, 0)
    for start, stop in zip(starts, [*starts[1:], dataset.sample_count], strict=True):
        if leads.get(start, lead) > lead:
            yield Gap(leads[start] - lead)
        lead = leads.get(start, lead)
        for first in range(start, stop, BLOCK):
            yield np.array(dataset.read_samples(first, min(BLOCK, stop - first)), np.complex64).reshape(-1, signals)
    if problem:
        raise RecordingError(problem)


def open_sigmf(path: Path, name: str, signals: int) -> Recording:
    try:
        with warnings.catch_warnings(record=True) as complaints:
            warnings.simplefilter("always")
            dataset = sigmf.fromfile(str(path), skip_checksum=True)
        captures, channels = dataset.get_captures(), dataset.get_global_field("core:num_channels", 1)
        rate, frequency = (
            dataset.get_global_field("core:sample_rate"),
            (captures or [{}])[0].get("core:frequency"),
        )
        rate, frequency = (None if value is None else float(value) for value in (rate, frequency))
    except Exception as error:  # The package lets through whatever JSON, tar or NumPy raise on a damaged file.
        raise RecordingError(f"{name} is not a readable SigMF recording: {error}") from None
    if dataset.data_file is None and dataset.data_buffer is None:
        raise RecordingError(f"{name} has no samples: its .sigmf-data file is missing")
    if any(capture.get("core:header_bytes") for capture in captures[1:]):
        raise RecordingError(f"{name} has headers between its captures, which cannot be read; convert it first")
    if channels != signals:
        raise RecordingError(f"{name} has {channels} channels, and {signals} must be given here")
    cut = any("integer number of samples" in str(complaint.message) for complaint in complaints)
    problem = f"{name} is truncated: it ends within a sample" if cut else None
    return Recording(name, _read(dataset, signals, problem), dataset.sample_count, rate, frequency)
