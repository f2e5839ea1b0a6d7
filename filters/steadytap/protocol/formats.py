"""Sample formats of files and of the wire: interleaved I and Q, little-endian."""

from typing import NamedTuple

import numpy as np

from steadytap.arrays import Floats, Samples


class Encoding(NamedTuple):
    """A component is `(stored - zero) / full_scale`."""

    stored: str
    zero: float = 0.0
    full_scale: float = 1.0

    @property
    def sample_bytes(self) -> int:
        return 2 * int(self.stored[-1])

    def components(self, data: bytes | memoryview) -> Floats:
        if self.stored == "<f4":
            return np.frombuffer(data, "<f4")
        with np.errstate(over="ignore", invalid="ignore"):
            parts = np.frombuffer(data, self.stored).astype(np.float32)
        if self.zero:
            parts -= self.zero
        if self.full_scale != 1:
            parts *= 1 / self.full_scale
        return parts

    def decode(self, data: bytes | memoryview) -> Samples:
        if self.stored == "<f4":
            return np.frombuffer(data, "<c8")
        return self.components(data).view(np.complex64)

    def encode(self, samples: Samples) -> bytes:
        """Integers are rounded, and saturate as a converter would."""
        if self.stored == "<f4":
            return samples.tobytes()
        parts, stored = np.ascontiguousarray(samples).view(np.float32), np.dtype(self.stored)
        if stored.kind != "f":
            if np.isnan(parts).any():
                raise ValueError("an integer sample format cannot carry NaN; use cf32")
            limits = np.iinfo(stored)
            # Single precision would round the largest 32-bit integer up, and it would wrap.
            parts = parts.astype(np.promote_types(stored, np.float32), copy=False)
            parts = np.clip(np.rint(parts * self.full_scale + self.zero), limits.min, limits.max)
        return parts.astype(stored, copy=False).tobytes()


ENCODINGS: dict[str, Encoding] = {
    "cf32": Encoding("<f4"),
    "cs16": Encoding("<i2", 0, 32768),
    "cs8": Encoding("i1", 0, 128),
    "cu8": Encoding("u1", 127.5, 128),
    "cf64": Encoding("<f8"),
    "cu16": Encoding("<u2", 32767.5, 32768),
    "cs32": Encoding("<i4", 0, 2**31),
}


def wire_format_for(format: str) -> str:
    """The smallest format of the wire that carries samples read from this one without changing them."""
    return format if format in ("cs16", "cs8", "cu8") else "cf32"
