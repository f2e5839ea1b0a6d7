"""What a filter gives back. The kernels write the wire's records, so a reply needs no repacking."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from steadytap.arrays import Floats, Samples

RECORD = np.dtype([("prediction", "<c8"), ("error", "<c8"), ("kernel_width", "<f4")])

# An error beyond this many kernel widths has about 1% of the weight, and counts as a rejected impulse.
REJECTED_WIDTHS = 3.0

EventType = Literal["lock", "unlock", "preamble", "sync", "gap", "rescale", "diverged", "delay"]


def receiver_record(decisions: bool, soft_bits: int) -> np.dtype[np.void]:
    """The layout of a receiver's output, with this many soft bits for each symbol."""
    fields: list[Any] = [*RECORD.descr, *[("decision", "<c8")] * decisions]
    return np.dtype([*fields, ("soft_bits", "<f4", (soft_bits,))] if soft_bits else fields)


@dataclass(frozen=True)
class Event:
    """Something that happened in the stream, placed by absolute indices that no chunking changes."""

    type: EventType
    input_index: int
    output_index: int
    details: dict[str, Any] = field(default_factory=dict)


class Output:
    """The outputs of one call. Each field is a contiguous array, made from `records` on first use."""

    def __init__(self, records: NDArray[np.void], events: Sequence[Event] = ()) -> None:
        self.records = records
        self.events = list(events)

    @classmethod
    def concatenate(cls, pieces: Iterable["Output"]) -> "Output":
        """Join successive outputs into one."""
        outputs = list(pieces)
        record = outputs[0].records.dtype if outputs else RECORD
        # As bytes, records copy many times faster than field by field.
        parts = [np.frombuffer(np.ascontiguousarray(piece.records), np.uint8) for piece in outputs]
        records = np.frombuffer(np.concatenate(parts), record) if outputs else np.empty(0, record)
        return cls(records, [event for piece in outputs for event in piece.events])

    def __len__(self) -> int:
        return len(self.records)

    def __repr__(self) -> str:
        return f"Output({len(self)} records, {len(self.events)} events)"

    @cached_property
    def prediction(self) -> Samples:
        """The filter's output before it learnt from this sample; for a receiver, the equalized symbol."""
        return self._field("prediction")

    @cached_property
    def error(self) -> Samples:
        """The reference less the prediction; NaN where there is no reference."""
        return self._field("error")

    @cached_property
    def kernel_width(self) -> Floats:
        """The correntropy width in the units of `d`, else the feature kernel's width, else infinity."""
        return self._field("kernel_width")

    @cached_property
    def decision(self) -> Samples:
        """A receiver's nearest constellation points, if it was set up with `decisions`."""
        return self._field("decision")

    @cached_property
    def soft_bits(self) -> Floats:
        """`[symbol, bit]`: a receiver's log-likelihood ratios, positive for 1, if it was set up with `soft_bits`."""
        return self._field("soft_bits")

    def _field(self, name: str) -> NDArray[Any]:
        names = self.records.dtype.names or ()
        if name not in names:
            raise AttributeError(f"this output has no {name}, only {', '.join(names)}")
        return np.ascontiguousarray(self.records[name])
