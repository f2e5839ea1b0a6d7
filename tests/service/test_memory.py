"""One budget holds all memory, and clients that stall starve nobody."""

import asyncio
import json
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx
import numpy as np
import pytest

from steadytap import Filter
from steadytap_client import AsyncClient
from steadytap_service.connections.budget import Budget, Claim
from steadytap_service.settings import MEBIBYTE
from tests.service.plain import PlainStream, bare_stream, refused, send_until_stuck
from tests.service.servers import PATIENCE, Server, metric, wait_until
from tests.service.signals import HEAVY, assert_same, pair, records

BUDGET = 128 * MEBIBYTE
LARGEST = {
    "cf32": lambda: records(*(np.resize(signal, 1 << 20) for signal in pair())),
    "cs8": lambda: np.random.default_rng(0).bytes(16 * MEBIBYTE),
    "json": lambda: '{"x":[' + "1," * (2 * MEBIBYTE - 5) + "1]}",
}


def peak_bytes(process):
    return 1024 * int(Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0])


@contextmanager
def senders_that_never_read(server, count, kind, share=1.0):
    """Each keeps sending the largest message; or sends this share of one, and stops."""

    def send(connection):
        with suppress(OSError):
            connection.sendall(memoryview(frame)[: int(share * len(frame))])
            while share == 1:
                connection.sendall(frame)

    with ExitStack() as cleanup, server.client() as client:
        # With cs16, a message may have as many samples as JSON can hold.
        query = {"format": "cs16" if kind == "json" else kind}
        streams = [
            cleanup.enter_context(bare_stream(server.url, client.create_session()["id"], **query)) for _ in range(count)
        ]
        protocol, message = streams[0][1], LARGEST[kind]()
        protocol.send_text(message.encode()) if kind == "json" else protocol.send_binary(message)
        frame = b"".join(protocol.data_to_send())
        for connection, _ in streams:
            connection.settimeout(None)
            (thread := threading.Thread(target=send, args=[connection])).start()
            cleanup.callback(thread.join)
            cleanup.callback(hang_up, connection)
        yield


def hang_up(connection):
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


def assert_others_are_served(server):
    """With small messages at once, and with large ones in their turn."""
    x, d = (np.resize(signal, 1 << 20) for signal in pair())

    async def large():
        async with AsyncClient(server.url) as client, client.stream(ids[1], message_samples=1 << 20) as stream:
            return await stream.process(x, d), stream.conversation.reconnections

    with server.client() as client:
        ids = [client.create_session()["id"] for _ in range(2)]
        with client.stream(ids[0]) as stream:
            assert_same(stream.process(x, d), expected := Filter().process(x, d))
    output, reconnections = asyncio.run(large())
    assert_same(output, expected)
    assert reconnections == 0


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
@pytest.mark.parametrize(
    ("count", "kind", "budget"),
    [
        (3, "cf32", BUDGET),
        *(pytest.param(50, kind, 1024 * MEBIBYTE, marks=pytest.mark.slow) for kind in LARGEST),
        pytest.param(50, "cf32", 256 * MEBIBYTE, marks=pytest.mark.slow),
    ],
)
def test_clients_that_send_the_most_and_never_read(tmp_path, count, kind, budget):
    # The sessions count too until they are unloaded, which by default takes as long as the last line waits.
    with Server(tmp_path, max_memory_bytes=budget, idle_seconds=5) as server:
        with senders_that_never_read(server, count, kind):
            wait_until(lambda: metric(server.url, "steadytap_waiting_streams"))
            assert_others_are_served(server)
            assert metric(server.url, "steadytap_evictions_total")
        print(f"peak of {peak_bytes(server.process) / 1e6:.0f} MB, for a budget of {budget / 1e6:.0f}")
        assert peak_bytes(server.process) < budget + 300e6
        wait_until(lambda: metric(server.url, "steadytap_memory_bytes") < 4e6)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_what_is_refused_leaves_nothing_behind(tmp_path):
    body = json.dumps({"snapshot": {"x": "a" * (15 * MEBIBYTE)}}).encode()
    message = bytes(16 * MEBIBYTE + 16)

    def be_refused(_):
        with PlainStream(server.url, client.create_session()["id"]) as stream:
            statuses = {stream.ask(message)["status"]}
        return statuses | {http.post("/v1/sessions", content=body).status_code}

    with Server(tmp_path, max_memory_bytes=2 * BUDGET) as server, server.client() as client:
        http = httpx.Client(base_url=server.url, headers={"Content-Type": "application/json"}, timeout=PATIENCE)
        with http, ThreadPoolExecutor(20) as pool:
            statuses = set().union(*map(be_refused, range(40)), *pool.map(be_refused, range(60)))
        print(f"peak of {peak_bytes(server.process) / 1e6:.0f} MB")
        assert {413, 422} <= statuses <= {408, 413, 422, 503}
        assert peak_bytes(server.process) < 2 * BUDGET + 300e6


@pytest.fixture(scope="module")
def tight(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("tight"), max_memory_bytes=BUDGET) as running:
        yield running


