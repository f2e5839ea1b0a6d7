"""`features="auto"`: a search over models and sizes, judged on held-out samples."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from steadytap.arrays import Complexes, Flags, Floats
from steadytap.config import FilterConfig
from steadytap.identification.records import Records
from steadytap.identification.regression.design import Design, span_of
from steadytap.identification.regression.problem import Problem, Structure, split_rows
from steadytap.identification.regression.solver import solve
from steadytap.identification.regression.spread import Spread, powers
from steadytap.identification.settings import SHAPE_FIELDS, IdentificationError, IdentifySettings

# A larger model must be this much better.
MARGIN_DB = 0.05
#: Recordings must have this many samples for each input.
FEWEST_ROWS = 48
_SEARCH_ROWS = 40_000
_MOST_WEIGHTS = 1200
# The search ends after this many multiplications, which keeps it repeatable where a time limit would not.
_BUDGET = 6e10
_BEFORE = (0, 1, 2, 3, 5, 8, 12, 18, 26, 40, 64)
_AFTER = (0, 1, 2, 3, 5, 8, 12, 16, 22, 30, 42, 60, 90, 128, 192, 256)
_ORDERS = (1, 2, 3, 4, 6, 8)
# (cross_degree, cross_lags)
_CROSS = {
    "polynomial": ((0, 1), (3, 1), (3, 2), (5, 1), (3, 3), (5, 2), (5, 3), (3, 6)),
    "envelope": ((0, 1), (3, 1), (3, 2), (5, 1), (3, 3)),
    "split": ((0, 1), (2, 1), (3, 1), (2, 2), (2, 4), (3, 2)),
}
_FAMILIES = (
    ("linear", "envelope"),
    ("polynomial", "envelope"),
    ("reduced_gaussian", "envelope"),
    ("reduced_gaussian", "split"),
)


@dataclass(frozen=True)
class Trial:
    structure: Structure
    weights: Complexes
    squares: Floats  # of the held-out errors
    outliers: Flags
    typical: float


def _neighbours(ladder: tuple[Any, ...], value: Any) -> list[Any]:
    """The next two rungs up, since one alone may add nothing, and the next one down."""
    at = (
        ladder.index(value) if value in ladder else int(np.searchsorted(ladder, value)) if isinstance(value, int) else 0
    )
    return [ladder[rung] for rung in (at + 1, at + 2, at - 1) if 0 <= rung < len(ladder)]


class Search:
    def __init__(
        self, records: Records, settings: IdentifySettings, start: Structure, on_pass: Callable[[], None]
    ) -> None:
        self._records, self._settings, self._start, self._on_pass = records, settings, start, on_pass
        self._lag = lag = start.lag
        # All models are judged on the same rows, so those must leave room for the longest.
        rows = records.overlap(lag, 1)
        self._room = min(len(rows) // 20, _AFTER[-1])
        first, span = min(lag - min(self._room, _BEFORE[-1]), start.delay), span_of(start.shape)
        last = max(lag + self._room, start.delay + span) + 6
        self._rows = records.liveliest(records.overlap(first, last - first + 1), first, _SEARCH_ROWS)
        if len(self._rows) < FEWEST_ROWS // 2:
            raise IdentificationError(
                f"too little overlap: x has {len(records.x)} samples and d has {len(records.d)}, which at a delay of "
                f"{lag} leaves {len(self._rows)} samples for features=auto to compare models on"
            )
        self._training, self._held = split_rows(records, self._rows, lag)
        self._trials: dict[Structure, Trial] = {}
        self._spent = 0.0

    def run(self) -> Structure:
        best = self._reshape(self._start, features="linear")
        if best is None or not self._try(best):
            return best or self._start
        for moves in (self._extras, self._families, self._lengths, self._echoes, self._orders):
            best = self._climb(best, moves)
        while self._spent < _BUDGET:
            before = best
            for moves in (
                self._extras,
                self._cross_terms,
                self._lengths,
                self._echoes,
                self._orders,
                self._families,
            ):
                best = self._climb(best, moves)
            if best == before:
                break
        return best

    def tried(self) -> list[dict[str, Any]]:
        scores = self._scores() if self._trials else {}
        return [
            {
                "features": s.shape.features,
                "delay": s.delay,
                **{name: getattr(s.shape, name) for name in SHAPE_FIELDS if name != "kernel_parameter"},
                "weights": s.shape.weight_count,
                "nmse_db": score,
            }
            for s, score in scores.items()
        ]

    def _climb(self, best: Structure, moves: Callable[[Structure], Iterator[Structure | None]]) -> Structure:
        visited = {best}
        while True:
            for candidate in moves(best):
                tried = candidate and self._spent < _BUDGET and self._try(candidate)
                # Carry on from an improvement at once: its neighbours matter more than the old ones.
                if tried and self._leader() not in visited and moves != self._families:
                    break
            leader = self._leader()
            if leader in visited:
                return leader
            visited.add(best := leader)

    def _scores(self) -> dict[Structure, float]:
        """Held-out NMSE in dB, without the samples that are outliers to every model."""
        trials = self._trials.values()
        # A poor model's errors hide small impulses, so the best one so far says which samples are suspect.
        judge = min(trials, key=lambda trial: trial.typical)
        least = np.min([trial.squares for trial in trials], axis=0)
        kept = ~(judge.outliers & (least > judge.squares / 4))
        if self._settings.method == "least_squares" or not kept.any():
            kept[:] = True
        reference = np.concatenate([powers(self._records.d[rows.start : rows.stop]) for rows in self._held])
        total = float(reference[kept].sum(dtype=np.float64)) + 1e-300
        return {
            t.structure: float(10 * np.log10(t.squares[kept].sum(dtype=np.float64) / total + 1e-13)) for t in trials
        }

    def _leader(self) -> Structure:
        scores = self._scores()
        close = [structure for structure, score in scores.items() if score <= min(scores.values()) + MARGIN_DB]
        return min(close, key=lambda structure: (structure.unknowns, scores[structure]))

    def _try(self, structure: Structure) -> bool:
        if structure in self._trials:
            return True
        weights, shape = structure.unknowns, structure.shape
        if self._trials and weights > min(_MOST_WEIGHTS, len(self._rows) // 6):
            return False
        self._spent += len(self._rows) * weights * (weights / shape.taps + 30) + 2 * weights**3
        robust, width = self._settings.method != "least_squares", self._settings.kernel_width
        try:
            solution = solve(
                Problem(self._records, structure, self._training),
                robust=robust,
                kernel_width=width,
                on_pass=self._on_pass,
            )
        except IdentificationError:
            return False
        held = Problem(self._records, structure, self._held)
        errors = held.errors(solution.weights)
        spread = Spread(held, errors)
        self._trials[structure] = Trial(
            structure, solution.weights, powers(errors), spread.outliers(errors), spread.typical
        )
        return True

    def _reshape(self, structure: Structure, delay: int | None = None, **changes: Any) -> Structure | None:
        """The same model with some changes, unless they go against a given setting or make no model."""
        settings = self._settings
        if any(getattr(settings, name) not in (None, value) for name, value in changes.items() if name in SHAPE_FIELDS):
            return None
        fields = dict(structure.shape) | {"input_scale": self._records.x_rms, "kernel_parameter": None} | changes
        if fields["features"] in ("linear", "widely_linear"):
            features = "widely_linear" if fields["conjugate"] else "linear"
            fields |= {
                "features": features,
                "order": 4,
                "form": "envelope",
                "cross_degree": 0,
                "cross_lags": 1,
            }
        elif "features" in changes:
            fields |= {name: value for name in SHAPE_FIELDS[1:] if (value := getattr(settings, name)) is not None}
        if fields["features"] != "reduced_gaussian":
            fields |= {"form": "envelope", "kernel_parameter": None}
        if fields["kernel_parameter"]:
            fields["input_scale"] = None
        try:
            shape = FilterConfig.model_validate(fields)
        except ValueError:
            return None
        return replace(structure, shape=shape, delay=structure.delay if delay is None else delay)

    def _families(self, best: Structure) -> Iterator[Structure | None]:
        for features, form in _FAMILIES:
            if (features, form) != (best.shape.features, best.shape.form):
                yield self._reshape(best, features=features, form=form, cross_degree=self._settings.cross_degree or 0)

    def _lengths(self, best: Structure) -> Iterator[Structure | None]:
        before, after = self._lag - best.delay, best.delay + best.shape.taps - 1 - self._lag
        if self._settings.delay is None:
            for count in _neighbours(_BEFORE, before):
                if count <= self._room:
                    yield self._reshape(best, self._lag - count, taps=self._settings.taps or count + 1 + after)
        for count in _neighbours(_AFTER, after):
            if count <= self._room and before + count >= 0:
                yield self._reshape(best, taps=before + 1 + count)

    def _echoes(self, best: Structure) -> Iterator[Structure | None]:
        """Reach out to paths beyond a stretch of nothing, which show in the errors' correlation with the input."""
        problem = Problem(self._records, best, self._training)
        errors = problem.errors(self._trials[best].weights)
        errors[Spread(problem, errors).outliers(errors)] = 0
        lags = np.arange(self._lag - min(self._room, _BEFORE[-1]), self._lag + self._room + 1)
        wide = FilterConfig(taps=len(lags), inputs=best.shape.inputs, input_scale=self._records.x_rms)
        projection = Design(wide, self._records.x, int(lags[0]), problem.ranges).project(errors)
        strength = np.abs(projection.reshape(len(lags), -1)[::-1]).max(axis=1) ** 2
        first, last = best.delay, best.delay + best.shape.taps - 1
        outside = (lags < first) | (lags > last)
        if outside.sum() > 16:
            shown = lags[outside & (strength > max(30 * np.median(strength[outside]), strength.max() / 10))]
            first, last = (
                int(shown.min(initial=first)) if self._settings.delay is None else first,
                int(shown.max(initial=last)),
            )
            yield self._reshape(best, first, taps=last - first + 1)

    def _orders(self, best: Structure) -> Iterator[Structure | None]:
        for order in _neighbours(_ORDERS, best.shape.order):
            yield self._reshape(best, order=order)

    def _cross_terms(self, best: Structure) -> Iterator[Structure | None]:
        shape = best.shape
        ladder = _CROSS["polynomial" if shape.features == "polynomial" else shape.form]
        for degree, lags in _neighbours(ladder, (shape.cross_degree, shape.cross_lags)):
            yield self._reshape(best, cross_degree=degree, cross_lags=lags)
        # Each family has other cross terms, and one may win only with them.
        degree, lags = max(shape.cross_degree, 3), shape.cross_lags
        yield self._reshape(best, features="polynomial", cross_degree=degree, cross_lags=lags)
        yield self._reshape(best, features="reduced_gaussian", form="envelope", cross_degree=3, cross_lags=1)

    def _extras(self, best: Structure) -> Iterator[Structure | None]:
        yield self._reshape(best, conjugate=not best.shape.conjugate)
