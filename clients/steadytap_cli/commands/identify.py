"""`steadytap identify`"""

from typing import Any

import click
import numpy as np

from steadytap.identification.settings import IdentifySettings
from steadytap_cli.display import in_db, table
from steadytap_cli.fitting import fitting_options, run_fit
from steadytap_cli.options import given, options_of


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
        ("Clock offset", f"{fit['clock_offset_ppm']:.4g} ppm" if fit["clock_offset_ppm"] else "none"),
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
    tried = [_tried(fit["candidates"])] if fit["candidates"] else []
    return "\n\n".join([table(summary_rows(fit)), *tried, fit["verdict"]])


@click.command("identify")
@click.argument("recordings", nargs=-1, required=True, metavar="X... [D]")
@fitting_options("Run the model on another recording.", "--predict")
@options_of(IdentifySettings)
def command(recordings: tuple[str, ...], **options: Any) -> None:
    """Fit a model of the system that turned X into D. The recordings need not be aligned.

    Give two files, or one table or array with both signals. FILE.mat:NAME or FILE.npz:NAME picks a variable.
    For several inputs, give a file for each and then D, or give --inputs and one file with that many channels.
    """
    chosen = ({"inputs": len(recordings) - 1} if len(recordings) > 2 else {}) | given(IdentifySettings, options)
    settings = IdentifySettings.model_validate(chosen).model_dump(exclude_unset=True)
    fit = run_fit("identify", recordings, settings, options, _summary_text)
    if options["report"]:
        from steadytap_cli.reports.identification import write_identification_report

        rows = summary_rows(fit) + [("Verdict", line) for line in fit["verdict"].splitlines()]
        write_identification_report(options["report"], " to ".join(recordings), rows, fit)
