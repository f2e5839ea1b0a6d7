"""What differs between the families of modulations, as the state machine sees it. All else is shared."""

from math import remainder
from typing import Any

import numpy as np

from steadytap.adaptive.core import AdaptiveCore
from steadytap.arrays import Complexes, Floats, Samples
from steadytap.config import ReceiverConfig
from steadytap.receiver.acquisition import blind
from steadytap.receiver.acquisition.binary.diagnosis import diagnose_binary
from steadytap.receiver.acquisition.binary.levels import is_data
from steadytap.receiver.acquisition.binary.rail_fit import RailFit
from steadytap.receiver.acquisition.binary.rails import acquire_rails
from steadytap.receiver.acquisition.binary.tones import ToneFit, acquire_tones, shape_templates
from steadytap.receiver.acquisition.blind import Attempt
from steadytap.receiver.acquisition.clock import find_clock
from steadytap.receiver.acquisition.diagnosis import diagnose
from steadytap.receiver.acquisition.fitting import Fit
from steadytap.receiver.acquisition.lines import Tone
from steadytap.receiver.acquisition.reading import Reading, Signal
from steadytap.receiver.assembly import AUDITED
from steadytap.receiver.control.handover import hand_over, start_reading
from steadytap.receiver.demodulators.equalizer import refill_line
from steadytap.receiver.demodulators.rails import LEAST_LEAK, new_rails
from steadytap.receiver.demodulators.state import RUN
from steadytap.receiver.demodulators.tones import WIDE_INDEX, new_tones
from steadytap.receiver.demodulators.tracker import new_tracker, start_tracker, steps_behind
from steadytap.receiver.frontend.notch import NOTCHES
from steadytap.receiver.modem.keying import channel_filter
from steadytap.receiver.pipeline import Stages, run_linear, run_rails, run_tones
from steadytap.state.errors import require
from steadytap.state.learnt import Keying, Reception, Restoration
from steadytap.state.working import Parts

# A line this near to a tone of FSK, in symbol rates, is taken for that tone.
_ON_TONE = 0.06
# In more noise than this, symbols read at any timing fit about as well, so only the clock's line shows a wrong rate.
_BLIND_TO_TIMING = 0.5
# Two clocks differ if they part by this many symbols within a stretch, and by more than a loop's jitter in rate.
_PARTING, _RATE_JITTER = 1.5, 1e-3


def contradicts(clock: Reading | None, step: float, noise: float, count: int) -> bool:
    """Whether symbols that are this noisy, and were read at this `step`, were read at another rate than `clock`."""
    return bool(clock and noise > _BLIND_TO_TIMING and abs(clock.step - step) > max(_PARTING / count, _RATE_JITTER))


class Family:
    """PSK, QAM and APSK."""

    #: For a search whose stretches overlap by half: the symbols between attempts, and the longest stretch.
    stride, longest = 0, 4096
    #: Whether a drifting carrier hides the clock too.
    drifts_hide = False
    #: How many lines an attempt may take out, and whether one that is left in shows as a line in the errors.
    most_lines, leaves_tones = NOTCHES, True

    def __init__(self, stages: Stages, signal: Signal, core: AdaptiveCore, mix: Complexes) -> None:
        self.stages, self.signal, self._core, self._mix = stages, signal, core, mix
        self.is_ambiguous = signal.alphabet.ambiguity > 1 and signal.modulation not in ("gmsk", "fsk")

    def run(self, x: Samples, out: Floats, end: float) -> tuple[int, int, int]:
        return run_linear(self.stages, self.stages.demodulator, x, out, end)

    def acquire(self, start: int, count: int, middle: float) -> Attempt:
        return blind.acquire(self.signal, start, count, middle)

    def take_over(self, fit: Fit, start: int) -> None:
        """Go on from symbol `start` of the fit's stretch."""
        hand_over(self.stages.demodulator, self._core, self._mix, fit, start)

    def has_lost_clock(self) -> bool:
        """Whether the latest symbols of a lock have another rate than the one that it follows."""
        watch, sync, noise = self.stages.watch, self.stages.demodulator.sync, self.stages.demodulator.loops.noise
        count, signal = min(watch.made - watch.start, self.longest), self.signal
        if signal.modulation != "linear" or signal.per_symbol == 1 or count < AUDITED or noise <= _BLIND_TO_TIMING:
            return False
        clock = find_clock(signal, sync.position - count * signal.per_symbol, count, sync.frequency * signal.per_symbol)
        return contradicts(clock.reading, sync.step, noise, count)

    def explains(self, fit: Fit | None, tone: Tone) -> bool:
        """Whether a line that has been taken out may be the signal's own, although the signal fits without it."""
        return False

    def diagnose(self, start: int, count: int, middle: float, settings: ReceiverConfig) -> str | None:
        return diagnose(self.signal, start, count, middle, settings)

    def metrics(self) -> dict[str, Any]:
        return {}

    def parts(self) -> Parts:
        return {}

    def save(self) -> dict[str, Any]:
        """Its own fields of `Reception`."""
        return {}

    def load(self, saved: Reception) -> None:
        """After all that is shared has been loaded."""
        refill_line(self.stages.demodulator)


