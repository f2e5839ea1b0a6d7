"""An RTL-SDR behind `rtl_tcp`: a 12-byte greeting, then unsigned bytes. Commands get no reply."""

import socket
import struct
from collections.abc import Iterator
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from steadytap.arrays import Samples
from steadytap.protocol.formats import ENCODINGS
from steadytap.recordings import Recording, RecordingError
from steadytap.recordings.raw import decode_stream

if TYPE_CHECKING:
    from steadytap_cli.sources import SourceOptions

_FREQUENCY, _SAMPLE_RATE, _GAIN_MODE, _GAIN, _CORRECTION = range(1, 6)
_DEFAULT_RATE, _DEFAULT_PORT = 2_048_000, 1234
# The server itself hangs up after five seconds without samples.
_SILENCE_SECONDS = 10


def _commands(options: "SourceOptions", rate: int) -> list[tuple[int, int]]:
    # The server would fail on a bad value without saying so.
    if not (225_000 < rate <= 300_000 or 900_000 < rate <= 3_200_000):
        raise RecordingError(
            f"an RTL-SDR takes 225,001 to 300,000 or 900,001 to 3,200,000 samples a second, not {rate}"
        )
    commands = [(_SAMPLE_RATE, rate)]
    if options.frequency is not None:
        if not 0 < options.frequency < 2**32:
            raise RecordingError(f"the frequency must be above 0 and below 4.29e9 Hz, not {options.frequency:g}")
        commands.append((_FREQUENCY, round(options.frequency)))
    if options.gain is not None:
        commands += [(_GAIN_MODE, 1), (_GAIN, round(10 * options.gain))]
    if options.ppm is not None:
        commands.append((_CORRECTION, options.ppm))
    return commands


def _read(connection: socket.socket, name: str) -> Iterator[Samples]:
    def receive(size: int) -> bytes:
        try:
            if data := connection.recv(size):
                return data
        except OSError as error:
            raise RecordingError(f"{name} went away: {error}") from None
        raise RecordingError(f"{name} went away: it closed the connection")

    with connection:
        yield from decode_stream(receive, ENCODINGS["cu8"], name)


def open_rtl_tcp(address: str, options: "SourceOptions") -> Recording:
    name, place, rate = (
        f"rtl_tcp://{address}",
        urlsplit(f"//{address}"),
        round(options.sample_rate or _DEFAULT_RATE),
    )
    commands, greeting = _commands(options, rate), b""
    try:
        connection = socket.create_connection((place.hostname, place.port or _DEFAULT_PORT), _SILENCE_SECONDS)
        while len(greeting) < 12 and (part := connection.recv(12 - len(greeting))):
            greeting += part
        if not greeting.startswith(b"RTL0"):
            connection.close()
            raise RecordingError(f"{name} is not an rtl_tcp server: it began with {greeting!r}")
        connection.sendall(b"".join(struct.pack(">BI", code, value % 2**32) for code, value in commands))
    except OSError as error:
        raise RecordingError(f"cannot reach {name}: {error}; it takes one client at a time") from None
    return Recording(name, _read(connection, name), None, float(rate), "cu8")
