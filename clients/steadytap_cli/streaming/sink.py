"""The output file of `steadytap stream`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import click
import numpy as np
from numpy.typing import NDArray

from steadytap.config import FilterConfig
from steadytap.output import RECORD, Output, receiver_record
from steadytap.protocol.wire import choose_fields
from steadytap.recordings.writers import check_fields, holds_columns, holds_integers, open_writer
from steadytap.recordings.writers.bits import BIT_FORMATS

# Symbols have unit power, so in an integer format the outer ones would lie beyond full scale.
_INTEGER_SYMBOL_LEVEL = 0.25


def asks_for_bits(format: str | None, fields: str | None) -> bool:
    return "soft_bits" in fields if fields else format in ("f32", *BIT_FORMATS)


class Sink:
    """Which fields go where. Making one checks that they fit the format; nothing is written until it is opened."""

    def __init__(self, destination: str, format: str, fields: str | None, config: FilterConfig) -> None:
        receiver = config.receiver
        available = (
            receiver_record(receiver.decisions, receiver.bits_per_symbol * receiver.soft_bits) if receiver else RECORD
        )
        best = next(name for name in ("soft_bits", "decision", "prediction") if name in (available.names or ()))
        self._destination, self._format = destination, format
        self._fields = list(choose_fields(available, fields or (None if holds_columns(format) else best)))
        self._record = np.dtype([(name, available[name]) for name in self._fields])
        self._is_integer, self._level = holds_integers(format), _INTEGER_SYMBOL_LEVEL if receiver else 1
        self._clipped, self.is_written = 0, False
        check_fields(format, self._record)

    def _within_full_scale(self, records: NDArray[np.void]) -> NDArray[np.void]:
        """An error without a reference is NaN, which becomes zero."""
        parts = np.nan_to_num(self._level * np.ascontiguousarray(records[self._fields[0]]).view(np.float32))
        self._clipped += int((np.abs(parts).reshape(-1, 2) > 1).any(axis=1).sum())
        return np.clip(parts, -1, 1).view(self._record)

    @contextmanager
    def open(self, sample_rate: float | None) -> Iterator[Callable[[Output], None]]:
        """A file that is at the destination is replaced when the first output has been written."""
        with open_writer(self._destination, self._record, sample_rate, self._format) as writer:

            def write(output: Output) -> None:
                records = output.records
                writer.write(self._within_full_scale(records) if self._is_integer else records[self._fields])
                if len(records) and not self.is_written:
                    writer.commit()
                    self.is_written = True

            yield write
        if self._clipped:
            click.echo(f"Warning: {self._clipped:,} outputs were clipped at full scale; .cf32 keeps them", err=True)
