"""`predistorter`: what to send, so that an amplifier's output is a larger copy of the signal."""

from dataclasses import dataclass, field
from math import inf, log10
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from steadytap.analysis.linearity import Channel, acpr_db, channel_of, evm_db
from steadytap.analysis.views import spectrum_view
from steadytap.arrays import Samples, as_samples
from steadytap.compiler.blas import single_threaded
from steadytap.filter import Filter
from steadytap.identification.fit import Fit
from steadytap.identification.model import Model
from steadytap.identification.predistortion.amplifier import Amplifier
from steadytap.identification.predistortion.inversion import Inversion, mean_power
from steadytap.identification.predistortion.settings import DEFAULT_POWER_LOSS_DB, PredistortSettings
from steadytap.identification.procedure import Progress, identified, stages
from steadytap.identification.records import ENOUGH, Records
from steadytap.identification.settings import IdentificationError
from steadytap.protocol.json_arrays import json_ready

_FEWEST_SAMPLES, _POINTS, _EDGE = 2048, 1500, 64
# The loss aims this far below its limit, since another signal of the same kind loses a little more or less.
_SPARE_DB = 0.04
# Of the fit of the amplifier. Beyond this, its errors are as large as the distortion that is to be removed.
_POOREST_NMSE_DB = -15.0


@dataclass(frozen=True, eq=False)
class Predistorter:
    """The figures are predicted by a model of the amplifier. Only a new measurement confirms them."""

    model: Model
    #: The fit of the amplifier, with its own verdict.
    amplifier: Fit
    #: Without and with predistortion: `acpr_db`, `evm_db`, `evm_percent`, `power_loss_db` and `peak_drive`.
    before: dict[str, float | None]
    after: dict[str, float | None]
    #: The width of a channel, in cycles a sample.
    channel_width: float
    #: In plain words, a line for each thing to know.
    verdict: str
    #: For plots: some points of the `input`, and of the output `before` and `after`; and their `spectra`.
    views: dict[str, Any] = field(repr=False)

    def predict(self, x: ArrayLike) -> Samples:
        """What to send for the signal `x`, which should have the level of the one that it was made for."""
        return self.model.predict(x)

    def filter(self) -> Filter:
        """A frozen streaming filter. Its predictions are those of `predict`, `-model.delay` samples later."""
        return self.model.filter()

    def to_dict(self) -> dict[str, Any]:
        """JSON-ready, as the service answers."""
        parts = {"model": self.model.to_dict(), "amplifier": self.amplifier.to_dict()}
        fields: dict[str, Any] = json_ready(vars(self) | parts)
        return fields


@single_threaded()
def predistorter(
    x: ArrayLike, d: ArrayLike, *, signal: ArrayLike | None = None, progress: Progress | None = None, **settings: Any
) -> Predistorter:
    """From an amplifier's input `x` and its output `d`. Takes the fields of `PredistortSettings`.

    `signal` is what you want to transmit, if that is not `x`: give it when `x` was already predistorted.
    """
    chosen, stage = PredistortSettings.model_validate(settings), stages(progress)
    wanted = None if signal is None else _stretch_of(as_samples(signal, "signal"))
    fit, prepared = identified(x, d, chosen.identification(), stage)
    _check(fit)
    amplifier, notes = Amplifier.of(fit, prepared, stage("modelling")), list[str]()
    peak_drive = chosen.peak_drive or amplifier.peak
    if peak_drive > amplifier.peak * 1.001:
        raise IdentificationError(
            f"peak_drive is {peak_drive:g}, but the amplifier was measured only up to {amplifier.peak:.4g}; "
            "lower it, or measure with more drive"
        )
    allowed = chosen.max_power_loss_db
    allowed = allowed if allowed is not None else inf if chosen.peak_drive else DEFAULT_POWER_LOSS_DB
    if wanted is None and _was_predistorted(amplifier):
        wanted = _original_signal(amplifier, assumed := DEFAULT_POWER_LOSS_DB if allowed == inf else allowed)
        notes.append(
            f"x was already predistorted. The signal's level is a guess: that {assumed:g} dB had been given up. "
            "Give the original as signal, and none is needed."
        )
    wanted = amplifier.measured if wanted is None else wanted
    channel = channel_of(wanted)._replace(**({"width": chosen.channel_width} if chosen.channel_width else {}))
    plain = amplifier(wanted)
    inversion = Inversion(amplifier, wanted, peak_drive, stage("inverting"))
    model, output, reaches_peaks = _within_loss(inversion, wanted, plain, allowed)
    before = _figures(plain, plain, wanted, wanted, channel)
    after = _figures(output, plain, wanted, model.predict(wanted), channel)
    if not reaches_peaks:
        notes.append(
            "The highest peaks are still cut, because more drive is not allowed. Give up more power to keep them."
        )
    if channel.width > 1 / 3:
        notes.append(
            "The sampled band does not hold both neighbouring channels. Record at three to five times the bandwidth."
        )
    verdict = "\n".join(
        [_outcome(before, after), *notes, f"The amplifier's model has {fit.robust_nmse_db:.1f} dB NMSE.", fit.verdict]
    )
    views = _views(wanted, {"before": plain, "after": output}, abs(fit.gain), chosen.sample_rate)
    return Predistorter(model, fit, before, after, channel.width, verdict, views)


