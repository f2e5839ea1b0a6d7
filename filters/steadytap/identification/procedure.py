"""`identify`: align the recordings, choose a model, fit it, and check it."""

from collections.abc import Callable
from dataclasses import replace
from math import log10
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from steadytap.analysis.views import response_view
from steadytap.arrays import Complexes, Flags, Samples, as_samples
from steadytap.compiler.blas import single_threaded
from steadytap.identification.bench.alignment import strongest_path
from steadytap.identification.bench.resampling import resample
from steadytap.identification.fit import Fit
from steadytap.identification.model import Model
from steadytap.identification.online import run_online
from steadytap.identification.preparation import Prepared, Stage, prepare, rows_for
from steadytap.identification.records import ENOUGH, Records, as_columns, magnitudes, thinned
from steadytap.identification.regression.problem import Problem, split_rows
from steadytap.identification.regression.scores import check_relation, linear_baseline, score
from steadytap.identification.regression.solver import Solution, solve
from steadytap.identification.regression.spread import powers
from steadytap.identification.saturation import held_at_saturation
from steadytap.identification.settings import MAX_SAMPLES, IdentificationError, IdentifySettings, TooLargeError
from steadytap.identification.verdict.evidence import Evidence
from steadytap.identification.verdict.findings import corrections_made
from steadytap.identification.verdict.limits import limit_of
from steadytap.identification.verdict.mistakes import mistakes, wrong_formats

Progress = Callable[[str], None]

_ERROR_POINTS = 400


@single_threaded()
def identify(x: ArrayLike, d: ArrayLike, *, progress: Progress | None = None, **settings: Any) -> Fit:
    """Fit a model of the system that turned `x` into `d`. Takes the fields of `IdentifySettings`.

    The recordings need not be aligned or equally long. `progress` is called often, with the name of the stage.

    >>> x = np.random.default_rng(1).normal(size=4000)
    >>> fit = identify(x, np.convolve(x, [0, 0, 0, 1, 0.5]), taps=2)
    >>> fit.delay, fit.impulse_response.real.round(3).tolist()
    (3, [1.0, 0.5])
    """
    return identified(x, d, IdentifySettings.model_validate(settings), stages(progress))[0]


def stages(progress: Progress | None) -> Stage:
    return lambda name: (lambda: progress(name)) if progress else (lambda: None)


def identified(x: ArrayLike, d: ArrayLike, settings: IdentifySettings, stage: Stage) -> tuple[Fit, Prepared]:
    """The fit, and the corrected recordings that it was made on."""
    inputs, outputs = as_columns(x, settings.inputs), as_samples(d, "d")
    doubts = wrong_formats(inputs, outputs)
    try:
        recorded = Records.of(inputs, _at_rate_of_x(outputs, settings.rate_ratio), settings.inputs)
        if settings.carrier_offset is None and recorded.is_real:
            settings = settings.model_copy(update={"carrier_offset": 0.0})
        prepared = prepare(recorded, settings, stage)
        fit = _fit(recorded, prepared, settings, stage("fitting"))
    except IdentificationError as error:
        if not doubts:
            raise
        raise type(error)(f"{error}. {doubts[0]['text']}") from None
    return replace(fit, warnings=doubts + fit.warnings), prepared


def _at_rate_of_x(d: Samples, ratio: float) -> Samples:
    if (count := int(len(d) / ratio)) > MAX_SAMPLES:
        raise TooLargeError(f"d has {count} samples at the rate of x, and the limit is {MAX_SAMPLES}")
    return resample(d, 0.0, ratio, count)


