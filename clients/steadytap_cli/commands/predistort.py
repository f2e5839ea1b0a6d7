"""`steadytap predistort`"""

from typing import Any

import click

from steadytap.identification.predistortion.settings import PredistortSettings
from steadytap_cli.display import table
from steadytap_cli.fitting import fitting_options, run_fit
from steadytap_cli.options import given, options_of

_FIGURES = (
    ("ACPR", "acpr_db", "{:.1f} dB"),
    ("EVM", "evm_percent", "{:.2f}%"),
    ("Power given up", "power_loss_db", "{:.2f} dB"),
    ("Peak drive", "peak_drive", "{:.4g}"),
)


def _rows(result: dict[str, Any]) -> list[tuple[str, ...]]:
    return [
        (label, form.format(result["before"][name]), form.format(result["after"][name]))
        for label, name, form in _FIGURES
        if result["after"][name] is not None
    ]


def _summary_text(result: dict[str, Any]) -> str:
    return f"{table([('Predicted', 'before', 'after'), *_rows(result)])}\n\n{result['verdict']}"


@click.command("predistort")
@click.argument("x")
@click.argument("d", required=False)
@click.option("--signal", metavar="FILE", help="What you want to transmit, if X was already predistorted.")
@fitting_options("Predistort a recording.", "--apply", "--predict")
@options_of(PredistortSettings)
def command(x: str, d: str | None, **options: Any) -> None:
    """Make a predistorter for the amplifier that turned X into D. The recordings need not be aligned.

    Give two files, or one table or array with both signals.
    """
    settings = PredistortSettings.model_validate(given(PredistortSettings, options)).model_dump(exclude_unset=True)
    recordings = [x, d] if d else [x]
    result = run_fit("predistort", recordings, settings, options, _summary_text)
    if options["report"]:
        from steadytap_cli.reports.predistortion import write_predistortion_report

        rows = [(label, f"{before} before, {after} after") for label, before, after in _rows(result)]
        rows += [("Verdict", line) for line in result["verdict"].splitlines()]
        write_predistortion_report(options["report"], " to ".join(recordings), rows, result)
