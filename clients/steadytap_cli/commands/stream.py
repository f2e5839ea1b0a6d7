"""`steadytap stream`"""

from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any

import click
from pydantic import BaseModel

from steadytap.config import FilterConfig, ReceiverConfig
from steadytap.config.filter import MAX_INPUTS
from steadytap.config.ranges import Rate, within
from steadytap.protocol.json_arrays import to_json
from steadytap.recordings import FORMATS, Recording
from steadytap.recordings.writers import RAW_FORMATS, output_format
from steadytap_cli.destinations import check_destinations
from steadytap_cli.options import columns_option, options_of, server_options
from steadytap_cli.reports import check_report_name
from steadytap_cli.reports.history import StreamHistory
from steadytap_cli.sources import SourceOptions
from steadytap_cli.streaming.configuration import complete, continued, files_of, given_settings
from steadytap_cli.streaming.feed import Feed
from steadytap_cli.streaming.hosts import InProcess, Served, Session, chosen_server, existing_session
from steadytap_cli.streaming.signals import open_signals
from steadytap_cli.streaming.sink import Sink, asks_for_bits
from steadytap_cli.streaming.tally import Tally, alarm_of, summary_rows, summary_text
from steadytap_client.client import Client

Options = dict[str, Any]


class _Stated(BaseModel):
    """What it takes to open the sources, which comes before the rest of the settings can be completed and checked."""

    sample_rate: Rate | None
    inputs: Annotated[int, *within(1, MAX_INPUTS)]


class _Interrupted(click.ClickException):
    exit_code = 130


def _open_input(locations: tuple[str, ...], settings: dict[str, Any], options: Options) -> Recording:
    receiver = settings.get("receiver")
    stated = _Stated(
        sample_rate=options["sample_rate"] or (receiver or {}).get("sample_rate"), inputs=settings.get("inputs", 1)
    )
    rate, reading = (
        stated.sample_rate,
        {name: options[name] for name in ("columns", "live", "frequency", "gain", "ppm")},
    )
    inputs = stated.inputs if receiver is None else None
    source = open_signals(locations, inputs, options["interleaved"], SourceOptions(options["format"], rate, **reading))
    source.sample_rate = rate if options["sample_rate"] else source.sample_rate or rate
    return source


def _prepare(
    client: Client | None, locations: tuple[str, ...], options: Options, wants_bits: bool
) -> tuple[Recording, FilterConfig, Session | None]:
    """The source, the settings that go with it, and the session if it is one that goes on."""
    settings = given_settings(options["config"], options)
    if options["auto"]:
        from steadytap_cli.streaming.auto import surveyed_receiver

        settings["receiver"] = surveyed_receiver(locations, settings.get("receiver") or {}, options)
    session = existing_session(client, options["session_id"], may_create=bool(settings))
    if not session and len(locations) > 2:
        settings.setdefault("inputs", len(locations) - 1)
    if wants_bits and not session and settings.get("receiver") is not None:
        settings["receiver"].setdefault("soft_bits", True)
    source = _open_input(locations, session["config"] if session else settings, options)
    config = continued(session, settings, source.sample_rate) if session else complete(settings, source.sample_rate)
    return source, config, session


def _host(
    client: Client | None, session: Session | None, config: FilterConfig, source: Recording, options: Options
) -> Served | InProcess:
    if not client:
        return InProcess(config)
    name = options["name"] or Path(source.name).name[:200].encode(errors="replace").decode()
    made = session or client.create_session(**config.model_dump(), id=options["session_id"], name=name)
    return Served(client, made, is_new=session is None, delete=options["delete"])


def _failure(source: Recording, feed: Feed, tally: Tally, sink: Sink | None, session: Session) -> Exception | None:
    if feed.failure:
        return feed.failure
    if feed.is_cut_short:
        return _Interrupted(f"stopped after {tally.samples:,} samples, before the end of {source.name}")
    if not tally.samples:
        return click.ClickException(f"{source.name} gave no samples")
    if sink and not sink.is_written:
        return click.ClickException(f"{source.name} was too short to give any output, so none was written")
    return click.ClickException(session["status"]) if session["status"].startswith("diverged") else None


