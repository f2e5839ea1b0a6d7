"""Real satellite passes, as recorded and with noise added: valid AX.25 frames, beside gr-satellites' demodulator.

Both sides' soft bits go through the same deframer, so only the demodulators are compared.
"""

import json
import subprocess
import tempfile
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile

from benchmarks.measuring import Unavailable, data_folder, show
from steadytap import Filter, Output
from steadytap.arrays import Floats
from tests.receiver.ax25 import count_frames

_RATE = 48_000
# Hz, a share of the symbol rate, and Hz. The first of each is gr-satellites' default.
_GRID = [
    {"fll_bw": fll, "clk_bw": clock, "costas_bw": costas}
    for fll, clock, costas in product((25, 5, 100), (0.06, 0.015), (50, 15, 150))
]


class Recording(NamedTuple):
    symbol_rate: int
    carrier: int
    noises: tuple[float, ...]  # rms, over that of the recording: frames begin to fail at the first
    copies: int
    scrambled: bool = True


_RECORDINGS = {
    "gr01": Recording(1200, 1500, (1.2, 1.5), 6),
    "itasat1": Recording(1200, 1500, (1.3, 1.7), 6, scrambled=False),
    "pwsat2": Recording(1200, 1500, (2.2, 2.8), 3),
    "shaonian_xing": Recording(9600, 12000, (1.2, 1.4), 4),
    "picsat_9k6": Recording(9600, 12000, (0.5, 0.6), 1),
}


def _ours(x: Floats, recording: Recording) -> int:
    rates = {"sample_rate": _RATE, "symbol_rate": recording.symbol_rate, "frequency_offset": recording.carrier}
    receiver = Filter(receiver={"constellation": "bpsk", **rates})
    return count_frames(Output.concatenate([receiver.process(x), receiver.flush()]).prediction, recording.scrambled)


def _theirs(copies: list[Floats], recording: Recording, grid: list[dict[str, float]]) -> list[int]:
    """Frames in all the copies, for each setting."""
    with tempfile.TemporaryDirectory() as folder:
        np.save(Path(folder, "copies.npy"), np.array(copies))
        script = Path(__file__).with_name("gr_satellites_bpsk.py")
        arguments = [folder, str(recording.symbol_rate), str(recording.carrier), json.dumps(grid)]
        run = subprocess.run(
            ["/usr/bin/python3", "-P", script, *arguments], capture_output=True, text=True, check=False
        )
        if run.returncode:
            raise Unavailable(f"gr-satellites did not run: {run.stderr.strip().splitlines()[-1]}")
        return [
            sum(
                count_frames(np.fromfile(path, np.float32), recording.scrambled) for path in Path(folder).glob(f"{k}-*")
            )
            for k in range(len(grid))
        ]


def _spoilt(x: Floats, rms: float, seed: int, impulses_a_sample: float = 0.0) -> Floats:
    """Impulses are 30 dB above the recording."""
    rng = np.random.default_rng(seed)
    added = rms * rng.normal(size=len(x)) + 30 * rng.normal(size=len(x)) * (rng.random(len(x)) < impulses_a_sample)
    return (x + x.std() * added).astype(np.float32)


def satellites() -> None:
    rows: list[list[object]] = [["recording", "added", "frames sent", "Steadytap", "their default", "their best"]]
    for name, recording in _RECORDINGS.items():
        x = soundfile.read(data_folder() / f"satellite/{name}.wav", dtype="float32")[0]
        seeds, sent = range(recording.copies), _ours(x, recording)
        cases = {"nothing": [x]}
        cases |= {f"noise {rms}": [_spoilt(x, rms, seed) for seed in seeds] for rms in recording.noises}
        impulses = recording.symbol_rate / _RATE / 100
        cases["noise and impulses"] = [_spoilt(x, 0.8 * recording.noises[0], seed, impulses) for seed in seeds]
        for added, copies in cases.items():
            theirs = _theirs(copies, recording, _GRID)
            rows.append(
                [
                    name,
                    added,
                    sent * len(copies),
                    sum(_ours(copy, recording) for copy in copies),
                    theirs[0],
                    max(theirs),
                ]
            )
    show(f"AX.25 frames; gr-satellites' best is of {len(_GRID)} settings, chosen for each row", rows)
