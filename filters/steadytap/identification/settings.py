"""What a user may say about an identification."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, model_validator

from steadytap.config import FilterConfig
from steadytap.config.choices import ALGORITHMS, Algorithm, Features, Form
from steadytap.config.filter import MAX_INPUTS
from steadytap.config.problems import explain
from steadytap.config.ranges import CrossDegree, CrossLags, KernelParameter, Level, Order, Rate, StepSize, within
from steadytap.limits import LimitError

MAX_MODEL_WEIGHTS = 2048
MAX_SAMPLES = 50_000_000
# Samples times weights. At this size a fit takes a few minutes.
MAX_WORK = 20_000_000_000
_MOST_RATIO = 64
SHAPE_FIELDS = ("taps", "order", "form", "kernel_parameter", "cross_degree", "cross_lags", "conjugate")


class IdentificationError(ValueError):
    """Recordings from which no model can be had."""


class TooLargeError(IdentificationError, LimitError):
    """Recordings or a model beyond the limits above."""


class IdentifySettings(BaseModel):
    """What is left out is found from the data, or takes a filter's default."""

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)

    features: Features | Literal["auto"] | None = None
    """The feature map. `auto` chooses it, and each size that is not given, on held-out samples."""
    taps: Annotated[int, *within(1, MAX_MODEL_WEIGHTS)] | None = None
    """Length of the delay line: 16 unless given, or chosen by `auto`."""
    inputs: Annotated[int, *within(1, MAX_INPUTS)] = 1
    """Columns of `x`: reference antennas or transmitters, each with `taps` of its own."""
    delay: Annotated[int, *within(-MAX_SAMPLES, MAX_SAMPLES)] | None = None
    """Of the first tap: `d[n] = sum h[k] x[n - delay - k]`. Found unless given."""
    method: Literal["correntropy", "least_squares", "online"] = "correntropy"
    """The batch correntropy fit, plain least squares, or one pass of a streaming filter."""
    algorithm: Algorithm = "mccc-cvkw"
    """Gives the features unless `features` does, and the filter of the `online` method."""
    order: Order | None = None
    """The highest power of the reduced Gaussian or polynomial features."""
    form: Form | None = None
    """The complex form of the reduced Gaussian features."""
    kernel_parameter: KernelParameter | None = None
    """The reduced Gaussian kernel's `a`, in the units of `x`."""
    cross_degree: CrossDegree | None = None
    """Add products of different taps up to this total degree."""
    cross_lags: CrossLags | None = None
    """How many samples apart the factors of a cross term may be."""
    conjugate: bool | None = None
    """Add the conjugate of the input, for IQ imbalance."""
    dc: bool | None = None
    """Fit a constant in `d`. Left out, it is fitted where the data shows one."""
    carrier_offset: Annotated[float, *within(-0.5, 0.5)] | None = None
    """Of `d` against `x`, in cycles a sample. Left out, it is removed where the data shows one."""
    clock_offset_ppm: Annotated[float, *within(-1000.0, 1000.0)] | None = None
    """By how much the sample clock of `d` is faster. Left out, it is corrected where the data shows an offset."""
    repair: bool = True
    """Look for lost samples, swapped I and Q, a wandering phase, and idle or disturbed stretches."""
    kernel_width: Level | None = None
    """The correntropy width, in the units of `d`. It sets itself unless given."""
    step_size: StepSize | None = None
    """The step of the `online` method."""
    sample_rate: Rate | None = None
    """Samples a second, to report the carrier offset in Hz as well. If the recordings differ, that of `x`."""
    d_sample_rate: Rate | None = None
    """Samples a second of `d`, if that is not `sample_rate`. It is then resampled."""

    @property
    def rate_ratio(self) -> float:
        """Samples of `d` for each of `x`."""
        return self.d_sample_rate / self.sample_rate if self.d_sample_rate and self.sample_rate else 1.0

    def shape(self, **changes: Any) -> FilterConfig:
        """The features and sizes that were given, or their defaults."""
        given = {name: getattr(self, name) for name in SHAPE_FIELDS if getattr(self, name) is not None}
        features = "polynomial" if self.features == "auto" else self.features or ALGORITHMS[self.algorithm][0]
        return FilterConfig.model_validate({"features": features, "inputs": self.inputs} | given | changes)

    def online_filter(self, shape: FilterConfig) -> FilterConfig:
        _, width, update = ALGORITHMS[self.algorithm]
        rule = {
            "width": width,
            "update": update,
            "step_size": self.step_size,
            "kernel_width": self.kernel_width,
        }
        return FilterConfig.model_validate(dict(shape) | rule | {"algorithm": self.algorithm})

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.step_size is not None and self.method != "online":
            raise ValueError(f"step_size belongs to the online method, not to {self.method}")
        if self.kernel_width is not None and self.method == "least_squares":
            raise ValueError("kernel_width does not apply to least_squares")
        if self.d_sample_rate and not self.sample_rate:
            raise ValueError("d_sample_rate needs sample_rate, which is that of x")
        if self.sample_rate and not 1 / _MOST_RATIO <= self.rate_ratio <= _MOST_RATIO:
            raise ValueError(
                f"the rates {self.sample_rate:g} and {self.d_sample_rate:g} differ more than {_MOST_RATIO} times"
            )
        try:
            shape = (
                self.shape(features="linear", cross_degree=0, kernel_parameter=None)
                if self.features == "auto"
                else self.shape()
            )
            if self.method == "online":
                self.online_filter(shape)
        except ValueError as error:
            raise ValueError(explain(error)) from None
        if shape.weight_count > MAX_MODEL_WEIGHTS:
            raise ValueError(
                f"{shape.taps} taps of these features make {shape.weight_count} weights, and a batch fit takes 1 "
                f"to {MAX_MODEL_WEIGHTS}; lower taps or order"
            )
        return self