class _BinaryFamily(Family):
    @property
    def _earliest(self) -> float:
        """The position of the first symbol that can still be made again."""
        watch, sync = self.stages.watch, self.stages.demodulator.sync
        return sync.position - (watch.made - watch.settled) * sync.step * self.signal.per_symbol

    def diagnose(self, start: int, count: int, middle: float, settings: ReceiverConfig) -> str | None:
        attempt = self.acquire(start, count, middle)
        return None if attempt.fit else diagnose_binary(self.signal, start, count, middle, settings, attempt.note)


class RailFamily(_BinaryFamily):
    """OQPSK, GMSK and NRZ."""

    def __init__(self, stages: Stages, signal: Signal, core: AdaptiveCore, mix: Complexes) -> None:
        super().__init__(stages, signal, core, mix)
        self._rails = new_rails(stages.demodulator, signal.modulation)
        audio, stages.demodulator.structure.one_axis = self._rails.form.audio, True
        self.leaves_tones, self.drifts_hide = signal.modulation == "oqpsk", not audio
        # In an FM receiver's audio, no rise in power announces a packet.
        self.stride, self.most_lines = (128, 0) if audio else (512, NOTCHES)
        stages.demodulator.carrier[:] = new_tracker(curved=not audio)

    def run(self, x: Samples, out: Floats, end: float) -> tuple[int, int, int]:
        return run_rails(self.stages, self._rails, x, out, end)

    def acquire(self, start: int, count: int, middle: float) -> Attempt:
        return acquire_rails(self._rails, self.signal, start, count, middle, self._earliest)

    def take_over(self, fit: Fit, start: int) -> None:
        assert isinstance(fit, RailFit)
        super().take_over(fit, start)
        channel, loops = self._rails.channel, self.stages.demodulator.loops
        channel.main, channel.droop, (channel.near, channel.far) = fit.main, fit.droop, fit.shares()
        channel.memory = fit.memory[min(start, fit.count - 1)]
        loops.curve *= not self._rails.form.audio
        runs = is_data(fit.judged.levels, fit.form.rails).mean() * fit.count / RUN + 1
        start_tracker(self.stages.demodulator.clock, runs, max(runs, 6))
        self._start(fit.count)

    def _start(self, symbols: float) -> None:
        """As if from a fit to this many."""
        channel, self._rails.rows[:] = self._rails.channel, 0
        channel.still = 0
        channel.share_energy = 2 * symbols * self.stages.demodulator.loops.noise
        channel.droop_energy = symbols / (2 * max(channel.droop, LEAST_LEAK))

    def metrics(self) -> dict[str, Any]:
        # The carrier's loop follows DC there.
        return {"carrier_offset_hz": 0.0} if self._rails.form.audio else {}

    def parts(self) -> Parts:
        return {"channel": self._rails.channel, "levels": self._rails.rows}

    def save(self) -> dict[str, Any]:
        channel = self._rails.channel
        shares = {"near_share": channel.near, "far_share": channel.far}
        return {
            "restoration": Restoration.of(
                main_path=channel.main, droop=channel.droop, droop_memory=channel.memory, **shares
            )
        }

    def load(self, saved: Reception) -> None:
        require(own := saved.restoration, "receiver.restoration", f"is needed for {self.signal.modulation}")
        assert own
        channel = self._rails.channel
        channel.main, channel.near, channel.far = own.main_path, own.near_share, own.far_share
        channel.droop, channel.memory = own.droop, own.droop_memory
        self._start(1024)
        super().load(saved)


