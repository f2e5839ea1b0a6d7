"""The automatic update as Python sees it: its memory, its figures, and its hand-over to and from the core."""

from cmath import rect
from functools import cache
from math import pi
from typing import Any

import numpy as np

from steadytap.adaptive.automatic.kernels import schedule, state
from steadytap.adaptive.automatic.kernels.evidence import LAGS
from steadytap.adaptive.automatic.kernels.long import FIRST_DRIFT
from steadytap.adaptive.automatic.kernels.loops import REACH
from steadytap.adaptive.core import AdaptiveCore, is_short
from steadytap.adaptive.kernels.state import PERIOD, SEGMENT
from steadytap.arrays import Doubles, Floats, Integers, aligned_zeros
from steadytap.compiler.record import new
from steadytap.compiler.simd import LANES, WIDE
from steadytap.state.learnt import Motion
from steadytap.state.working import Parts

# A clock loop that remembers fewer updates than this is following something else, such as fading.
_SETTLED_CLOCK = 128


def _block_length(taps: int) -> int:
    """Short blocks learn sooner. Long ones keep the partitions few, but the first is applied tap by tap."""
    return next(block for most, block in ((32, 32), (512, 64), (4096, 128), (8192, 256), (taps, 512)) if taps <= most)


def _rows(rows: int, columns: int) -> Floats:
    return aligned_zeros(rows, -(-columns // WIDE) * WIDE, np.float32)


def _exact_rows(rows: int, columns: int) -> Doubles:
    return aligned_zeros(rows, -(-columns // LANES) * LANES, np.float64)


@cache
def transform_tables(bins: int) -> tuple[Floats, Floats, Integers]:
    """The twiddle factors; and for each bin, in the transform's order, its frequency and its two neighbours."""
    stages = np.arange(max(bins.bit_length() - 1, 0))[:, None]
    turns = np.exp(-2j * np.pi * (np.arange(bins // 2) >> stages << stages) / max(bins, 1))
    twiddles = _rows(2 * len(stages), bins // 2)
    twiddles[0::2], twiddles[1::2] = turns.real, turns.imag
    # Reversing the bits twice gives them back, so this maps places to bins and bins to places.
    order = ((np.arange(bins) >> stages & 1) << stages[::-1]).sum(axis=0)
    frequencies = (2 * np.pi * np.fft.fftfreq(max(bins, 1))[order]).astype(np.float32)
    # The highest frequency is also the lowest, and cannot be delayed.
    frequencies[order == bins // 2] = 0
    return twiddles, frequencies[None], np.array([np.roll(order, shift)[order] for shift in (1, -1)], np.int64)


def _allocate_partitions(taps: int, frame: int) -> state.Partitions:
    block = _block_length(taps) if taps else 0
    count, bins = -(-taps // max(block, 1)), 2 * block
    twiddles, frequencies, neighbours = transform_tables(bins)
    return state.Partitions(
        layout=new(state.Partitioning, block=block, count=count, first_drift=FIRST_DRIFT if taps else 0),
        progress=new(state.Progress),
        transform=state.Transform(twiddles=twiddles, spare=_rows(2, bins)),
        recent=_rows(2 * frame, bins),
        **{name: _rows(2 * count * frame, bins) for name in ("inputs", "weights", "earlier", "probe")},
        variances=_rows(count * frame, bins),
        excitation=_rows(count * frame, bins),
        taper=(np.sin(np.pi * (np.arange(bins)[None] + 0.5) / max(bins, 1)) ** 2 / np.sqrt(3 / 8)).astype(np.float32),
        levels=np.zeros(frame),
        scores=_rows(2, bins),
        predictions=_rows(2, bins),
        tail=_rows(2, bins),
        error_power=_rows(1, bins),
        frequencies=frequencies,
        neighbours=neighbours,
        work=_rows(8, bins),
    )


def _allocate(core: AdaptiveCore) -> state.Learner:
    short, taps, frame = is_short(core.config), core.config.taps, core.memory.settings.frame
    partitions = _allocate_partitions(0 if short else taps, frame)
    size = taps * frame * short
    # The errors, and each feature of a frame, are correlated with the features two at a time.
    signals = 4 * (frame // 2 + 1) if short else 2
    period, solution = _rows(state.SCORE + signals, PERIOD), _exact_rows(5, max(size, 2 * LANES))
    period[state.ROTATION] = period[state.INNER, 1:-1] = solution[2, LANES:] = 1
    mode = state.STARTING if short else state.PARTITIONED
    return state.Learner(
        core=core.memory,
        pace=new(state.Pace, mode=mode, slope=1, horizon=state.SHORTEST_HORIZON, drift=partitions.layout.first_drift),
        evidence=new(state.Evidence),
        sums=new(state.Sums),
        carrier=new(state.TrackingLoop, variance=1),
        clock=new(state.TrackingLoop, variance=1),
        offset=new(state.Offset),
        partitions=partitions,
        period=period,
        held=_rows(2, size or min(partitions.layout.block, taps) * frame),
        probe=_rows(2, size),
        moved=_exact_rows(2, size),
        products=_rows(signals, size),
        gradient=_exact_rows(2, size),
        loading=np.zeros(frame),
        solution=solution,
        displacement=_exact_rows(2 * size, size),
        shifted=_rows(2, (size + 2 * REACH * frame + WIDE) * short),
        coherence=np.zeros((2, LAGS)),
    )


class AutomaticUpdate:
    """While it runs, it has the weights. `publish` copies them to the core, and `adopt` takes the core's."""

    def __init__(self, core: AdaptiveCore) -> None:
        self._core = core
        self.memory = _allocate(core)

    @property
    def _is_long(self) -> bool:
        return self.memory.pace.mode == state.PARTITIONED

    def publish(self) -> None:
        schedule.request(self.memory, schedule.PUBLISH)

    def adopt(self, samples_behind_weights: float) -> None:
        self.memory.pace.seeded_memory = samples_behind_weights
        self._skip_period()
        schedule.request(self.memory, schedule.ADOPT)

    def start_over(self) -> None:
        self._skip_period()
        schedule.request(self.memory, schedule.START_OVER)

    def clear_line(self, lost: int) -> None:
        schedule.request(self.memory, schedule.LINE_WILL_CHANGE)
        self._skip_period()
        self._core.clear_line()
        carrier = self.memory.carrier
        carrier.position += carrier.rate * lost % (2 * pi)
        schedule.request(self.memory, schedule.LINE_HAS_CHANGED)

    def _skip_period(self) -> None:
        """The period under way is learnt from at its end, by when its samples would no longer fit the weights."""
        core = self._core.memory
        now = core.state.outputs % SEGMENT
        core.targets[now - now % PERIOD : now] = np.nan

    @property
    def rotation(self) -> complex:
        """By the carrier loop, of the next output."""
        carrier = self.memory.carrier
        return rect(1, carrier.position + carrier.rate * (self._core.memory.state.outputs % PERIOD))

    @property
    def samples_behind_weights(self) -> float:
        pace, core = self.memory.pace, self._core.memory
        if pace.seeded_memory or pace.mode == state.STARTING or not pace.inflow:
            return pace.seeded_memory or float(pace.age)
        if self._is_long:
            return pace.information / pace.inflow
        # Counted in samples like the latest, so that weights keep their worth across a pause or a burst.
        inflow = core.state.feature_power / core.settings.weights / max(core.main.spread**2, 1e-36)
        return min(pace.information / max(inflow, 1e-100), 1e30)

    def metrics(self) -> dict[str, Any]:
        """The step and the forgetting factor are those that would remember as much."""
        carrier, clock, config = self.memory.carrier, self.memory.clock, self._core.config
        memory, recursive = self.samples_behind_weights, config.update == "recursive"
        sees_clock = self.memory.pace.can_shift
        return {
            "step_size": min(config.weight_count / memory, 1.0) if memory and not recursive else None,
            "forgetting_factor": 1 - 1 / max(memory, 2.0) if recursive else None,
            "carrier_offset": carrier.rate / (2 * pi),
            "clock_offset_ppm": 1e6 * clock.rate if sees_clock and not 0 < clock.memory < _SETTLED_CLOCK else None,
        }

    def _drift_unit(self) -> float:
        """A long filter keeps its drift as a share of the weights' power."""
        return float(np.mean(np.abs(self._core.weights) ** 2)) + 1e-60 if self._is_long else 1.0

    def _loop_interval(self) -> int:
        return max(PERIOD, self.memory.partitions.layout.block)

    def save(self) -> Motion:
        """The weights must have been published."""
        memory, interval = self.memory, self._loop_interval()
        return Motion.of(
            drift=memory.pace.drift * self._drift_unit(),
            carrier_offset=memory.carrier.rate / (2 * pi),
            samples_behind_carrier=memory.carrier.memory * interval,
            clock_offset_ppm=1e6 * memory.clock.rate,
            samples_behind_clock=memory.clock.memory * interval,
            constant_real=memory.offset.real,
            constant_imag=memory.offset.imag,
        )

    def load(self, motion: Motion) -> None:
        """The core's weights must be those of its next output, with the carrier's phase in them."""
        memory, interval = self.memory, self._loop_interval()
        memory.pace.drift = min(motion.drift / self._drift_unit(), 1.0 if self._is_long else np.inf)
        for loop, rate, samples in (
            (memory.carrier, 2 * pi * motion.carrier_offset, motion.samples_behind_carrier),
            (memory.clock, 1e-6 * motion.clock_offset_ppm, motion.samples_behind_clock),
        ):
            loop.rate, loop.position = rate, 0.0
            loop.memory = min(max(samples / interval, 4.0), 1e9) if rate or samples else 0.0
        memory.carrier.position = -memory.carrier.rate * (self._core.memory.state.outputs % PERIOD)
        if self._core.config.dc and memory.carrier.memory:
            memory.offset.real, memory.offset.imag = motion.constant_real, motion.constant_imag

    def parts(self) -> Parts:
        memory, partitions = self.memory, self.memory.partitions
        own = ("pace", "evidence", "sums", "carrier", "clock", "offset", "held", "probe", "moved", "products")
        spectra = (
            "progress",
            "recent",
            "inputs",
            "weights",
            "earlier",
            "probe",
            "variances",
            "levels",
            "scores",
            "tail",
        )
        return {name: getattr(memory, name) for name in (*own, "gradient", "displacement", "coherence")} | {
            f"partitions.{name}": getattr(partitions, name)
            for name in (*spectra, "error_power", "predictions", "excitation")
        }

    def resume(self) -> bool:
        """Rebuild what follows from working memory. Returns whether that fits the settings."""
        arrays = (part for part in self.parts().values() if isinstance(part, np.ndarray))
        if self._is_long == is_short(self._core.config) or not all(np.isfinite(array).all() for array in arrays):
            return False
        schedule.request(self.memory, schedule.RESUME)
        return True
