"""RGKLMS beside LMS, KLMS and quantized KLMS, on the two tasks that its paper's abstract names."""

import time
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from numpy.random import Generator

from steadytap import Filter
from steadytap.arrays import Doubles
from steadytap.simulation.experiments.klms import klms

# From x and d (NaN where nothing may be learnt) to the predictions, and the number of weights or centres.
Learner = Callable[[Doubles, Doubles], tuple[Doubles, int]]
TRAINING_LENGTHS = (50, 100, 200, 400, 700, 1000)
_TESTED = 2000


class Task(NamedTuple):
    """Training is on the first samples; the score is on the last ones, without learning."""

    make: Callable[[Generator, int], tuple[Doubles, Doubles, Doubles]]  # x, d, and d without noise
    score: Callable[[Doubles, Doubles], float]
    measure: str
    learners: dict[str, Learner]


def ours(x: Doubles, d: Doubles, **settings: Any) -> tuple[Doubles, int]:
    adaptive = Filter(**settings)
    return adaptive.process(x, d).prediction.real.astype(np.float64), adaptive.config.weight_count


@cache
def _mackey_glass() -> Doubles:
    """`x' = 0.2 x(t - 30) / (1 + x(t - 30)^10) - 0.1 x`, sampled every 6 time units, less its mean."""
    per_unit, values = 10, [1.2] * 301
    for _ in range(6 * per_unit * 6000):
        past = values[-30 * per_unit - 1]
        values.append(values[-1] + (0.2 * past / (1 + past**10) - 0.1 * values[-1]) / per_unit)
    series = np.array(values[:: 6 * per_unit][500:])
    return np.asarray(series - series.mean())


def prediction_task(rng: Generator, count: int) -> tuple[Doubles, Doubles, Doubles]:
    start = int(rng.integers(len(_mackey_glass()) - count - 1))
    clean = _mackey_glass()[start : start + count + 1]
    noisy = clean + rng.normal(scale=0.04, size=count + 1)
    return noisy[:-1], noisy[1:], clean[1:]


def equalization_task(rng: Generator, count: int) -> tuple[Doubles, Doubles, Doubles]:
    """`z = s[n] + 0.5 s[n-1]`, `r = z - 0.9 z^2 + noise`. The reference is held back by two samples."""
    bits = rng.choice([-1.0, 1.0], count + 2)
    z = bits[2:] + 0.5 * bits[1:-1]
    return z - 0.9 * z**2 + rng.normal(scale=0.4, size=count), bits[:-2], bits[:-2]


# The settings are the best of a small grid for each learner, on other trials than those that are reported.
_SPLIT: dict[str, Any] = {"algorithm": "rgklms", "form": "split"}
_RLS: dict[str, Any] = {"update": "recursive", "forgetting_factor": 0.999}
TASKS = {
    "Mackey-Glass prediction": Task(
        prediction_task,
        lambda predicted, truth: float(np.mean((predicted - truth) ** 2)),
        "Mean squared error",
        {
            "LMS": partial(ours, algorithm="clms", taps=7, step_size=0.3),
            "KLMS": partial(klms, taps=7, a=4.0, step=0.2),
            "Quantized KLMS": partial(klms, taps=7, a=4.0, step=0.2, quantum=0.2),
            "RGKLMS": partial(ours, **_SPLIT, order=5, taps=7, kernel_parameter=4.0, step_size=0.2),
            "RGKLMS, recursive": partial(ours, **_SPLIT, order=5, taps=7, kernel_parameter=2.0, **_RLS),
        },
    ),
    "Nonlinear equalization": Task(
        equalization_task,
        lambda predicted, truth: float(np.mean(np.sign(predicted) != truth)),
        "Bit error rate",
        {
            "LMS": partial(ours, algorithm="clms", taps=5, step_size=0.001),
            "KLMS, a = 0.1": partial(klms, taps=5, a=0.1, step=0.2),
            "KLMS": partial(klms, taps=5, a=0.4, step=0.1),
            "Quantized KLMS": partial(klms, taps=5, a=0.4, step=0.1, quantum=1.0),
            "RGKLMS": partial(ours, **_SPLIT, order=5, taps=5, kernel_parameter=0.2, step_size=0.1),
            "RGKLMS, recursive": partial(ours, **_SPLIT, order=3, taps=5, kernel_parameter=0.1, **_RLS),
        },
    ),
}
ROUNDS = sum(len(task.learners) for task in TASKS.values()) * len(TRAINING_LENGTHS)


def evaluate(task: Task, learner: Learner, training: int, trials: int, seed: int = 1) -> float:
    rng, scores = np.random.default_rng(seed), []
    for _ in range(trials):
        x, d, truth = task.make(rng, training + _TESTED)
        predicted, _ = learner(x, np.where(np.arange(len(d)) < training, d, np.nan))
        scores.append(task.score(predicted[training:], truth[training:]))
    return float(np.mean(scores))


def _cost(task: Task, learner: Learner) -> tuple[float, int]:
    """Nanoseconds for each sample of the longest training, set-up included, and the size at its end."""
    x, d, _ = task.make(np.random.default_rng(0), TRAINING_LENGTHS[-1])
    times = []
    for _ in range(10):
        started = time.perf_counter()
        _, size = learner(x, d)
        times.append(time.perf_counter() - started)
    return 1e9 * min(times) / len(x), size


def reproduce(folder: Path, trials: int, advance: Callable[[], object]) -> dict[str, Any]:
    figure = Figure(figsize=(13, 4.5), layout="constrained")
    results: dict[str, Any] = {}
    for axes, (title, task) in zip(figure.subplots(1, 2), TASKS.items(), strict=True):
        results[title] = entries = {}
        for name, learner in task.learners.items():
            curve = []
            for training in TRAINING_LENGTHS:
                curve.append(evaluate(task, learner, training, trials))
                advance()
            nanoseconds, size = _cost(task, learner)
            settings = getattr(learner, "keywords", {})
            entries[name] = {
                "error": curve[-1],
                "nanoseconds_per_sample": nanoseconds,
                "size": size,
                "settings": settings,
            }
            axes.semilogy(TRAINING_LENGTHS, curve, marker=".", label=f"{name}: {nanoseconds:.0f} ns a sample")
        axes.set(title=title, xlabel="Training samples", ylabel=task.measure)
        axes.grid(alpha=0.3, which="both")
        axes.legend()
    figure.savefig(folder / "kernel-filters.png", dpi=80)
    return results
