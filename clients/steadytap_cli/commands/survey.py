"""`steadytap survey`"""

from typing import Any

import click

from steadytap.protocol.json_arrays import to_json
from steadytap.recordings import FORMATS, open_recording
from steadytap.surveying.procedure import survey_recording
from steadytap_cli.destinations import check_destinations
from steadytap_cli.display import table
from steadytap_cli.fitting import stages_shown
from steadytap_cli.options import columns_option
from steadytap_cli.reports import check_report_name

_CARRIERS_SHOWN = 5


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:,.10g}"


def _when(signal: dict[str, Any], result: dict[str, Any]) -> str:
    times, duration = signal["times"], result["spectrogram"]["duration"]
    share = sum(stop - start for start, stop in times) / duration
    if share > 0.98:
        return "always"
    span = f"{times[0][0]:.4g} to {times[-1][1]:.4g}"
    return span if len(times) == 1 else f"{span}, {len(times)} times"


def _table(result: dict[str, Any]) -> list[list[str]]:
    hertz, seconds = (" (Hz)", " (s)") if result["sample_rate"] else ("", " (samples)")
    drifts = any(abs(signal["drift"]) > 0.01 * signal["bandwidth"] for signal in result["signals"])
    head = ["", "modulation", f"carrier{hertz}", *[f"drift{hertz}"] * drifts, f"width{hertz}", "symbol rate"]
    return [[*head, "roll-off", "SNR (dB)", f"on{seconds}"]] + [
        [
            str(number),
            signal["constellation"] or "unknown",
            *(_number(signal[name]) for name in ("frequency_offset", *["drift"] * drifts, "bandwidth", "symbol_rate")),
            _number(signal["rolloff"]),
            f"{signal['snr_db']:.1f}",
            _when(signal, result),
        ]
        for number, signal in enumerate(result["signals"], 1)
    ]


def _remarks(result: dict[str, Any]) -> list[str]:
    carriers = [_number(carrier["frequency_offset"]) for carrier in result["carriers"]]
    more = f", and {len(carriers) - _CARRIERS_SHOWN} weaker" if len(carriers) > _CARRIERS_SHOWN else ""
    listed = f"Bare carriers: {'; '.join(carriers[:_CARRIERS_SHOWN])}{' Hz' * bool(result['sample_rate'])}{more}."
    unit = "The file states no sample rate, so frequencies are in cycles a sample. Give --sample-rate to get Hz."
    return [result["summary"], *[listed] * bool(carriers), *result["notes"], *[unit] * (not result["sample_rate"])]


def _commands(result: dict[str, Any]) -> list[tuple[int, str]]:
    return [(number, signal["command"]) for number, signal in enumerate(result["signals"], 1) if signal["command"]]


def _text(result: dict[str, Any]) -> str:
    commands = [f"To receive signal {number}:\n  {command}" for number, command in _commands(result)]
    return "\n\n".join([*[table(_table(result))] * bool(result["signals"]), "\n".join(_remarks(result)), *commands])


def _report_rows(result: dict[str, Any]) -> list[tuple[str, str]]:
    head, *signals = _table(result)
    rows = [("Survey", remark) for remark in _remarks(result)]
    for number, modulation, *cells in signals:
        figures = (f"{name} {cell}" for name, cell in zip(head[2:], cells, strict=True) if cell != "-")
        rows.append((f"Signal {number}", "; ".join([modulation, *figures])))
    return rows + [(f"To receive {number}", command) for number, command in _commands(result)]


@click.command("survey")
@click.argument("file")
@click.option("--sample-rate", type=float, help="In Hz, if the file does not say.")
@click.option(
    "--format", type=click.Choice(FORMATS, case_sensitive=False), help="The file's, if its name does not say."
)
@columns_option
@click.option("--report", metavar="FILE", help="Draw the spectrogram, to an .html or .png file.")
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
def command(
    file: str, sample_rate: float | None, format: str | None, columns: str | None, report: str | None, as_json: bool
) -> None:
    """List the signals in FILE, strongest first, and print the command that receives each.

    FILE holds complex IQ or real audio. A long one is surveyed in pieces from all over it. No server is needed.
    """
    check_report_name(report)
    check_destinations([report], [file])
    with stages_shown() as progress:
        found = survey_recording(open_recording(file, format, columns=columns), sample_rate, progress=progress)
    result = found.to_dict(file, format, columns)
    click.echo(to_json(result) if as_json else _text(result))
    if report:
        from steadytap_cli.reports.survey import write_survey_report

        write_survey_report(report, file, _report_rows(result), result)
