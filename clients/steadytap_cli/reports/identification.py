"""The report of an identification."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from steadytap import ExtrapolationWarning, Model
from steadytap.analysis.views import error_view, response_view, spectrum_view
from steadytap.arrays import Samples
from steadytap.identification.records import rotation, without_invalid
from steadytap.output import RECORD, Output
from steadytap.receiver.modem.constellations import to_complex
from steadytap.receiver.modem.pulses import windowed_sinc
from steadytap_cli.reports.sheet import SECOND, SIGNAL, Sheet

_MOST_SAMPLES, _POINTS = 1 << 18, 4000


def _aligned(fit: dict[str, Any], x: Samples, d: Samples) -> tuple[Samples, Samples, Samples]:
    """The input at the strongest path, the output and the model's, without the carrier offset and DC."""
    model, first = Model.from_dict(fit["model"]), fit["overlap"]["first"]
    rows = slice(first, first + min(fit["overlap"]["samples"], _MOST_SAMPLES))
    inputs = np.zeros(rows.stop + max(-model.delay, 0), np.complex64)
    inputs[: len(x)] = without_invalid(x[: len(inputs)])[0]
    with warnings.catch_warnings(action="ignore", category=ExtrapolationWarning):
        predicted = model.predict(inputs, carrier=False)[rows] - np.complex64(model.dc)
    measured = (without_invalid(d[rows])[0] - np.complex64(model.dc)) * rotation(
        -model.carrier_offset, first, len(predicted)
    )
    whole, near = round(fit["peak_delay"]), np.arange(-16, 17)
    shifted = inputs.take(np.arange(rows.start - 16, rows.stop + 16) - whole, mode="clip")
    delayed = np.convolve(shifted, windowed_sinc(near - (fit["peak_delay"] - whole), 17, 6.0), "valid")
    return delayed.astype(np.complex64), measured, predicted


def _error_points(fit: dict[str, Any], errors: Samples) -> list[dict[str, Any]]:
    if curves := fit["curves"]:
        widths = 20 * np.log10(np.array(curves["kernel_width"], float))
        return [
            {"at": at, "error_db": error, "width_db": width, "rejected_db": []}
            for at, error, width in zip(curves["sample"], curves["error_db"], widths, strict=True)
        ]
    records, stride = np.zeros(len(errors), RECORD), max(len(errors) // 400, 1)
    records["error"], records["kernel_width"] = errors, fit["kernel_width"] or np.inf
    first = fit["overlap"]["first"]
    return [
        error_view(Output(records[at : at + stride]), True) | {"at": first + at} for at in range(0, len(errors), stride)
    ]


def write_identification_report(
    name: str,
    title: str,
    summary: Sequence[tuple[str, str]],
    fit: dict[str, Any],
    x: Samples,
    d: Samples,
    rate: float | None,
) -> None:
    inputs, measured, predicted = _aligned(fit, x, d)
    few, sheet, response = (
        slice(None, None, max(len(inputs) // _POINTS, 1)),
        Sheet(rows=3),
        to_complex(fit["impulse_response"]),
    )
    sheet.constellation("Input", inputs[few], "units of x")
    sheet.constellation("Output", measured[few], "units of d")
    sheet.errors(_error_points(fit, measured - predicted), "samples")
    amplitude, phase = (
        sheet.add("AM/AM", "|x| (units of x)", "|d| (units of d)"),
        sheet.add("AM/PM", "|x| (units of x)", "Phase shift (degrees)"),
    )
    for label, outputs, colour in (("measured", measured, SIGNAL), ("model", predicted, SECOND)):
        shift = np.degrees(np.angle(outputs[few] * (inputs[few] * complex(*fit["gain"])).conj()))
        for axes, values in ((amplitude, np.abs(outputs[few])), (phase, shift)):
            axes.plot(np.abs(inputs[few]), values, ".", color=colour, markersize=2, alpha=0.4, label=label)
    reach = 2 * float(np.quantile(np.abs(shift), 0.95)) + 1
    amplitude.set_ylim(0, 1.3 * float(np.abs(predicted).max()) or 1)
    phase.set_ylim(-reach, reach)
    amplitude.legend(markerscale=5)
    signals = {"output": measured, "residual": measured - predicted}
    sheet.spectra(
        "Output and residual spectra",
        "Power (dB)",
        {label: spectrum_view(signal, rate) for label, signal in signals.items()},
    )
    sheet.taps(np.abs(response).astype(np.float32), "samples", fit["delay"])
    sheet.spectra("Frequency response", "Gain (dB)", {"model": response_view(response, rate)})
    sheet.spectra("Input spectrum", "Power (dB)", {"x": spectrum_view(inputs, rate)})
    sheet.save(name, f"Steadytap: {title}", summary)
