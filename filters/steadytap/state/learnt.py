"""The first layer of saved state: what was learnt, under names and in units that outlive any kernel.

Every later release reads these fields. To add one, declare it here with its range and a default, then save and
load it in `adaptive/saving.py` or `receiver/saving.py`. To change what a released one means, add a migration.
"""

from base64 import b64decode, b64encode
from functools import cache
from typing import Annotated, Any, Literal, Self, cast, get_args

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, PlainSerializer, PlainValidator

from steadytap.arrays import Samples

# The number format's limit for a sample, with room for the gain of a filter.
_LARGEST_SAMPLE = 1e18


def encode_samples(samples: Any) -> str:
    return b64encode(np.asarray(samples, "<c8").tobytes()).decode()


def _decode_samples(text: Any) -> Samples:
    try:
        return np.frombuffer(b64decode(text, validate=True), "<c8").astype(np.complex64)
    except (ValueError, TypeError):
        raise ValueError("must be little-endian cf32 samples in base64") from None


def _decode_signal(text: Any) -> Samples:
    samples = _decode_samples(text)
    if not (np.abs(samples.view(np.float32)) <= _LARGEST_SAMPLE).all():
        raise ValueError(f"must hold finite samples, no larger than {_LARGEST_SAMPLE:g}")
    return samples


def encode_weights(weights: Any) -> Any:
    return np.stack([weights.real, weights.imag], axis=-1).astype(np.float64).tolist()


def _decode_weights(pairs: Any) -> Samples:
    try:
        parts = np.array(pairs)
    except ValueError:
        parts = np.zeros(0)
    if parts.ndim != 3 or parts.shape[2] != 2 or not all(type(part) in (int, float) for part in parts.ravel().tolist()):
        raise ValueError("must be a list of taps, each a list of [re, im] for its channels")
    if not (np.abs(parts) <= float(np.finfo(np.float32).max)).all():
        raise ValueError("must be finite as 32-bit numbers")
    return parts.astype(np.float32).view(np.complex64)[..., 0]


#: Oldest first, as the user gave them: they may be invalid.
RawSamples = Annotated[Samples, PlainValidator(_decode_samples), PlainSerializer(encode_samples)]
#: Oldest first, and finite.
Signal = Annotated[Samples, PlainValidator(_decode_signal), PlainSerializer(encode_samples)]
Weights = Annotated[Samples, PlainValidator(_decode_weights), PlainSerializer(encode_weights)]
Count = Annotated[int, Field(ge=0, le=2**60)]
Amount = Annotated[float, Field(ge=0, le=1e38)]
Level = Annotated[float | None, Field(ge=1e-18, le=1e18)]
Coordinate = Annotated[float, Field(ge=-1e16, le=1e16)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True)

    @classmethod
    def of(cls, **values: Any) -> Self:
        """From a running filter. Numbers are held to their ranges, so that whatever is saved can be loaded."""
        for name, (kind, low, high) in _ranges_of(cls).items():
            if (value := values.get(name)) is not None:
                values[name] = kind(min(value, high) if value >= low else low)
        return cast(Self, cls.model_construct(**values))


@cache
def _ranges_of(section: type[Section]) -> dict[str, tuple[type, float, float]]:
    return {
        name: (int if int in (field.annotation, *get_args(field.annotation)) else float, low.ge, high.le)
        for name, field in section.model_fields.items()
        if field.metadata and hasattr(field.metadata[0], "ge")
        for low, high in [field.metadata]
    }


class Counters(Section):
    samples: Count  # taken in
    outputs: Count  # given out
    invalid: Count
    gaps: Count
    lost: Count
    unreported_loss: Count  # samples of a gap that was declared after the last output


class Adaptation(Section):
    """An adaptive filter, or a receiver's equalizer. Errors and widths are in the units of `d`."""

    weights: Weights  # as `Filter.weights`: [tap, channel], newest tap first, for the features of x / input_scale
    input_scale: Annotated[float | None, Field(ge=1e-15, le=1e15)]  # None until there has been a signal
    samples_behind_weights: Amount  # since the system last changed; the fewer, the sooner the weights move
    error_spread: Level  # the errors' rms, with impulses set aside; None until it is measured
    kernel_width: Level  # a rule that derives its width from the spread or from a setting does so again
    delay_line: Signal  # the inputs that the next outputs still depend on
    blind_outputs: Count  # the next outputs that depend on a lost or invalid input, and teach nothing
    rejected: Count
    diverged: bool
    unreported_event: Literal["rescale", "diverged"] | None
    # Running means, and how many samples have gone into them.
    samples_measured: Count
    feature_power: Amount  # of the whole feature vector
    working_power: Amount = 0.0  # the same, before any pause
    error_power: Amount
    reference_power: Amount
    robust_error_power: Amount  # without impulses
    robust_reference_power: Amount


