"""From format version 1, which was a copy of the working memory of release 0.1.0."""

from base64 import b64decode
from math import atan2, pi
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from steadytap.config.problems import explain
from steadytap.state.errors import SnapshotError
from steadytap.state.learnt import encode_samples, encode_weights

# That release ran its slow control every _TICK outputs, and moved its delay line back every _LAP.
_TICK, _LAP = 32, 256
_EVENTS = {1: "rescale", 2: "diverged"}
_LOCKED = 2
# Symbols of baseband that are kept for the matched filter's tail.
_MARGIN = 32

_Rate = Annotated[float, Field(ge=1e-3, le=1e12)]


class _ReceiverSettings(BaseModel):
    sample_rate: _Rate = 1.0
    symbol_rate: _Rate = 1.0
    frequency_offset: Annotated[float, Field(ge=-1e12, le=1e12)] = 0.0
    training: list[Any] | None = None
    decision_feedback: bool = False


class _Settings(BaseModel):
    """The settings that the layout depended on, with the defaults that they had."""

    taps: Annotated[int, Field(ge=1, le=4096)] = 16
    cross_degree: int = 0
    cross_lags: Annotated[int, Field(ge=1, le=32)] = 1
    step_size: float | None = None
    forgetting_factor: float | None = None
    receiver: _ReceiverSettings | None = None

    @property
    def memory(self) -> int:
        return self.taps + (self.cross_lags if self.cross_degree else 0)

    @property
    def inputs(self) -> int:
        return 2 if self.receiver and self.receiver.sample_rate > self.receiver.symbol_rate else 1


class _State:
    def __init__(self, state: Any) -> None:
        self._state = state

    def __getitem__(self, path: str) -> Any:
        value = self._state
        for name in path.split("."):
            if not isinstance(value, dict) or name not in value:
                raise SnapshotError(f"snapshot state lacks {path}")
            value = value[name]
        return value

    def number(self, path: str, low: float = -1e39, high: float = 1e39) -> float:
        value = self[path]
        if type(value) not in (int, float) or not low <= value <= high:
            raise SnapshotError(f"snapshot state.{path} must be from {low:g} to {high:g}, not {ascii(value)[:40]}")
        return float(value)

    def count(self, path: str, low: int = 0, high: int = 2**60) -> int:
        self.number(path, low, high)
        return int(self[path])

    def level(self, path: str) -> float | None:
        """What was not finite was written as null."""
        return None if self[path] is None else min(max(self.number(path, 0), 1e-18), 1e18)

    def array(self, name: str, dtype: str, rows: int, columns: int = -1) -> NDArray[Any]:
        text = self[name]
        try:
            return np.frombuffer(b64decode(text, validate=True), dtype).reshape(rows, columns)
        except (ValueError, TypeError):
            raise SnapshotError(f"snapshot state.{name} is not base64 of the size that these settings give") from None

    def signal(self, name: str, columns: int = -1) -> NDArray[np.complex64]:
        """From a row of real parts and a row of imaginary parts."""
        return np.ascontiguousarray(self.array(name, "<f4", 2, columns).T, np.float32).view(np.complex64)[:, 0]


def migrate(snapshot: dict[str, Any]) -> dict[str, Any]:
    try:
        settings = _Settings.model_validate(snapshot["config"])
    except ValueError as error:
        raise SnapshotError(f"snapshot config: {explain(error)}") from None
    state, receiver = _State(snapshot["state"]), settings.receiver
    outputs = state.count("filter.outputs")
    held = np.zeros(0) if receiver else state.array("held", "<c8", 1)[0]
    counters = {
        "samples": state.count("intake.samples") if receiver else outputs,
        "outputs": state.count("watch.emitted") if receiver else outputs,
        "invalid": state.count("intake.invalid" if receiver else "filter.invalid"),
        "gaps": state.count("gaps.count"),
        "lost": state.count("gaps.lost"),
        "unreported_loss": state.count("gaps.pending"),
    }
    # Samples that are out of range come through as such, and are refused with the rest of the learnt layer.
    with np.errstate(all="ignore"):
        learnt = {
            "counters": counters,
            "filter": _adaptation(state, settings),
            "motion": None if receiver else _motion(state, settings),
            "held": encode_samples(np.roll(held, -(outputs % max(len(held), 1)))),
            "receiver": _reception(state, settings, receiver) if receiver else None,
        }
    return snapshot | {"version": 2, "state": {"learnt": learnt}}


