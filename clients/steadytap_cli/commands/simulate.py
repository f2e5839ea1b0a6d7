"""`steadytap simulate`"""

from typing import Any, get_args

import click
import numpy as np

from steadytap import simulation
from steadytap.arrays import Samples
from steadytap.config import ReceiverConfig
from steadytap.config.choices import Constellation
from steadytap.recordings.writers import Signals, holds_columns, holds_integers, output_format, write_files
from steadytap_cli.destinations import check_destinations

_MOST_SAMPLES = 50_000_000
# The rms of a signal in an integer format, against full scale. Impulses clip there, as in a radio.
_INTEGER_LEVEL = 0.125
_ONLY_FOR = {"index": ("fsk",), "bandwidth_time": ("gmsk", "fsk"), "droop": ("nrz",)}
_SHARE, _DECIBELS = click.FloatRange(0, 1), click.FloatRange(-100, 300)


def _file(destination: str, rate: float | None = None, **signals: Samples) -> Signals:
    level = np.float32(_INTEGER_LEVEL if holds_integers(output_format(destination)) else 1)
    return Signals(destination, rate, {name: level * signal for name, signal in signals.items()})


def _complex_list(text: str) -> tuple[complex, ...]:
    try:
        taps = tuple(complex(part.replace(" ", "").replace("i", "j")) for part in text.split(","))
    except ValueError:
        taps = ()
    if not any(taps) or not np.isfinite(taps).all():
        raise click.BadParameter(f"{text!r} is not a list such as 1,0.4+0.3j,-0.2j", param_hint="--response")
    return taps


@click.group("simulate")
def command() -> None:
    """Write test signals: a radio link for a receiver, or a system's input and output for a filter."""


@command.command()
@click.argument("x_file")
@click.argument("d_file", required=False)
@click.option("--samples", type=click.IntRange(1, _MOST_SAMPLES), default=100_000, show_default=True)
@click.option(
    "--channel",
    type=click.Choice(["fir", "nonlinear"]),
    default="fir",
    show_default=True,
    help="nonlinear puts a saturating amplifier first.",
)
@click.option("--response", default="1,0.4+0.3j,-0.2j", show_default=True, help="The channel's taps.")
@click.option("--noise", type=click.Choice(get_args(simulation.Noise)), default="gaussian", show_default=True)
@click.option(
    "--snr-db",
    type=_DECIBELS,
    default=30.0,
    show_default=True,
    help="For alpha-stable noise, the generalized SNR.",
)
@click.option("--alpha", type=click.FloatRange(0.3, 2), default=1.5, show_default=True, help="Of alpha-stable noise.")
@click.option(
    "--impulse-rate",
    type=_SHARE,
    default=0.01,
    show_default=True,
    help="The share of samples in impulses or bursts.",
)
@click.option("--impulse-db", type=_DECIBELS, default=20.0, show_default=True, help="Their power over the signal's.")
@click.option("--burst-length", type=click.IntRange(1, 10**6), default=50, show_default=True)
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True)
def system(x_file: str, d_file: str | None, samples: int, channel: str, response: str, **noise: Any) -> None:
    """White input and a channel's noisy output: to two files, or to one .npy or .csv with both."""
    if d_file is None and not holds_columns(output_format(x_file)):
        raise click.UsageError("give a second file for d, or one .npy or .csv file")
    check_destinations([x_file, d_file])
    made = simulation.system(samples, response=_complex_list(response), nonlinear=channel == "nonlinear", **noise)
    if d_file is None:
        write_files([_file(x_file, x=made.x, d=made.d)])
    else:
        write_files([_file(x_file, x=made.x), _file(d_file, d=made.d)])


