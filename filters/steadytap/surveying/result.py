"""What a survey found."""

import shlex
from dataclasses import asdict, dataclass
from typing import Any


@dataclass(frozen=True)
class Signal:
    """Frequencies are in Hz and times in seconds. Without a sample rate they are in cycles a sample, and samples."""

    frequency_offset: float
    """The carrier, or the middle of its range if it drifts."""
    bandwidth: float
    symbol_rate: float | None
    """None if no symbol clock was seen."""
    rolloff: float | None
    constellation: str | None
    """Named only if the receiver has locked on it."""
    snr_db: float
    """Es/N0 if there is a symbol rate, and otherwise the SNR within `bandwidth`."""
    power_db: float
    """While it is on, over that of a sample of magnitude 1."""
    drift: float
    """How far the carrier moves from the first lock to the last."""
    times: list[tuple[float, float]]
    """The start and the end of each transmission."""
    receiver: dict[str, Any] | None
    """Settings for `Filter(receiver=...)`. They lack the constellation if that is unknown."""

    def command(
        self, source: str, format: str | None = None, columns: str | None = None, output: str = "symbols.cf32"
    ) -> str | None:
        """The command that receives this signal from the file `source`, quoted for a POSIX shell."""
        if not self.receiver or not self.constellation:
            return None
        words = ["steadytap", "stream", f"./{source}" if source.startswith("-") else source]
        for name, value in ({"format": format, "columns": columns} | self.receiver).items():
            if value is not None:
                words += [f"--{name.replace('_', '-')}", value if isinstance(value, str) else f"{value:.12g}"]
        return shlex.join([*words, "-o", output])


@dataclass(frozen=True)
class Carrier:
    """An unmodulated line, such as a spur or the radio's DC."""

    frequency_offset: float
    power_db: float
    """Over a sample of magnitude 1."""


class Survey(list[Signal]):
    """The signals, strongest first."""

    carriers: list[Carrier]
    sample_rate: float | None
    samples: int
    """In the recording."""
    samples_surveyed: int
    notes: list[str]
    spectrogram: dict[str, Any]

    @property
    def strongest_receivable(self) -> Signal | None:
        """The first signal on which the receiver has locked, and that it can take from this recording."""
        return next((signal for signal in self if signal.constellation and signal.receiver), None)

    @property
    def summary(self) -> str:
        count, named = len(self), sum(bool(signal.constellation) for signal in self)
        found = (
            f"Found {count} signal{'s' * (count > 1)}, and locked on {named or 'none'}" if count else "Found no signal"
        )
        share = f"{self.samples_surveyed:,} of" if self.samples_surveyed < self.samples else "all"
        pieces = f" ({100 * self.samples_surveyed / self.samples:.3g}%), in pieces from all over the recording"
        return f"{found}. Looked at {share} {self.samples:,} samples{pieces if share != 'all' else ''}."

    def to_dict(self, source: str = "FILE", format: str | None = None, columns: str | None = None) -> dict[str, Any]:
        """The arguments say how each signal's command is to read the recording."""
        outputs = (f"symbols{f'-{number}' * (len(self) > 1)}.cf32" for number in range(1, len(self) + 1))
        commands = [
            signal.command(source, format, columns, output) for signal, output in zip(self, outputs, strict=True)
        ]
        return {
            "summary": self.summary,
            "signals": [asdict(signal) | {"command": command} for signal, command in zip(self, commands, strict=True)],
            "carriers": list(map(asdict, self.carriers)),
            "sample_rate": self.sample_rate,
            "samples": self.samples,
            "samples_surveyed": self.samples_surveyed,
            "notes": self.notes,
            "spectrogram": self.spectrogram,
        }
