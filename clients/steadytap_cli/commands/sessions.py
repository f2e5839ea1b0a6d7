"""`steadytap sessions`"""

import re
import sys
import time
from collections.abc import Callable, Sequence
from functools import wraps
from pathlib import Path
from typing import Any

import click
import orjson

from steadytap.protocol.json_arrays import to_json
from steadytap.recordings.writers.replacing import is_written_in_place, replace_file
from steadytap_cli.destinations import check_destinations
from steadytap_cli.display import printable, table
from steadytap_cli.options import server_options
from steadytap_client.client import Client
from steadytap_client.errors import SteadytapError
from steadytap_client.rest import MOST_LISTED

Session = dict[str, Any]

_UNITS = {"w": 604_800, "d": 86_400, "h": 3600, "m": 60, "s": 1}
# Far above the server's default limit for a request, and far below a recording that is given by mistake.
_MOST_SNAPSHOT_BYTES = 256 << 20


def _seconds(context: click.Context, option: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    # A bare number could be meant as seconds or as days, and a capital M as months.
    if not (found := re.fullmatch(r"(\d{1,6}(?:\.\d+)?) ?([wdhms])", text.strip())):
        raise click.BadParameter(f"give a number and one of s, m, h, d or w, such as 90m or 7d, not {text!r}")
    return float(found[1]) * _UNITS[found[2]]


def _text(argument: str) -> str:
    """An argument can hold any bytes, and the server takes only text."""
    if argument != argument.encode(errors="replace").decode():
        raise click.BadParameter("is not valid UTF-8")
    return argument


_idle_option = click.option(
    "--idle", metavar="TIME", callback=_seconds, help="Those with no stream and no change for this long, such as 7d."
)
_json_option = click.option("--json", "as_json", is_flag=True, help="Print the server's answer as JSON.")
_yes_option = click.option("-y", "--yes", is_flag=True, help="Do not ask first.")


def _with_client(action: Callable[..., None]) -> Callable[..., None]:
    """The server's options may stand before the subcommand or after it."""

    @server_options
    @wraps(action)
    def connected(server: str | None, token: str | None, **options: Any) -> None:
        before = click.get_current_context().obj
        with Client(server or before["server"], token or before["token"]) as client:
            action(client, **options)

    return connected


def _confirm(question: str, yes: bool) -> None:
    if not yes and not sys.stdin.isatty():
        raise click.ClickException(f"{printable(question)} There is no terminal to ask on; give --yes to go ahead")
    if not yes:
        click.confirm(printable(question), abort=True, err=True)


def _idle_seconds(session: Session) -> float | None:
    return None if session["streaming"] or not session.get("last_used") else max(time.time() - session["last_used"], 0)


def _listed(client: Client, search: str = "", idle: float | None = None) -> list[Session]:
    sessions: list[Session] = []
    while len(page := client.sessions(search, offset=len(sessions))) == MOST_LISTED:
        sessions += page
    sessions += page
    return [it for it in sessions if idle is None or ((seconds := _idle_seconds(it)) is not None and seconds >= idle)]


def _find(sessions: Sequence[Session], key: str) -> Session:
    """By its id or else, if no other has it, by its name."""
    found = [each for each in sessions if each["id"] == key] or [
        each for each in sessions if key and each["name"] == key
    ]
    if not found:
        raise click.ClickException(f"no session has the id or the name {key!r}")
    if len(found) > 1:
        some = ", ".join(each["id"] for each in found[:5]) + (", ..." if len(found) > 5 else "")
        raise click.ClickException(f"{len(found)} sessions have the name {key!r}; give one's id: {some}")
    return found[0]


def _title(session: Session) -> str:
    return printable(session["id"] + (f" ({session['name']})" if session["name"] else ""))


def _idle_text(session: Session) -> str:
    if (seconds := _idle_seconds(session)) is None:
        return "streaming" if session["streaming"] else "unknown"
    unit = next((unit for unit in "dhm" if seconds >= _UNITS[unit]), "s")
    return f"{seconds // _UNITS[unit]:.0f}{unit}"


def _list_text(sessions: Sequence[Session]) -> str:
    rows = [("id", "kind", "state", "samples", "idle")]
    for each in sessions:
        kind, state = "receiver" if each["receiver"] else each["algorithm"], each["status"].partition(":")[0]
        rows.append((printable(each["id"]), kind, state, f"{each['samples']:,}", _idle_text(each)))
    # Names come last, since they can be long, and their letters of any width.
    names = ["name", *(printable(each["name"]) for each in sessions)]
    return "\n".join(f"{line}  {name}".rstrip() for line, name in zip(table(rows).split("\n"), names, strict=True))


def _value_text(value: object) -> str:
    if isinstance(value, list) and len(value) > 8:
        return f"{len(value):,} values"
    return f"{value:.10g}" if isinstance(value, float) else str(value)


def _settings_text(settings: dict[str, Any]) -> str:
    return ", ".join(f"{name} {_value_text(value)}" for name, value in settings.items())


def _date(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds))


