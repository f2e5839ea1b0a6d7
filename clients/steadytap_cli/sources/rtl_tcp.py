"""An RTL-SDR behind `rtl_tcp`: a 12-byte greeting, then unsigned bytes. Commands get no reply."""

import re
import socket
import struct
from collections.abc import Iterator
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

import click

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
_FREQUENCY_TEXT = re.compile(r"\s*((?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)\s*(([kmg]?)(?:hz)?)\s*", re.IGNORECASE)
_PREFIXES = {"": 1, "k": 1e3, "m": 1e6, "g": 1e9}
# No tuner goes beyond these. Below them a dongle needs direct sampling or an upconverter, which start near 500 kHz.
_LOWEST_TUNED, _HIGHEST_TUNED, _LOWEST_DIRECT = 22e6, 2.2e9, 500e3


def _hertz(text: str) -> int:
    if not (found := _FREQUENCY_TEXT.fullmatch(text)):
        raise RecordingError(f"--frequency must be like 433.92M, 433.92MHz or 433.92e6, not {text!r:.40}")
    hertz = float(found[1]) * _PREFIXES[found[3].lower()]
    if hertz < _LOWEST_DIRECT and not found[2]:
        unit = "GHz" if hertz < 2.2 else "MHz" if hertz < 2200 else "kHz"
        raise RecordingError(
            f"--frequency {text} is in Hz, far below an RTL-SDR's range; give its unit, as in {found[1]}{unit}"
        )
    if not 1e3 <= hertz <= _HIGHEST_TUNED:
        raise RecordingError(f"--frequency {text} is {hertz:.10g} Hz, and an RTL-SDR takes 1 kHz to 2.2 GHz at best")
    if hertz < _LOWEST_TUNED:
        click.echo(f"Warning: tuning to {hertz / 1e6:g} MHz, which needs direct sampling or an upconverter", err=True)
    return round(hertz)


def _commands(options: "SourceOptions", rate: int) -> list[tuple[int, int]]:
    # The server would fail on a bad value without saying so.
    if not (225_000 < rate <= 300_000 or 900_000 < rate <= 3_200_000):
        raise RecordingError(
            f"an RTL-SDR takes 225,001 to 300,000 or 900,001 to 3,200,000 samples a second, not {rate}; "
            "write 2.4 MS/s as 2.4e6"
        )
    if options.format not in (None, "cu8"):
        raise RecordingError(f"rtl_tcp sends cu8, not {options.format}; leave out --format")
    commands = [(_SAMPLE_RATE, rate)]
    if options.frequency is not None:
        commands.append((_FREQUENCY, _hertz(options.frequency)))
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
