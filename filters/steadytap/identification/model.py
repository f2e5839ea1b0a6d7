"""A fitted model: it predicts, travels as JSON, and starts a streaming filter."""

import warnings
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import BaseModel, ConfigDict, Field

from steadytap.adaptive.core import AdaptiveCore
from steadytap.arrays import Complexes, Samples, as_samples
from steadytap.config import FilterConfig
from steadytap.config.choices import ALGORITHMS
from steadytap.config.ranges import Level
from steadytap.config.receiver import Coordinate
from steadytap.config.terms import count_channels
from steadytap.filter import Filter
from steadytap.identification.design import Design
from steadytap.identification.records import rotation, without_invalid
from steadytap.identification.settings import MAX_SAMPLES
from steadytap.protocol.json_arrays import json_ready

# The share of samples above the fitted peak from which a prediction is an extrapolation.
_BEYOND_PEAK = 0.01


class ExtrapolationWarning(UserWarning):
    """A model was asked about inputs larger than those it was fitted on."""


class SavedModel(BaseModel):
    """A model as JSON: the `model` field of an identification's result."""

    model_config = ConfigDict(extra="forbid")

    format: Literal["steadytap-model"]
    version: Literal[1]
    config: FilterConfig
    delay: Annotated[int, Field(ge=-MAX_SAMPLES, le=MAX_SAMPLES)]
    weights: list[list[tuple[Coordinate, Coordinate]]]
    dc: tuple[Coordinate, Coordinate]
    carrier_offset: Annotated[float, Field(ge=-1, le=1)]
    input_peak: Level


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

    @property
    def impulse_response(self) -> Complexes:
        core = AdaptiveCore(self.config)
        core.seed(self.weights)
        return core.impulse_response

    def predict(self, x: ArrayLike, *, carrier: bool = True) -> Samples:
        """One output for each input, lined up with `d`. `carrier=False` leaves the carrier offset out."""
        inputs, _ = without_invalid(as_samples(x, "x"))
        beyond = np.count_nonzero(np.abs(inputs) > 1.1 * self.input_peak) / max(len(inputs), 1)
        if beyond > _BEYOND_PEAK:
            message = (
                f"the model is extrapolating: {beyond:.0%} of this input is above {self.input_peak:.3g}, "
                "the peak of what it was fitted on"
            )
            warnings.warn(message, ExtrapolationWarning, stacklevel=2)
        outputs = Design(self.config, inputs, self.delay, [range(len(inputs))]).predict(self.weights[::-1].ravel())
        if carrier and self.carrier_offset:
            outputs *= rotation(self.carrier_offset, 0, len(outputs))
        outputs += np.complex64(self.dc)
        return outputs

    def filter(self, **changes: Any) -> Filter:
        """A streaming filter that starts as this model and adapts from there. It has no carrier offset."""
        kept = {"delay": self.delay, "dc": self.dc != 0, "features": self.config.features}
        seeded = Filter(self.config, **(kept | changes))
        if "algorithm" in changes and ALGORITHMS[changes["algorithm"]][0] not in ("linear", self.config.features):
            raise ValueError(
                f"algorithm {changes['algorithm']} has other features than this model's, {self.config.features}"
            )
        constant = np.full((self.config.taps, int(seeded.config.dc)), self.dc / np.sqrt(self.config.taps))
        seeded.seed(np.hstack([self.weights, constant]))
        return seeded

    def to_dict(self) -> dict[str, Any]:
        fields = vars(self) | {"config": self.config.model_dump(mode="json")}
        saved: dict[str, Any] = json_ready({"format": "steadytap-model", "version": 1} | fields)
        return saved

    @classmethod
    def from_dict(cls, data: dict[str, Any] | SavedModel) -> Self:
        saved = SavedModel.model_validate(data)
        config, channels = saved.config, count_channels(saved.config)
        if [len(tap) for tap in saved.weights] != [channels] * config.taps:
            raise ValueError(f"the model's weights must be {config.taps} taps of {channels} channels")
        if config.receiver or config.dc or not (config.input_scale or config.kernel_parameter):
            raise ValueError("the model's config must have an input_scale, and neither receiver nor dc")
        weights = np.array(saved.weights).view(np.complex128)[..., 0]
        return cls(config, saved.delay, weights, complex(*saved.dc), saved.carrier_offset, saved.input_peak)
