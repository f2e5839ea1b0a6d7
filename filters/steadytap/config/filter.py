"""A filter's settings."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, model_validator

from steadytap.config.choices import ALGORITHMS, Algorithm, Features, Form, Update, Width
from steadytap.config.ranges import (
    MAX_DELAY,
    CrossDegree,
    CrossLags,
    ForgettingFactor,
    KernelParameter,
    Level,
    Order,
    StepSize,
    within,
)
from steadytap.config.receiver import ReceiverConfig
from steadytap.config.terms import count_channels, is_linear

MAX_TAPS = 16384
MAX_INPUTS = 16
MAX_WEIGHTS = 8192
MAX_LINEAR_WEIGHTS = 65536
MAX_RECURSIVE_WEIGHTS = 512
MAX_CHANNELS = 256
_FEWEST_TAPS = 4
_PARTS = ("features", "width", "update")
RETUNABLE = ("step_size", "kernel_width", "forgetting_factor", "frozen")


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
    taps: Annotated[int, *within(1, MAX_TAPS)] = 16
    """Length of the delay line: in samples, or in symbols for a receiver."""
    inputs: Annotated[int, *within(1, MAX_INPUTS)] = 1
    """Columns of `x`: reference antennas or transmitters, each with `taps` of its own."""
    delay: Annotated[int | Literal["auto"], *within(-MAX_DELAY, MAX_DELAY, word="auto")] = 0
    """`d[n] = sum h[k] x[n - delay - k]`. A negative delay holds `d` back, as an equalizer needs. `auto` finds it."""
    max_delay: Annotated[int, *within(1, MAX_DELAY)] = 8192
    """How far either way an automatic delay may go."""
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
        named = zip(_PARTS, parts, strict=False)
        return given | {name: part for name, part in named if given.get(name) is None}

    def changed(self, **changes: Any) -> Self:
        """These settings with some replaced. A new `algorithm` brings its own three parts."""
        parts = dict.fromkeys(_PARTS) if "algorithm" in changes else {}
        return self.model_validate(dict(self) | parts | changes)

    @property
    def inputs_per_output(self) -> int:
        """How many inputs the delay line moves by for each output: two in a fractionally spaced equalizer."""
        return 2 if self.receiver and self.receiver.samples_per_symbol > 1 else self.inputs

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
        if self.receiver and self.inputs > 1:
            raise ValueError(f"inputs must be 1 with a receiver, not {self.inputs}")
        if self.delay != "auto" and self.max_delay != FilterConfig.model_fields["max_delay"].default:
            raise ValueError(f"max_delay needs delay='auto', but delay is {self.delay}")
        if self.receiver and self.taps > 128:
            raise ValueError(f"taps must be from 1 to 128 symbols with a receiver, not {self.taps}")
        return self

    @model_validator(mode="after")
    def _check_equalizer(self) -> Self:
        modulation = self.receiver.modulation if self.receiver else "linear"
        if modulation == "fsk":
            for name, field in FilterConfig.model_fields.items():
                if name != "receiver" and getattr(self, name) != field.default:
                    raise ValueError(f"{name} does not apply to fsk, which is received without an equalizer")
        if modulation != "linear" and self.taps < _FEWEST_TAPS:
            raise ValueError(f"taps must be at least {_FEWEST_TAPS} for {modulation}, not {self.taps}")
        if modulation != "linear" and self.update == "recursive":
            raise ValueError(f"update cannot be recursive for {modulation}, whose equalizer learns on one axis only")
        return self

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        if count_channels(self) > MAX_CHANNELS:
            raise ValueError(
                f"these settings give more than {MAX_CHANNELS} features for each tap; lower cross_degree or cross_lags"
            )
        limit = MAX_LINEAR_WEIGHTS if is_linear(self) else MAX_WEIGHTS
        limit = MAX_RECURSIVE_WEIGHTS if self.update == "recursive" else limit
        if self.weight_count > limit:
            raise ValueError(
                f"{self.taps} taps of these features make {self.weight_count} weights, and the "
                f"{self.update} update takes 1 to {limit}; lower taps, inputs or order"
            )
        return self
