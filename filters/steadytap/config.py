"""The one configuration model of the library, REST and the command line."""

import re
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal, Self, get_args

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, WrapValidator, model_validator
from pydantic import ValidationError as PydanticError

from steadytap.terms import count_channels

Algorithm = Literal["mccc-cvkw", "mccc", "amccc", "smccc", "rgklms", "rgklms-cvkw", "clms", "nlms", "rls", "rls-cvkw"]
Features = Literal["linear", "widely_linear", "reduced_gaussian", "polynomial"]
Width = Literal["none", "fixed", "cvkw", "amccc", "smccc"]
Update = Literal["gradient", "normalized", "recursive"]
Constellation = Literal["bpsk", "qpsk", "pi4-dqpsk", "8psk", "16qam", "64qam", "256qam", "16apsk"]

ALGORITHMS: dict[Algorithm, tuple[Features, Width, Update]] = {
    "mccc-cvkw": ("linear", "cvkw", "normalized"),
    "mccc": ("linear", "fixed", "gradient"),
    "amccc": ("linear", "amccc", "gradient"),
    "smccc": ("linear", "smccc", "gradient"),
    "rgklms": ("reduced_gaussian", "none", "normalized"),
    "rgklms-cvkw": ("reduced_gaussian", "cvkw", "normalized"),
    "clms": ("linear", "none", "gradient"),
    "nlms": ("linear", "none", "normalized"),
    "rls": ("linear", "none", "recursive"),
    "rls-cvkw": ("linear", "cvkw", "recursive"),
}

MAX_WEIGHTS = 8192
MAX_RECURSIVE_WEIGHTS = 512
MAX_CHANNELS = 256
MAX_DELAY = 1 << 20
MAX_GAP = 1 << 50
MAX_SAMPLES_PER_SYMBOL = 2048
MAX_POINTS = 256
MAX_TRAINING = 16384
_UNION_MEMBER = re.compile(r".*\[.*|float|constrained-float")
RETUNABLE = ("step_size", "kernel_width", "forgetting_factor", "frozen")


def code_of(part: Any, name: str) -> int:
    """The number by which kernels know one of the choices of `Features`, `Width` or `Update`."""
    return get_args(part).index(name)


def within(low: float, high: float, *, open_low: bool = False) -> tuple[Any, WrapValidator]:
    """Annotations for a number's range, whose error gives the value and both ends of the range."""

    def check(value: Any, parse: Callable[[Any], Any]) -> Any:
        try:
            if not isinstance(value, bool):
                return parse(value)
        except PydanticError:
            pass
        kind = "a whole number" if isinstance(low, int) else "a number"
        span = f"above {low:g} and at most {high:g}" if open_low else f"from {low:.10g} to {high:.10g}"
        raise ValueError(f"must be {kind} {span}, not {str(value)[:40]}")

    return (Field(gt=low, le=high) if open_low else Field(ge=low, le=high)), WrapValidator(check)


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
Rate = Annotated[float, *within(1e-3, 1e12)]
StepSize = Annotated[float, *within(0.0, 1e30, open_low=True)]
Level = Annotated[float, *within(1e-15, 1e15)]
ForgettingFactor = Annotated[float, *within(0.8, 1.0)]
Order = Annotated[int, *within(0, 8)]
Form = Literal["envelope", "split"]
KernelParameter = Annotated[float, *within(1e-30, 1e28)]
CrossDegree = Annotated[int, *within(0, 5)]
CrossLags = Annotated[int, *within(1, 32)]


