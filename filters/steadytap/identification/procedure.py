"""`identify`: align the recordings, choose a model, fit it, and check it."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from steadytap.analysis.spectra import power_spectrum
from steadytap.arrays import Complexes, Flags, Samples
from steadytap.compiler.blas import single_threaded
from steadytap.config import FilterConfig
from steadytap.identification import nuisances
from steadytap.identification.alignment import align, align_within, strongest_path
from steadytap.identification.design import span_of
from steadytap.identification.fit import Fit
from steadytap.identification.model import Model
from steadytap.identification.online import run_online
from steadytap.identification.problem import Problem, Structure, split_rows
from steadytap.identification.records import ENOUGH, Records, thinned
from steadytap.identification.search import Search
from steadytap.identification.settings import MAX_WORK, IdentificationError, IdentifySettings, TooLargeError
from steadytap.identification.solver import Solution, solve
from steadytap.identification.spread import Spread, powers

Progress = Callable[[str], None]


class _Score(NamedTuple):
    plain_db: float
    robust_db: float
    inliers: Flags


@single_threaded()
def identify(x: ArrayLike, d: ArrayLike, *, progress: Progress | None = None, **settings: Any) -> Fit:
    """Fit a model of the system that turned `x` into `d`. Takes the fields of `IdentifySettings`.

    The recordings need not be aligned or equally long. `progress` is called often, with the name of the stage.

    >>> x = np.random.default_rng(1).normal(size=4000)
    >>> fit = identify(x, np.convolve(x, [0, 0, 0, 1, 0.5]), taps=2)
    >>> fit.delay, fit.impulse_response.real.round(3).tolist()
    (3, [1.0, 0.5])
    """
    chosen, records = IdentifySettings.model_validate(settings), Records.of(x, d)
    if chosen.carrier_offset is None and not (records.x.imag.any() or records.d.imag.any()):
        chosen = chosen.model_copy(update={"carrier_offset": 0.0})

    def stage(name: str) -> Callable[[], None]:
        return (lambda: progress(name)) if progress else (lambda: None)

    stage("aligning")()
    structure = _find_structure(records, chosen)
    candidates = []
    if chosen.features == "auto":
        search = Search(records, chosen, structure, stage("searching"))
        structure, candidates = search.run(), search.tried()
        structure = _settle_nuisances(records, chosen, structure)
    return replace(_fit(records, chosen, structure, stage("fitting")), candidates=candidates)


def _scaled(shape: FilterConfig, records: Records) -> FilterConfig:
    return shape if shape.kernel_parameter else shape.model_copy(update={"input_scale": records.x_rms})


def _rows_for(records: Records, structure: Structure) -> range:
    rows = records.overlap(structure.delay, span_of(structure.shape))
    if len(rows) < structure.unknowns:
        raise IdentificationError(
            f"too little overlap: x has {len(records.x)} samples and d has {len(records.d)}, which at a delay of "
            f"{structure.delay} leaves {len(rows)} samples for {structure.unknowns} weights"
        )
    if len(rows) * structure.unknowns > MAX_WORK:
        raise TooLargeError(
            f"the job is too large: {len(rows)} samples times {structure.unknowns} weights is above {MAX_WORK:.0e}"
        )
    return rows


def _find_structure(records: Records, settings: IdentifySettings) -> Structure:
    """The model to fit, or to start a search from."""
    if settings.features == "auto":
        taps = settings.taps or max(min(9, min(len(records.x), len(records.d)) // 40), 1)
        shape = settings.shape(features="linear", taps=taps, cross_degree=0, kernel_parameter=None)
    else:
        shape = settings.shape()
    structure = Structure(_scaled(shape, records), settings.delay or 0, lag=0)
    _rows_for(
        records,
        structure if settings.delay is not None else replace(structure, delay=min(len(records.d) - len(records.x), 0)),
    )
    if settings.delay is None:
        lag, offset, _ = align(records, settings.carrier_offset)
    else:
        lag, offset, _ = align_within(
            records, settings.carrier_offset, range(settings.delay, settings.delay + shape.taps)
        )
    structure = replace(structure, lag=lag, carrier_offset=offset)
    if settings.delay is None:
        _rows_for(records, replace(structure, delay=lag))
        structure = replace(structure, delay=nuisances.place_taps(records, structure))
    if settings.features != "auto" or len(_rows_for(records, structure)) < 100 * shape.taps or shape.taps > 64:
        return _settle_nuisances(records, settings, structure)
    # Under a linear model, distortion would hide a small offset, which would then mislead the search.
    pilot = _scaled(FilterConfig(features="polynomial", taps=shape.taps + 2), records)
    settled = _settle_nuisances(records, settings, replace(structure, shape=pilot, delay=structure.delay - 2))
    return replace(structure, carrier_offset=settled.carrier_offset, dc=settled.dc)


def _settle_nuisances(records: Records, settings: IdentifySettings, structure: Structure) -> Structure:
    if len(_rows_for(records, structure)) < 4 * structure.unknowns + 32:
        return replace(structure, dc=bool(settings.dc))
    if settings.carrier_offset is None:
        offset = nuisances.refine_carrier(records, replace(structure, dc=settings.dc is not False))
        structure = replace(structure, carrier_offset=offset)
    return replace(structure, dc=nuisances.shows_dc(records, structure) if settings.dc is None else settings.dc)


def _score(problem: Problem, errors: Samples, inliers: Flags | None = None) -> _Score:
    squares, references = powers(errors), powers(problem.targets)
    if inliers is None:
        inliers = problem.usable & ~Spread(problem, errors).outliers(errors)

    def ratio_db(kept: Flags) -> float:
        error, reference = (float(np.sum(values, where=kept, dtype=np.float64)) for values in (squares, references))
        return float(10 * np.log10(error / reference + 1e-20)) if reference > 0 else 0.0

    return _Score(ratio_db(problem.usable), ratio_db(inliers), inliers)


def _check_relation(problem: Problem, errors: Samples, inliers: Flags) -> None:
    """The model must predict fresh samples better than a constant does, by more than chance."""
    targets = (problem.targets * problem.constant.conj())[inliers].astype(np.complex128)
    variation = float(np.sum(np.abs(targets - targets.mean()) ** 2)) if len(targets) else 0.0
    unexplained = float(powers(errors)[inliers].sum(dtype=np.float64))
    # A narrow-band signal has fewer independent samples, and so more room for chance.
    spectrum = power_spectrum(targets - targets.mean(), 64) + 1e-300 if len(targets) >= 256 else np.ones(1)
    independent = max(len(targets), 1) / np.mean((spectrum / spectrum.mean()) ** 2)
    if not unexplained < (1 - min(max(20 / independent, 0.002), 0.7)) * variation:
        raise IdentificationError(
            "no relation was found between x and d: the best model predicts held-out samples no better than a "
            "constant. Check that they are the input and the output of one system, at one sample rate"
        )


def _baseline(records: Records, structure: Structure, training: list[range], held: Problem, inliers: Flags) -> _Score:
    shape = _scaled(FilterConfig(taps=structure.shape.taps), records)
    linear = replace(structure, shape=shape)
    solution = solve(Problem(records, linear, training), robust=False)
    problem = Problem(records, linear, held.ranges)
    return _score(problem, problem.errors(solution.weights), inliers)


def _fit(records: Records, settings: IdentifySettings, structure: Structure, tick: Callable[[], None]) -> Fit:
    rows = _rows_for(records, structure)
    robust, width = settings.method != "least_squares", settings.kernel_width
    # The check needs no more than this; only the final fit takes every sample.
    checked = records.liveliest(rows, structure.delay, max(4 * ENOUGH, 200 * structure.unknowns))
    training, held_out = (
        split_rows(records, checked, structure.lag) if len(rows) >= 2 * structure.unknowns + 20 else ([rows], [rows])
    )
    trial = solve(Problem(records, structure, training), robust=robust, kernel_width=width, tick=tick)
    held, whole = Problem(records, structure, held_out), Problem(records, structure, [rows])
    held_errors = held.errors(trial.weights)
    held_score = _score(held, held_errors)
    # Least squares can be so far off in impulses that it would hide a relation.
    if not robust and held_score.robust_db > -3:
        robust_errors = held.errors(solve(Problem(records, structure, training)).weights)
        _check_relation(held, robust_errors, _score(held, robust_errors).inliers)
    else:
        _check_relation(held, held_errors, held_score.inliers)
    baseline = _baseline(records, structure, training, held, held_score.inliers)
    curves = None
    if settings.method == "online":
        config = settings.online_filter(structure.shape)
        weights, errors, curves = run_online(whole, config, complex(trial.weights[-1]) if structure.dc else 0j)
        solution = Solution(weights, trial.spread, float(curves["kernel_width"][-1]))
        last_fifth = Problem(records, structure, [rows[-max(len(rows) // 5, 1) :]])
        held_score = _score(last_fifth, errors[-len(last_fifth.targets) :])
    else:
        solution = solve(whole, robust=robust, kernel_width=width, start=trial.weights, tick=tick)
    training_score = _score(whole, whole.errors(solution.weights))
    model = _model_of(records, structure, solution.weights)
    peak_delay = strongest_path(
        records, range(structure.delay, structure.delay + structure.shape.taps), structure.carrier_offset
    )
    return Fit(
        model=model,
        method=settings.method,
        impulse_response=model.impulse_response,
        delay=structure.delay,
        peak_delay=peak_delay,
        gain=_gain(records, structure, solution.weights, round(peak_delay)),
        dc=model.dc,
        carrier_offset=structure.carrier_offset,
        carrier_offset_hz=structure.carrier_offset * settings.sample_rate if settings.sample_rate else None,
        nmse_db=held_score.plain_db,
        robust_nmse_db=held_score.robust_db,
        training_nmse_db=training_score.plain_db,
        training_robust_nmse_db=training_score.robust_db,
        baseline_nmse_db=baseline.plain_db,
        baseline_robust_nmse_db=baseline.robust_db,
        outlier_share=1 - np.count_nonzero(training_score.inliers) / np.count_nonzero(whole.usable),
        kernel_width=solution.kernel_width if np.isfinite(solution.kernel_width) else None,
        overlap={
            "x_samples": len(records.x),
            "d_samples": len(records.d),
            "first": rows.start,
            "samples": len(rows),
            "invalid": len(rows) - int(np.count_nonzero(whole.usable)),
            "held_out": len(held.targets) if held_out != training else 0,
        },
        curves=curves,
    )


def _model_of(records: Records, structure: Structure, weights: Complexes) -> Model:
    shape = structure.shape
    taps = weights[: shape.weight_count].reshape(shape.taps, -1)[::-1].copy()
    if not (np.abs(weights) < 1e15).all():
        raise IdentificationError("the fit cannot be solved: its weights are out of range")
    peak = max(float(np.quantile(np.abs(records.x[thinned(records.x)]), 0.999)), records.x_rms)
    dc = complex(weights[-1]) if structure.dc else 0j
    return Model(shape, structure.delay, taps, dc, structure.carrier_offset, min(peak, 1e15))


def _gain(records: Records, structure: Structure, weights: Complexes, lag: int) -> complex:
    problem = nuisances.pilot_problem(records, structure)
    (rows,) = problem.ranges
    outputs = problem.design.predict(weights[: problem.design.size]).astype(np.complex128)
    inputs = records.x.take(np.arange(rows.start, rows.stop) - lag, mode="clip").astype(np.complex128)
    size = np.linalg.norm(outputs) / (np.linalg.norm(inputs) + 1e-300)
    return complex(size * np.exp(1j * np.angle(np.vdot(inputs, outputs))))