def test_a_message_that_stops_half_way_keeps_its_memory_only_until_a_request_needs_it(tight):
    snapshot = Filter(**HEAVY).snapshot()
    with senders_that_never_read(tight, 1, "cf32", share=0.5), tight.client() as client:
        wait_until(lambda: metric(tight.url, "steadytap_memory_bytes") > 100e6)
        with refused(503, "overloaded"):
            client.create_session(snapshot=snapshot)
        wait_until(lambda: httpx.post(f"{tight.url}/v1/sessions", json={"snapshot": snapshot}).status_code == 201)


def test_a_body_that_stops_half_way_does_not_starve_a_stream(tight):
    head = f"POST /v1/sessions HTTP/1.1\r\nHost: localhost\r\nContent-Length: {16 * MEBIBYTE}\r\n\r\n"
    with socket.create_connection(("127.0.0.1", tight.port), PATIENCE) as connection:
        connection.sendall(head.encode() + b" " * (8 * MEBIBYTE))
        wait_until(lambda: metric(tight.url, "steadytap_memory_bytes") > 64 * MEBIBYTE)
        assert_others_are_served(tight)
        assert connection.recv(12) == b"HTTP/1.1 408"


def test_an_answer_that_is_not_read_counts_and_does_not_starve_a_stream(tight):
    with tight.client() as client, socket.socket() as connection:
        settings = {"algorithm": "rls", "taps": 512, "forgetting_factor": 0.999}
        session_id = client.create_session(**settings)["id"]
        assert client.snapshot(session_id) == Filter(**settings).snapshot()
        before = metric(tight.url, "steadytap_evictions_total")
        connection.connect(("127.0.0.1", tight.port))
        connection.sendall(f"GET /v1/sessions/{session_id}/snapshot HTTP/1.1\r\nHost: localhost\r\n\r\n".encode() * 9)
        connection.recv(1)
        wait_until(lambda: assert_others_are_served(tight) or metric(tight.url, "steadytap_evictions_total") > before)
        client.delete(session_id)


def test_a_message_may_come_in_fragments_and_byte_by_byte(server, session_id):
    data, twin = records(*pair(20)), Filter()
    with bare_stream(server.url, session_id) as (connection, protocol):
        protocol.send_binary(data[:200], fin=False)
        protocol.send_ping(b"")
        protocol.send_continuation(data[200:], fin=True)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        for byte in b"".join(protocol.data_to_send()):
            connection.sendall(bytes([byte]))
        expected, frames = twin.process(*pair(20)).records.tobytes(), []
        while expected not in frames:
            protocol.receive_data(connection.recv(4096))
            frames += [frame.data for frame in protocol.events_received()]
        send_until_stuck(connection, protocol, records(*pair(16384)))


def test_long_json_takes_turns_with_other_streams(server, client, session_id):
    """The other stream is answered many times while the first is still being parsed, only to be refused."""
    with PlainStream(server.url, client.create_session()["id"]) as heavy, client.stream(session_id) as light:
        heavy.send('{"x":[' + "1," * 2_000_000 + "true]}")
        rounds = 0
        while True:
            with suppress(TimeoutError):
                error = json.loads(heavy.socket.recv(0))
                break
            light.process(*pair(16))
            rounds += 1
    assert error["message"].startswith("x.2000000")
    assert rounds >= 10


def test_a_body_with_very_many_keys_is_refused_before_each_becomes_an_error(http):
    answer = http.post("/v1/sessions", json=dict.fromkeys(map(str, range(100_000)), 1))
    assert (answer.status_code, "more than 1000 keys" in answer.text) == (413, True)


def test_every_series_is_there_before_its_first_count(tight):
    text = httpx.get(f"{tight.url}/metrics").text
    for series in ('checkpoints_total{result="failed"}', 'jobs_total{result="refused"}', 'events_total{type="unlock"}'):
        assert f"steadytap_{series} 0.0" in text
    assert 'steadytap_refusals_total{status="507"} 0.0' in text


def test_only_stalled_holders_are_evicted_and_only_while_others_wait():
    async def run():
        budget, moved, events = Budget(100 * MEBIBYTE), [0], []
        claims = {
            name: Claim(progress, lambda name=name: events.append(f"evicted {name}"))
            for name, progress in {"stalled": lambda: 0, "slow": lambda: moved[0], "at work": lambda: None}.items()
        }

        def check_often():
            for _ in range(20):
                moved[0] += 100_000
                budget.evict_stalled()

        assert all(budget.take(claim, 24 * MEBIBYTE) for claim in claims.values())
        check_often()
        assert not events
        for name in ("first", "second"):
            claim = Claim(lambda: None, None)
            assert not budget.take_or_wait(claim, 24 * MEBIBYTE, lambda name=name: events.append(name))
        assert budget.take(Claim(lambda: None, None), MEBIBYTE)
        check_often()
        await asyncio.sleep(0)
        return events

    assert asyncio.run(run()) == ["evicted stalled", "first"]
