"""Cancelling on real recordings, with a known wanted signal added, beside speexdsp's echo canceller."""

import ctypes
import ctypes.util
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from benchmarks.measuring import Unavailable, data_folder, on_core, rate_of, show
from steadytap import Filter
from steadytap.analysis.scoring import power_db
from steadytap.recordings import open_recording

Canceller = Callable[[Any, Any], Any]
_ECHO_TAPS, _FRAME = 2048, 128
_SET_SAMPLING_RATE = 24


def _read(name: str) -> Any:
    return open_recording(data_folder() / name).read()[:, 0]


def _late(x: Any, by: int) -> Any:
    return np.r_[np.zeros(by, x.dtype), x[: len(x) - by]]


def _ours(x: Any, d: Any, **settings: Any) -> Any:
    return Filter(**settings).process(x, d).error


def _speex(x: Any, d: Any) -> Any:
    if not (name := ctypes.util.find_library("speexdsp")):
        raise Unavailable("speexdsp is missing: install Debian's libspeexdsp1")
    library = ctypes.CDLL(name)
    library.speex_echo_state_init.restype = ctypes.c_void_p
    state = ctypes.c_void_p(library.speex_echo_state_init(_FRAME, _ECHO_TAPS))
    library.speex_echo_ctl(state, _SET_SAMPLING_RATE, ctypes.byref(ctypes.c_int(16_000)))
    # At half scale, so that the added talker does not clip its 16-bit samples.
    far, near = (np.rint(16384 * signal.real).astype(np.int16) for signal in (x, d))
    out = np.zeros_like(near)
    starts = [array.ctypes.data for array in (near, far, out)]
    for at in range(0, 2 * (len(near) - _FRAME + 1), 2 * _FRAME):
        library.speex_echo_cancellation(state, *(ctypes.c_void_p(start + at) for start in starts))
    library.speex_echo_state_destroy(state)
    return out / 16384


def _gain_db(cancel: Canceller, x: Any, d: Any, wanted: Any, level_db: float) -> float:
    """Of the wanted signal over all the rest, in the second half. Cancelling the wanted signal too gains nothing."""
    span = slice(len(d) // 2, -6000)
    wanted = wanted * 10 ** ((level_db + power_db(d[span]) - power_db(wanted[span])) / 20)
    without, mixed = cancel(x, d)[span], cancel(x, d + wanted)[span]
    kept = np.vdot(wanted[span], mixed - without) / np.vdot(wanted[span], wanted[span])
    return power_db(kept * d[span]) - power_db(mixed - kept * wanted[span])


def _echoes() -> None:
    rows: list[list[object]] = [["room", "talker, dB", "Steadytap", "speexdsp", "our MS/s", "theirs"]]
    ours, talker = partial(_ours, taps=_ECHO_TAPS), _read("echo/talker.wav")[16_000:]
    for room, lag, level_db in (("late", 2609, -10), ("late", 2609, 0), ("drift", 560, -10)):
        far, mic = (_read(f"echo/{room}_{part}.wav") for part in ("far", "mic"))
        count = min(len(far), len(mic))
        x, d = _late(far[:count], lag - 64), mic[:count]
        wanted = np.r_[np.zeros(count // 2, talker.dtype), np.resize(talker, count - count // 2)]
        gains = [_gain_db(cancel, x, d, wanted, level_db) for cancel in (ours, _speex)]
        with on_core(0):
            rows.append([room, level_db, *gains, *(rate_of(partial(cancel, x, d), count) for cancel in (ours, _speex))])
    show("Acoustic echo with 2,048 taps: the talker's gain over the rest in dB, and speed", rows)


def _clutter() -> None:
    d, x = (np.nan_to_num(_read(f"three-receivers/{name}.wav")[1024:337_024]) for name in ("pa0rdt", "JO51xl"))
    target = _late(x, 1747) * np.exp(2j * np.pi * 5 / 12_001 * np.arange(len(x)))
    contenders: dict[str, dict[str, Any]] = {
        "default": {"delay": 1710},
        "default, delay found": {"delay": "auto"},
        "rls-cvkw at 0.9998": {"delay": 1710, "algorithm": "rls-cvkw", "forgetting_factor": 0.9998},
    }
    rows = [[name, _gain_db(partial(_ours, taps=64, **given), x, d, target, -30)] for name, given in contenders.items()]
    show("Clutter with 64 taps: the gain in dB of a target 30 dB down and 5 Hz off", rows)


def cancelling() -> None:
    _clutter()
    _echoes()