class ToneFamily(_BinaryFamily):
    """FSK. Only the strongest line may be a stranger, since the others may well be its own tones."""

    stride, longest = 256, 1024
    most_lines, leaves_tones = 1, False

    def __init__(self, stages: Stages, signal: Signal, core: AdaptiveCore, mix: Complexes) -> None:
        super().__init__(stages, signal, core, mix)
        self._tones = new_tones(stages.demodulator)
        stages.demodulator.carrier[:] = new_tracker(curved=False)

    def run(self, x: Samples, out: Floats, end: float) -> tuple[int, int, int]:
        return run_tones(self.stages, self._tones, x, out, end)

    def acquire(self, start: int, count: int, middle: float) -> Attempt:
        sampled = 0.44 * self.signal.per_symbol * self.stages.front.resampler.rates.ratio
        return acquire_tones(self.signal, start, count, middle, self._earliest, sampled)

    def explains(self, fit: Fit | None, tone: Tone) -> bool:
        assert isinstance(fit, ToneFit)
        apart = abs(remainder(tone.frequency - fit.reading.frequency, 1)) * fit.reading.symbol
        return abs(apart - fit.detector.keying.index / 2) < _ON_TONE

    def take_over(self, fit: Fit, start: int) -> None:
        assert isinstance(fit, ToneFit)
        self.stages.demodulator.loops.curve = 0.0
        start_reading(self.stages.demodulator, fit.reading.later(start), fit)
        np.frombuffer(self._tones.detector.keying, np.uint8)[:] = np.frombuffer(fit.detector.keying, np.uint8)  # type: ignore[call-overload]
        self._start(fit.count)
        # The clock may be a free-running oscillator, whose mean rate over the fit says little about its start.
        start_tracker(self.stages.demodulator.clock, 3, 6)

    def _start(self, symbols: float) -> None:
        """As if from a fit to this many. The centre's loop takes a step with each run."""
        keying = self._tones.detector.keying
        keying.runs = min(symbols / RUN, 8)
        start_tracker(self.stages.demodulator.carrier, symbols / RUN, max(symbols / RUN, 8))
        shape_templates(self._tones.detector)
        self.stages.baseband.matched[:] = channel_filter(keying.index)

    def metrics(self) -> dict[str, Any]:
        keying = self._tones.detector.keying
        return {"modulation_index": keying.index if self.stages.watch.vouched else None}

    def parts(self) -> Parts:
        detector = self._tones.detector
        names = ("keying", "phases", "templates", "stretches")
        return {name: getattr(detector, name) for name in names} | {"channel_filter": self.stages.baseband.matched}

    def save(self) -> dict[str, Any]:
        keying = self._tones.detector.keying
        scatters = {"size_scatter": keying.radial, "phase_scatter": keying.angular}
        return {
            "keying": Keying.of(
                index=keying.index, bandwidth_time=keying.bandwidth_time, scale=keying.scale, **scatters
            )
        }

    def load(self, saved: Reception) -> None:
        require(own := saved.keying, "receiver.keying", "is needed for fsk")
        assert own
        keying = self._tones.detector.keying
        keying.index, keying.bandwidth_time, keying.wide = own.index, own.bandwidth_time, own.index > WIDE_INDEX
        keying.radial, keying.angular, keying.scale = own.size_scatter, own.phase_scatter, own.scale
        self._start(steps_behind(self.stages.demodulator.carrier) * RUN)


def family_of(stages: Stages, signal: Signal, core: AdaptiveCore, mix: Complexes) -> Family:
    kind = {"linear": Family, "fsk": ToneFamily}.get(signal.modulation, RailFamily)
    return kind(stages, signal, core, mix)
