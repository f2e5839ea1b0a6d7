"""What keeps a fit from being better. Each possible cause is given the share of the error that it accounts for."""

import numpy as np

from steadytap.analysis.spectra import power_spectrum
from steadytap.arrays import Flags, Samples
from steadytap.config import FilterConfig
from steadytap.config.terms import is_linear
from steadytap.identification.bench.cells import Cells
from steadytap.identification.bench.trends import wander_in
from steadytap.identification.regression.design import Design
from steadytap.identification.regression.spread import powers
from steadytap.identification.verdict.evidence import Evidence
from steadytap.identification.verdict.findings import Finding, finding

# A cause is named when it accounts for this share of the error.
_NOTABLE = 0.25
_PROBE_WEIGHTS = 320
_ADVICE = {
    "noise": "noise: nothing in the error follows x. Raise the level of d, or average several captures",
    "impulses": "impulses in the recordings. The model has ignored them, so judge it by the robust NMSE",
    "memory": "memory: the response is longer than the taps. Give more taps",
    "nonlinearity": "nonlinearity that these features do not follow",
    "drift": "drift: the system changes during the recording. Fit a shorter stretch, or use a streaming filter",
    "clipping": "clipping: I or Q of d is cut off at the recorder's full scale. Lower the recorder's gain",
    "data": "too little data for this many weights. Record for longer, or fit a smaller model",
    "bandwidth": "too little bandwidth: x fills so much of the sampled band that its distortion "
    "cannot be followed. Record at three to five times the signal's bandwidth",
}


def _explained(evidence: Evidence, shape: FilterConfig, delay: int) -> float:
    """The share of the error that this model would take away, beyond what its weights would by chance."""
    errors, (rows,) = evidence.errors, evidence.problem.ranges
    if shape.weight_count > len(rows) / 4:
        return 0.0
    design = Design(shape, evidence.problem.records.x, delay, [rows])
    gram, projection = design.gram(), design.project(errors)
    gram[np.diag_indices(len(gram))] += 1e-8 * gram.diagonal().real + 1e-9
    share = np.vdot(projection, np.linalg.solve(gram, projection)).real / (
        powers(errors).sum(dtype=np.float64) + 1e-300
    )
    chance = (design.size + 5 * np.sqrt(design.size)) / len(rows)
    return max(float((share - chance) / (1 - chance + 1e-9)), 0.0) if chance < 1 else 0.0


def _memory(evidence: Evidence) -> float:
    """By linear taps around those of the model."""
    structure, records, (rows,) = evidence.problem.structure, evidence.problem.records, evidence.problem.ranges
    inputs, shares = structure.shape.inputs, []
    taps = max(min(_PROBE_WEIGHTS // inputs, len(rows) // (64 * inputs)), min(8, len(rows) // 8), 1)
    shape = FilterConfig(taps=taps, inputs=inputs, input_scale=records.x_rms)
    if structure.shape.taps < taps // 2:
        return _explained(evidence, shape, structure.delay - taps // 8)
    for delay in (structure.delay - taps + 4, structure.delay + structure.shape.taps - 4):
        shares.append(_explained(evidence, shape, delay))
    return sum(shares)


def _nonlinearity(evidence: Evidence) -> float:
    """By a richer model, or else by errors that grow with the level of the input, as noise does not."""
    structure, records = evidence.problem.structure, evidence.problem.records
    sizes = {
        "taps": 5 if structure.shape.inputs < 4 else 1,
        "inputs": structure.shape.inputs,
        "input_scale": records.x_rms,
    }
    richer = FilterConfig.model_validate({"features": "polynomial", "conjugate": True, "cross_degree": 3} | sizes)
    linear = FilterConfig.model_validate(sizes)
    delay = structure.lag - richer.taps // 2
    modelled = _explained(evidence, richer, delay) - _explained(evidence, linear, delay)
    squares = powers(evidence.errors[evidence.inliers]).astype(np.float64)
    quiet = squares[np.argsort(np.abs(evidence.outputs[evidence.inliers]))[: len(squares) // 2]]
    return max(modelled, 1 - quiet.mean() / (squares.mean() + 1e-300) if len(quiet) > 500 else 0.0)


def _drift(cells: Cells | None) -> float:
    if cells is None or not cells.power.any():
        return 0.0
    readings = [(cells.gains.real - 1, cells.power), (cells.gains.imag, cells.power), (cells.delays, cells.delay_power)]
    # Coarser cells are enough for what is slow.
    step = len(cells.times) // 2048 + 1
    times, groups = cells.times[::step], cells.segments[::step]
    explained = sum(wander_in(times, values[::step], weights[::step], groups).explained for values, weights in readings)
    return explained / float(cells.error[::step].sum() + 1e-300)


def _phase_noise(evidence: Evidence) -> float:
    """The share of the error that turns the output, beyond what would change its size."""
    products = evidence.errors.astype(np.complex128) * np.exp(-1j * np.angle(evidence.outputs))
    return float(-np.sum(products**2).real / (np.vdot(products, products).real + 1e-300))


def clipped(d: Samples) -> Flags:
    """Where I or Q rests at an extreme, which far more samples share than any value near it."""
    flags = np.zeros(len(d), np.bool_)
    for part in (d.real, d.imag):
        for values in (part, -part):
            top = values.max()
            # Turning a sample back and forth rounds it.
            at_rail = values >= top * (1 - 1e-5)
            count = np.count_nonzero(at_rail)
            near = values[(values > 0.8 * top) & ~at_rail]
            if top > 0 and count > 5 and len(near) and count > 3 * np.unique(near, return_counts=True)[1].max():
                flags |= at_rail
    return flags


def occupied_share(x: Samples) -> float:
    """Of the sampled band."""
    spectrum = power_spectrum(x, 128 if len(x) > 2048 else 16)
    return float(np.mean(spectrum > spectrum.max() / 30))


def limit_of(
    evidence: Evidence,
    cells: Cells | None,
    *,
    overfit: float,
    impulse_db: float,
    nmse_db: float,
    searched: bool,
    wanders: bool,
) -> Finding:
    """`overfit` is the share of the held-out error that more samples would remove."""
    if nmse_db < -100:
        return finding("rounding", "The fit is exact, but for rounding.")
    problem = evidence.problem
    shares = {"data": overfit, "memory": _memory(evidence), "drift": _drift(cells)}
    if wanders:
        shares["drift"] = max(shares["drift"], _phase_noise(evidence))
    # Errors that any of those cause grow with the level too.
    shares["nonlinearity"] = min(_nonlinearity(evidence), 1 - max(shares.values()) * 2)
    cause = max(shares, key=lambda name: shares[name])
    share, rails = shares[cause], clipped(problem.targets * problem.constant.conj())
    lost = powers(problem.targets - evidence.outputs) * problem.usable
    if rails.any() and (lost[rails].sum() > 0.15 * lost.sum() and lost[rails].mean() > 3 * lost.mean()):
        cause = "clipping"
    elif share < _NOTABLE:
        cause = "impulses" if impulse_db > 3 else "noise"
    elif searched and cause == "nonlinearity" and occupied_share(evidence.inputs) > 0.6:
        cause = "bandwidth"
    advice = _ADVICE[cause]
    if cause == "nonlinearity":
        more = "a higher order or cross terms" if not is_linear(problem.structure.shape) else "nonlinear features"
        advice += ". Lower the drive, or look for distortion in the recorder" if searched else f". Try {more}"
    if cause in ("nonlinearity", "memory") and not searched:
        advice += ", or let features=auto choose"
    return finding("noise" if cause == "impulses" else cause, f"The fit is limited by {advice}.")
