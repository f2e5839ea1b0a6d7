"""`Filter`: the library's front door."""

from collections.abc import Callable
from dataclasses import dataclass
from operator import index
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import ArrayLike

from steadytap.adaptive.core import AdaptiveCore
from steadytap.adaptive.live_model import LiveModel
from steadytap.adaptive.predictor import Predictor
from steadytap.adaptive.seeding import Seed
from steadytap.arrays import Complexes, Samples, as_inputs, as_samples
from steadytap.config import FilterConfig
from steadytap.config.filter import RETUNABLE
from steadytap.config.ranges import MAX_GAP
from steadytap.output import Output
from steadytap.state import snapshot as snapshots
from steadytap.state.learnt import Counters, Learnt
from steadytap.state.working import Parts


class Engine(Protocol):
    """A source of references around the adaptive core: the user's `d`, or a receiver's own."""

    core: AdaptiveCore
    record: np.dtype[np.void]

    @property
    def samples(self) -> int: ...
    @property
    def outputs(self) -> int: ...
    @property
    def invalid(self) -> int: ...
    def process(self, x: Samples, d: Samples | None) -> Output: ...
    def gap(self, lost: int) -> Output: ...
    def flush(self) -> Output: ...
    def status(self) -> str: ...
    def metrics(self) -> dict[str, Any]: ...

    def save(self) -> dict[str, Any]:
        """The fields of `Learnt`, but for the counters."""

    def load(self, learnt: Learnt) -> None:
        """Go on from what was learnt. The engine must be new."""

    def parts(self) -> Parts:
        """Working memory."""

    def resume(self) -> bool:
        """After `parts` have been overwritten: rebuild what follows from them, or say that they do not fit."""


@dataclass
class _Gaps:
    count: int = 0
    lost: int = 0
    pending: int = 0  # declared, and waiting for the next call to report it


