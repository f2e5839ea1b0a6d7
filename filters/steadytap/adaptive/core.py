"""The adaptive core as Python sees it: its memory, its settings and its weights.

A plain filter and a receiver's equalizer both own one.
"""

from math import log10, sqrt
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from steadytap.adaptive.kernels.features import expand, refresh_line
from steadytap.adaptive.kernels.level import LEVEL_PERIODS
from steadytap.adaptive.kernels.loop import apply_settings, start_from_weights
from steadytap.adaptive.kernels.state import LARGEST, PERIOD, SEGMENT, Core, Pause, SampleLoop, Settings, State
from steadytap.arrays import Complexes, Flags, Floats, Samples, aligned_zeros, as_samples
from steadytap.compiler.record import new
from steadytap.compiler.simd import LANES, WIDE
from steadytap.config import FilterConfig
from steadytap.config.choices import Features, Update, Width, code_of
from steadytap.config.filter import MAX_RECURSIVE_WEIGHTS
from steadytap.config.terms import (
    MAX_FACTORS,
    UNIT_KERNEL_PARAMETER,
    count_base_channels,
    is_linear,
    is_split,
    list_terms,
)
from steadytap.output import Event
from steadytap.state.working import Parts

# The range of an equalizer's step. It follows its own decisions, and so must stay close to its solution.
_FIRST_STEP, _LAST_STEP = 0.2, 0.004
# Samples for each weight behind a model that seeds a filter.
_SETTLED_AGE = 200


def _given_scale(config: FilterConfig) -> float:
    if config.kernel_parameter is not None:
        return sqrt(UNIT_KERNEL_PARAMETER / config.kernel_parameter)
    # A receiver's gain control delivers unit power.
    return config.input_scale or (1.0 if config.receiver else 0.0)


def is_short(config: FilterConfig) -> bool:
    """Whether a matrix over all the weights is affordable, and either asked for or better than partitions."""
    return (config.taps <= 128 or config.update == "recursive") and config.weight_count <= MAX_RECURSIVE_WEIGHTS


