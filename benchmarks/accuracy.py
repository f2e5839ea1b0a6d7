"""Accuracy on the correntropy paper's set-up, and on the measured recordings.

Without a step or a forgetting factor, any algorithm learns by the automatic update. So the textbook filters are given
the best one of a grid, and each row names all the settings that it runs with.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.measuring import data_folder, show
from steadytap import Filter, Output, identify, simulation
from steadytap.analysis.scoring import nmse_db, power_db, wsnr_db
from steadytap.arrays import Complexes, Samples
from steadytap.recordings import open_recording, read_pair
from tests.receiver.ax25 import count_frames

_SEED = 20270102


def _named(*contenders: dict[str, Any]) -> dict[str, dict[str, Any]]:
    def label(given: dict[str, Any]) -> str:
        others = [f"{name} {value}" for name, value in given.items() if name != "algorithm"]
        return ", ".join([given["algorithm"], *(others or ["automatic"])])

    return {label(given): given for given in contenders}


def _streamed(settings: dict[str, Any]) -> Callable[[Samples, Samples], Complexes]:
    def response(x: Samples, d: Samples) -> Complexes:
        adaptive = Filter(taps=2, **settings)
        adaptive.process(x, d)
        return adaptive.impulse_response

    return response


def _paper() -> None:
    online = _named(
        {"algorithm": "mccc-cvkw"},
        {"algorithm": "rls-cvkw", "forgetting_factor": 1.0},
        {"algorithm": "nlms", "step_size": 0.005},
    )
    methods = {name: _streamed(given) for name, given in online.items()}
    for method in ("correntropy", "least_squares"):
        methods[f"identify, {method}"] = lambda x, d, m=method: (
            identify(x, d, taps=2, delay=0, method=m).impulse_response
        )
    rng = np.random.default_rng(_SEED)
    trials = [[simulation.paper_system(rng, alpha) for _ in range(1000)] for alpha in (1.2, 1.5, 2)]
    rows = [
        [name, *(float(np.mean([wsnr_db(fit(t.x, t.d), t.impulse_response) for t in systems])) for systems in trials)]
        for name, fit in methods.items()
    ]
    show("The paper's set-up at GSNR 20 dB: WSNR in dB over 1,000 trials", [["alpha", "1.2", "1.5", "2"], *rows])


def _amplifier() -> None:
    (x, d, _), (test_x, test_d, _) = (
        read_pair([data_folder() / "amplifier" / f"{part}_{side}.csv" for side in ("input", "output")])
        for part in ("train", "test")
    )
    online = _named(
        {"algorithm": "nlms", "step_size": 0.5},
        {"algorithm": "rgklms"},
        {"algorithm": "rgklms", "step_size": 0.5},
        {"algorithm": "rgklms", "update": "recursive", "forgetting_factor": 0.9999},
    )
    rows = [
        [name, nmse_db(Filter(taps=20, **given).process(x, d).error[-5000:], d[-5000:])]
        for name, given in online.items()
    ]
    hit = d + simulation.impulses(np.random.default_rng(_SEED), len(d), 0.01, 10 * float(d.std()))
    for name, outputs, method in (
        ("auto", d, "correntropy"),
        ("auto, 1% impulses", hit, "correntropy"),
        ("least squares, 1% impulses", hit, "least_squares"),
    ):
        shape = {"features": "auto"} if method == "correntropy" else {"features": "polynomial", "taps": 20}
        fit = identify(x, outputs, method=method, **shape)
        rows.append([f"identify, {name}: test record", nmse_db((fit.predict(test_x) - test_d)[64:-64], test_d[64:-64])])
    show("The amplifier: NMSE in dB; online with 20 taps over the last 5,000 training samples", rows)


def _testbed() -> None:
    x, d, _ = read_pair([data_folder() / "testbed" / "mimotestbed8K.dat"], "csv")
    stated = {"form": "split", "order": 3, "kernel_parameter": 0.1, "step_size": 0.5}
    contenders = _named(
        {"algorithm": "nlms", "step_size": 0.2}, {"algorithm": "rgklms"}, {"algorithm": "rgklms"} | stated
    )
    rows = [[name, power_db(Filter(taps=4, **given).process(x, d).error[1000:])] for name, given in contenders.items()]
    show("The testbed: MSE in dB of samples 1,001 to 8,000, 4 taps", rows)


def _received(name: str, **signal: Any) -> Output:
    recording = open_recording(data_folder() / name)
    receiver = Filter(receiver={"sample_rate": recording.sample_rate} | signal)
    return Output.concatenate([receiver.process(recording.read()[:, 0]), receiver.flush()])


def _captures() -> None:
    audio = {"constellation": "bpsk", "symbol_rate": 9600}
    picsat = _received("satellite/picsat_9k6.wav", frequency_offset=12_000, **audio)
    lilacsat = _received("satellite/lilacsat1.wav", frequency_offset=12_100, **audio)
    burst = _received("cabled-qpsk/burst.cs16", sample_rate=3.84e6, symbol_rate=480e3)
    rows = [
        ["PicSat: frames with a valid CRC", count_frames(picsat.prediction)],
        ["LilacSat: MER in dB from 3 to 21 s", -power_db(lilacsat.error[3 * 9600 : 21 * 9600])],
        [f"Cabled burst of {len(burst)} symbols: locked at", burst.events[0].output_index],
        ["Cabled burst: MER in dB of the last 100", -power_db(burst.error[-100:])],
    ]
    show("Real captures, each fed whole", rows)


def accuracy() -> None:
    for measure in (_paper, _amplifier, _testbed, _captures):
        measure()