class Filter:
    """An adaptive filter or, with `receiver`, a whole receiver. Takes the fields of `FilterConfig`.

    Its output does not depend on how the stream is cut into calls, and its memory is fixed. Calls release
    the GIL; one thread at a time may use a filter.

    >>> rng = np.random.default_rng(1)
    >>> x = rng.normal(size=2000) + 1j * rng.normal(size=2000)
    >>> f = Filter(taps=2)
    >>> out = f.process(x, np.convolve(x, [1 + 1j, 0.5 - 2j])[:2000])
    >>> f.impulse_response.round(3).tolist()
    [(1+1j), (0.5-2j)]
    """

    def __init__(self, config: FilterConfig | None = None, /, **settings: Any) -> None:
        if config is None or settings:
            config = config.changed(**settings) if config else FilterConfig.model_validate(settings)
        self._start(config)

    def _start(self, config: FilterConfig) -> None:
        self._engine: Engine
        if config.receiver:
            # Loaded here, so that a plain filter never waits for the receiver's kernels.
            from steadytap.receiver.engine import Receiver

            self._engine = Receiver(config, config.receiver)
        else:
            self._engine = Predictor(config)
        self._gaps = _Gaps()

    def process(self, x: ArrayLike, d: ArrayLike | None = None) -> Output:
        """Take the next samples. A NaN in `d`, or no `d` at all, means: predict, and do not adapt.

        With several `inputs`, `x` has a column for each.
        """
        config = self._engine.core.config
        inputs = as_inputs(x, config.inputs)
        references = None if d is None else as_samples(d, "d")
        if references is not None and config.receiver:
            raise ValueError("a receiver takes x alone: it makes its own reference")
        if references is not None and len(references) * config.inputs != len(inputs):
            count = len(inputs) // config.inputs
            raise ValueError(f"x has {count} samples and d has {len(references)}; they must be equal")
        if self._gaps.pending:
            return Output.concatenate([self._close_gap(), self._engine.process(inputs, references)])
        return self._engine.process(inputs, references)

    def gap(self, samples: int) -> None:
        """Declare that samples were lost here. The next output has the event, and a receiver's last symbols."""
        lost, gaps = index(samples), self._gaps
        if not 0 <= lost <= MAX_GAP:
            raise ValueError(f"a gap must be from 0 to {MAX_GAP} samples, not {lost}")
        gaps.count += lost > 0 and not gaps.pending
        gaps.lost, gaps.pending = min(gaps.lost + lost, 1 << 59), min(gaps.pending + lost, 1 << 59)

    def flush(self) -> Output:
        """Return the symbols that are still inside a receiver. A plain filter holds none."""
        return self._close_gap() if self._gaps.pending else self._engine.flush()

    def _close_gap(self) -> Output:
        lost, self._gaps.pending = self._gaps.pending, 0
        return self._engine.gap(lost)

    def reset(self) -> None:
        """Become a new filter with the same settings."""
        self._start(self.config)

    def retune(self, **changes: Any) -> None:
        """Change `step_size`, `kernel_width`, `forgetting_factor` or `frozen`. `None` makes one automatic."""
        if fixed := changes.keys() - set(RETUNABLE):
            raise ValueError(f"{min(fixed)} cannot change on a running filter; only {', '.join(RETUNABLE)} can")
        self._adapter.configure(self.config.changed(**changes))

    def seed(self, weights: ArrayLike, model: Seed | None = None) -> None:
        """Start from known `weights`, and adapt gently from there. The filter needs an `input_scale`.

        With the rest of an identified `model`, the filter starts on a new stream, and first finds its phase.
        """
        if model is None or self.config.receiver:
            self._adapter.seed(weights)
            return
        live = LiveModel(self.config)
        live.seed(weights)
        live.take_model(model)
        self._engine, self._gaps = live, _Gaps()

    def snapshot(self) -> dict[str, Any]:
        """The whole state, as a JSON-ready dict with a format version."""
        engine, gaps = self._engine, self._gaps
        counters = Counters.of(
            samples=engine.samples,
            outputs=engine.outputs,
            invalid=engine.invalid,
            gaps=gaps.count,
            lost=gaps.lost,
            unreported_loss=gaps.pending,
        )
        return snapshots.wrap(self.config, Learnt.of(counters=counters, **engine.save()), engine.parts())

    @classmethod
    def restore(cls, snapshot: dict[str, Any], admit: Callable[[FilterConfig], None] | None = None) -> Self:
        """The filter that gave `snapshot`, in this release or an earlier one. Raises `SnapshotError` with the cause.

        It continues with the same bits if the same code wrote the snapshot and nothing in it was edited, and
        otherwise from what it had learnt. `admit` sees the settings before memory is taken for them, and may raise.
        """
        contents = snapshots.unwrap(snapshot)
        if admit:
            admit(contents.config)
        exact = cls._from_learnt(contents.config, contents.learnt)
        if contents.working is None or (contents.load_working(exact._engine.parts()) and exact._engine.resume()):
            return exact
        return cls._from_learnt(contents.config, contents.learnt)

    @classmethod
    def _from_learnt(cls, config: FilterConfig, learnt: Learnt) -> Self:
        restored, counters = cls(config), learnt.counters
        if learnt.origin and not config.receiver:
            restored._engine = LiveModel(config)
        restored._engine.load(learnt)
        restored._gaps = _Gaps(counters.gaps, counters.lost, counters.unreported_loss)
        return restored

    def __reduce__(self) -> tuple[Any, ...]:
        return self.restore, (self.snapshot(),)

    @property
    def _adapter(self) -> Predictor | AdaptiveCore:
        """What has the weights."""
        return self._engine if isinstance(self._engine, Predictor) else self._engine.core

    @property
    def config(self) -> FilterConfig:
        return self._engine.core.config

    @property
    def record(self) -> np.dtype[np.void]:
        """The layout of one output."""
        return self._engine.record

    @property
    def samples(self) -> int:
        """Samples taken in. Lost ones do not count."""
        return self._engine.samples

    @property
    def outputs(self) -> int:
        return self._engine.outputs

    @property
    def impulse_response(self) -> Complexes:
        """The `h` of `d = convolve(x, h)`, from `delay` on. With nonlinear features, for small signals.

        Several inputs give a column each.
        """
        return self._adapter.impulse_response

    @property
    def weights(self) -> Complexes:
        """`[tap, channel]`, newest tap first, for the features of `x / input_scale`."""
        return self._adapter.weights

    @property
    def status(self) -> str:
        """`idle`, `adapting` or `frozen`; a receiver's `searching` or `locked`; or `diverged: ` and why."""
        if self.config.frozen and not self.config.receiver:
            return "frozen"
        return self._engine.core.divergence() or self._engine.status()

    @property
    def metrics(self) -> dict[str, Any]:
        """Running figures, JSON-ready. One that is not known yet, or not finite, is `None`."""
        gaps = {"gaps": self._gaps.count, "lost": self._gaps.lost}
        figures = self._engine.core.metrics() | self._engine.metrics() | gaps
        return {name: None if isinstance(v, float) and not np.isfinite(v) else v for name, v in figures.items()}
