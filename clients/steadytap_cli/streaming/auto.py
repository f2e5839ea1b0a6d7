"""`steadytap stream --auto`: a receiver's settings from a survey of the file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from steadytap.recordings import open_recording, split_variable
from steadytap.surveying.procedure import survey_recording
from steadytap.surveying.result import Signal, Survey
from steadytap_cli.fitting import stages_shown


def _choose(found: Survey, given: dict[str, Any]) -> Signal | None:
    candidates = list(found)
    if "frequency_offset" in given and candidates:
        wanted = click.FLOAT(given["frequency_offset"])
        candidates = [min(found, key=lambda signal: abs(signal.frequency_offset - wanted))]
    return next((each for each in candidates if each.receiver and "constellation" in each.receiver | given), None)


def surveyed_receiver(locations: Sequence[str], given: dict[str, Any], options: dict[str, Any]) -> dict[str, Any]:
    """For the strongest signal that can be received, or the one nearest a given offset. Given settings go on top."""
    name = locations[0]
    if len(locations) > 1:
        raise click.UsageError("--auto sets up a receiver, which takes one file")
    if name == "-" or "://" in name or Path(split_variable(name)[0]).is_fifo():
        raise click.UsageError(f"--auto reads its file twice, so it cannot take {name}; record some of it first")
    recording = open_recording(name, options["format"], columns=options["columns"])
    with stages_shown() as progress:
        found = survey_recording(recording, options["sample_rate"] or given.get("sample_rate"), progress=progress)
    if not (signal := _choose(found, given)) or not signal.receiver:
        advice = " `steadytap survey` lists what it saw." if found else ""
        raise click.ClickException(f"--auto has nothing to receive in {name}. {found.summary}{advice}")
    settings = signal.receiver | {key: value for key, value in given.items() if key != "frequency_offset"}
    chosen = " ".join(f"--{key.replace('_', '-')} {settings[key]}" for key in signal.receiver)
    click.echo(f"Receiving signal {found.index(signal) + 1} of {len(found)}, with {chosen}", err=True)
    return settings
