"""The report of a stream: the views of the live page."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from steadytap.analysis.views import response_view, signal_views, spectrum_view
from steadytap.output import Output
from steadytap.recordings import Recording
from steadytap_cli.reports.history import StreamHistory
from steadytap_cli.reports.sheet import Sheet


def write_stream_report(
    name: str,
    source: Recording,
    summary: Sequence[tuple[str, str]],
    alarm: str | None,
    history: StreamHistory,
    tail: Output,
    session: dict[str, Any],
) -> None:
    response = np.array(session["impulse_response"], np.float64).view(np.complex128)[..., 0]
    views = signal_views(history.config, history.inputs, tail, response, session["metrics"], points=3000)
    first, together = (" (first input)", " (all inputs together)") if history.config.inputs > 1 else ("", "")
    sheet, is_receiver = Sheet(rows=2), history.config.receiver is not None
    rate = history.config.receiver.sample_rate if history.config.receiver else source.sample_rate
    gain = views["response"] if is_receiver else response_view(response, rate)
    sheet.constellation(f"Before{first}", views["before"], "unit power" if is_receiver else "units of x")
    sheet.constellation("After", views["after"], "unit power" if is_receiver else "units of d")
    sheet.errors(history.points, "symbols" if is_receiver else "samples")
    sheet.taps(views["taps"], views["tap_unit"], views["delay"], f"Taps{together}")
    sheet.spectra(f"Frequency response{together}", "Gain (dB)", {"filter": gain})
    sheet.spectra(f"Input spectrum{together}", "Power (dB)", {"x": spectrum_view(history.inputs, rate)})
    sheet.save(name, f"Steadytap: {source.name}", summary, alarm)
