"""Bits: error rates beside theory, errors after decoding in impulsive noise, and the speed of soft bits.

The first two draw their figures into `docs/images`.
"""

from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from scipy.optimize import brentq
from scipy.signal import correlate
from scipy.special import ndtr

from benchmarks import convolutional, peers
from benchmarks.convolutional import Bits
from benchmarks.measuring import LINK, on_core, rate_of, show
from steadytap import Filter, ReceiverConfig, simulation
from steadytap.arrays import Doubles, Samples
from steadytap.config.choices import Constellation
from steadytap.receiver.modem.constellations import labelled_points

_IMAGES = Path(__file__).parents[1] / "docs" / "images"
_KINDS: tuple[simulation.Impulses, ...] = ("ringing", "bursts", "stable")
# Every link starts each frame with this word, which fixes the turn and shows where the bits are.
_WORD, _FRAME = f"{0x034776C7272895B0:064b}", 12_000
_TARGET, _OFFSETS_DB = 1e-3, (-2.0, -1.0, 0.0, 1.0)
_BITS, _SETTLING_SYMBOLS = 50 * _FRAME, 10_000


class Modulation(NamedTuple):
    """A row of the table of error rates."""

    settings: dict[str, Any]  # of the receiver, beside the rates
    send: Callable[[Bits, float], Samples]  # the samples for these bits, at this Es/N0 in dB
    theory: Callable[[float], float]  # the bit error rate, at this Eb/N0 in dB
    samples_per_symbol: float = 4.0


def _nearest_point_errors(name: Constellation, eb_db: float) -> float:
    """The bit error rate of a receiver that knows all but the noise, by integration over the noise's direction."""
    points = labelled_points(name)
    size = len(points).bit_length() - 1
    noise, errors = 10 ** (-eb_db / 10) / size, 0.0
    # Rings of equal width, each weighted by the chance that the noise ends in it.
    edges = np.sqrt(noise) * np.linspace(0, 4.5, 181)
    chances, turns = -np.diff(np.exp(-(edges**2) / noise)), np.exp(2j * np.pi * (np.arange(96) + 0.3) / 96)
    offsets, wrong = (edges[1:] + edges[:-1])[:, None] / 2 * turns, np.array([k.bit_count() for k in range(256)])
    for label in np.flatnonzero((points.real > -1e-9) & (points.imag > -1e-9) | (size < 6)):
        decided = np.abs((points[label] + offsets)[..., None] - points).argmin(axis=-1)
        errors += float(chances @ wrong[decided ^ label].mean(axis=1))
    return errors / size / len(points) * (1 if size < 6 else 4)


def antipodal_errors(eb_db: float) -> float:
    """Of BPSK, QPSK, OQPSK and precoded MSK."""
    return float(ndtr(-np.sqrt(2 * 10 ** (eb_db / 10))))


def differential_errors(eb_db: float) -> float:
    """Of those, decoded differentially after coherent detection, and of MSK."""
    return 2 * antipodal_errors(eb_db) * (1 - antipodal_errors(eb_db))


def _linear(name: Constellation, theory: Callable[[float], float] | None = None, **settings: bool) -> Modulation:
    def send(bits: Bits, snr_db: float) -> Samples:
        return simulation.link(simulation.symbols_of(bits, name, **settings), echoes=(), snr_db=snr_db, timing=0.3)

    return Modulation({"constellation": name, **settings}, send, theory or partial(_nearest_point_errors, name))


def _other(name: Constellation, theory: Callable[[float], float], **options: float) -> Modulation:
    def send(bits: Bits, snr_db: float) -> Samples:
        link: dict[str, Any] = {"echoes": (), "snr_db": snr_db, "timing": 0.3, **options}
        return simulation.modulated_link(simulation.symbols_of(bits, name), name, **link)

    return Modulation({"constellation": name}, send, theory)


def orthogonal_errors(eb_db: float) -> float:
    """Of two orthogonal tones, each detected by its energy."""
    return float(np.exp(-(10 ** (eb_db / 10)) / 2) / 2)


MODULATIONS = {
    "BPSK": _linear("bpsk", antipodal_errors),
    "QPSK": _linear("qpsk", antipodal_errors),
    "differential BPSK": _linear("bpsk", differential_errors, differential=True),
    "differential pi/4-DQPSK": _linear("pi4-dqpsk", differential_errors, differential=True),
    "8PSK": _linear("8psk"),
    "16-QAM": _linear("16qam"),
    "16APSK": _linear("16apsk"),
    "32APSK": _linear("32apsk"),
    "64-QAM": _linear("64qam"),
    "256-QAM": _linear("256qam"),
    "OQPSK": _other("oqpsk", antipodal_errors),
    "NRZ": _other("nrz", antipodal_errors),
    "GMSK, BT 0.5": _other("gmsk", differential_errors, bandwidth_time=0.5),
    "GMSK, BT 0.3": _other("gmsk", differential_errors, bandwidth_time=0.3),
    "FSK, index 1": _other("fsk", orthogonal_errors, index=1.0, bandwidth_time=50),
}


