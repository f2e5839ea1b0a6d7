"""`steadytap demo`"""

import time
import webbrowser
from contextlib import suppress
from typing import Any

import click
import numpy as np

from steadytap import simulation
from steadytap.analysis.scoring import nmse_db
from steadytap.arrays import Samples
from steadytap.output import Output
from steadytap_cli.display import in_db, table
from steadytap_cli.local import local_server
from steadytap_client.client import Client

_SYMBOLS, _SAMPLES = 60_000, 400_000
# With a sync word, the soft bits are the very bits that were sent.
_WORD = f"{0x1ACFFC1D:032b}"
_FRAME_BITS = 4000
_RECEIVER = {"constellation": "16qam", "sample_rate": 4e6, "symbol_rate": 1e6, "soft_bits": True, "sync_word": _WORD}
_RECEIVERS = {"MCCC-CVKW (default)": "mccc-cvkw", "NLMS": "nlms"}
# A soft bit beyond this says that it is wrong less than once in a thousand times.
_SURE = 7.0
# Without a step, any algorithm learns by the automatic update. The steps are the best of a grid, on these signals.
_FILTERS: dict[str, dict[str, Any]] = {
    "MCCC-CVKW (default)": {},
    "RGKLMS with CVKW, automatic": {"algorithm": "rgklms-cvkw"},
    "RGKLMS, step 0.002": {"algorithm": "rgklms", "step_size": 0.002},
    "NLMS, step 0.0003": {"algorithm": "nlms", "step_size": 0.0003},
}


def _stream(client: Client, settings: dict[str, Any], x: Samples, d: Samples | None = None) -> tuple[Output, str]:
    with client.stream(client.create_session(**settings)["id"]) as stream:
        started = time.perf_counter()
        output = stream.process(x, d)
    return output, f"{len(x) / (time.perf_counter() - started) / 1e6:.1f} MS/s"


def _receivers(client: Client) -> str:
    rng = np.random.default_rng(1)
    frame = np.r_[list(map(int, _WORD)), rng.integers(2, size=_FRAME_BITS - len(_WORD))]
    x = simulation.link(simulation.symbols_of(np.resize(frame, 4 * _SYMBOLS), "16qam"))
    x += simulation.impulse_noise(rng, len(x), "ringing")
    rows = [("Blind receiver", "MER", "wrong bits", "wrong, and sure of it", "rate")]
    for name, algorithm in _RECEIVERS.items():
        output, rate = _stream(client, {"algorithm": algorithm, "receiver": _RECEIVER}, x)
        starts = [event.output_index for event in output.events if event.type == "sync"][4:-1]
        symbols = np.add.outer(starts, np.arange(_FRAME_BITS // 4))
        agreement = output.soft_bits[symbols].reshape(len(starts), -1) * (2 * frame - 1)
        mer = -nmse_db(output.prediction[symbols] - (sent := simulation.symbols_of(frame, "16qam")), sent)
        rows.append((name, in_db(mer), f"{np.mean(agreement < 0):.2%}", f"{np.mean(agreement < -_SURE):.2%}", rate))
    return table(rows)


def _filters(client: Client) -> tuple[str, Output]:
    systems = [
        simulation.system(_SAMPLES, nonlinear=nonlinear, noise="alpha-stable", alpha=1.2) for nonlinear in (False, True)
    ]
    rows, outputs, late = [("Filter", "FIR channel", "amplifier", "rate")], [], slice(_SAMPLES // 2, None)
    for name, settings in _FILTERS.items():
        errors = []
        for system in systems:
            output, rate = _stream(client, settings | {"taps": 8}, system.x, system.d)
            errors.append(in_db(nmse_db(output.prediction[late] - system.clean[late], system.clean[late])))
            outputs.append(output)
        rows.append((name, errors[0], errors[1], rate))
    return table(rows), outputs[0]


def _around_an_impulse(output: Output) -> str:
    worst = 1000 + int(np.argmax(np.abs(output.error[1000:5000])))
    rows = [
        (str(n), f"{output.prediction[n]:.3f}", f"{output.error[n]:.3f}", f"{output.kernel_width[n]:.4f}")
        for n in range(worst - 2, worst + 3)
    ]
    return table([("Sample", "prediction", "error", "kernel width"), *rows])


@click.command("demo")
@click.option("--watch", is_flag=True, help="Open the live page on a simulated signal, and run until Ctrl-C.")
def command(watch: bool) -> None:
    """Start a private server, stream impulsive signals through it, and compare untuned filters with tuned ones."""
    click.echo("Starting a server. The first start compiles the kernels, which takes a minute or so.")
    with local_server() as server, Client(server.url) as client:
        if watch:
            page = f"{server.url}/#simulate"
            click.echo(f"The live page is at {page} (Ctrl-C stops the server).")
            webbrowser.open(page)
            with suppress(KeyboardInterrupt):
                server.process.wait()
            return
        click.echo(
            "\n16-QAM with echoes, carrier and clock offset, and ringing impulses. Both receivers have a blanker."
        )
        click.echo("A decoder can mend a wrong bit that is marked as doubtful, and rarely one that is not:\n")
        click.echo(_receivers(client))
        comparison, output = _filters(client)
        click.echo("\nIdentification in alpha-stable noise (alpha 1.2). NMSE against the noise-free output:\n")
        click.echo(comparison)
        click.echo(
            "\nWhat came back from MCCC-CVKW around an impulse. The kernel stays narrow, so the impulse is ignored:\n"
        )
        click.echo(_around_an_impulse(output))