@command.command()
@click.argument("file")
@click.option("--constellation", type=click.Choice(get_args(Constellation)), default="qpsk", show_default=True)
@click.option("--symbols", type=click.IntRange(1, _MOST_SAMPLES), default=100_000, show_default=True)
@click.option("--sample-rate", type=float, default=4e6, show_default=True)
@click.option("--symbol-rate", type=float, default=1e6, show_default=True)
@click.option("--rolloff", type=float, default=0.35, show_default=True)
@click.option("--index", type=click.FloatRange(0.1, 20), help="The modulation index of fsk. [default: 1]")
@click.option(
    "--bandwidth-time", type=click.FloatRange(0.2, 100), help="The Gaussian filter of gmsk and fsk. [default: 0.5]"
)
@click.option(
    "--droop", type=click.FloatRange(0, 0.5), help="The share of nrz that a high-pass filter takes with each symbol."
)
@click.option("--frequency-offset", type=float, help="In Hz. [default: 1% of the symbol rate; 0 for nrz]")
@click.option("--clock-ppm", type=click.FloatRange(-1e5, 1e5), default=50.0, show_default=True)
@click.option("--snr-db", type=_DECIBELS, default=25.0, show_default=True, help="Es/N0.")
@click.option(
    "--echoes/--no-echoes",
    default=True,
    show_default=True,
    help="0.35-0.2j at 0.8 symbol and -0.1+0.15j at 2.1.",
)
@click.option(
    "--impulses",
    type=click.Choice(get_args(simulation.Impulses)),
    help="Spikes of one sample, spikes of all sizes that ring in the front end's filter, bursts three symbols long, "
    "or alpha-stable noise. [default: none, or spikes with --impulse-rate]",
)
@click.option("--impulse-rate", type=_SHARE, help="The share of samples hit. [default: typical of the kind]")
@click.option("--impulse-db", type=_DECIBELS, help="Their power over the signal's. [default: typical of the kind]")
@click.option(
    "--dc", type=click.FloatRange(-100, 100), default=0.0, show_default=True, help="Against the signal's rms."
)
@click.option("--sent", metavar="FILE", help="Also write the symbols that were sent.")
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True)
def link(file: str, symbols: int, echoes: bool, dc: float, sent: str | None, **options: Any) -> None:
    """What a radio delivers of a digital link. FILE may be - for standard output."""
    check_destinations([file, sent])
    if options["frequency_offset"] is None:
        options["frequency_offset"] = options["symbol_rate"] / 100 * (options["constellation"] != "nrz")
    for name, fitting in _ONLY_FOR.items():
        if options[name] is None:
            del options[name]
        elif options["constellation"] not in fitting:
            raise click.UsageError(f"--{name.replace('_', '-')} is only for {' and '.join(fitting)}")
    signal = ReceiverConfig(**{name: options.pop(name) for name in ReceiverConfig.model_fields if name in options})
    if symbols * signal.samples_per_symbol > _MOST_SAMPLES:
        raise click.UsageError(f"that makes more than the limit of {_MOST_SAMPLES} samples")
    data = simulation.random_symbols(np.random.default_rng([options["seed"], 1]), symbols, signal.constellation)
    kind, rate, level_db = (options.pop(name) for name in ("impulses", "impulse_rate", "impulse_db"))
    x = simulation.modulated_link(
        data,
        signal.constellation,
        samples_per_symbol=signal.samples_per_symbol,
        rolloff=signal.rolloff,
        echoes=simulation.ECHOES if echoes else (),
        carrier_offset=signal.frequency_offset / signal.symbol_rate,
        **options,
    )
    if kind or rate:
        rng, per_symbol = np.random.default_rng([options["seed"], 2]), signal.samples_per_symbol
        noise = simulation.impulse_noise(rng, len(x), kind or "spikes", per_symbol, rate=rate, level_db=level_db)
        x += noise if x.imag.any() else noise.real
    received = _file(file, signal.sample_rate, x=x + np.float32(dc))
    write_files([received, *([_file(sent, signal.symbol_rate, x=data.astype(np.complex64))] if sent else [])])
