"""Where `steadytap stream` gets samples: a file, standard input, `rtl_tcp`, or GNU Radio over ZeroMQ."""

import os
import stat
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from steadytap.arrays import Samples
from steadytap.protocol.formats import ENCODINGS, wire_format_for
from steadytap.recordings import Gap, Recording, RecordingError, common_rate, open_recording
from steadytap.recordings.raw import decode_stream
from steadytap_cli.sources.live import BUFFER_SAMPLES, drained


@dataclass(frozen=True)
class SourceOptions:
    format: str | None = None
    sample_rate: float | None = None
    #: Whether to drop what cannot be kept up with. `None` leaves it to the kind of source.
    live: bool | None = None
    #: As the user wrote it, such as `433.92M`.
    frequency: str | None = None
    gain: float | None = None
    ppm: int | None = None
    columns: str | None = None


def _open_stdin(options: SourceOptions, signals: int) -> Recording:
    if options.format not in ENCODINGS:
        raise RecordingError(f"standard input needs --format: {', '.join(ENCODINGS)} (rtl_sdr gives cu8)")
    blocks = decode_stream(partial(os.read, sys.stdin.fileno()), ENCODINGS[options.format], "standard input", signals)
    return Recording("standard input", blocks, format=wire_format_for(options.format))


def open_source(location: str, options: SourceOptions, signals: int = 1) -> Recording:
    """A live source gives an empty block whenever it has been quiet for a moment."""
    scheme, _, address = location.partition("://")
    live = options.live
    is_dongle = bool(address) and scheme in ("rtl_tcp", "rtl-tcp")
    if not is_dongle and (options.frequency, options.gain, options.ppm) != (None, None, None):
        raise RecordingError(
            f"--frequency, --gain and --ppm tune an rtl_tcp source, not {location}; "
            "--frequency-offset says where the signal sits in a recording"
        )
    if options.columns and (address or location == "-"):
        raise RecordingError(f"--columns chooses from a table or an array, and {location} gives raw samples")
    if address and signals != 1:
        raise RecordingError(f"{location} gives one signal: set up a receiver (--constellation, --symbol-rate)")
    if is_dongle:
        from steadytap_cli.sources.rtl_tcp import open_rtl_tcp

        recording, live = open_rtl_tcp(address, options), live is not False
    elif address and scheme in ("zmq", "zmq+sub", "zmq+pull"):
        from steadytap_cli.sources.zeromq import open_zeromq

        recording = open_zeromq(address, scheme == "zmq+pull", options.format or "cf32")
        live = live if scheme == "zmq+pull" else live is not False
    elif address:
        raise RecordingError(f"{location} is no known source; use rtl_tcp://, zmq+sub:// or zmq+pull://")
    else:
        is_stdin = location == "-"
        if is_stdin:
            recording = _open_stdin(options, signals)
        else:
            recording = open_recording(location, options.format, signals=signals, columns=options.columns)
        if stat.S_ISREG(os.fstat(sys.stdin.fileno()).st_mode) if is_stdin else not Path(location).is_fifo():
            return recording
    recording.is_endless = True
    rate = options.sample_rate or recording.sample_rate
    recording.blocks = drained(recording.blocks, live, rate, 2 * BUFFER_SAMPLES // max(signals, 2))
    return recording


def side_by_side(recordings: Sequence[Recording]) -> Recording:
    """One recording with the signals of them all, in order."""
    formats = {recording.format for recording in recordings}
    return Recording(
        recordings[0].name,
        _joined(recordings),
        next(filter(None, (recording.length for recording in recordings)), None),
        common_rate(recordings),
        formats.pop() if len(formats) == 1 else "cf32",
        any(recording.is_endless for recording in recordings),
    )


def _joined(recordings: Sequence[Recording]) -> Iterator[Samples | Gap]:
    waiting, count = [np.zeros((0, 1), np.complex64)] * len(recordings), 0
    while True:
        turn = min(range(len(waiting)), key=lambda index: len(waiting[index]))
        name, block = recordings[turn].name, next(recordings[turn].blocks, None)
        if isinstance(block, Gap):
            raise RecordingError(f"{name} has lost samples, so x and d no longer line up")
        if block is None:
            rests = (rest for recording in recordings for rest in recording.blocks)
            if any(map(len, waiting)) or any(isinstance(rest, Gap) or len(rest) for rest in rests):
                raise RecordingError(f"x and d differ in length: {name} ends first, after {count} samples")
            return
        waiting[turn] = block
        common = min(map(len, waiting))
        yield np.concatenate([signals[:common].T for signals in waiting]).T
        waiting, count = [signals[common:] for signals in waiting], count + common
