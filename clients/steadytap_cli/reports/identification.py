"""The report of an identification."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from steadytap.arrays import Complexes
from steadytap.receiver.modem.constellations import to_complex
from steadytap_cli.reports.sheet import SECOND, SIGNAL, Sheet


def _error_points(fit: dict[str, Any]) -> Sequence[dict[str, Any]]:
    if not (curves := fit["curves"]):
        return list(fit["views"]["errors"])
    widths = 20 * np.log10(np.array(curves["kernel_width"], float))
    return [
        {"at": at, "error_db": error, "width_db": width, "rejected_db": []}
        for at, error, width in zip(curves["sample"], curves["error_db"], widths, strict=True)
    ]


def draw_transfer(sheet: Sheet, inputs: Complexes, outputs: dict[str, Complexes]) -> None:
    """AM/AM and AM/PM of two outputs. The phase is counted from each one's mean."""
    amplitude = sheet.add("AM/AM", "|x| (units of x)", "|d| (units of d)")
    phase, reach = sheet.add("AM/PM", "|x| (units of x)", "Phase shift (degrees)"), 1.0
    for (label, output), colour in zip(outputs.items(), (SIGNAL, SECOND), strict=True):
        shift = np.degrees(np.angle(output * (inputs * np.vdot(inputs, output)).conj()))
        reach = max(reach, 2 * float(np.quantile(np.abs(shift), 0.95)))
        for axes, values in ((amplitude, np.abs(output)), (phase, shift)):
            axes.plot(np.abs(inputs), values, ".", color=colour, markersize=2, alpha=0.5, label=label)
    amplitude.set_ylim(bottom=0)
    phase.set_ylim(-reach, reach)
    amplitude.legend(markerscale=5)


def write_identification_report(name: str, title: str, summary: Sequence[tuple[str, str]], fit: dict[str, Any]) -> None:
    sheet, views, spectra = Sheet(rows=3), fit["views"], fit["views"]["spectra"]
    inputs, measured, predicted = (to_complex(views[signal]) for signal in ("input", "measured", "model"))
    sheet.constellation("Input", inputs.astype(np.complex64), "units of x")
    sheet.constellation("Output", measured.astype(np.complex64), "units of d")
    sheet.errors(_error_points(fit), "samples")
    draw_transfer(sheet, inputs, {"measured": measured, "model": predicted})
    sheet.spectra("Output and residual spectra", "Power (dB)", {key: spectra[key] for key in ("output", "residual")})
    sheet.taps(np.array(views["taps"], np.float32), "samples", fit["delay"])
    sheet.spectra("Frequency response", "Gain (dB)", {"model": fit["frequency_response"]})
    sheet.spectra("Input spectrum", "Power (dB)", {"x": spectra["input"]})
    sheet.save(name, f"Steadytap: {title}", summary)