def _stretch_of(signal: Samples) -> Samples:
    if len(signal) < _FEWEST_SAMPLES:
        raise IdentificationError(f"signal has {len(signal)} samples, and a predistorter needs {_FEWEST_SAMPLES}")
    try:
        records = Records.of(signal, signal)
    except IdentificationError as error:
        raise type(error)("signal" + str(error).removeprefix("x")) from None
    rows = records.liveliest(range(len(signal)), 0, 2 * ENOUGH)
    return records.d[rows.start : rows.stop]


def _check(fit: Fit) -> None:
    """A wrong predistorter can put an amplifier outside its mask, so doubts that a fit only reports end it."""
    if (count := fit.overlap["samples"]) < _FEWEST_SAMPLES:
        raise IdentificationError(f"the recordings share {count} samples, and a predistorter needs {_FEWEST_SAMPLES}")
    # Some amplifiers do expand, so the order of the recordings is only a suspicion.
    if doubts := [warning["text"] for warning in fit.warnings if warning["kind"] != "swapped_recordings"]:
        raise IdentificationError(f"no predistorter can be made. {doubts[0]}")
    if fit.robust_nmse_db > _POOREST_NMSE_DB:
        raise IdentificationError(
            f"no predistorter can be made: the amplifier's model has only {fit.robust_nmse_db:.1f} dB NMSE. "
            + fit.limit["text"]
        )


def _was_predistorted(amplifier: Amplifier) -> bool:
    """Then the amplifier's distortion takes leakage away, where it would otherwise add some."""
    drive = amplifier.measured
    output = amplifier(drive)
    channel = channel_of(output)
    sent, loud, faint = (acpr_db(samples, channel) for samples in (drive, output, amplifier(drive * np.float32(0.01))))
    return sent is not None and loud is not None and faint is not None and loud < min(sent, faint) - 3


def _original_signal(amplifier: Amplifier, loss_db: float) -> Samples:
    """The output within its channel, at the level that would have given that much more power unpredistorted."""
    output = amplifier(amplifier.measured)
    signal, power = channel_of(output).only(output), mean_power(output) * 10 ** (max(loss_db - _SPARE_DB, 0) / 10)
    for _ in range(6):
        signal = signal * np.float32(np.sqrt(power / mean_power(amplifier(signal))))
    return signal


def _loss_db(output: Samples, plain: Samples) -> float:
    return 10 * log10(mean_power(plain) / (mean_power(output) + 1e-300))


def _within_loss(inversion: Inversion, signal: Samples, plain: Samples, allowed: float) -> tuple[Model, Samples, bool]:
    """Give up as much power as the signal's peaks need, if that is allowed. Also says whether it was."""
    full, aim = float(np.sqrt(mean_power(plain) / mean_power(signal))), allowed - _SPARE_DB
    gain, model = max(min(inversion.linear_gain, full), full * 10 ** (-aim / 20)), None
    for _ in range(8):
        model, output = inversion.predistorter(gain, model)
        if (loss := _loss_db(output, plain)) <= allowed - _SPARE_DB / 2:
            return model, output, gain <= 1.02 * inversion.linear_gain
        # Peaks that are cut take power with them.
        gain *= 10 ** (1.2 * (loss - aim) / 20)
    raise IdentificationError(
        f"with this peak drive the amplifier gives up {loss:.2f} dB of mean power, and {allowed:g} dB is allowed; "
        "raise peak_drive or max_power_loss_db"
    )


def _figures(
    output: Samples, plain: Samples, signal: Samples, drive: Samples, channel: Channel
) -> dict[str, float | None]:
    evm = evm_db(output[_EDGE:-_EDGE], signal[_EDGE:-_EDGE], channel)
    return {
        "acpr_db": acpr_db(output[_EDGE:-_EDGE], channel),
        "evm_db": evm,
        "evm_percent": 100 * 10 ** (evm / 20),
        "power_loss_db": _loss_db(output, plain),
        "peak_drive": float(np.abs(drive).max()),
    }


def _outcome(before: dict[str, float | None], after: dict[str, float | None]) -> str:
    acpr = (
        f"ACPR from {before['acpr_db']:.1f} to {after['acpr_db']:.1f} dB and " if after["acpr_db"] is not None else ""
    )
    return (
        f"The predistorter should take {acpr}EVM from {before['evm_percent']:.2g}% to {after['evm_percent']:.2g}%, for "
        f"{after['power_loss_db']:.2f} dB of mean power. The bench will show less: measure again with it in place."
    )


def _views(signal: Samples, outputs: dict[str, Samples], gain: float, rate: float | None) -> dict[str, Any]:
    """In the units of `d`. The highest peaks are among the points, since they are what a predistorter is about."""
    inner = np.arange(_EDGE, len(signal) - _EDGE)
    few = np.union1d(inner[:: -(-len(inner) // _POINTS)], inner[np.argsort(np.abs(signal[inner]))[-_POINTS // 10 :]])
    scaled = {name: output * np.float32(gain) for name, output in outputs.items()}
    spectra = {name: spectrum_view(output[_EDGE:-_EDGE], rate) for name, output in scaled.items()}
    return {"input": signal[few], **{name: output[few] for name, output in scaled.items()}, "spectra": spectra}