@click.command("stream")
@click.argument("sources", nargs=-1, required=True, metavar="SOURCE... [D_SOURCE]")
@click.option(
    "-o",
    "--output",
    metavar="FILE",
    help="Raw (.cf32, .cs16, ...), bits (.f32, .s8, .u8, .bits), .npy, .csv, .sigmf-meta, or - for standard output.",
)
@click.option(
    "--output-format",
    type=click.Choice(RAW_FORMATS, case_sensitive=False),
    help="For -o -, or a name that does not say.",
)
@click.option(
    "--fields",
    help="Which of prediction, error, kernel_width, decision, soft_bits to write. "
    "[default: all to .npy and .csv, else one]",
)
@click.option(
    "--format",
    type=click.Choice(FORMATS, case_sensitive=False),
    help="The input's, if its name does not say.",
)
@columns_option
@click.option("--auto", is_flag=True, help="Survey the file, and receive its strongest signal.")
@click.option(
    "--interleaved", is_flag=True, help="One raw file holds several signals in turn: x, d records, or the --inputs."
)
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
@click.option("--frequency", metavar="HZ", help="rtl_tcp: tune to this, such as 433.92M or 433.92e6.")
@click.option("--gain", type=click.FloatRange(-10, 100), help="rtl_tcp: a fixed gain in dB.")
@click.option("--ppm", type=click.IntRange(-1000, 1000), help="rtl_tcp: the frequency correction.")
@server_options
@click.option(
    "--local", is_flag=True, help="Run in this process, without a server. [default: if none is named or running]"
)
@click.option(
    "--session",
    "session_id",
    metavar="ID",
    help="Continue this session; with settings, create it if need be.",
)
@click.option("--name", default="", help="A label for a new session.")
@click.option("--delete", is_flag=True, help="Delete the session after streaming to it.")
@click.option("--config", metavar="JSON|FILE", help="Settings as JSON; the options below go on top.")
@options_of(FilterConfig, without={"receiver"})
@options_of(ReceiverConfig)
def command(sources: tuple[str, ...], **options: Any) -> None:
    """Stream samples through a filter or a receiver: in a session of a server, or in this process.

    A filter takes x and d: two files, or one table or array with both. For several inputs, give a file for each
    and then d, or --inputs and a file with that many channels. With --constellation and --symbol-rate,
    or --auto, it is a receiver, and takes x alone. --training, and a --constellation of your own, are files.

    \b
    A SOURCE is one of:
      a file       .cu8 .cs8 .cs16 .cs32 .cf32 .cf64 .wav .sigmf-meta .sigmf .npy .npz .csv .mat
      -            standard input, with --format
      rtl_tcp://HOST:PORT
      zmq+sub://HOST:PORT or zmq+pull://HOST:PORT, for GNU Radio's PUB and PUSH sinks
    """
    check_report_name(options["report"])
    check_destinations([options["output"], options["report"]], [*sources, *files_of(options)])
    output, fields = options["output"], options["fields"]
    format = output and output_format(output, options["output_format"])
    with ExitStack() as cleanup:
        client = cleanup.enter_context(chosen_server(options))
        source, config, session = _prepare(client, sources, options, asks_for_bits(format, fields))
        sink = Sink(output, format, fields, config) if output else None
        output_rate = config.receiver.symbol_rate if config.receiver else source.sample_rate
        write = cleanup.enter_context(sink.open(output_rate)) if sink else None
        host = _host(client, session, config, source, options)
        tally = Tally(config.receiver is not None, options["tail"], host.session)
        history = StreamHistory(config) if options["report"] else None
        feed = Feed(source, tally, history, options["limit"])
        with host.stream(source.format, feed.is_whole) as stream:
            for piece in feed.outputs(stream, options["progress"]):
                if write:
                    write(piece)
    session = host.session
    failure = _failure(source, feed, tally, sink, session)
    summary = tally.summary(session, source.sample_rate, failure)
    click.echo(to_json(summary) if options["as_json"] else summary_text(summary), err=output == "-")
    if history and tally.samples:
        from steadytap_cli.reports.stream import write_stream_report

        write_stream_report(
            options["report"], source, summary_rows(summary), alarm_of(summary), history, tally.tail, session
        )
    if failure:
        raise failure