def _allocate(config: FilterConfig) -> Core:
    terms = list_terms(config)
    factors = np.full((len(terms), MAX_FACTORS, 3), -1, np.int64)
    for row, term in zip(factors, terms, strict=True):
        row[: len(term.factors)] = np.reshape(term.factors, (-1, 3))
    size, inputs = config.weight_count, config.inputs_per_output
    padded = -(-size // LANES) * LANES
    memory = config.taps + (config.cross_lags if config.cross_degree else 0)
    frame = size // config.taps
    settings = new(
        Settings,
        basis=code_of(Features, "linear" if is_linear(config) else config.features),
        split=is_split(config),
        base_channels=count_base_channels(config),
        channels=count_base_channels(config) + len(terms),
        inputs=inputs,
        columns=config.inputs,
        frame=frame,
        memory=memory,
        weights=size,
        scale_free=is_linear(config),
        constant=config.dc,
        input_scale=_given_scale(config),
        width_rule=code_of(Width, config.width),
        update=code_of(Update, config.update),
        first_step=_FIRST_STEP,
        last_step=_LAST_STEP,
        # A receiver stops learning after one bad period, and so would never see a second.
        diverging_periods=1 if config.receiver else 8,
    )
    recursive = config.update == "recursive" or (is_short(config) and not config.receiver)
    line_inputs, targets = np.zeros((memory + SEGMENT) * inputs, np.complex64), np.zeros(SEGMENT, np.complex64)
    return Core(
        settings=settings,
        state=new(State, quiet=memory),
        main=new(SampleLoop, forgetting=1, width=np.inf),
        pause=new(Pause),
        weights=aligned_zeros(2, padded, np.float32),
        padding_mask=(np.arange(LANES) >= padded - size).astype(np.float32).reshape(1, LANES),
        inputs=line_inputs,
        input_parts=line_inputs.view(np.float32).reshape(1, -1),
        # Vectors reach a little past both ends.
        line=aligned_zeros(2, LANES + (memory + SEGMENT) * frame + WIDE, np.float32),
        factors=factors,
        coefficients=np.array([term.coefficient for term in terms], np.float32),
        levels=np.zeros(LEVEL_PERIODS),
        inverse=aligned_zeros(2 * size * recursive, padded * recursive, np.float64),
        scratch=aligned_zeros(4, padded * recursive, np.float64),
        references=np.zeros(SEGMENT, np.complex64),
        targets=targets,
        target_parts=targets.view(np.float32).reshape(1, -1),
        squares=np.zeros((1, PERIOD), np.float32),
    )


def decibels(power: float, reference: float) -> float | None:
    return 10 * log10(power / reference) if 0 < power < np.inf and 0 < reference < np.inf else None


class AdaptiveCore:
    def __init__(self, config: FilterConfig) -> None:
        self.memory = _allocate(config)
        self.configure(config)

    def configure(self, config: FilterConfig) -> None:
        """Take over the settings that may change between calls."""
        self.config = config
        settings, state = self.memory.settings, self.memory.state
        if settings.step_size != (config.step_size or 0):
            state.diverged = False
        if settings.kernel_width and not config.kernel_width:
            # A width that sets itself is taken from the first measurement.
            self.memory.main.measured = min(self.memory.main.measured, 1)
        self.memory.pause.active &= not settings.automatic and (config.step_size, config.forgetting_factor) != (
            None,
            None,
        )
        settings.step_size = config.step_size or 0
        settings.forgetting_factor = config.forgetting_factor or 0
        settings.kernel_width = config.kernel_width or 0
        settings.automatic = config.step_size is None and config.forgetting_factor is None
        settings.frozen = config.frozen
        apply_settings(self.memory)

    @property
    def weights(self) -> Complexes:
        """`[tap, channel]`, newest tap first, for features of `x / input_scale`."""
        parts = self.memory.weights[:, -self.memory.settings.weights :].astype(np.float64)
        # Weights that have overflowed are cleared at the next sample.
        real, imag = parts if np.isfinite(parts).all() else np.zeros_like(parts)
        return np.ascontiguousarray((real + 1j * imag).reshape(self.config.taps, -1)[::-1])

    def write_weights(self, weights: Samples | Complexes) -> None:
        oldest_first = weights[::-1].ravel()
        self.memory.weights[:, -len(oldest_first) :] = oldest_first.real, oldest_first.imag

    def seed(self, weights: ArrayLike) -> None:
        """Start from weights that are already good, with the small step of a settled filter."""
        settings, given = self.memory.settings, np.asarray(weights, np.complex128)
        shape = (self.config.taps, settings.frame)
        if given.shape != shape or not (np.abs(given) < LARGEST).all():
            raise ValueError(f"weights must be finite, with the shape {shape}; theirs is {given.shape}")
        if settings.input_scale == 0:
            raise ValueError("weights belong to a scale: set input_scale before seeding a filter")
        self.write_weights(given)
        self.restart_from(samples=_SETTLED_AGE * self.config.weight_count)

    def restart_from(self, samples: int, error_rms: float = 0.0) -> None:
        """Adapt as if the present weights had been learnt from this many samples, with this error if known."""
        start_from_weights(self.memory, float(samples), float(error_rms))

    def restart_inverse(self, samples: float) -> None:
        """After the weights have been replaced: let the recursive update trust them as it would this many samples."""
        self.memory.inverse[:] = 0
        self.memory.state.seeded_age = samples / max(1.0, samples * (1 - (self.config.forgetting_factor or 1)))

    def start_over(self) -> None:
        self.memory.weights[:] = 0
        self.memory.state.explains = self.memory.pause.active = False
        self.restart_from(samples=0)

    @property
    def constant_channels(self) -> Flags:
        """Which columns of `weights` belong to the constant feature."""
        settings = self.memory.settings
        return np.array((np.arange(settings.frame) % settings.channels == settings.channels - 1) & self.config.dc)

    @property
    def impulse_response(self) -> Complexes:
        """The response to a small signal: the weights of the features that are linear near zero."""
        settings = self.memory.settings
        frames = self.weights[:, : settings.inputs * settings.channels].reshape(self.config.taps, settings.inputs, -1)
        # Several inputs give a column each. An equalizer's are successive samples of one, the newest last.
        channels = frames if settings.columns > 1 else frames[:, ::-1].reshape(-1, settings.channels)
        channels = channels / (self.memory.state.scale or 1.0)
        if not settings.split:
            return np.array(channels[..., 0])
        if self.config.order == 0:
            return np.zeros(channels.shape[:-1], np.complex128)
        # A real input leaves the weights of Im u at zero, and then Re u carries the whole response.
        of_real, of_imag = (channels[..., channel] * sqrt(2 * UNIT_KERNEL_PARAMETER) for channel in (2, 3))
        return np.array((of_real - 1j * of_imag) / 2 if of_imag.any() else of_real)

    def clear_line(self) -> None:
        """Empty the delay line, and learn nothing until it has filled again."""
        memory = self.memory
        self.delay_line[:] = 0
        memory.state.hold = memory.settings.memory - 1
        refresh_line(memory)

    def skip_to(self, outputs: int) -> None:
        """Count on from this output, with an empty delay line."""
        memory = self.memory
        memory.state.outputs = outputs
        memory.inputs[:] = memory.line[:] = 0
        memory.squares[:], memory.targets[:] = np.inf, np.nan
        main = memory.main
        main.count = main.imaginary = main.error_energy = main.reference_energy = main.feature_energy = 0
        main.error_real = main.error_imag = 0
        refresh_line(memory)

    @property
    def line_slots(self) -> slice:
        """Where in the buffers, counted in outputs, the delay line stands now."""
        first = self.memory.state.outputs % SEGMENT
        return slice(first, first + self.memory.settings.memory)

    @property
    def delay_line(self) -> Samples:
        """A view of the inputs in the delay line, oldest first."""
        return self.memory.inputs.reshape(-1, self.memory.settings.inputs)[self.line_slots].reshape(-1)

    @property
    def feedback_line(self) -> Floats:
        """The past decisions in the delay line, one for each frame; empty without decision feedback."""
        settings = self.memory.settings
        fed_back = self.memory.line[:, LANES + settings.frame - 1 : -WIDE : settings.frame]
        return fed_back if settings.frame > settings.inputs * settings.channels else fed_back[:, :0]

    def divergence(self) -> str | None:
        if not self.memory.state.diverged:
            return None
        return f"diverged: step_size {self.config.step_size:g} is too large for this input; lower it or leave it out"

    def divergence_event(self, input_index: int, output_index: int) -> Event:
        return Event("diverged", input_index, output_index, {"step_size": self.config.step_size})

    def metrics(self) -> dict[str, Any]:
        state, main, settings = self.memory.state, self.memory.main, self.memory.settings
        recursive = self.config.update == "recursive"
        step = main.step
        if self.config.update == "gradient" and step > 0:
            step /= main.floor * (state.scale**2 if settings.scale_free and state.scale else 1) or np.nan
        measured = main.measured > 0 or self.config.width == "none"
        return {
            "kernel_width": main.width if measured and np.isfinite(main.width) else None,
            "step_size": None if recursive else self.config.step_size or (step if state.periods else None),
            "forgetting_factor": main.forgetting if recursive else None,
            "rejected": main.rejected,
        }

    def parts(self) -> Parts:
        """Working memory: all that lasts from call to call, but for the features, which follow from the inputs."""
        memory, size = self.memory, self.memory.settings.weights
        return {
            "filter": memory.state,
            "main": memory.main,
            "pause": memory.pause,
            "weights": memory.weights[:, -size:],
            "inputs": memory.inputs,
            "feedback": self.feedback_line,
            "targets": memory.targets,
            "levels": memory.levels,
            "squares": memory.squares,
            "inverse": memory.inverse,
        }

    def resume(self) -> bool:
        """Rebuild what follows from working memory. Returns whether that fits the settings."""
        refresh_line(self.memory)
        return self.config.step_size is not None or not self.memory.state.diverged


def feature_channels(config: FilterConfig, x: ArrayLike) -> Samples:
    """`[sample, channel]`: the features that a filter with this `input_scale` computes from finite samples."""
    samples, core = as_samples(x, "x"), AdaptiveCore(config).memory
    channels = np.empty((len(samples), core.settings.channels), np.complex64)
    expand(core, samples, channels)
    return channels