def _motion(state: _State, settings: _Settings) -> dict[str, float] | None:
    """That release's step had had to be raised of late, if it counted wins. It then had the memory `age / 2`."""
    power, age = state.number("filter.feature_power", 0), state.number("filter.age", 0)
    if not (state.number("filter.wins", 0, 8) >= 1 and power > 1e-30 and age > 1):
        return None
    noise = (state.level("main.spread") or 0) ** 2
    return {"drift": min(len(state.signal("weights")) * noise / (power * (age / 2) ** 2), 1e38)}


def _adaptation(state: _State, settings: _Settings) -> dict[str, Any]:
    weights, first = state.signal("weights"), state.count("filter.outputs") % _LAP
    if len(weights) % settings.taps:
        raise SnapshotError(f"snapshot state.weights does not hold {settings.taps} taps")
    if not np.isfinite(weights).all():
        # The filter would have cleared them at its next sample.
        weights = np.zeros_like(weights)
    inputs = state.array("inputs", "<c8", settings.memory + _LAP, settings.inputs)
    age, measured = state.number("filter.age"), state.count("filter.ticks") * _TICK
    automatic = settings.step_size is None and settings.forgetting_factor is None
    has_spread = state.count("main.measured") > 0
    return {
        "weights": encode_weights(weights.reshape(settings.taps, -1)[::-1]),
        "input_scale": min(state.number("filter.scale"), 1e15) or None,
        "samples_behind_weights": age if automatic else max(age, measured),
        "error_spread": state.level("main.spread") if has_spread else None,
        "kernel_width": state.level("main.width"),
        "delay_line": encode_samples(inputs[first : first + settings.memory]),
        "blind_outputs": state["filter.hold"],
        "rejected": state["main.rejected"],
        "diverged": state["filter.diverged"],
        "unreported_event": _EVENTS.get(state.count("filter.event", high=2)),
        "samples_measured": measured,
        "feature_power": state["filter.feature_power"],
        "error_power": state["filter.error_power"],
        "reference_power": state["filter.reference_power"],
        "robust_error_power": state["filter.calm_error_power"],
        "robust_reference_power": state["filter.calm_reference_power"],
    }


