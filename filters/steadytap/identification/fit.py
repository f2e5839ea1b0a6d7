"""The result of an identification."""

from dataclasses import dataclass, field
from typing import Any

from numpy.typing import ArrayLike

from steadytap.arrays import Complexes, Samples
from steadytap.filter import Filter
from steadytap.identification.model import Model
from steadytap.identification.verdict.findings import Finding
from steadytap.protocol.json_arrays import json_ready


@dataclass(frozen=True, eq=False)
class Fit:
    """A model with the evidence for it. `robust_` errors have the outliers set aside; all are in dB.

    Held-out errors come from a fit to the other four fifths. The model itself is fitted to everything.
    """

    model: Model
    method: str
    #: The `h` of `d = convolve(x, h)`, from `delay` on. With nonlinear features, for small signals.
    #: Several inputs give a column each.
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
    #: Positive when the recorder of `d` has the faster clock.
    clock_offset_ppm: float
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
    #: Signs that the recordings are not what they should be. Like the next two, a `kind` and a `text` each.
    warnings: list[Finding]
    corrections: list[Finding]
    #: What keeps the fit from being better.
    limit: Finding
    #: For plots: some points of the `input`, the `measured` output and the `model`; `spectra`; `errors` along
    #: the recording; and the strongest input's `taps` and frequency `response`.
    views: dict[str, Any] = field(repr=False)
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

    @property
    def verdict(self) -> str:
        """The warnings, the corrections and the limit, in plain words and a line each."""
        corrected = [made["text"] for made in self.corrections] or ["Nothing needed correcting."]
        return "\n".join([*(warning["text"] for warning in self.warnings), *corrected, self.limit["text"]])

    def predict(self, x: ArrayLike, *, carrier: bool = True) -> Samples:
        """The model's output for `x`, lined up with `d`. Warns if `x` is larger than what was fitted."""
        return self.model.predict(x, carrier=carrier)

    def filter(self, **changes: Any) -> Filter:
        """A streaming filter that starts as this model."""
        return self.model.filter(**changes)

    def to_dict(self) -> dict[str, Any]:
        """JSON-ready, as the service answers."""
        summary = {
            "verdict": self.verdict,
            "features": self.features,
            "taps": self.taps,
            "frequency_response": self.views["response"],
        }
        fields: dict[str, Any] = json_ready(summary | vars(self) | {"model": self.model.to_dict()})
        return fields