def _measure(modulation: Modulation, eb_db: float) -> float:
    """The bit error rate of all frames after the first symbols. A frame that was not found is half wrong."""
    settings = {"sample_rate": modulation.samples_per_symbol, "soft_bits": True, "sync_word": _WORD}
    receiver = ReceiverConfig(**settings | modulation.settings)
    size, frames = receiver.bits_per_symbol, np.random.default_rng(0).integers(2, size=(_BITS // _FRAME, _FRAME))
    frames[:, : len(_WORD)] = list(map(int, _WORD))
    output = Filter(receiver=receiver).process(modulation.send(frames.ravel(), eb_db + 10 * np.log10(size)))
    errors, decided = np.full(len(frames), 0.5), output.soft_bits.ravel() > 0
    for start in (event.output_index * size + event.details["bit"] for event in output.events if event.type == "sync"):
        if len(frame := decided[start : start + _FRAME]) == _FRAME:
            errors[round(start / _FRAME)] = np.mean(frame != frames[round(start / _FRAME)])
    return float(errors[-(-_SETTLING_SYMBOLS * size // _FRAME) : -1].mean())


def bit_errors() -> None:
    figure = Figure(figsize=(9, 5), layout="constrained")
    axes = figure.add_subplot(yscale="log", xlabel="Eb/N0, dB", ylabel="bit error rate", ylim=(3e-5, 3e-2))
    rows: list[list[object]] = [["", "theory", "measured", "loss"]]
    for name, modulation in MODULATIONS.items():
        ideal = brentq(lambda eb_db, theory=modulation.theory: theory(eb_db) - _TARGET, 0, 30, xtol=0.005)
        levels, fine = round(2 * ideal) / 2 + np.array(_OFFSETS_DB), ideal + np.linspace(-2.5, 1.8, 9)
        rates = np.array([_measure(modulation, level) for level in levels])
        needed = float(np.interp(-np.log(_TARGET), -np.log(rates + 1e-9), levels, np.nan, np.nan))
        rows.append([name, ideal, needed, needed - ideal])
        (marks,) = axes.plot(levels, rates, "os^D"[len(rows) % 4], label=name, fillstyle="none")
        axes.plot(fine, [modulation.theory(level) for level in fine], color=marks.get_color(), linewidth=1)
    show(f"Eb/N0 in dB for a bit error rate of {_TARGET:g}", rows)
    axes.grid(alpha=0.3)
    axes.set_title("Lines are theory, and marks are the blind receiver")
    figure.legend(loc="outside right center")
    figure.savefig(_IMAGES / "bit-errors.png", dpi=100)


_CODED_BITS, _SKIPPED, _BLOCK, _REACH = 420_000, 20_000, 20_000, 400
_CODED_SNRS_DB = 3.0, 4.0, 5.0, 6.0
# For GNU Radio: the bandwidth of its two loops, and the blanker's threshold.
_BANDWIDTHS, _THRESHOLDS = (0.002, 0.006), (4.0, 6.0, 9.0)
_CARRIER = 0.01


def _decoded_errors(soft: Samples, data: Bits) -> float:
    """`soft` is I and Q of soft bits or symbols. Each block gets its own lag and turn, so a slip costs little."""
    sent, soft = simulation.symbols_of(convolutional.encode(data), "qpsk"), np.pad(soft, (0, len(data)))
    blocks = []
    for start in range(_SKIPPED, len(data), _BLOCK):
        near, wanted = soft[start - _REACH : start + _BLOCK + _REACH], sent[start : start + _BLOCK]
        match = correlate(near, wanted, "valid")
        lag = int(np.abs(match).argmax())
        blocks.append(near[lag : lag + _BLOCK] * 1j ** -round(np.angle(match[lag]) / (np.pi / 2)))
    ratios: Doubles = np.concatenate(blocks).astype(np.complex128).view(np.float64).reshape(-1, 2)
    return float(np.mean((convolutional.decode(ratios) != data[_SKIPPED:])[50:-500]))


def _our_soft_bits(x: Samples, **settings: Any) -> Samples:
    return Filter(receiver=LINK | {"soft_bits": True}, **settings).process(x).soft_bits.view(np.complex64).ravel()


def _gnuradio_symbols(x: Samples, snr_db: float, bandwidth: float, threshold: float) -> Samples:
    """At its best: it is told the carrier, so its loops can be narrow, and it has no equalizer to add noise.

    Its blanker is told the power of the signal and the Gaussian noise, and the threshold is a multiple of that.
    """
    power = 1 + 4 * 10 ** (-snr_db / 10)
    centred = x * np.exp(-2j * np.pi * _CARRIER / 4 * np.arange(len(x))) / np.sqrt(power)
    blanked = np.where(np.abs(centred) ** 2 > threshold, 0, centred).astype(np.complex64)
    loops = {"bandwidth": bandwidth, "clock_bandwidth": bandwidth}
    return np.nan_to_num(peers.gnuradio("receiver", blanked, constellation="qpsk", step=0, **loops)[0])


def coded_errors() -> None:
    data = np.random.default_rng(0).integers(2, size=_CODED_BITS)
    clean = simulation.link(
        simulation.symbols_of(convolutional.encode(data), "qpsk"), echoes=(), snr_db=300, carrier_offset=_CARRIER
    )
    figure, names = Figure(figsize=(10, 4), layout="constrained"), ("Steadytap", "blanker alone", "GNU Radio, blanker")
    rows: list[list[object]] = [["impulses", "Es/N0", *names, "ours over GNU Radio's"]]
    for kind, axes in zip(_KINDS, figure.subplots(1, len(_KINDS), sharey=True), strict=True):
        rates, best = [], None
        for snr_db in _CODED_SNRS_DB:
            rng = np.random.default_rng([1, int(snr_db)])
            noise = simulation.gaussian(rng, len(clean), 2 * 10 ** (-snr_db / 20))
            x = (clean + noise + simulation.impulse_noise(rng, len(clean), kind)).astype(np.complex64)
            # The peer's settings are the best of a grid, on the start of the first signal.
            best = best or min(
                product(_BANDWIDTHS, _THRESHOLDS),
                key=lambda tried: _decoded_errors(_gnuradio_symbols(x[:404_000], snr_db, *tried), data[:100_000]),
            )
            outputs = _our_soft_bits(x), _our_soft_bits(x, width="none"), _gnuradio_symbols(x, snr_db, *best)
            rates.append([_decoded_errors(soft, data) for soft in outputs])
            ratio = rates[-1][0] / rates[-1][2] if rates[-1][2] else "no errors"
            rows.append([kind, f"{snr_db:g} dB", *(f"{rate:.1e}" for rate in rates[-1]), ratio])
        print(f"{kind}: GNU Radio's bandwidth and threshold are {best}")
        for name, column in zip(names, np.array(rates).T, strict=True):
            axes.plot(_CODED_SNRS_DB, np.where(column > 0, column, np.nan), "o-", label=name)
        axes.set(title=kind, xlabel="Es/N0 of the Gaussian noise, dB", yscale="log", xticks=_CODED_SNRS_DB)
        axes.grid(alpha=0.3)
    show("QPSK: bit errors after Viterbi decoding", rows)
    figure.axes[0].set_ylabel("bit error rate after Viterbi decoding")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=len(names))
    figure.savefig(_IMAGES / "coded-errors.png", dpi=100)


def soft_bits() -> None:
    def receive(x: Samples, settings: dict[str, Any]) -> None:
        receiver = Filter(receiver=LINK | settings)
        for start in range(0, len(x), 1 << 15):
            receiver.process(x[start : start + (1 << 15)])

    rng, soft = np.random.default_rng(0), {"soft_bits": True}
    links = {name: simulation.link(simulation.random_symbols(rng, 1 << 19, name)) for name in ("qpsk", "16qam")}
    cases: dict[str, tuple[str, Samples, dict[str, Any]]] = {
        "QPSK, symbols alone": ("qpsk", links["qpsk"], {}),
        "QPSK": ("qpsk", links["qpsk"], soft),
        "QPSK, with a sync word": ("qpsk", links["qpsk"], soft | {"sync_word": _WORD[:32]}),
        "16-QAM": ("16qam", links["16qam"], soft),
    }
    for kind in _KINDS:
        x = (links["qpsk"] + simulation.impulse_noise(rng, len(links["qpsk"]), kind)).astype(np.complex64)
        cases[f"QPSK, impulses: {kind}"] = "qpsk", x, soft
    rows: list[list[object]] = [["signal", "liquid symtrack", "Steadytap", "ratio"]]
    with on_core(0):
        # Impulses make symtrack lose the signal, so it is timed without them.
        theirs = {name: rate_of(partial(peers.liquid_symtrack, x, name), len(x), 3) for name, x in links.items()}
        for case, (name, x, settings) in cases.items():
            ours = rate_of(partial(receive, x, {"constellation": name} | settings), len(x))
            rows.append([case, theirs[name], ours, ours / theirs[name]])
    show("Soft bits, 4 samples a symbol, MS/s", rows)
