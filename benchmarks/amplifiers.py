"""Models of two measured amplifiers, and predistorters on twins of them. No amplifier is driven."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import brentq

from benchmarks.measuring import data_folder, show
from steadytap import identify, predistorter, simulation
from steadytap.analysis.linearity import Channel, acpr_db
from steadytap.analysis.scoring import nmse_db, power_db
from steadytap.arrays import Complexes, Samples
from steadytap.recordings import read_pair

_CHANNELS = {"gan-amplifier": Channel(0, 200 / 983.04), "amplifier": Channel(0, 200 / 800)}
_TAPS = range(-6, 14)
System = Callable[[Samples], Samples]


def _terms(signal: Samples, peak: float, *, cross: bool) -> Complexes:
    """A memory polynomial behind a limiter. The first column is the signal itself."""
    u = signal.astype(np.complex128) / np.maximum(np.abs(signal), peak)
    columns = [np.roll(u * np.abs(u) ** power, tap) for tap in sorted(_TAPS, key=abs) for power in range(5)]
    for lag in (-2, -1, 1, 2) if cross else ():
        columns += [np.roll(u * np.abs(np.roll(u, lag)) ** power, tap) for tap in range(-1, 3) for power in (1, 2, 4)]
    return np.column_stack(columns)


def _fitted(x: Samples, d: Samples, *, cross: bool) -> System:
    """By least squares, shrunk towards a flat gain."""
    peak = float(np.abs(x).max())
    terms = _terms(x, peak, cross=cross)
    gain = np.vdot(terms[:, 0], d) / np.vdot(terms[:, 0], terms[:, 0])
    gram = terms.conj().T @ terms + 1e-5 * len(x) * np.eye(terms.shape[1])
    weights = np.linalg.solve(gram, terms.conj().T @ (d - gain * terms[:, 0]))
    weights[0] += gain
    return lambda signal: (_terms(signal, peak, cross=cross) @ weights).astype(np.complex64)


def _compare(name: str, x: Samples, d: Samples, test: Samples) -> list[list[object]]:
    twin = _fitted(x, d, cross=True)
    measured = (twin(x) + simulation.gaussian(np.random.default_rng(0), len(x), d.std() * 10**-2.5)).astype("c8")
    ours = twin(predistorter(x, measured).predict(test))
    inverse = _fitted(measured * np.complex64(np.vdot(x, x) / np.vdot(x, measured)), x, cross=True)
    level = brentq(lambda its: power_db(twin(inverse(test * np.float32(its)))) - power_db(ours), 0.5, 1.2, xtol=1e-3)
    outputs = {"none": twin(test), "indirect learning": twin(inverse(test * np.float32(level))), "predistorter": ours}
    return [
        [f"{name}: {method}", acpr_db(output[200:-200], _CHANNELS[name]), power_db(outputs["none"]) - power_db(output)]
        for method, output in outputs.items()
    ]


def amplifiers() -> None:
    models: list[list[object]] = []
    twins: list[list[object]] = [["", "ACPR", "power given up"]]
    for name in _CHANNELS:
        (x, d, _), (test_x, test_d, _) = (
            read_pair([data_folder() / name / f"{part}_{side}.csv" for side in ("input", "output")])
            for part in ("train", "test")
        )
        errors = identify(x, d, features="auto").predict(test_x) - test_d
        models.append([name, nmse_db(errors[64:-64], test_d[64:-64])])
        twins += _compare(name, x, d, test_x)
    show('features="auto": NMSE in dB on the test record, less 64 samples at each end', models)
    show("Predistortion on twins, at equal output power, in dB", twins)
