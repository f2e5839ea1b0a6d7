"""A receiver's settings."""

from typing import Annotated, Any, Self, cast

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from steadytap.config.choices import BITS_PER_SYMBOL, DIFFERENTIAL, POINTS_OF, Constellation, Modulation
from steadytap.config.ranges import Rate, within

MIN_SAMPLES_PER_SYMBOL, MAX_SAMPLES_PER_SYMBOL = 1.5, 2048
MAX_POINTS = 256
MAX_LOOKBACK = 16384
MAX_TRAINING = 16384
MIN_SYNC_BITS, MAX_SYNC_BITS = 8, 256
# The settings that mean nothing to a modulation, and what to say about each.
_FOR_LINEAR = {"training": "give its bits as sync_word", "decision_feedback": "leave it out"}
_UNSHAPED = _FOR_LINEAR | {"rolloff": "it has no root-raised-cosine pulse"}
_UNFIT = {
    "oqpsk": _FOR_LINEAR,
    "gmsk": _UNSHAPED,
    "fsk": _UNSHAPED,
    "nrz": _FOR_LINEAR | {"frequency_offset": "it has no carrier"},
}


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
    soft_bits: bool = False
    """Add a log-likelihood ratio for each bit to the output: positive for 1, and zero without a lock."""
    differential: bool = False
    """Decode soft bits and decisions from the changes of phase."""
    sync_word: str | None = None
    """A text of 0 and 1 that starts each frame. It gives a `sync` event, and resolves any turn, inversion or swap."""
    blanking: bool = True
    """Remove impulses before they reach the filters."""
    lookback: Annotated[int, *within(0, MAX_LOOKBACK)] = 1024
    """How many symbols may be held back while there is no lock, to be demodulated once there is one."""

    @property
    def samples_per_symbol(self) -> float:
        return self.sample_rate / self.symbol_rate

    @property
    def modulation(self) -> Modulation:
        return cast(Modulation, self.constellation) if self.constellation in POINTS_OF else "linear"

    @property
    def bits_per_symbol(self) -> int:
        if isinstance(self.constellation, str):
            return BITS_PER_SYMBOL[self.constellation]
        return len(self.constellation).bit_length() - 1

    @property
    def needs_bits(self) -> bool:
        return self.soft_bits or self.differential or self.sync_word is not None

    @model_validator(mode="after")
    def _check_modulation(self) -> Self:
        for name, advice in _UNFIT.get(self.modulation, {}).items():
            if getattr(self, name) != ReceiverConfig.model_fields[name].default:
                raise ValueError(f"{name} does not apply to {self.modulation}: {advice}")
        if self.modulation != "linear" and self.samples_per_symbol < MIN_SAMPLES_PER_SYMBOL:
            raise ValueError(
                f"{self.modulation} needs a sample_rate of at least {MIN_SAMPLES_PER_SYMBOL} times its symbol_rate, "
                f"not {self.sample_rate:g} and {self.symbol_rate:g}"
            )
        return self

    @model_validator(mode="after")
    def _check_bits(self) -> Self:
        points, word = self.constellation, self.sync_word
        if self.differential and points not in DIFFERENTIAL:
            name = points if isinstance(points, str) else "points of your own"
            raise ValueError(f"differential needs one of {', '.join(DIFFERENTIAL)}, not {name}")
        if word is not None and (set(word) - set("01") or not MIN_SYNC_BITS <= len(word) <= MAX_SYNC_BITS):
            raise ValueError(
                f"sync_word must be {MIN_SYNC_BITS} to {MAX_SYNC_BITS} characters, each 0 or 1, not {word!a:.80}"
            )
        if (
            self.needs_bits
            and isinstance(points, tuple)
            and not len(set(points)) == len(points) == 2**self.bits_per_symbol
        ):
            raise ValueError(
                f"{'soft_bits' if self.soft_bits else 'sync_word'} needs 2, 4, 8 and so on to {MAX_POINTS} different "
                f"points, but constellation has {len(points)}, of which {len(set(points))} are different"
            )
        return self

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
