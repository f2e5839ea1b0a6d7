"""The report of a stream: the views of the live page."""

from collections.abc import Sequence

from steadytap.analysis.views import response_view, signal_views, spectrum_view
from steadytap.config.receiver import Pairs
from steadytap.output import Output
from steadytap.receiver.modem.constellations import to_complex
from steadytap.recordings import Recording
from steadytap_cli.reports.history import StreamHistory
from steadytap_cli.reports.sheet import Sheet


def write_stream_report(
    name: str,
    source: Recording,
    summary: Sequence[tuple[str, str]],
    history: StreamHistory,
    tail: Output,
    response: Pairs,
) -> None:
    views = signal_views(history.config, history.inputs, tail, to_complex(response), points=3000)
    sheet, is_receiver = Sheet(rows=2), history.config.receiver is not None
    rate = history.config.receiver.sample_rate if history.config.receiver else source.sample_rate
    gain = views["response"] if is_receiver else response_view(to_complex(response), rate)
    sheet.constellation("Before", views["before"], "unit power" if is_receiver else "units of x")
    sheet.constellation("After", views["after"], "unit power" if is_receiver else "units of d")
    sheet.errors(history.points, "symbols" if is_receiver else "samples")
    sheet.taps(views["taps"], views["tap_unit"], views["delay"])
    sheet.spectra("Frequency response", "Gain (dB)", {"filter": gain})
    sheet.spectra("Input spectrum", "Power (dB)", {"x": spectrum_view(history.inputs, rate)})
    sheet.save(name, f"Steadytap: {source.name}", summary)
