"""`steadytap stream`"""

import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from threading import Event
from typing import Any

import click
import numpy as np
from pydantic import TypeAdapter
from tqdm import tqdm

from steadytap.config import FilterConfig, Rate, ReceiverConfig
from steadytap.formats import ENCODINGS
from steadytap.json_arrays import to_json
from steadytap.output import DECISION_RECORD, RECORD, Output
from steadytap.recordings import FORMATS, Gap, Recording, RecordingError, format_of
from steadytap.recordings.writers import holds_columns, open_writer
from steadytap_client.client import Client, Stream
from steadytap_client.commands.configuration import complete, given_settings
from steadytap_client.commands.options import options_of, server_options
from steadytap_client.commands.tally import Tally, summary_rows, summary_text
from steadytap_client.conversation import Chunk
from steadytap_client.errors import SteadytapError
from steadytap_client.reports import check_report_name
from steadytap_client.reports.history import StreamHistory
from steadytap_client.sources import SourceOptions, open_source, side_by_side
from steadytap_service.wire import choose_fields


@contextmanager
def _stop_requests() -> Iterator[Event]:
    """The first Ctrl-C, or a SIGTERM, ends the input cleanly. A second one interrupts as usual."""
    stop = Event()

    def request(number: int, frame: object) -> None:
        stop.set()
        signal.signal(signal.SIGINT, signal.default_int_handler)

    before = {number: signal.signal(number, request) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield stop
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _open_input(locations: tuple[str, ...], options: SourceOptions, is_receiver: bool, interleaved: bool) -> Recording:
    if len(locations) > (1 if is_receiver else 2):
        raise click.UsageError(
            "a receiver takes one source, x" if is_receiver else "a filter takes two sources, x and d"
        )
    if len(locations) == 2:
        return side_by_side(*(open_source(location, options) for location in locations))
    if not is_receiver and not interleaved and (options.format or format_of(locations[0])) in ENCODINGS:
        raise click.UsageError(
            "a filter needs x and d: give a second file, or --interleaved if this one holds x, d records. "
            "For symbols from a radio signal, give --constellation and --symbol-rate"
        )
    return open_source(locations[0], options, 1 if is_receiver else 2)


def _existing_session(client: Client, session_id: str | None, settings: dict[str, Any]) -> dict[str, Any] | None:
    try:
        session: dict[str, Any] | None = client.session(session_id) if session_id else None
    except SteadytapError as error:
        if error.status != 404 or not settings:
            raise
        return None
    return session


def _fields(config: FilterConfig, fields: str | None, output: str) -> tuple[str, ...]:
    decisions = bool(config.receiver and config.receiver.decisions)
    default = None if holds_columns(output) else "decision" if decisions else "prediction"
    return choose_fields(DECISION_RECORD if decisions else RECORD, fields or default)


class _Run:
    """Feeds a source to a stream. If the source fails, what it gave before is still answered and flushed."""

    def __init__(self, source: Recording, tally: Tally, history: StreamHistory | None, limit: int | None) -> None:
        self._source, self._tally, self._history, self._limit = source, tally, history, limit
        self.failure: Exception | None = None

    def _chunks(self, stop: Event, progress: "tqdm[Any]") -> Iterator[Chunk]:
        tally = self._tally
        try:
            for block in self._source.blocks:
                if isinstance(block, Gap):
                    tally.dropped += block.samples
                    yield block
                    continue
                block = block[: None if self._limit is None else self._limit - tally.samples]
                tally.samples += len(block)
                if self._history:
                    self._history.note_input(block[:, 0], tally.locked)
                yield (block[:, 0], block[:, 1] if block.shape[1] > 1 else None) if len(block) else None
                if progress.update(len(block)):
                    progress.set_postfix_str(tally.live_text(), refresh=False)
                if stop.is_set() or tally.samples == self._limit:
                    return
        except (RecordingError, OSError) as error:
            self.failure = error

    def outputs(self, stream: Stream, quiet: bool | None) -> Iterator[Output]:
        total = min(filter(None, (self._source.length, self._limit)), default=None)
        bar = tqdm(total=total, unit="S", unit_scale=True, disable=quiet, leave=False, miniters=0, mininterval=0.2)
        with _stop_requests() as stop, bar:
            yield from stream.pipeline(self._chunks(stop, bar))
            yield stream.flush()


@click.command("stream")
@click.argument("sources", nargs=-1, required=True, metavar="SOURCE [D_SOURCE]")
@click.option(
    "-o",
    "--output",
    metavar="FILE",
    help="Raw (.cf32, .cs16, ...), .npy, .csv, .sigmf-meta, or - for standard output.",
)
@click.option(
    "--fields",
    help="Which of prediction, error, kernel_width, decision to write. [default: all to .npy and .csv, else one]",
)
@click.option(
    "--format",
    type=click.Choice(FORMATS, case_sensitive=False),
    help="The input's, if its name does not say.",
)
@click.option("--interleaved", is_flag=True, help="One raw input holds x, d records.")
@click.option("--report", metavar="FILE", help="Write plots to an .html or .png file.")
@click.option("--json", "as_json", is_flag=True, help="Print the summary as JSON.")
@click.option(
    "--tail",
    type=click.IntRange(1, 10**7),
    default=5000,
    show_default=True,
    help="Outputs that the summary's error covers.",
)
@click.option("--samples", "limit", type=click.IntRange(1), help="Stop after this many input samples.")
@click.option("--progress/--no-progress", default=None, help="Show rate, lock, MER and drops. [default: on a terminal]")
@click.option(
    "--live/--no-live",
    default=None,
    help="Drop what cannot be kept up with. [default: for a radio, not for a file]",
)
@click.option("--frequency", type=float, help="rtl_tcp: tune to this many Hz.")
@click.option("--gain", type=click.FloatRange(-10, 100), help="rtl_tcp: a fixed gain in dB.")
@click.option("--ppm", type=click.IntRange(-1000, 1000), help="rtl_tcp: the frequency correction.")
@server_options
@click.option(
    "--session",
    "session_id",
    metavar="ID",
    help="Continue this session; with settings, create it if need be.",
)
@click.option("--name", default="", help="A label for a new session.")
@click.option("--delete", is_flag=True, help="Delete the session at the end.")
@click.option("--config", metavar="JSON|FILE", help="Settings as JSON; the options below go on top.")
@options_of(FilterConfig, without={"receiver"})
@options_of(ReceiverConfig)
def command(sources: tuple[str, ...], output: str | None, report: str | None, **options: Any) -> None:
    """Stream samples through a session of a running server.

    A filter takes x and d: two files, or one table or array with both. With --constellation and --symbol-rate
    the session is a receiver, and takes x alone. --training, and a --constellation of your own, are files.

    \b
    A SOURCE is one of:
      a file       .cu8 .cs8 .cs16 .cf32 .cf64 .wav .sigmf-meta .sigmf .npy .csv .mat
      -            standard input, with --format
      rtl_tcp://HOST:PORT
      zmq+sub://HOST:PORT or zmq+pull://HOST:PORT, for GNU Radio's PUB and PUSH sinks
    """
    check_report_name(report)
    if output and any(
        (
            Path(output).with_suffix("") == Path(source).with_suffix("")
            and format_of(output) == format_of(source) == "sigmf"
        )
        or (Path(output).exists() and Path(source).exists() and Path(output).samefile(source))
        for source in sources
    ):
        raise click.UsageError(f"the output would overwrite the input {output}")
    settings = given_settings(options["config"], options)
    with ExitStack() as cleanup:
        client = cleanup.enter_context(Client(options["server"], options["token"]))
        session = _existing_session(client, options["session_id"], settings)
        receiver = (settings or (session["config"] if session else {})).get("receiver")
        rate = (receiver or {}).get("sample_rate") or options["sample_rate"]
        tuning = {name: options[name] for name in ("format", "live", "frequency", "gain", "ppm")}
        source_options = SourceOptions(sample_rate=rate and TypeAdapter(Rate).validate_python(rate), **tuning)
        source = _open_input(sources, source_options, receiver is not None, options["interleaved"])
        config = (
            complete(settings, source.sample_rate) if settings or not session else FilterConfig(**session["config"])
        )
        if session and config != FilterConfig(**session["config"]):
            raise click.UsageError(f"session {session['id']} exists with other settings; leave them out to continue it")
        fields = _fields(config, options["fields"], output or "-")
        session = session or client.create_session(
            **config.model_dump(),
            id=options["session_id"],
            name=options["name"] or Path(source.name).name[:200],
        )
        if options["delete"]:
            cleanup.callback(client.delete, session["id"])
        stream = cleanup.enter_context(client.stream(session["id"], format=source.format))
        record = np.zeros(0, stream.conversation.record)[list(fields)].dtype
        output_rate = (
            config.receiver.symbol_rate if config.receiver else source_options.sample_rate or source.sample_rate
        )
        write = cleanup.enter_context(open_writer(output, record, output_rate)) if output else None
        tally, history = (
            Tally(config.receiver is not None, options["tail"]),
            StreamHistory(config) if report else None,
        )
        tally.begin(session["outputs"], session["status"] == "locked")
        run = _Run(source, tally, history, options["limit"])
        for answered in run.outputs(stream, None if options["progress"] is None else not options["progress"]):
            tally.add(answered)
            if write:
                write(answered.records[list(fields)])
            if history:
                history.note_output(answered)
        with suppress(SteadytapError):
            session = client.session(session["id"])
        summary = tally.summary(session)
    click.echo(to_json(summary) if options["as_json"] else summary_text(summary), err=output == "-")
    if history and report:
        from steadytap_client.reports.stream import write_stream_report

        write_stream_report(
            report, source.name, summary_rows(summary), history, tally.tail, session["impulse_response"]
        )
    if run.failure or not tally.samples or summary["status"].startswith("diverged"):
        raise run.failure or click.ClickException(
            summary["status"] if tally.samples else f"{source.name} holds no samples"
        )