def _fit(recorded: Records, prepared: Prepared, settings: IdentifySettings, on_pass: Callable[[], None]) -> Fit:
    records, structure, correction = prepared.records, prepared.structure, prepared.correction
    rows = rows_for(records, structure)
    robust, width = settings.method != "least_squares", settings.kernel_width
    # The check needs no more than this; only the final fit takes every sample.
    checked = records.liveliest(rows, structure.delay, max(4 * ENOUGH, 200 * structure.unknowns))
    training, held_out = (
        split_rows(records, checked, structure.lag) if len(rows) >= 2 * structure.unknowns + 20 else ([rows], [rows])
    )
    trial = solve(Problem(records, structure, training), robust=robust, kernel_width=width, on_pass=on_pass)
    held, whole = Problem(records, structure, held_out), Problem(records, structure, [rows])
    held_errors = held.errors(trial.weights)
    held_score = score(held, held_errors)
    # Least squares can be so far off in impulses that it would hide a relation.
    if not robust and held_score.robust_db > -3:
        robust_errors = held.errors(solve(Problem(records, structure, training)).weights)
        check_relation(held, robust_errors, score(held, robust_errors).inliers)
    else:
        check_relation(held, held_errors, held_score.inliers)
    baseline = linear_baseline(records, structure, training, held, held_score.inliers)
    curves = None
    if settings.method == "online":
        config = settings.online_filter(structure.shape)
        weights, errors, curves = run_online(whole, config, complex(trial.weights[-1]) if structure.dc else 0j)
        solution = Solution(weights, trial.spread, float(curves["kernel_width"][-1]))
        last_fifth = Problem(records, structure, [rows[-max(len(rows) // 5, 1) :]])
        held_score = score(last_fifth, errors[-len(last_fifth.targets) :])
    else:
        solution = solve(whole, robust=robust, kernel_width=width, start=trial.weights, on_pass=on_pass)
    errors = whole.errors(solution.weights)
    training_score = score(whole, errors)
    model = _model_of(prepared, solution.weights)
    peak_delay, column = strongest_path(records, range(structure.delay, structure.delay + structure.shape.taps))
    evidence = Evidence.of(records, structure, solution.weights, peak_delay, column)
    width = solution.kernel_width if np.isfinite(solution.kernel_width) else None
    history = _error_history(prepared, rows, errors, training_score.inliers, width)
    overfit = 1 - 10 ** ((training_score.robust_db - held_score.robust_db) / 10)
    corrections = corrections_made(correction, settings, mirrored=prepared.mirrored)
    taps = model.impulse_response.reshape(structure.shape.taps, -1)[:, column]
    limit = limit_of(
        evidence,
        prepared.cells,
        overfit=max(2 * structure.unknowns / len(rows), min(overfit, 20 * structure.unknowns / len(rows))),
        impulse_db=training_score.plain_db - training_score.robust_db,
        nmse_db=held_score.robust_db,
        wanders=any(made["kind"] == "phase_wander" for made in corrections),
        searched=settings.features == "auto",
    )
    return Fit(
        model=model,
        method=settings.method,
        impulse_response=model.impulse_response,
        delay=structure.delay,
        peak_delay=peak_delay,
        gain=_gain(evidence),
        dc=model.dc,
        carrier_offset=correction.carrier,
        carrier_offset_hz=correction.carrier * settings.sample_rate if settings.sample_rate else None,
        clock_offset_ppm=model.clock_offset_ppm,
        nmse_db=held_score.plain_db,
        robust_nmse_db=held_score.robust_db,
        training_nmse_db=training_score.plain_db,
        training_robust_nmse_db=training_score.robust_db,
        baseline_nmse_db=baseline.plain_db,
        baseline_robust_nmse_db=baseline.robust_db,
        outlier_share=1 - np.count_nonzero(training_score.inliers) / np.count_nonzero(whole.usable),
        kernel_width=width,
        overlap={
            "x_samples": len(recorded.x),
            "d_samples": len(recorded.d),
            "first": correction.recorded_row(rows.start),
            "samples": len(rows),
            "invalid": len(rows) - int(np.count_nonzero(whole.usable)),
            "held_out": len(held.targets) if held_out != training else 0,
        },
        warnings=mistakes(recorded, evidence),
        corrections=corrections,
        limit=limit,
        views=evidence.views(settings.sample_rate)
        | {"errors": history, "taps": np.abs(taps), "response": response_view(taps, settings.sample_rate)},
        candidates=list(prepared.candidates),
        curves=curves,
    )


def _model_of(prepared: Prepared, weights: Complexes) -> Model:
    records, structure, correction = prepared.records, prepared.structure, prepared.correction
    shape = structure.shape
    taps = weights[: shape.weight_count].reshape(shape.taps, -1)[::-1].copy()
    if not (np.abs(weights) < 1e15).all():
        raise IdentificationError("the fit cannot be solved: its weights are out of range")
    peak = max(float(np.quantile(magnitudes(records.x[thinned(records.x)]), 0.999)), records.x_rms)
    dc = complex(weights[-1]) if structure.dc else 0j
    model = Model(
        shape, structure.delay, taps, dc, correction.carrier, min(peak, 1e15), 1e6 * correction.clock, prepared.mirrored
    )
    return held_at_saturation(model, records, structure.lag)


def _gain(evidence: Evidence) -> complex:
    inputs, outputs = evidence.inputs.astype(np.complex128), evidence.outputs.astype(np.complex128)
    size = np.linalg.norm(outputs) / (np.linalg.norm(inputs) + 1e-300)
    return complex(size * np.exp(1j * np.angle(np.vdot(inputs, outputs))))


def _error_history(
    prepared: Prepared, rows: range, errors: Samples, inliers: Flags, width: float | None
) -> list[dict[str, Any]]:
    """For each of some stretches, the typical error and the largest outlier."""
    size = max(len(rows) // _ERROR_POINTS, 1)
    whole = slice(len(rows) // size * size)
    squares, kept = powers(errors[whole]).reshape(-1, size), inliers[whole].reshape(-1, size)
    typical = np.sum(squares, axis=1, where=kept, dtype=np.float64) / np.maximum(kept.sum(axis=1), 1)
    worst = np.max(squares, axis=1, where=~kept, initial=0)
    return [
        {
            "at": prepared.correction.recorded_row(rows.start + size * index),
            "error_db": round(10 * log10(error), 1) if error else None,
            "width_db": round(20 * log10(width), 1) if width else None,
            "rejected_db": [round(10 * log10(outlier), 1)] if outlier else [],
        }
        for index, (error, outlier) in enumerate(zip(typical.tolist(), worst.tolist(), strict=True))
    ]