class ReceiverConfig(BaseModel):
    """What a receiver must be told about the signal. It finds the rest."""

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)

    constellation: Constellation | Points = "qpsk"
    """A name, or your own points as `[re, im]` pairs, which are scaled to unit power."""
    sample_rate: Rate = 1.0
    """Input samples a second."""
    symbol_rate: Rate = 1.0
    """Symbols a second: equal to `sample_rate`, or at most half of it."""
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

    @property
    def samples_per_symbol(self) -> float:
        return self.sample_rate / self.symbol_rate

    @model_validator(mode="after")
    def _check(self) -> Self:
        ratio = self.samples_per_symbol
        if ratio != 1 and not 2 <= ratio <= MAX_SAMPLES_PER_SYMBOL:
            raise ValueError(
                f"sample_rate {self.sample_rate:g} over symbol_rate {self.symbol_rate:g} is {ratio:.6g} "
                f"samples a symbol; it must be exactly 1, or from 2 to {MAX_SAMPLES_PER_SYMBOL}"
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


class FilterConfig(BaseModel):
    """A filter's settings. Steps, widths and scales that are left out set themselves."""

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)

    algorithm: Algorithm = "mccc-cvkw"
    """A named combination of `features`, `width` and `update`."""
    features: Features = "linear"
    """The feature map, in place of the algorithm's."""
    width: Width = "cvkw"
    """The rule for the correntropy width, in place of the algorithm's."""
    update: Update = "normalized"
    """The update rule, in place of the algorithm's."""
    taps: Annotated[int, *within(1, 4096)] = 16
    """Length of the delay line: in samples, or in symbols for a receiver."""
    delay: Annotated[int, *within(-MAX_DELAY, MAX_DELAY)] = 0
    """`d[n] = sum h[k] x[n - delay - k]`. A negative delay holds `d` back, as an equalizer needs."""
    step_size: StepSize | None = None
    """The step of the gradient or normalized update. A normalized step is below 2."""
    forgetting_factor: ForgettingFactor | None = None
    """The memory of the recursive update."""
    kernel_width: Level | None = None
    """In the units of `d`: the `fixed` width, the base of `amccc` and `smccc`, or the ceiling of `cvkw`."""
    order: Order = 4
    """The highest power `p` of the reduced Gaussian or polynomial features."""
    form: Form = "envelope"
    """Reduced Gaussian features of a complex `u`: `u f_p(|u|)`, or `f_p(Re u)` and `f_p(Im u)`."""
    kernel_parameter: KernelParameter | None = None
    """The reduced Gaussian kernel's `a`, in the units of `x`. Left out, it is 0.1 over the input's power."""
    input_scale: Level | None = None
    """The rms of `x` that the features are laid out for."""
    cross_degree: CrossDegree = 0
    """Add products of different taps up to this total degree; 0 adds none."""
    cross_lags: CrossLags = 1
    """How many samples apart the factors of a cross term may be."""
    conjugate: bool = False
    """Add the conjugate of the input, for IQ imbalance. `widely_linear` always has it."""
    dc: bool = False
    """Add a constant term."""
    frozen: bool = False
    """Predict without learning."""
    receiver: ReceiverConfig | None = None
    """Take `x` alone, as a radio delivers it, and give symbols."""

    @model_validator(mode="before")
    @classmethod
    def _fill_parts(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        algorithm = given.get("algorithm", "mccc-cvkw")
        parts = next((parts for name, parts in ALGORITHMS.items() if name == algorithm), ())
        named = zip(("features", "width", "update"), parts, strict=False)
        return given | {name: part for name, part in named if given.get(name) is None}

    @property
    def inputs_per_output(self) -> int:
        """How many inputs the delay line moves by for each output: two in a fractionally spaced equalizer."""
        return 2 if self.receiver and self.receiver.samples_per_symbol > 1 else 1

    @property
    def weight_count(self) -> int:
        feedback = bool(self.receiver and self.receiver.decision_feedback)
        return self.taps * (count_channels(self) * self.inputs_per_output + feedback)

    @model_validator(mode="after")
    def _check_parts(self) -> Self:
        recursive = self.update == "recursive"
        gaussian = self.features == "reduced_gaussian"
        if recursive and self.step_size is not None:
            raise ValueError("step_size does not apply to the recursive update; set forgetting_factor")
        if not recursive and self.forgetting_factor is not None:
            raise ValueError(f"forgetting_factor does not apply to the {self.update} update; set step_size")
        if self.update == "normalized" and (self.step_size or 0) >= 2:
            raise ValueError(f"a normalized step_size must be above 0 and below 2, not {self.step_size:g}")
        if self.width == "none" and self.kernel_width is not None:
            raise ValueError(
                "kernel_width needs a correntropy width rule, but width is 'none'"
                + ("; the Gaussian features are set by kernel_parameter" if gaussian else "")
            )
        if self.kernel_parameter is not None and not gaussian:
            raise ValueError(f"kernel_parameter needs reduced_gaussian features, not {self.features}")
        if self.kernel_parameter is not None and self.input_scale is not None:
            raise ValueError("kernel_parameter and input_scale both set the features' range; give one")
        if self.cross_degree:
            if self.features in ("linear", "widely_linear"):
                raise ValueError("cross_degree needs reduced_gaussian or polynomial features")
            lowest = 3 if gaussian and self.form == "envelope" else 2
            if self.cross_degree < lowest or self.order < 1:
                raise ValueError(
                    f"cross_degree must be 0, or from {lowest} to 5 with an order of 1 or more, "
                    f"not {self.cross_degree} with order {self.order}"
                )
        if self.receiver and self.delay:
            raise ValueError(f"delay must be 0 with a receiver, which finds it itself, not {self.delay}")
        if self.receiver and self.taps > 128:
            raise ValueError(f"taps must be from 1 to 128 symbols with a receiver, not {self.taps}")
        return self

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        if count_channels(self) > MAX_CHANNELS:
            raise ValueError(
                f"these settings give more than {MAX_CHANNELS} features for each tap; lower cross_degree or cross_lags"
            )
        limit = MAX_RECURSIVE_WEIGHTS if self.update == "recursive" else MAX_WEIGHTS
        if self.weight_count > limit:
            raise ValueError(
                f"{self.taps} taps of these features make {self.weight_count} weights, and the "
                f"{self.update} update takes 1 to {limit}; lower taps or order"
            )
        return self


def list_problems(errors: Sequence[Any]) -> list[tuple[list[str | int], str]]:
    """The path and the message of the first few of pydantic's errors, one for each field."""
    problems: dict[tuple[str | int, ...], str] = {}
    for error in errors[:20]:
        # Pydantic puts the names of a union's members into the path, and they mean nothing to a user.
        parts = [part for part in error["loc"] if isinstance(part, int) or not _UNION_MEMBER.fullmatch(part)]
        path = tuple(part if isinstance(part, int) else part[:40].encode(errors="replace").decode() for part in parts)
        message = "is not a known field" if error["type"] == "extra_forbidden" else error["msg"]
        problems.setdefault(path, message.removeprefix("Value error, ").encode(errors="replace").decode())
    return [(list(path), message) for path, message in problems.items()][:5]


def explain(error: ValueError) -> str:
    """One line for a person: each refused field, with its value and range."""
    if not isinstance(error, PydanticError):
        return str(error)
    problems = list_problems(error.errors(include_url=False))
    return "; ".join(f"{'.'.join(map(str, path))}: {message}" if path else message for path, message in problems)
