"""OQPSK, GMSK, FSK and NRZ: frames from an FM receiver's audio beside Dire Wolf, and speed beside GNU Radio."""

import re
import shutil
import subprocess
import tempfile
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

from benchmarks import peers
from benchmarks.measuring import Unavailable, data_folder, on_core, rate_of, show
from steadytap import Filter, Output, simulation
from steadytap.arrays import Doubles, Samples
from steadytap.config.choices import Constellation
from tests.receiver.ax25 import count_frames

_RATE, _BAUD = 48_000, 9600
# The rms inside each recording's packets, on the scale of 16 bits.
_LEVELS = {"irazu": 20369, "koyo": 5293, "tigrisat": 1031, "ubakusat": 8162}
_SNRS_DB, _COPIES = (13, 11, 9), 3
# Dire Wolf's default, one slicer or nine, and each again with one wrong bit mended by trying them all.
_SETTINGS = [[*slicers, *mending] for mending, slicers in product(([], ["-F", "1"]), ([], ["-P", "-"], ["-P", "+"]))]

_SYMBOLS = 500_000
# Samples a symbol, and what else is sent.
_LINKS: list[tuple[Constellation, int, dict[str, Any]]] = [
    ("oqpsk", 4, {}),
    ("gmsk", 4, {}),
    ("fsk", 8, {"index": 1.0}),
    ("fsk", 16, {"index": 4.0}),
    ("nrz", 5, {}),
]


def _our_frames(x: Doubles) -> int:
    receiver = Filter(receiver={"constellation": "nrz", "sample_rate": _RATE, "symbol_rate": _BAUD, "soft_bits": True})
    return count_frames(Output.concatenate([receiver.process(x), receiver.flush()]).soft_bits[:, 0], True)


def _their_frames(x: Doubles) -> list[int]:
    """For each of the settings. The audio is scaled so that it does not clip."""
    with tempfile.TemporaryDirectory() as folder:
        soundfile.write(path := Path(folder, "audio.wav"), 0.99 * x / np.abs(x).max(), _RATE, "PCM_16")
        commands = (["atest", "-B", str(_BAUD), *setting, str(path)] for setting in _SETTINGS)
        printed = [subprocess.run(command, capture_output=True, check=True).stdout for command in commands]
    return [int(re.findall(rb"(\d+) packets decoded", text)[-1]) for text in printed]


def fm_audio() -> None:
    if not shutil.which("atest"):
        raise Unavailable("Dire Wolf's atest is missing: install the package direwolf")
    rows: list[list[object]] = [["recording", "Eb/N0", "Steadytap", "Dire Wolf", "its best", "mending a bit"]]
    totals = np.zeros(4, int)
    for (name, level), snr_db in product(_LEVELS.items(), (None, *_SNRS_DB)):
        x = soundfile.read(data_folder() / f"fm-audio/{name}.wav", dtype="int16")[0].astype(np.float64)
        copies = [x]
        if snr_db:
            rms = level * np.sqrt(_RATE / _BAUD / 2 * 10 ** (-snr_db / 10))
            copies = [x + rms * np.random.default_rng(seed).normal(size=len(x)) for seed in range(_COPIES)]
        theirs = np.sum([_their_frames(copy) for copy in copies], axis=0)
        counts = [sum(map(_our_frames, copies)), theirs[0], theirs[: len(theirs) // 2].max(), theirs.max()]
        rows.append([name, snr_db or "as recorded", *counts])
        totals += np.array(counts) * bool(snr_db)
    rows.append(["all with noise", "", *totals])
    show(f"AX.25 frames in {_COPIES} noisy copies; Dire Wolf's best setting is chosen for each row", rows)


def _received(x: Samples, name: str, samples_per_symbol: int) -> None:
    receiver = Filter(receiver={"constellation": name, "sample_rate": samples_per_symbol, "soft_bits": True})
    receiver.process(x)
    assert receiver.status == "locked"


def modulations() -> None:
    rows: list[list[object]] = [["", "samples a symbol", "Steadytap", "GNU Radio", "ratio"]]
    for name, per_symbol, options in _LINKS:
        sent = simulation.random_symbols(np.random.default_rng(0), _SYMBOLS, name)
        x = simulation.modulated_link(sent, name, samples_per_symbol=per_symbol, echoes=(), snr_db=20, **options)
        with on_core(0):
            ours = rate_of(lambda x=x, name=name, per_symbol=per_symbol: _received(x, name, per_symbol), len(x))  # type: ignore[misc]
            theirs = peers.gnuradio(name, x, samples_per_symbol=per_symbol, **options)[1]
        label = f"fsk, index {options['index']:g}" if options else name
        rows.append([label, per_symbol, ours, theirs, ours / theirs])
    show("Millions of samples a second on one core, with soft bits", rows)
