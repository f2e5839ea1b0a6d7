"""`steadytap reproduce`"""

from pathlib import Path

import click
from tqdm import tqdm

from steadytap.protocol.json_arrays import to_json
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
    with tqdm(total=correntropy.ROUNDS + kernel_filters.ROUNDS, disable=None, leave=False) as bar:
        figures = correntropy.reproduce(output, trials, bar.update)
        tasks = kernel_filters.reproduce(output, max(trials // 20, 1), bar.update)
    (output / "results.json").write_bytes(to_json({"trials": trials, "correntropy": figures, "kernel_filters": tasks}))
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
