"""Surveys: how well their settings receive real recordings, how close their figures come, and how long they take."""

from typing import Any

import numpy as np

from benchmarks.measuring import best_seconds, data_folder, show
from steadytap import Filter, Output, survey
from steadytap.arrays import Samples
from steadytap.recordings import open_recording
from tests.receiver.ax25 import count_frames
from tests.surveying import scenes

# The right constellation, symbol rate and carrier, and whether its AX.25 frames are scrambled, if it has any.
_RECORDINGS: dict[str, tuple[str, float, float, bool | None]] = {
    "satellite/picsat_9k6.wav": ("bpsk", 9570, 12193, True),
    "satellite/shaonian_xing.wav": ("bpsk", 9600, 12375, True),
    "satellite/pwsat2.wav": ("bpsk", 1200, 1500, True),
    "satellite/gr01.wav": ("bpsk", 1200, 1500, True),
    "satellite/itasat1.wav": ("bpsk", 1200, 1600, False),
    "satellite/lilacsat1.wav": ("bpsk", 9600, 12340, None),
    "satellite/by701.wav": ("bpsk", 9600, 11480, None),
    "satellite/ao73.wav": ("bpsk", 1202, 1100, None),
    "aero/oqpsk.wav": ("oqpsk", 5250, 5757, None),
    "cabled-qpsk/burst.cs16": ("qpsk", 480e3, 30e3, None),
}
_CABLED_RATE = 3.84e6
_LONG = 10_000_000


def _received(x: Samples, settings: dict[str, Any], scrambled: bool | None) -> tuple[int | str, float, int]:
    """Frames, and the MER and the number of the symbols under lock."""
    receiver = Filter(receiver=settings)
    output = Output.concatenate([receiver.process(x), receiver.flush()])
    edges = [event.output_index for event in output.events if event.type in ("lock", "unlock")] + [len(output)]
    errors = np.concatenate(
        [output.error[:0], *(output.error[a:b] for a, b in zip(edges[::2], edges[1::2], strict=False))]
    )
    frames = "-" if scrambled is None else count_frames(output.prediction, scrambled)
    return frames, float(-10 * np.log10(np.mean(np.abs(errors) ** 2))), len(errors)


def _recordings() -> None:
    rows: list[list[object]] = [["recording", "found", "Bd", "Hz", "frames", "of", "MER", "of", "symbols", "of"]]
    for name, (constellation, symbol_rate, carrier, scrambled) in _RECORDINGS.items():
        recording = open_recording(data_folder() / name)
        x, rate = recording.read()[:, 0], recording.sample_rate or _CABLED_RATE
        found = survey(x, rate)[0]
        if not found.constellation or not found.receiver:
            rows.append([name, "no lock", *"-" * 8])
            continue
        right = {"constellation": constellation, "symbol_rate": symbol_rate, "frequency_offset": carrier}
        both = (_received(x, settings, scrambled) for settings in (found.receiver, right | {"sample_rate": rate}))
        figures = [figure for pair in zip(*both, strict=True) for figure in pair]
        rows.append([name, found.constellation, found.symbol_rate, found.frequency_offset, *figures])
    show("With the settings of the strongest signal, and (of) with the published ones", rows)


def _accuracy() -> None:
    rows: list[list[object]] = [
        ["signal", "Es/N0", "named, of 5", "rate, ppm", "carrier, % of rate", "roll-off", "SNR, dB"]
    ]
    weak = {"bpsk": 0, "qpsk": 4, "oqpsk": 6, "8psk": 11, "16qam": 14, "64qam": 22}
    for name, snr in weak.items():
        errors = []
        for rng in map(np.random.default_rng, range(5)):
            per_symbol, carrier, rolloff = rng.uniform(4, 16), rng.uniform(-0.3, 0.3), rng.uniform(0.2, 0.6)
            x = scenes.linear(rng, 100_000, name, per_symbol, carrier, snr, rolloff) + scenes.noise(rng, 100_000)
            if (found := survey(x, 1.0).strongest_receivable) and found.constellation == name:
                off = (found.symbol_rate * per_symbol - 1) * 1e6, (found.frequency_offset - carrier) * per_symbol * 100
                errors.append([*off, found.rolloff - rolloff, found.snr_db - snr])
        rows.append([name, snr, len(errors), *np.abs(errors or [[np.nan] * 4]).max(axis=0).tolist()])
    show("Weak signals in 100,000 samples: the largest errors", rows)


def _speed() -> None:
    rng, piece = np.random.default_rng(0), _LONG // 10
    noise = scenes.noise(rng, _LONG).astype(np.complex64)
    crowd = [("bpsk", 12, -0.3, 22), ("16qam", 9, 0.02, 30), ("qpsk", 20, 0.31, 15), ("bpsk", 1000, 0.2, 15)]
    bands = {
        "noise": 0,
        "one wide signal": scenes.linear(rng, piece, "qpsk", 2, 0, 12),
        "four signals and a carrier": sum(scenes.linear(rng, piece, *signal) for signal in crowd)
        + scenes.turn(-0.12 * np.arange(piece)),
    }
    rows: list[list[object]] = [["in the band", "found", "seconds"]]
    for name, band in bands.items():
        x = noise + np.resize(np.complex64(band), _LONG)
        rows.append([name, len(survey(x, 1e6)), best_seconds(lambda x=x: survey(x, 1e6), 1)])
    show(f"A survey of {_LONG:,} samples", rows)


def surveys() -> None:
    _accuracy()
    _speed()
    _recordings()
