import random
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx
import pytest

from steadytap import Filter
from steadytap_client import SteadytapError
from steadytap_service.sessions.workload import memory_bytes
from steadytap_service.storage.checkpoint import Checkpoint
from tests.service.plain import PlainStream, bare_stream, handshake_status, refused, send_until_stuck
from tests.service.servers import Server, metric, wait_until
from tests.service.signals import HEAVY, assert_same, pair, records

# Room for two default sessions, and not for three.
MEMORY = memory_bytes(Filter().config, Checkpoint.of(Filter())) * 14 // 5
LIMITS = {
    "max_sessions": 4,
    "max_snapshots": 2,
    "max_connections": 3,
    "max_message_bytes": 1600,
    "max_body_bytes": 20_000,
    "max_memory_bytes": MEMORY,
    "idle_seconds": 0.2,
}


@pytest.fixture(scope="module")
def small_server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("limits"), **LIMITS) as running:
        yield running


@pytest.fixture
def small(small_server):
    with small_server.client() as client:
        yield client
        for entry in client.sessions():
            client.delete(entry["id"])
    wait_until(lambda: metric(small_server.url, "steadytap_connections") == 0)


def test_sessions_and_snapshots(small):
    ids = [small.create_session()["id"] for _ in range(4)]
    with refused(429, "limit of 4 sessions"):
        small.create_session()
    small.delete(ids[0])
    small.create_session()
    for name in "ab":
        small.save_snapshot(ids[1], name)
    with refused(429, "limit of 2 snapshots"):
        small.save_snapshot(ids[1], "c")


def test_connections(small):
    session_id = small.create_session()["id"]
    with ExitStack() as watchers:
        for _ in range(3):
            watchers.enter_context(PlainStream(small.url, session_id, route="watch"))
        assert handshake_status(small.url, session_id) == 429
    wait_until(lambda: handshake_status(small.url, session_id) == 101)


def test_the_client_cuts_messages_to_the_limit(small):
    with small.stream(small.create_session()["id"]) as stream:
        assert stream.conversation.ready["max_samples"] == 100
        assert_same(stream.process(*pair()), Filter().process(*pair()))


@pytest.mark.parametrize("content", [b" " * 20_001, [b" " * 7000] * 3], ids=["with length", "chunked"])
def test_bodies(small, content):
    answer = httpx.post(f"{small.url}/v1/sessions", content=content, headers={"Content-Type": "application/json"})
    assert answer.status_code == 413
    assert answer.json()["detail"] == "the request's body is above the limit of 20000 bytes"
    assert small.sessions() == []


def test_memory_is_taken_from_unused_sessions_only(small):
    ids = [small.create_session()["id"] for _ in range(3)]
    assert [small.session(session_id)["id"] for session_id in ids] == ids
    with small.stream(ids[0]), small.stream(ids[1]):
        with refused(429, f"{MEMORY} bytes of memory"):
            small.session(ids[2])
        larger = Filter(taps=40).snapshot()
        del larger["state"]["working"]
        with refused(429, f"{MEMORY} bytes of memory"):
            small.restore(ids[0], larger)
        small.delete(ids[2])


def test_a_session_too_large_for_memory_is_refused_when_it_is_made(small):
    with refused(429, f"{MEMORY} bytes of memory"):
        small.create_session(**HEAVY)
    session_id = small.create_session()["id"]
    assert [entry["id"] for entry in small.sessions()] == [session_id]


def test_an_idle_session_leaves_memory_and_comes_back(small):
    session_id, twin = small.create_session()["id"], Filter()
    for seed in range(2):
        with small.stream(session_id) as stream:
            assert_same(stream.process(*pair(seed=seed)), twin.process(*pair(seed=seed)))
            assert metric(small.url, "steadytap_loaded_sessions") == 1
        wait_until(lambda: metric(small.url, "steadytap_loaded_sessions") == 0)
        assert small.sessions()[0]["samples"] == twin.samples


def test_calls_that_race_with_each_other_and_with_eviction_are_answered(small_server, small):
    def stream(session_id):
        with small.stream(session_id) as opened:
            opened.process(*pair(300))

    calls = [
        lambda session_id: small.create_session(id=session_id),
        lambda session_id: small.retune(session_id, step_size=0.1),
        lambda session_id: small.retune(session_id, name="new"),
        lambda session_id: small.save_snapshot(session_id, "kept"),
        lambda session_id: small.restore(session_id, "kept"),
        *(small.session, small.reset, small.delete, stream, stream),
    ]

    def status_of(seed):
        rng = random.Random(seed)
        try:
            rng.choice(calls)(rng.choice("abc"))
        except SteadytapError as error:
            return error.status
        return 200

    with ThreadPoolExecutor(6) as pool:
        statuses = set(pool.map(status_of, range(600)))
    assert {200, 404} <= statuses <= {200, 404, 409, 429, 503}
    wait_until(lambda: metric(small.url, "steadytap_loaded_sessions") == 0)
    assert "Traceback" not in small_server.log


def test_sigterm_checkpoints_and_exits_despite_a_stuck_client(tmp_path):
    (x, d), twin = pair(16384), Filter()
    with Server(tmp_path, checkpoint_seconds=3600) as server, server.client() as client:
        stuck, quiet = (client.create_session()["id"] for _ in range(2))
        with bare_stream(server.url, stuck) as bare, PlainStream(server.url, quiet) as stream:
            stream.ask(records(x, d))
            send_until_stuck(*bare, records(x, d))
            samples = client.session(stuck)["samples"]
            assert server.kill(signal.SIGTERM) in (0, -signal.SIGTERM)
            assert stream.close_code() == 1012
        server.start()
        twin.process(x, d)
        assert client.snapshot(quiet) == twin.snapshot()
        while twin.samples < samples:
            twin.process(x, d)
        assert client.snapshot(stuck) == twin.snapshot()
