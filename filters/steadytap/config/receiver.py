"""A receiver's settings."""

from typing import Annotated, Any, Self

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from steadytap.config.choices import Constellation
from steadytap.config.ranges import Rate, within

MIN_SAMPLES_PER_SYMBOL, MAX_SAMPLES_PER_SYMBOL = 1.5, 2048
MAX_POINTS = 256
MAX_LOOKBACK = 16384
MAX_TRAINING = 16384


def _as_pairs(values: Any) -> Any:
    """Let library users give complex numbers and arrays where JSON gives `[re, im]`."""
    if isinstance(values, np.ndarray):
        values = values.tolist()
    if not isinstance(values, list | tuple):
        return values
    return [(v.real, v.imag) if isinstance(v, int | float | complex | np.number) else v for v in values]


Coordinate = Annotated[float, Field(ge=-1e15, le=1e15)]
Pairs = tuple[tuple[Coordinate, Coordinate], ...]
Points = Annotated[Pairs, Field(min_length=2, max_length=MAX_POINTS), BeforeValidator(_as_pairs)]
Symbols = Annotated[Pairs, Field(min_length=16, max_length=MAX_TRAINING), BeforeValidator(_as_pairs)]


class ReceiverConfig(BaseModel):
    """What a receiver must be told about the signal. It finds the rest."""

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)

    constellation: Constellation | Points = "qpsk"
    """A name, or your own points as `[re, im]` pairs, which are scaled to unit power."""
    sample_rate: Rate = 1.0
    """Input samples a second."""
    symbol_rate: Rate = 1.0
    """Symbols a second: equal to `sample_rate`, or at most two thirds of it."""
    rolloff: Annotated[float, *within(0.05, 1.0)] = 0.35
    """Excess bandwidth of the root-raised-cosine pulse."""
    frequency_offset: Annotated[float, *within(-1e12, 1e12)] = 0.0
    """Where the signal sits, in Hz."""
    training: Symbols | None = None
    """A known sequence of symbols, found each time it occurs. Without one the receiver starts blind."""
    decision_feedback: bool = False
    """Feed past decisions into the equalizer, for channels with deep notches."""
    decisions: bool = False
    """Add hard decisions to the output."""
    blanking: bool = True
    """Remove impulses before they reach the filters."""
    lookback: Annotated[int, *within(0, MAX_LOOKBACK)] = 1024
    """How many symbols may be held back while there is no lock, to be demodulated once there is one."""

    @property
    def samples_per_symbol(self) -> float:
        return self.sample_rate / self.symbol_rate

    @model_validator(mode="after")
    def _check(self) -> Self:
        ratio = self.samples_per_symbol
        if ratio != 1 and not MIN_SAMPLES_PER_SYMBOL <= ratio <= MAX_SAMPLES_PER_SYMBOL:
            raise ValueError(
                f"sample_rate {self.sample_rate:g} over symbol_rate {self.symbol_rate:g} is {ratio:.6g} "
                f"samples a symbol; it must be exactly 1, or from {MIN_SAMPLES_PER_SYMBOL} to {MAX_SAMPLES_PER_SYMBOL}"
            )
        if 1 < ratio < 1 + self.rolloff - 1e-9:
            raise ValueError(
                f"a signal with symbol_rate {self.symbol_rate:g} and rolloff {self.rolloff:g} is "
                f"{self.symbol_rate * (1 + self.rolloff):g} Hz wide, more than sample_rate {self.sample_rate:g}"
            )
        if abs(self.frequency_offset) > self.sample_rate / 2:
            raise ValueError(
                f"frequency_offset {self.frequency_offset:g} Hz is outside the sampled band, "
                f"{-self.sample_rate / 2:g} to {self.sample_rate / 2:g} Hz"
            )
        for name, pairs in (("constellation", self.constellation), ("training", self.training)):
            if isinstance(pairs, tuple) and np.ptp(np.array(pairs), axis=0).max() < 1e-15:
                raise ValueError(f"{name} needs at least two different points")
        return self
