"""What the commands that fit a model to recordings have in common."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import click
import numpy as np
from tqdm import tqdm

import steadytap
from steadytap.arrays import Samples
from steadytap.identification.settings import MAX_SAMPLES
from steadytap.protocol.json_arrays import to_json
from steadytap.recordings import FORMATS, Recording, format_of, open_recording, read_system
from steadytap.recordings.writers import check_fields, output_format, promised_format, write_signals
from steadytap.recordings.writers.replacing import replace_file
from steadytap_cli.destinations import check_destinations
from steadytap_cli.options import Command, columns_option, server_options
from steadytap_cli.reports import check_report_name
from steadytap_client.client import Client


def fitting_options(run_help: str, *run_flags: str) -> Callable[[Command], Command]:
    """`run_flags` name the option that runs the model on a recording."""
    formats = click.Choice(FORMATS, case_sensitive=False)
    result = click.Path(dir_okay=False, path_type=Path)
    options: list[Callable[[Any], Any]] = [
        click.option("-o", "--output", type=result, help="Write the result, with its model, as JSON."),
        click.option("--json", "as_json", is_flag=True, help="Print the result as JSON."),
        click.option("--report", metavar="FILE", help="Write plots to an .html or .png file."),
        click.option(*run_flags, "predict", nargs=2, metavar="INPUT OUTPUT", help=run_help),
        click.option("--format", type=formats, help="The inputs', if their names do not say."),
        columns_option,
        click.option("--predict-columns", metavar="2,3", help=f"The same, for the INPUT of {run_flags[0]}."),
        click.option("--remote", is_flag=True, help="Fit on the server, not here. --server implies it."),
        click.option(
            "--session", "session_id", metavar="ID", help="Start a session of this id on the server from the model."
        ),
        server_options,
    ]

    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


@contextmanager
def stages_shown() -> Iterator[Callable[[str], None]]:
    with tqdm(desc="reading", bar_format="{desc}: step {n} [{elapsed}]", disable=None, leave=False) as bar:

        def show(stage: str) -> None:
            bar.set_description_str(stage, refresh=False)
            bar.update()

        yield show


def _open(location: str, format: str | None, columns: str | None = None, signals: int = 1) -> Recording:
    its_format = None if format_of(location) else format
    return open_recording(location, its_format, signals=signals, columns=columns, limit=MAX_SAMPLES)


def _predict(result: dict[str, Any], x: Samples, rate: float | None, destination: str) -> None:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", steadytap.ExtrapolationWarning)
        write_signals(destination, rate, prediction=steadytap.Model.from_dict(result["model"]).predict(x))
    for warning in caught:
        click.echo(f"Warning: {warning.message}", err=True)


def run_fit(
    job: Literal["identify", "predistort"],
    locations: Sequence[str],
    settings: dict[str, Any],
    options: dict[str, Any],
    summary: Callable[[dict[str, Any]], str],
) -> dict[str, Any]:
    """Fit here or on the server, and deliver all that the options ask for but the report. Returns the result."""
    output, format, columns, signal = (options.get(name) for name in ("output", "format", "columns", "signal"))
    (to_predict, prediction), inputs = options["predict"] or (None, None), settings.get("inputs", 1)
    check_report_name(options["report"])
    check_destinations([output, options["report"], prediction], [*locations, to_predict, signal])
    if output and promised_format(str(output)) not in ("bare", "json") and output.suffix.lower() != ".txt":
        raise click.UsageError(f"the result is JSON, which is not what {output} names; use .json")
    check_fields(output_format(prediction or "-"), np.dtype([("prediction", "<c8")]))
    new_input = _open(to_predict, format, options["predict_columns"], inputs) if to_predict else None
    with Client(options["server"], options["token"]) as client:
        with stages_shown() as progress:
            if options["remote"] or options["server"]:
                *sent, heard = map(Path, locations)
                settings = settings | {"signal": signal, "format": format, "columns": columns}
                result: dict[str, Any] = client.identify_with_progress(
                    sent or heard, heard if sent else None, progress, job=job, **settings
                )
            else:
                x, d, rates = read_system(locations, format, inputs=inputs, limit=MAX_SAMPLES, columns=columns)
                wanted = {"signal": _open(signal, format).read(MAX_SAMPLES)[:, 0]} if signal else {}
                function: Callable[..., Any] = steadytap.identify if job == "identify" else steadytap.predistorter
                result = function(x, d, progress=progress, **(rates | settings | wanted)).to_dict()
        if output:
            replace_file(output, to_json(result))
        click.echo(to_json(result) if options["as_json"] else summary(result), err=prediction == "-")
        if options["session_id"]:
            client.create_session(id=options["session_id"], model=result["model"])
    if new_input and prediction:
        _predict(result, new_input.read(MAX_SAMPLES), new_input.sample_rate, prediction)
    return result