class Motion(Section):
    """How the automatic update has found the system to move. The carrier's phase is in the weights."""

    drift: Amount = 0.0  # the variance that each weight gains with each sample
    carrier_offset: Annotated[float, Field(ge=-0.5, le=0.5)] = 0.0  # cycles a sample
    samples_behind_carrier: Amount = 0.0
    clock_offset_ppm: Annotated[float, Field(ge=-1e3, le=1e3)] = 0.0
    samples_behind_clock: Amount = 0.0
    # With `dc`: the part of the constant that does not turn with the carrier.
    constant_real: Coordinate = 0.0
    constant_imag: Coordinate = 0.0


class Origin(Section):
    """What a filter keeps of the identified model that it started from."""

    mirrored: bool = False  # the weights give the conjugate of `d`
    # The largest magnitudes of `x` and of the prediction, or zero for any.
    input_limit: Annotated[float, Field(ge=0, le=_LARGEST_SAMPLE)] = 0.0
    output_limit: Annotated[float, Field(ge=0, le=_LARGEST_SAMPLE)] = 0.0
    slide: Annotated[float, Field(ge=-1e4, le=1e4)] = 0.0  # samples that the clock offset has moved the response
    # Until it has found the stream's phase: its predictions so far, each followed by its reference.
    heard: RawSamples | None = None


class FoundDelay(Section):
    samples: Annotated[int, Field(ge=-(1 << 20), le=1 << 20)]


class Oscillator(Section):
    """A rotation that is taken out of the signal: it is multiplied by `exp(-2 pi j (phase + frequency t))`."""

    frequency_hz: Annotated[float, Field(ge=-1e16, le=1e16)]
    phase_cycles: Annotated[float, Field(ge=-2, le=2)]


class Notch(Section):
    """A tone that is subtracted from the baseband."""

    frequency_hz: Annotated[float, Field(ge=-1e16, le=1e16)]
    # Its amplitude at the sample that would follow the last of `baseband`.
    real: Coordinate
    imag: Coordinate
    symbols_behind: Amount
    is_dc: bool  # the input's own, whose frequency is known


class SampleWeights(Section):
    """What the weighting of samples knows. Samples are at the symbols' scale, and free of the carrier."""

    response: Signal  # to one symbol, at the baseband's rate
    precursor_samples: Annotated[int, Field(ge=0, le=1024)]  # of the response, before the symbol's centre
    symbols_behind_response: Amount
    residual_power: Annotated[float, Field(ge=1e-9, le=1e3)]  # what the symbols leave of a sample, without impulses
    symbol_noise_power: Annotated[float, Field(ge=0, le=1e6)]  # what that puts into a symbol
    impulsive: bool  # there has lately been an impulse


class Decoding(Section):
    """How the symbols of a lock become bits."""

    # The symbol before the next one, times its precision, which is one over the variance of its noise.
    last_real: Coordinate
    last_imag: Coordinate
    last_precision: Annotated[float, Field(ge=0, le=1e16)]
    synchronized: bool  # a sync word has shown what is done to the symbols, in this order:
    late: bool  # OQPSK: each Q is paired with the I after it, and they change places
    mirrored: bool
    turn_cycles: Annotated[float, Field(ge=0, le=1)]
    inverted: bool  # the bits, after differential decoding
    bits_since_word: Annotated[int, Field(ge=-8, le=2**60)]  # from the start of the last one that kept the rhythm
    bits_left_of_word: Annotated[int, Field(ge=0, le=1024)]  # of one that has been found
    frame_bits: Count  # from one word to the next, or zero
    frames_are_steady: bool


class Restoration(Section):
    """OQPSK, GMSK and NRZ: what is done to the equalizer's real output, whose levels are 1 and -1."""

    main_path: Annotated[float, Field(ge=0.05, le=8)]  # the symbols' amplitude at the matched filter's output
    droop: Annotated[float, Field(ge=0, le=0.3)]  # NRZ: the share that a high-pass filter takes with each symbol
    droop_memory: Annotated[float, Field(ge=-1e3, le=1e3)]  # the leaky sum of decisions that it multiplies
    # The shares of the errors one and two levels away that are taken off each level.
    near_share: Annotated[float, Field(ge=-0.6, le=0.6)]
    far_share: Annotated[float, Field(ge=-0.6, le=0.6)]


