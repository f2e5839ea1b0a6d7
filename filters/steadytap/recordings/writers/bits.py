"""Soft and hard bits, as the files that decoders read."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import BinaryIO

import numpy as np

from steadytap.arrays import Floats

#: Signed bytes, as SatDump reads them; bytes around 128, as libfec does; and hard bits, eight to a byte.
BIT_FORMATS = ("s8", "u8", "bits")
_STEPS_PER_UNIT, _LARGEST = 8, 127


@contextmanager
def bit_writer(file: BinaryIO, format: str) -> Iterator[Callable[[Floats], None]]:
    """Takes log-likelihood ratios. Hard bits go first bit highest, and the last byte is filled with zeros."""
    waiting = np.zeros(0, np.bool_)

    def write(ratios: Floats) -> None:
        nonlocal waiting
        if format == "bits":
            bits = np.append(waiting, ratios > 0)
            whole, waiting = np.split(bits, [len(bits) // 8 * 8])
            file.write(np.packbits(whole).data)
        else:
            steps = np.rint(_STEPS_PER_UNIT * ratios.ravel()).clip(-_LARGEST, _LARGEST)
            file.write((steps + 128).astype(np.uint8).data if format == "u8" else steps.astype(np.int8).data)
        file.flush()

    try:
        yield write
    finally:
        if len(waiting):
            file.write(np.packbits(waiting).data)
            file.flush()
