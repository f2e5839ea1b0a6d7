"""`steadytap reproduce`"""

from pathlib import Path
from tempfile import TemporaryDirectory

import click
from tqdm import tqdm

from steadytap.protocol.json_arrays import to_json
from steadytap.recordings.writers.replacing import replace_file
from steadytap_cli.destinations import check_destinations
from steadytap_cli.display import in_db, table


@click.command("reproduce")
@click.option(
    "-o",
    "--output",
    type=click.Path(file_okay=False, path_type=Path),
    default="reproduction",
    show_default=True,
    help="The folder for the plots and results.json.",
)
@click.option(
    "--trials",
    type=click.IntRange(1, 10_000),
    default=1000,
    show_default=True,
    help="For each point of the correntropy figures; the kernel filters get a twentieth.",
)
def command(output: Path, trials: int) -> None:
    """Redraw Figures 2 to 8 of the correntropy paper, and compare RGKLMS with LMS and KLMS."""
    from steadytap.simulation.experiments import correntropy, kernel_filters

    output.mkdir(parents=True, exist_ok=True)
    check_destinations([output / "results.json"])
    # The results of an earlier run stay, and stay together, until this one has all of its own.
    rounds = correntropy.ROUNDS + kernel_filters.ROUNDS
    with TemporaryDirectory() as scratch, tqdm(total=rounds, disable=None, leave=False) as bar:
        drafts = Path(scratch)
        figures = correntropy.reproduce(drafts, trials, bar.update)
        tasks = kernel_filters.reproduce(drafts, max(trials // 20, 1), bar.update)
        files = {output / draft.name: draft.read_bytes() for draft in drafts.iterdir()}
    files[output / "results.json"] = to_json({"trials": trials, "correntropy": figures, "kernel_filters": tasks})
    check_destinations(files)
    for path, contents in files.items():
        replace_file(path, contents)
    rows = [
        (
            name,
            *(str(entry[key] or "-") for key in ("step_size", "kernel_width", "samples_to_30_db")),
            in_db(entry["wsnr_db"]),
        )
        for name, entry in figures.items()
    ]
    click.echo(table([("Alpha 1.5, GSNR 20 dB", "step", "width", "samples to 30 dB", "final WSNR"), *rows]))
    for title, entries in tasks.items():
        costs = [
            (name, f"{e['error']:.4g}", f"{e['nanoseconds_per_sample']:.0f}", str(e["size"]))
            for name, e in entries.items()
        ]
        click.echo("\n" + table([(title, kernel_filters.TASKS[title].measure.lower(), "ns a sample", "size"), *costs]))
    click.echo(f"\nThe plots are in {output}.")