class Keying(Section):
    """FSK's waveform. Its centre is the carrier."""

    index: Annotated[float, Field(ge=0.25, le=5.5)]
    bandwidth_time: Annotated[float, Field(ge=0.2, le=8)]
    # The mean square change from one symbol's match to the next: of its size over their mean, and of its phase.
    size_scatter: Annotated[float, Field(ge=0, le=4)]
    phase_scatter: Annotated[float, Field(ge=0, le=4)]
    scale: Annotated[float, Field(ge=0.1, le=1e3)]  # from the detector's output to levels of 1


class Reception(Section):
    """A receiver, as this chain. A lag counts input samples back from the next one to come.

    input -> blanker, IQ balance -> mixer, low-pass -> notches -> baseband
          -> carrier -> matched filter * gain -> equalizer * (1 + noise_power) -> residual carrier -> mirror, turn

    The mixer takes out `frequency_offset`, and the other frequencies are from there.
    """

    # The samples not yet given out, with some before them. The two stretches overlap.
    input: Signal  # the latest input samples
    baseband: Signal  # two for each nominal symbol; one, if the input has one; eight for FSK
    baseband_lag: Annotated[float, Field(ge=0, le=1e9)]  # of the sample that would follow the last of `baseband`
    symbol_lag: Annotated[float, Field(ge=0, le=1e9)]  # of the centre of the next symbol
    flushed_symbols: Count  # from that one on, how many a flush has already given out

    dc_real: Coordinate  # the input's mean
    dc_imag: Coordinate
    input_power: Amount  # without DC and impulses
    input_kurtosis: Annotated[float, Field(ge=0, le=1e3)]
    blanked: Count
    iq_ratio_real: Annotated[float, Field(ge=-1, le=1)]  # E[x^2] / E[|x|^2]
    iq_ratio_imag: Annotated[float, Field(ge=-1, le=1)]
    iq_ratio_variance: Amount
    symbols_behind_iq_ratio: Amount
    mixer_phase_cycles: Annotated[float, Field(ge=-2, le=2)]  # at the first sample of `input`
    passband_offset_hz: Annotated[float, Field(ge=-1e16, le=1e16)]
    notches: list[Notch]

    carrier: Oscillator  # at the next symbol
    residual_carrier: Oscillator  # at the next symbol; for NRZ its phase, in radians, is the DC of the levels
    carrier_drift_hz_per_s: Annotated[float, Field(ge=-1e30, le=1e30)]
    symbols_behind_carrier: Amount
    clock_offset_ppm: Annotated[float, Field(ge=-1e5, le=1e5)]
    symbols_behind_clock: Amount
    gain: Annotated[float, Field(ge=1e-18, le=1e18)]
    precursor_symbols: Count  # by which the equalizer's newest input leads its output
    decisions: Signal  # the latest ones, turned as the equalizer gives them: before `residual_carrier`
    noise_power: Amount  # against the symbols that were sent
    error_power: Amount  # against the decisions

    locked: bool  # at the next symbol
    reported_locked: bool  # by the events so far, which a flush may have taken beyond that symbol
    lock_is_unreported: bool  # after a flush: the reported lock may be another one
    searched_symbols: Count  # those before the next one that an acquisition may use
    phase_resolved: bool  # by a known sequence
    output_turn_cycles: Annotated[float, Field(ge=-2, le=2)]  # by which that sequence has turned the symbols
    mirrored: bool  # it showed an inverted spectrum
    training_index: Annotated[int | None, Field(ge=-1024, le=1 << 20)]  # of the next symbol, in or just before it
    odd_symbol: bool  # pi/4-DQPSK and GMSK: the next symbol is on the turned points
    decoding: Decoding | None = None
    sample_weights: SampleWeights | None = None
    spike_share: Annotated[float, Field(ge=0, le=1)] = 0.0  # of the input samples, lately
    restoration: Restoration | None = None
    keying: Keying | None = None


class Learnt(Section):
    counters: Counters
    filter: Adaptation
    motion: Motion | None = None
    origin: Origin | None = None
    found_delay: FoundDelay | None = None
    held: RawSamples  # of `x` for a positive delay, and of `d` for a negative one
    receiver: Reception | None
