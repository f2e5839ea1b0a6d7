"""The report of a predistorter."""

from collections.abc import Sequence
from typing import Any

from steadytap.receiver.modem.constellations import to_complex
from steadytap_cli.reports.identification import draw_transfer
from steadytap_cli.reports.sheet import Sheet


def write_predistortion_report(
    name: str, title: str, summary: Sequence[tuple[str, str]], result: dict[str, Any]
) -> None:
    sheet, views = Sheet(rows=1), result["views"]
    sheet.spectra("Predicted output spectra", "Power (dB)", views["spectra"])
    draw_transfer(sheet, to_complex(views["input"]), {when: to_complex(views[when]) for when in ("before", "after")})
    sheet.save(name, f"Steadytap: a predistorter for {title}", summary)
