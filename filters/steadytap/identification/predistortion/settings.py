"""What a user may say about a predistorter."""

from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, model_validator

from steadytap.config.problems import explain
from steadytap.config.ranges import Level, Rate, within
from steadytap.identification.settings import IdentifySettings

DEFAULT_POWER_LOSS_DB = 1.5


class PredistortSettings(BaseModel):
    """None is required."""

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)

    max_power_loss_db: Annotated[float, *within(0.0, 20.0)] | None = None
    """The most mean output power to give up: 1.5 dB, or as much as is needed if only `peak_drive` is given."""
    peak_drive: Level | None = None
    """The largest magnitude to send to the amplifier, in the units of its input. At most the measured peak."""
    bandwidth: Annotated[float, *within(0.0, 1e13, open_low=True)] | None = None
    """Of a channel, for ACPR: in Hz with a sample rate, otherwise in cycles a sample. Left out, that of the signal."""
    sample_rate: Rate | None = None
    """Samples a second of the amplifier's input."""
    d_sample_rate: Rate | None = None
    """Samples a second of its output, if that is not `sample_rate`. It is then resampled."""

    @property
    def channel_width(self) -> float | None:
        """In cycles a sample."""
        return self.bandwidth and self.bandwidth / (self.sample_rate or 1)

    def identification(self) -> IdentifySettings:
        return IdentifySettings(features="auto", sample_rate=self.sample_rate, d_sample_rate=self.d_sample_rate)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.channel_width or 0) > 0.5:
            half = f"{self.sample_rate / 2:g} Hz" if self.sample_rate else "0.5 cycles a sample, without a sample_rate"
            raise ValueError(f"bandwidth must be at most half the sample rate ({half}), not {self.bandwidth:g}")
        try:
            self.identification()
        except ValueError as error:
            raise ValueError(explain(error)) from None
        return self
