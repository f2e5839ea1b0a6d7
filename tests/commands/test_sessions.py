"""`steadytap sessions`"""

import json
import sqlite3
import time
from contextlib import closing

import pytest
from click.testing import CliRunner, _NamedTextIOWrapper

from steadytap import Filter, simulation
from steadytap_cli.main import main
from steadytap_client import SteadytapError
from tests.commands.running import LINK

SYSTEM = simulation.system(2000)


@pytest.fixture
def sessions(server, monkeypatch, tmp_path):
    """Runs the command. With an `answer`, it has a terminal on which that is typed."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, answer=None, exit_code=0, piped=None):
        monkeypatch.setattr(_NamedTextIOWrapper, "isatty", lambda stream: answer is not None, raising=False)
        arguments = ["sessions", "--server", server.url, *arguments]
        result = CliRunner().invoke(main, arguments, input=answer or piped, catch_exceptions=False)
        assert result.exit_code == exit_code, result.output
        return result.output

    return run


def trained(client, **settings):
    session = client.create_session(**settings)["id"]
    with client.stream(session) as stream:
        stream.process(SYSTEM.x, SYSTEM.d)
    while client.session(session)["streaming"]:
        time.sleep(0.01)
    return session


def ids(client):
    return {session["id"] for session in client.sessions()}


def test_sessions_are_listed_found_shown_and_renamed(sessions, client):
    session = trained(client, name="Öresund 100%", algorithm="nlms", taps=4)
    client.create_session(name="Öresund 1000")
    client.save_snapshot(session, "whole")
    assert session in sessions()
    (line,) = sessions("list", "100%", "öRESUND").splitlines()[1:]
    assert line.split()[:4] == [session, "nlms", "adapting", "2,000"]
    shown = sessions("show", "Öresund 100%")
    assert "algorithm nlms, taps 4\n" in shown
    assert "whole (at sample 2,000" in shown
    sessions("rename", session, "bridge")
    assert json.loads(sessions("show", session, "--json"))["name"] == "bridge"
    assert "no such sessions" in sessions("list", "Öresund 100%")


@pytest.mark.parametrize(
    ("wrong", "setting", "right"),
    [
        ({"symbol_rate": 6e5}, "symbol_rate", pytest.approx(5e5, rel=1e-3)),
        ({"constellation": "bpsk"}, "constellation", "qpsk"),
    ],
)
def test_a_receiver_with_a_wrong_setting_names_the_right_one(sessions, client, wrong, setting, right):
    session = client.create_session(receiver={"sample_rate": 2e6, "symbol_rate": 5e5} | wrong)["id"]
    with client.stream(session) as stream:
        stream.process(LINK)
        stream.flush()
    assert client.session(session)["corrections"] == {setting: right}
    shown = sessions("show", session)
    assert f"Try        {setting} " in shown
    assert "mer_db" not in shown


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"algorithm": "nlms", "width": "cvkw"},
        {"algorithm": "rgklms", "features": "linear"},
        {"receiver": {"training": [1, -1] * 8}},
    ],
)
def test_the_settings_that_are_shown_make_the_same_session(client, settings):
    first = client.create_session(**settings)
    assert client.create_session(**first["settings"])["config"] == first["config"]
    assert first["settings"].keys() == {"algorithm", *settings}


def test_a_name_cannot_command_the_terminal(sessions, client):
    name = "\x9b2Jcleared\u202e"
    session = client.create_session(name=name)["id"]
    client.save_snapshot(session, name)
    assert "not valid UTF-8" in sessions("rename", session, "\udcff", exit_code=2)
    as_json = sessions("show", session, "--json")
    assert json.loads(as_json)["name"] == name
    for output in (as_json, sessions("list", "cleared"), sessions("show", session), sessions("delete", session)):
        assert "2Jcleared" in output
        assert output.isascii()


def test_nothing_is_deleted_unless_every_session_is_known_for_sure(sessions, client):
    twins = {client.create_session(name="twin")["id"] for _ in range(2)}
    nameless = client.create_session()["id"]
    assert "2 sessions have the name" in sessions("delete", nameless, "twin", exit_code=1)
    for unknown in ("twi", ""):
        assert "no session has" in sessions("delete", nameless, unknown, exit_code=1)
    for arguments in ([], ["--idle", "7"], ["--idle", "1M"], [nameless, "--idle", "1s"]):
        sessions("delete", "--yes", *arguments, exit_code=2)
    assert {nameless, *twins} <= ids(client)
    sessions("delete", *twins, *twins)
    assert not twins & ids(client)


def test_a_stream_is_ended_only_with_consent(sessions, client):
    session = client.create_session()["id"]
    stream = client.stream(session)
    assert "give --yes" in sessions("delete", session, exit_code=1)
    assert session not in sessions("list", "--idle", "0s")
    with pytest.raises(SteadytapError, match="has a stream"):
        client.delete(session, idle_seconds=0)
    sessions("delete", session, answer="y\n")
    stream.close(wait=False)
    assert session not in ids(client)


def test_idle_sessions_are_deleted_after_a_question(sessions, server_data_dir, client):
    old, looked_at, used, young = (client.create_session()["id"] for _ in range(4))
    # A new session is not in the server's memory yet, so its row can be aged.
    with closing(sqlite3.connect(server_data_dir / "sessions.sqlite")) as store, store:
        aged = "cast(json_set(cast(summary as text), '$.saved', ?) as blob)"
        for session in (old, looked_at, used):
            store.execute(f"update sessions set summary = {aged} where id = ?", (time.time() - 8 * 86_400, session))
    client.session(looked_at)
    client.retune(used, frozen=True)
    assert {it["id"] for it in json.loads(sessions("list", "--idle", "1w", "--json"))} == {old, looked_at}
    with pytest.raises(SteadytapError, match="has not been idle"):
        client.delete(used, idle_seconds=86_400)
    assert "give --yes" in sessions("delete", "--idle", "7d", exit_code=1)
    assert " 8d" in sessions("delete", "--idle", "7d", answer="n\n", exit_code=1)
    assert "No session" in sessions("delete", "--idle", "9d", "--yes")
    assert {old, looked_at} <= ids(client)
    sessions("delete", "--idle", "7d", answer="y\n")
    assert {old, looked_at, used, young} & ids(client) == {used, young}


def test_a_snapshot_goes_out_and_in_and_continues_with_the_same_bits(sessions, client, tmp_path):
    session, file = trained(client), tmp_path / "bench.json"
    client.save_snapshot(session, "early")
    sessions("export", session, "bench.json")
    copy = sessions("import", "bench.json").strip()
    assert client.session(copy)["name"] == "bench"
    with client.stream(session) as first, client.stream(copy) as second:
        assert (
            first.process(SYSTEM.x, SYSTEM.d).records.tobytes() == second.process(SYSTEM.x, SYSTEM.d).records.tobytes()
        )

    assert "give --yes" in sessions("export", session, "bench.json", exit_code=1)
    assert "no snapshot" in sessions("export", session, "bench.json", "--snapshot", "late", "--yes", exit_code=1)
    assert Filter.restore(json.loads(file.read_text())).samples == 2000
    assert "already exists" in sessions("import", "bench.json", "--id", session, exit_code=1)
    sessions("import", "bench.json", "--into", session, answer="n\n", exit_code=1)
    assert client.session(session)["samples"] == 4000
    early = sessions("export", session, "-", "--snapshot", "early")
    sessions("import", "-", "--into", session, "--yes", piped="\ufeff" + early)
    assert client.session(session)["samples"] == 2000


@pytest.mark.parametrize("contents", [b"", b"\xff\xfe", b"[]", b'{"format": "steadytap-snap', b'{"taps": 4}'])
def test_a_file_that_is_no_snapshot_makes_no_session(sessions, client, tmp_path, contents):
    (tmp_path / "file").write_bytes(contents)
    before = ids(client)
    assert "snapshot" in sessions("import", "file", exit_code=1)
    assert ids(client) == before