def _reception(state: _State, settings: _Settings, receiver: _ReceiverSettings) -> dict[str, Any]:
    sample_rate, symbol_rate, inputs = receiver.sample_rate, receiver.symbol_rate, settings.inputs
    ratio = sample_rate / symbol_rate / inputs
    blocks, history = state.signal("blocks"), state.signal("history")
    block = len(blocks) // 2
    untreated = blocks[: block + state.count("intake.filled", high=block)]

    # The low-pass filter's delay line held mixed samples, which go back to what they were at the input.
    mixed = state.signal("mixed")
    mixed = mixed[: len(mixed) - block]
    mixer, carrier = state.number("mixer.frequency", -2, 2), state.number("sync.frequency", -2, 2)
    frequency = receiver.frequency_offset / sample_rate + mixer
    phase = state.number("mixer.phase") - len(mixed) * frequency
    dc = complex(state.number("dc.estimate_real"), state.number("dc.estimate_imag"))
    unmixed = mixed * np.exp(2j * pi * (phase + frequency * np.arange(len(mixed)))) + dc

    filled, locked = state.count("resampler.filled", high=len(history)), state.count("watch.mode", high=2) == _LOCKED
    ahead = filled - state.number("sync.position")
    searched = 0 if locked else min(state.count("watch.searched"), 8192)
    kept = min(max(int(ahead + 1.02 * inputs * (searched + settings.memory + _MARGIN)), 0), filled)
    baseband_lag = len(untreated) + len(mixed) // 2 + 1 - state.number("resampler.time")

    # The baseband was centred on the tuner, and is now on `frequency_offset`, with the same phase at its end.
    tuner, lead = mixer * ratio, len(untreated) + len(mixed) - baseband_lag
    baseband = history[filled - kept : filled] * np.exp(2j * pi * tuner * np.arange(-kept, 0))
    mixer_phase = phase + tuner / ratio * lead
    # DC was subtracted from the input. Now a notch takes it out of the baseband, if it gets there.
    nominal, removed = (
        receiver.frequency_offset / sample_rate,
        complex(state.number("dc.real"), state.number("dc.imag")),
    )
    tone = removed * np.exp(-2j * pi * (mixer_phase + nominal * lead))
    behind = state.number("blanker.following", 0) / max(state.number("dc.variance", 0), 1e-60)
    notch = {"frequency_hz": -receiver.frequency_offset, "real": float(tone.real), "imag": float(tone.imag)}
    notches = (
        [notch | {"symbols_behind": min(behind, 1e6), "is_dc": True}]
        if removed and abs(frequency) * ratio < 0.6
        else []
    )

    turn = complex(state.number("loops.turn_real"), state.number("loops.turn_imag"))
    last = complex(state.number("loops.last_reference_real"), state.number("loops.last_reference_imag"))
    first = state.count("filter.outputs") % _LAP
    fed_back = state.signal("feedback", settings.memory + _LAP) if receiver.decision_feedback else np.zeros(0)
    training_index = state.count("loops.training_at", low=-1024)
    return {
        "input": encode_samples(np.concatenate([unmixed, untreated])),
        "baseband": encode_samples(baseband),
        "baseband_lag": baseband_lag,
        "symbol_lag": max(baseband_lag + ahead * ratio, 0.0),
        "flushed_symbols": state.count("watch.emitted") - state.count("filter.outputs"),
        "dc_real": dc.real,
        "dc_imag": dc.imag,
        "input_power": state["blanker.following"],
        "input_kurtosis": state["blanker.kurtosis"],
        "blanked": state["blanker.blanked"],
        "iq_ratio_real": 0.0,
        "iq_ratio_imag": 0.0,
        "iq_ratio_variance": 0.0,
        "symbols_behind_iq_ratio": 0.0,
        "mixer_phase_cycles": mixer_phase % 1,
        "passband_offset_hz": tuner * symbol_rate * inputs,
        "notches": notches,
        "carrier": _oscillator((carrier + tuner) * symbol_rate * inputs, state.number("sync.phase") - tuner * ahead),
        "residual_carrier": _oscillator(
            state.number("loops.rate") / (2 * pi) * symbol_rate, -atan2(turn.imag, turn.real) / (2 * pi)
        ),
        "carrier_drift_hz_per_s": 0.0,
        "symbols_behind_carrier": 4 / state.number("loops.bandwidth", 1e-3),
        "clock_offset_ppm": 1e6 * (1 / state.number("sync.step", 0.98, 1.02) - 1),
        "symbols_behind_clock": state.number("loops.timing_age") * _TICK,
        "gain": state["sync.gain"],
        "precursor_symbols": settings.taps * (5 if receiver.decision_feedback else 3) // 8,
        "decisions": encode_samples(np.append(fed_back[first : first + settings.memory], last * turn.conjugate())),
        "noise_power": state["watch.error_power"],
        "locked": locked,
        "reported_locked": locked,
        "lock_is_unreported": False,
        "output_turn_cycles": 0.0,
        "mirrored": False,
        "searched_symbols": searched,
        "phase_resolved": state["watch.resolved"],
        "training_index": training_index if training_index < len(receiver.training or ()) else None,
        "odd_symbol": state["loops.odd"],
        "error_power": state["watch.error_power"],
    }


def _oscillator(frequency_hz: float, phase_cycles: float) -> dict[str, float]:
    return {"frequency_hz": frequency_hz, "phase_cycles": phase_cycles % 1}
