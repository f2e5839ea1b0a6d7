"""A fitted model: it predicts, travels as JSON, and starts a streaming filter."""

import warnings
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import BaseModel, ConfigDict, Field, model_validator

from steadytap.adaptive.core import AdaptiveCore
from steadytap.adaptive.seeding import SHIFT_REACH, Seed
from steadytap.arrays import Complexes, Samples, limited
from steadytap.config import FilterConfig
from steadytap.config.choices import ALGORITHMS
from steadytap.config.ranges import MAX_DELAY, Level
from steadytap.config.receiver import Coordinate
from steadytap.config.terms import count_channels
from steadytap.filter import Filter
from steadytap.identification.bench.resampling import resample
from steadytap.identification.records import as_columns, magnitudes, rotation, without_invalid
from steadytap.identification.regression.design import Design
from steadytap.identification.settings import MAX_SAMPLES
from steadytap.protocol.json_arrays import json_ready

# The share of samples above the fitted peak from which a prediction is an extrapolation.
_BEYOND_PEAK = 0.01
_SPARE_TAPS = SHIFT_REACH + 4


class ExtrapolationWarning(UserWarning):
    """A model was asked about inputs larger than those it was fitted on."""


class SavedModel(BaseModel):
    """A model as JSON: the `model` field of an identification's result."""

    model_config = ConfigDict(extra="forbid")

    format: Literal["steadytap-model"]
    version: Literal[2]
    config: FilterConfig
    delay: Annotated[int, Field(ge=-MAX_SAMPLES, le=MAX_SAMPLES)]
    weights: list[list[tuple[Coordinate, Coordinate]]]
    dc: tuple[Coordinate, Coordinate]
    carrier_offset: Annotated[float, Field(ge=-1, le=1)]
    input_peak: Level
    clock_offset_ppm: Annotated[float, Field(ge=-1e3, le=1e3)]
    mirrored: bool
    input_limit: Level | None
    output_limit: Level | None

    @model_validator(mode="before")
    @classmethod
    def _from_version_1(cls, given: Any) -> Any:
        if isinstance(given, dict) and given.get("version") == 1:
            limits = dict.fromkeys(("input_limit", "output_limit"))
            return given | {"version": 2, "clock_offset_ppm": 0.0, "mirrored": False} | limits
        return given


@dataclass(frozen=True, eq=False)
class Model:
    """`d[n] = exp(2 pi j carrier_offset n) * sum_k weights[k] . features(x[n - delay - k]) + dc`"""

    config: FilterConfig
    delay: int
    #: `[tap, channel]`, as in `Filter.weights`.
    weights: Complexes
    dc: complex
    #: Cycles a sample.
    carrier_offset: float
    #: The magnitude that the input reached, rare peaks aside.
    input_peak: float
    #: By how much the clock of `d` is faster. `x` is first resampled to it, from sample 0 on.
    clock_offset_ppm: float = 0.0
    #: I and Q are swapped: the equation gives the conjugate of `d`.
    mirrored: bool = False
    #: Of a saturated system or a predistorter. Larger inputs count as this large, and keep their phase.
    input_limit: float | None = None
    #: Of a predistorter: the largest magnitude of its output.
    output_limit: float | None = None

    @property
    def impulse_response(self) -> Complexes:
        core = AdaptiveCore(self.config)
        core.seed(self.weights)
        return core.impulse_response

    def predict(self, x: ArrayLike, *, carrier: bool = True) -> Samples:
        """One output for each input, lined up with `d`. `carrier=False` leaves the carrier and clock offsets out."""
        inputs, _ = without_invalid(as_columns(x, self.config.inputs))
        beyond = np.count_nonzero(magnitudes(inputs) > 1.1 * self.input_peak) / max(len(inputs), 1)
        if beyond > _BEYOND_PEAK:
            message = (
                f"the model is extrapolating: {beyond:.0%} of this input is above {self.input_peak:.3g}, "
                "the peak of what it was fitted on"
            )
            warnings.warn(message, ExtrapolationWarning, stacklevel=2)
        if self.input_limit:
            inputs = limited(inputs, self.input_limit)
        count = len(inputs)
        if carrier and self.clock_offset_ppm:
            clock = 1 + 1e-6 * self.clock_offset_ppm
            inputs = resample(inputs, 0.0, 1 / clock, int(count * max(clock, 1)))
        outputs = Design(self.config, inputs, self.delay, [range(count)]).predict(self.weights[::-1].ravel())
        if carrier and self.carrier_offset:
            outputs *= rotation(self.carrier_offset, 0, len(outputs))
        outputs += np.complex64(self.dc)
        if self.output_limit:
            outputs = limited(outputs, self.output_limit)
        return outputs.conj() if self.mirrored else outputs

    def filter(self, **changes: Any) -> Filter:
        """A streaming filter that starts as this model and adapts from there. A predistorter's is frozen.

        With a clock offset the response slides, so the filter has spare taps and an automatic delay.
        """
        config = self.config
        if "algorithm" in changes and ALGORITHMS[changes["algorithm"]][0] not in ("linear", config.features):
            raise ValueError(
                f"algorithm {changes['algorithm']} has other features than this model's, {config.features}"
            )
        kept: dict[str, Any] = {"delay": self.delay, "dc": self.dc != 0, "features": config.features}
        slides = bool(self.clock_offset_ppm) and "delay" not in changes
        spare = _SPARE_TAPS * slides
        if slides:
            reach = min(2 * abs(self.delay) + config.max_delay, MAX_DELAY)
            if abs(self.delay - spare) > reach:
                raise ValueError(f"a filter's delay is at most {MAX_DELAY} samples, and this model's is {self.delay}")
            kept |= {"delay": "auto", "max_delay": reach, "taps": config.taps + 2 * spare}
        live = Filter(config, **(kept | changes))
        each = self.weights.reshape(config.taps, config.inputs, -1)
        weights = np.pad(each, ((spare, spare), (0, 0), (0, int(live.config.dc))))
        seed = Seed(
            self.carrier_offset,
            self.clock_offset_ppm,
            self.dc if live.config.dc else 0j,
            self.delay - spare if slides else None,
            self.mirrored,
            (self.input_limit or 0.0, self.output_limit or 0.0),
        )
        live.seed(weights.reshape(len(weights), -1), seed)
        return live

    def to_dict(self) -> dict[str, Any]:
        fields = vars(self) | {"config": self.config.model_dump(mode="json")}
        saved: dict[str, Any] = json_ready({"format": "steadytap-model", "version": 2} | fields)
        return saved

    @classmethod
    def from_dict(cls, data: dict[str, Any] | SavedModel) -> Self:
        saved = SavedModel.model_validate(data)
        config, channels = saved.config, count_channels(saved.config) * saved.config.inputs
        if [len(tap) for tap in saved.weights] != [channels] * config.taps:
            raise ValueError(f"the model's weights must be {config.taps} taps of {channels} channels")
        if config.receiver or config.dc or not (config.input_scale or config.kernel_parameter):
            raise ValueError("the model's config must have an input_scale, and neither receiver nor dc")
        weights = np.array(saved.weights).view(np.complex128)[..., 0]
        fields = saved.model_dump(exclude={"format", "version", "config", "weights", "dc"})
        return cls(config, weights=weights, dc=complex(*saved.dc), **fields)