def _detail_text(session: Session, snapshots: Sequence[dict[str, Any]]) -> str:
    settings, metrics = dict(session["settings"]), dict(session["metrics"])
    receiver, diagnosis = settings.pop("receiver", {}), metrics.pop("diagnosis")
    rows = [
        ("Id", session["id"]),
        ("Name", session["name"]),
        ("State", session["status"]),
        ("Diagnosis", diagnosis),
        ("Try", _settings_text(session["corrections"])),
        ("Created", _date(session["created"])),
        ("Idle", _idle_text(session)),
        ("Samples", f"{session['samples']:,} in, {session['outputs']:,} out"),
        ("Filter", _settings_text(settings)),
        ("Receiver", _settings_text(receiver)),
        *(("Snapshot", f"{it['name']} (at sample {it['samples']:,}, {_date(it['created'])})") for it in snapshots),
    ]
    if receiver and not metrics["locked"]:
        # These would be measured against decisions that mean nothing.
        metrics |= dict.fromkeys(("mer_db", "evm_percent"))
    figures = [
        (name, f"{value:.4g}" if isinstance(value, float) else _value_text(value))
        for name, value in metrics.items()
        if value not in (None, [])
    ]
    return "\n\n".join(table([(name, printable(text)) for name, text in part if text]) for part in (rows, figures))


def _echo_json(answer: object) -> None:
    """Outside of strings JSON is plain ASCII, so escapes keep its meaning."""
    text = to_json(answer).decode()
    click.echo(re.sub(r"[\x7f-\x9f\u2028-\u202e\u2066-\u2069]", lambda found: f"\\u{ord(found[0]):04x}", text))


@click.group("sessions", invoke_without_command=True)
@server_options
@click.pass_context
def command(context: click.Context, /, **server: str | None) -> None:
    """Manage the sessions of a running server. With no COMMAND, list them.

    A SESSION is given by its id, or by its name if no other has that name.
    """
    context.obj = server
    if not context.invoked_subcommand:
        context.invoke(list_sessions, search=())


@command.command("list")
@click.argument("search", nargs=-1, type=_text, metavar="[WORD]...")
@_idle_option
@_json_option
@_with_client
def list_sessions(client: Client, search: tuple[str, ...], idle: float | None, as_json: bool) -> None:
    """List the sessions, newest first. With WORDs, only those that have each in their name or id."""
    sessions = _listed(client, " ".join(search), idle)
    if as_json:
        _echo_json(sessions)
    elif sessions:
        click.echo(_list_text(sessions))
    else:
        click.echo(f"There are no {'such ' if search or idle is not None else ''}sessions.", err=True)


@command.command()
@click.argument("session")
@_json_option
@_with_client
def show(client: Client, session: str, as_json: bool) -> None:
    """Show a session's state, settings, snapshots and figures."""
    detail = client.session(_find(_listed(client), session)["id"])
    _echo_json(detail) if as_json else click.echo(_detail_text(detail, client.snapshots(detail["id"])))


@command.command()
@click.argument("session")
@click.argument("name", type=_text)
@_with_client
def rename(client: Client, session: str, name: str) -> None:
    """Give a session another name. Its id stays."""
    click.echo(f"Renamed {_title(client.retune(_find(_listed(client), session)['id'], name=name))}")


