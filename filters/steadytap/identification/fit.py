"""The result of an identification."""

from dataclasses import dataclass, field
from typing import Any

from numpy.typing import ArrayLike

from steadytap.analysis.views import response_view
from steadytap.arrays import Complexes, Samples
from steadytap.filter import Filter
from steadytap.identification.model import Model
from steadytap.protocol.json_arrays import json_ready


@dataclass(frozen=True, eq=False)
class Fit:
    """A model with the evidence for it. `robust_` errors have the outliers set aside; all are in dB.

    Held-out errors come from a fit to the other four fifths. The model itself is fitted to everything.
    """

    model: Model
    method: str
    #: The `h` of `d = convolve(x, h)`, from `delay` on. With nonlinear features, for small signals.
    impulse_response: Complexes
    #: Of the first tap, in samples.
    delay: int
    #: Of the strongest path, between samples.
    peak_delay: float
    #: The rms gain of the model, with the phase of the strongest path.
    gain: complex
    dc: complex
    #: Cycles a sample.
    carrier_offset: float
    carrier_offset_hz: float | None
    #: On held-out samples; on the training samples if the overlap is too short to spare any.
    nmse_db: float
    robust_nmse_db: float
    training_nmse_db: float
    training_robust_nmse_db: float
    #: Of a linear least-squares fit with the same taps, on the same held-out samples.
    baseline_nmse_db: float
    baseline_robust_nmse_db: float
    outlier_share: float
    kernel_width: float | None
    #: The lengths of `x` and `d`, and which samples of `d` were fitted.
    overlap: dict[str, int]
    #: What `features="auto"` tried, in order.
    candidates: list[dict[str, Any]] = field(default_factory=list)
    #: For the `online` method: `sample`, `error_db` and `kernel_width` along the pass.
    curves: dict[str, Any] | None = None

    @property
    def features(self) -> str:
        return self.model.config.features

    @property
    def taps(self) -> int:
        return self.model.config.taps

    def predict(self, x: ArrayLike, *, carrier: bool = True) -> Samples:
        """The model's output for `x`, lined up with `d`. Warns if `x` is larger than what was fitted."""
        return self.model.predict(x, carrier=carrier)

    def filter(self, **changes: Any) -> Filter:
        """A streaming filter that starts as this model."""
        return self.model.filter(**changes)

    def to_dict(self) -> dict[str, Any]:
        """JSON-ready, as the service answers."""
        response = response_view(self.impulse_response, None)
        summary = {"features": self.features, "taps": self.taps, "frequency_response": response}
        fields: dict[str, Any] = json_ready(summary | vars(self) | {"model": self.model.to_dict()})
        return fields
