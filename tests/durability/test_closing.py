"""Success means saved: whatever happens around `close()`, all samples are in the session or the caller has an error."""

import asyncio
import re
import subprocess
import sys
import threading
from contextlib import contextmanager

import pytest

from steadytap import Filter
from steadytap_client import AsyncClient, Client, SteadytapError
from tests.durability.cutting import CuttingProxy
from tests.durability.system_services import Postgres, fill_disk, small_disk_launcher
from tests.service.servers import PATIENCE, Server, wait_until
from tests.service.signals import pair, records

X, D = pair(3000)
# Only a request to save can then bring a checkpoint.
NO_TIMER = {"checkpoint_seconds": 3600}


@contextmanager
def blocking(url, session_id, patience):
    with Client(url) as client, client.stream(session_id, reconnect_seconds=patience) as stream:
        stream.process(X[:1000], D[:1000])
        yield
        stream.send((X[1000:], D[1000:]))


@contextmanager
def with_asyncio(url, session_id, patience):
    client = AsyncClient(url)
    stream = client.stream(session_id, reconnect_seconds=patience)
    with asyncio.Runner() as runner:
        runner.run(stream.__aenter__())
        runner.run(stream.process(X[:1000], D[:1000]))
        yield
        runner.run(stream.send((X[1000:], D[1000:])))
        runner.run(stream.close())


@contextmanager
def command(url, session_id, patience):
    """It has the default patience, so it takes half a minute to give up on an outage."""
    arguments = ["stream", "-", "--format", "cf32", "--interleaved", "--server", url, "--session", session_id]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-m", "steadytap_cli", *arguments], **pipes) as process:
        process.stdin.write(records(X[:1000], D[:1000]))
        process.stdin.flush()
        # A second writer is told so only after the first has been sent its `ready`.
        with Client(url) as client:
            wait_until(lambda: client.session(session_id)["streaming"])
            with pytest.raises(SteadytapError, match="already has a writer"):
                client.stream(session_id)
        yield
        complaint = process.communicate(records(X[1000:], D[1000:]), 2 * PATIENCE)[1].decode()
    assert "Traceback" not in complaint
    if process.returncode:
        raise SteadytapError(complaint, saved=int(re.search(r"([\d,]+) of the", complaint)[1].replace(",", "")))


callers = pytest.mark.parametrize("caller", [blocking, with_asyncio, command])
callers_that_give_up = pytest.mark.parametrize(
    "caller", [blocking, with_asyncio, pytest.param(command, marks=pytest.mark.slow)]
)


@pytest.fixture(scope="module")
def lazy(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("lazy"), **NO_TIMER) as running:
        yield running


def new_session(server):
    with server.client() as client:
        return client.create_session()["id"]


def after_a_crash(server, session_id):
    server.kill()
    with server.start().client() as client:
        return client.session(session_id)


def assert_all_kept(server, session_id):
    twin, kept = Filter(), after_a_crash(server, session_id)
    twin.process(X, D)
    assert kept["samples"] == 3000
    assert [complex(*tap) for tap in kept["impulse_response"]] == twin.impulse_response.tolist()


@callers
def test_a_cut_before_the_close_and_a_kill_after_it_lose_nothing(lazy, caller):
    session_id = new_session(lazy)
    with CuttingProxy(lazy.url) as proxy, caller(proxy.url, session_id, PATIENCE):
        proxy.cut(half_open=True)
    assert_all_kept(lazy, session_id)


@pytest.mark.slow
@callers
def test_the_close_finishes_on_a_server_that_was_killed_and_is_back(lazy, caller):
    with caller(lazy.url, session_id := new_session(lazy), PATIENCE):
        lazy.kill()
        lazy.launch()
    assert_all_kept(lazy, session_id)


@callers_that_give_up
def test_a_server_that_stays_dead_is_an_error(lazy, caller):
    session_id = new_session(lazy)
    with pytest.raises(SteadytapError, match="no answer") as caught, caller(lazy.url, session_id, 0.3):
        lazy.kill()
    assert after_a_crash(lazy, session_id)["samples"] == caught.value.saved == 0


@pytest.fixture(scope="module")
def cramped(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cramped")
    with Server(folder, launcher=small_disk_launcher(folder / "data"), **NO_TIMER) as running:
        yield running


@callers
def test_a_full_disk_is_an_error(cramped, caller):
    session_id = new_session(cramped)
    with pytest.raises(SteadytapError, match="disk is full") as caught, caller(cramped.url, session_id, PATIENCE):
        filler = fill_disk(cramped)
    filler.unlink()
    assert caught.value.saved == 0


def test_a_close_that_failed_can_be_tried_again(cramped):
    with cramped.client() as client:
        stream = client.stream(new_session(cramped))
        stream.process(X, D)
        filler = fill_disk(cramped)
        for _ in range(2):
            with pytest.raises(SteadytapError, match=r"disk is full.*0 of the 3,000 samples"):
                stream.close()
        filler.unlink()
        stream.close()
    assert stream.conversation.saved_samples == 3000


@pytest.fixture(scope="module")
def on_postgres(tmp_path_factory):
    folder = tmp_path_factory.mktemp("postgres")
    with Postgres() as database, Server(folder, database_url=database.url, lease_seconds=1, **NO_TIMER) as running:
        yield running, database


@pytest.mark.slow
@callers
def test_a_database_that_stays_away_is_an_error(on_postgres, caller):
    server, database = on_postgres
    session_id = new_session(server)
    with pytest.raises(SteadytapError, match="store is not available") as caught, caller(server.url, session_id, 1):
        database.crash()
    server.kill()
    database.start()
    assert after_a_crash(server, session_id)["samples"] == caught.value.saved == 0


@pytest.mark.slow
@callers
def test_the_close_waits_for_a_database_that_comes_back(on_postgres, caller):
    server, database = on_postgres
    with caller(server.url, session_id := new_session(server), PATIENCE):
        database.crash()
        (restart := threading.Timer(2, database.start)).start()
    restart.join()
    database.crash()
    database.start()
    assert_all_kept(server, session_id)