@command.command()
@click.argument("sessions", nargs=-1, metavar="[SESSION]...")
@_idle_option
@_yes_option
@_with_client
def delete(client: Client, sessions: tuple[str, ...], idle: float | None, yes: bool) -> None:
    """Delete sessions, and the snapshots that the server keeps of them.

    It asks before it ends a stream, and before it deletes what --idle has found.
    """
    if bool(sessions) == (idle is not None):
        raise click.UsageError("give either the sessions to delete, or --idle")
    listed = _listed(client, idle=idle)
    chosen = list({it["id"]: it for it in (_find(listed, key) for key in sessions)}.values()) if sessions else listed
    if not chosen:
        click.echo("No session has been idle for that long.", err=True)
    elif not sessions and not yes:
        click.echo(_list_text(chosen), err=True)
        _confirm(f"Delete {'this session' if len(chosen) == 1 else f'these {len(chosen)} sessions'}?", yes)
    for session in chosen:
        if session["streaming"]:
            _confirm(f"Session {_title(session)} has a stream. End it, and delete the session?", yes)
    for session in chosen:
        try:
            # The server checks again, since a stream may have begun after the list was read.
            client.delete(session["id"], idle_seconds=None if session["streaming"] else idle or 0)
        except SteadytapError as error:
            if sessions or error.status not in (404, 409):
                raise
            click.echo(f"Skipped: {error}", err=True)
        else:
            click.echo(f"Deleted {_title(session)}")


@command.command("export")
@click.argument("session")
@click.argument("file")
@click.option(
    "--snapshot", type=_text, metavar="NAME", help="One that the server keeps, in place of the present state."
)
@_yes_option
@_with_client
def export_snapshot(client: Client, session: str, file: str, snapshot: str | None, yes: bool) -> None:
    """Write a session's snapshot to FILE, as JSON.

    A FILE of - is standard output. It asks before it replaces a file.
    """
    check_destinations([file])
    key, path = _find(_listed(client), session)["id"], Path(file)
    if file != "-" and path.exists() and not is_written_in_place(path):
        _confirm(f"The file {file} exists. Replace it?", yes)
    contents = to_json(client.snapshot(key, snapshot))
    click.echo(contents) if file == "-" else replace_file(path, contents)


def _read_snapshot(file: str) -> dict[str, Any]:
    with click.open_file(file, "rb") as source:
        contents = source.read(_MOST_SNAPSHOT_BYTES)
    try:
        # An editor may have put a byte order mark in front.
        snapshot = orjson.loads(contents.decode("utf-8-sig"))
    except ValueError:
        snapshot = None
    if not isinstance(snapshot, dict):
        raise click.ClickException(f"{printable(file)} is not a snapshot: it holds no JSON object, or only part of one")
    return snapshot


@command.command("import")
@click.argument("file")
@click.option("--id", "new_id", type=_text, metavar="ID", help="The new session's id. [default: the server chooses]")
@click.option("--name", type=_text, metavar="NAME", help="The new session's name. [default: the file's]")
@click.option("--into", metavar="SESSION", help="Replace the state and the settings of this session instead.")
@_yes_option
@_with_client
def import_snapshot(
    client: Client, file: str, new_id: str | None, name: str | None, into: str | None, yes: bool
) -> None:
    """Make a session from the snapshot in FILE, and print its id.

    A FILE of - is standard input. With --into, it asks first.
    """
    if into is not None and (new_id or name):
        raise click.UsageError("--id and --name are for a new session, and cannot go with --into")
    snapshot = _read_snapshot(file)
    if into is None:
        name = name if name is not None else "" if file == "-" else printable(Path(file).stem)[:200]
        session = client.create_session(snapshot=snapshot, id=new_id, name=name)
    else:
        session = _find(_listed(client), into)
        _confirm(f"Replace the settings of session {_title(session)}, and all that it has learnt?", yes)
        client.restore(session["id"], snapshot)
    click.echo(session["id"])
