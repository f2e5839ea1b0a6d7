"""What every reader gives: blocks of samples, one column for each signal."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from steadytap.arrays import Samples
from steadytap.limits import LimitError

# Small enough to stay in the cache on its way through the client.
BLOCK = 1 << 14


class RecordingError(ValueError):
    """A recording or a source that cannot be read, or not to its end."""


class RecordingTooLongError(RecordingError, LimitError):
    pass


@contextmanager
def damage_named(problem: str) -> Iterator[None]:
    """For calls to decompressors and to others' parsers, which raise nearly anything on a damaged file."""
    try:
        yield
    except (RecordingError, MemoryError):
        raise
    except Exception as error:
        raise RecordingError(f"{problem}: {getattr(error, 'strerror', None) or error}") from None


class Gap(NamedTuple):
    """Samples that were lost at this place."""

    samples: int


@dataclass(frozen=True)
class Request:
    """What the caller wants of a file."""

    #: Stands for the file in messages.
    name: str
    #: One, or two: `x` and `d`.
    signals: int = 1
    #: The user's choice among a table's columns, such as `2,3` or `CH1:CH2`.
    columns: str | None = None
    #: The most samples that the caller will take. It bounds what a compressed file may inflate to.
    limit: int | None = None
    variable: str | None = None
    #: False for a set of points, whose first column may well be in rising order and still not be time.
    is_timed: bool = True


@dataclass
class Recording:
    name: str
    #: `[sample, signal]`. If the recording is cut short, all that it holds comes before the error.
    blocks: Iterator[Samples | Gap]
    length: int | None = None
    sample_rate: float | None = None
    #: A wire format that holds these samples exactly.
    format: str = "cf32"
    #: A radio or a pipe, which the user is expected to stop.
    is_endless: bool = False

    def read(self, limit: int | None = None) -> Samples:
        """Everything at once. Lost samples become NaN, so that the rest keeps its place in time."""
        pieces: list[Samples] = []
        count = 0
        for block in self.blocks:
            count += block.samples if isinstance(block, Gap) else len(block)
            if limit is not None and max(count, self.length or 0) > limit:
                raise RecordingTooLongError(f"{self.name} has more than the limit of {limit} samples")
            if not isinstance(block, Gap):
                pieces.append(block)
            elif pieces:
                pieces.append(np.full((block.samples, pieces[0].shape[1]), np.nan, np.complex64))
        if not count:
            raise RecordingError(f"{self.name} holds no samples")
        return np.concatenate(pieces)
