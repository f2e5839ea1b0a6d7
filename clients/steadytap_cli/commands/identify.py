"""`steadytap identify`"""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click
import numpy as np
from tqdm import tqdm

import steadytap
from steadytap.identification.settings import MAX_SAMPLES, IdentifySettings
from steadytap.protocol.json_arrays import to_json
from steadytap.recordings import FORMATS, Recording, format_of, open_recording, read_pair
from steadytap.recordings.writers import check_fields, promised_format, write_signals
from steadytap.recordings.writers.replacing import replace_file
from steadytap_cli.destinations import check_destinations
from steadytap_cli.display import in_db, table
from steadytap_cli.options import columns_option, given, options_of, server_options
from steadytap_cli.reports import check_report_name
from steadytap_client.client import Client


def _model_text(shape: dict[str, Any]) -> str:
    parts = [shape["features"], f"{shape['taps']} taps"]
    if shape["features"] in ("polynomial", "reduced_gaussian"):
        parts += [f"order {shape['order']}", *(["split"] if shape["form"] == "split" else [])]
        parts += (
            [f"cross terms to degree {shape['cross_degree']} and lag {shape['cross_lags']}"]
            if shape["cross_degree"]
            else []
        )
        parts += ["conjugate"] if shape["conjugate"] else []
    return ", ".join(parts)


def summary_rows(fit: dict[str, Any]) -> list[tuple[str, str]]:
    gain, overlap, dc = complex(*fit["gain"]), fit["overlap"], complex(*fit["dc"])
    offset = f"{fit['carrier_offset']:.6g} cycles a sample" + (
        f" ({fit['carrier_offset_hz']:.6g} Hz)" if fit["carrier_offset_hz"] else ""
    )

    def errors(prefix: str) -> str:
        return f"{in_db(fit[f'{prefix}nmse_db'])}; {in_db(fit[f'{prefix}robust_nmse_db'])} with outliers set aside"

    return [
        ("Model", _model_text(fit["model"]["config"])),
        (
            "Fitted",
            "{samples:,} samples of d from {first:,} on (x has {x_samples:,}, d has {d_samples:,})".format(**overlap),
        ),
        ("Delay", f"{fit['delay']} samples to the first tap, {fit['peak_delay']:.2f} to the strongest path"),
        ("Gain", f"{abs(gain):.5g} at {np.angle(gain):.3f} rad"),
        ("DC", f"{dc:.4g}" if dc else "none"),
        ("Carrier offset", offset if fit["carrier_offset"] else "none"),
        ("Held-out NMSE", errors("") if overlap["held_out"] else "too few samples to hold any out"),
        ("Training NMSE", errors("training_")),
        ("Linear baseline", errors("baseline_")),
        ("Outliers", f"{fit['outlier_share']:.2%}"),
    ]


def _tried(candidates: list[dict[str, Any]]) -> str:
    ranked = sorted(candidates, key=lambda candidate: candidate["nmse_db"])
    best = [
        next(c for c in ranked if c["features"] == family) for family in dict.fromkeys(c["features"] for c in ranked)
    ]
    rows = [(_model_text(candidate), str(candidate["weights"]), in_db(candidate["nmse_db"])) for candidate in best]
    return table([(f"The best of each kind, of {len(candidates)} models tried", "weights", "held out"), *rows])


def _summary_text(fit: dict[str, Any]) -> str:
    return "\n\n".join([table(summary_rows(fit)), *([_tried(fit["candidates"])] if fit["candidates"] else [])])


@contextmanager
def _progress() -> Iterator[Callable[[str], None]]:
    with tqdm(desc="reading", bar_format="{desc}: step {n} [{elapsed}]", disable=None, leave=False) as bar:

        def show(stage: str) -> None:
            bar.set_description_str(stage, refresh=False)
            bar.update()

        yield show


def _predict(fit: dict[str, Any], source: Recording, destination: str) -> None:
    x = source.read(MAX_SAMPLES)[:, 0]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", steadytap.ExtrapolationWarning)
        write_signals(destination, source.sample_rate, prediction=steadytap.Model.from_dict(fit["model"]).predict(x))
    for warning in caught:
        click.echo(f"Warning: {warning.message}", err=True)


@click.command("identify")
@click.argument("x")
@click.argument("d", required=False)
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write the result, with its model, as JSON.",
)
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
@click.option("--report", metavar="FILE", help="Write plots to an .html or .png file.")
@click.option("--predict", nargs=2, metavar="INPUT OUTPUT", help="Run the model on another recording.")
@click.option(
    "--format",
    type=click.Choice(FORMATS, case_sensitive=False),
    help="The inputs', if their names do not say.",
)
@columns_option
@click.option("--predict-columns", metavar="2,3", help="The same, for the INPUT of --predict.")
@click.option("--remote", is_flag=True, help="Fit on the server, not here. --server implies it.")
@click.option("--session", "session_id", metavar="ID", help="Start a session of this id on the server from the model.")
@server_options
@options_of(IdentifySettings)
def command(x: str, d: str | None, output: Path | None, report: str | None, format: str | None, **options: Any) -> None:
    """Fit a model of the system that turned X into D. The recordings need not be aligned.

    Give two files, or one table or array with both signals. FILE.mat:NAME or FILE.npz:NAME picks a variable.
    """
    locations, (to_predict, prediction) = [x, d] if d else [x], options["predict"] or (None, None)
    check_report_name(report)
    check_destinations([output, report, prediction], [*locations, to_predict])
    if output and promised_format(str(output)) not in ("bare", "json") and output.suffix.lower() != ".txt":
        raise click.UsageError(f"the result is JSON, which is not what {output} names; use .json")
    check_fields(prediction or "-", np.dtype([("prediction", "<c8")]))
    columns, new_input = options["columns"], None
    if to_predict:
        its_format = None if format_of(to_predict) else format
        new_input = open_recording(to_predict, its_format, columns=options["predict_columns"], limit=MAX_SAMPLES)
    settings = IdentifySettings.model_validate(given(IdentifySettings, options)).model_dump(exclude_unset=True)
    remote = options["remote"] or options["server"]
    with Client(options["server"], options["token"]) as client:
        with _progress() as progress:
            if report or not remote:
                inputs, outputs, rate = read_pair(locations, format, limit=MAX_SAMPLES, columns=columns)
                settings = {"sample_rate": rate} | settings
            if remote:
                fit = client.identify_with_progress(x, d, progress, format=format, columns=columns, **settings)
            else:
                fit = steadytap.identify(inputs, outputs, progress=progress, **settings).to_dict()
        if output:
            replace_file(output, to_json(fit))
        click.echo(to_json(fit) if options["as_json"] else _summary_text(fit), err=prediction == "-")
        if options["session_id"]:
            client.create_session(id=options["session_id"], model=fit["model"])
    if new_input and prediction:
        _predict(fit, new_input, prediction)
    if report:
        from steadytap_cli.reports.identification import write_identification_report

        write_identification_report(
            report, " to ".join(locations), summary_rows(fit), fit, inputs, outputs, settings["sample_rate"]
        )
