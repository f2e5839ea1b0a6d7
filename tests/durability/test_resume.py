import random
import time

import pytest

from steadytap import Filter
from steadytap_client import Client
from tests.durability.checked_stream import CheckedStream
from tests.durability.cutting import CuttingProxy
from tests.service.plain import PlainStream, refused
from tests.service.servers import Server, wait_until
from tests.service.signals import RECEIVER, assert_same, pair, records


@pytest.fixture(scope="module")
def hasty(tmp_path_factory):
    """Checkpoints so often that a break is likely to meet one."""
    with Server(tmp_path_factory.mktemp("hasty"), checkpoint_seconds=0.03) as running:
        yield running


def count_of(few):
    return pytest.mark.parametrize("count", [few, pytest.param(50, marks=pytest.mark.slow)])


@count_of(2)
def test_kills_at_random_moments_leave_the_same_bits(hasty, count):
    rng = random.Random(count)
    with CheckedStream(hasty.url, {}) as plain, CheckedStream(hasty.url, RECEIVER, with_asyncio=True) as receiver:
        for kill in range(count):
            time.sleep(rng.uniform(0, 0.3))
            hasty.kill()
            hasty.start()
            # Every fifth kill may fall into the reconnection, or the replay.
            if kill % 5 != 3:
                plain.wait_for_progress()
                receiver.wait_for_progress()
    assert min(plain.conversation.reconnections, receiver.conversation.reconnections) >= 0.8 * count


@count_of(5)
def test_cuts_at_random_moments_leave_the_same_bits(hasty, count):
    rng = random.Random(count)
    with (
        CuttingProxy(hasty.url) as proxy,
        CheckedStream(proxy.url, {}, with_asyncio=True) as plain,
        CheckedStream(proxy.url, RECEIVER) as receiver,
    ):
        for _ in range(count):
            if rng.random() < 0.5:
                proxy.drop_replies()
            time.sleep(rng.uniform(0, 0.1))
            proxy.cut(half_open=rng.random() < 0.5)
            if rng.random() < 0.3:
                time.sleep(rng.uniform(0, 0.01))
                proxy.cut()
            plain.wait_for_progress()
            receiver.wait_for_progress()
    assert min(plain.conversation.reconnections, receiver.conversation.reconnections) >= count


def test_a_client_lets_go_of_the_messages_that_are_settled(hasty):
    with CheckedStream(hasty.url, {}) as stream:
        wait_until(lambda: stream.checked > 2000 and len(stream.conversation._log) < stream.checked / 2)


def test_what_rest_has_acknowledged_survives_a_kill_and_a_plain_client_goes_on_from_ready(hasty):
    (x, d), twin = pair(), Filter(step_size=0.1)
    with hasty.client() as client:
        streamed, deleted = (client.create_session()["id"] for _ in range(2))
        client.retune(streamed, step_size=0.1, name="kept")
        client.save_snapshot(streamed, "empty")
        client.delete(deleted)
        with PlainStream(hasty.url, streamed) as stream:
            stream.ask(records(x[:1000], d[:1000]))
            stream.receive(["checkpoint"])
            stream.ask(records(x[1000:2000], d[1000:2000]))
            hasty.kill()
        hasty.start()
        with refused(404):
            client.session(deleted)
        assert (client.session(streamed)["name"], client.snapshots(streamed)[0]["name"]) == ("kept", "empty")
    with PlainStream(hasty.url, streamed) as stream:
        assert (start := stream.first["samples"]) in (1000, 2000)
        assert stream.ask(records(x[start:], d[start:])) == twin.process(x, d).records[start:].tobytes()


@pytest.fixture
def stranded(server, client):
    """A stream whose connection broke when the server was one reply ahead of it."""
    session_id = client.create_session()["id"]
    with CuttingProxy(server.url) as proxy, Client(proxy.url) as far, far.stream(session_id) as stream:
        stream.process(*pair())
        proxy.drop_replies()
        stream.send(pair(seed=1))
        wait_until(lambda: client.session(session_id)["samples"] == 8000)
        proxy.cut()
        wait_until(lambda: not client.session(session_id)["streaming"])
        yield session_id, stream
        stream.close(wait=False)


def test_a_new_name_does_not_spoil_a_resume(client, stranded):
    (session_id, stream), twin = stranded, Filter()
    client.retune(session_id, name="renamed")
    twin.process(*pair())
    assert_same(stream.collect(wait=True), twin.process(*pair(seed=1)))


@pytest.mark.parametrize(
    ("interfere", "cause"),
    [
        (lambda client, session_id: client.retune(session_id, frozen=True), "the session was changed"),
        (Client.reset, "the session was reset"),
        (lambda client, session_id: client.stream(session_id).close(), "another writer"),
    ],
    ids=["retune", "reset", "other writer"],
)
def test_a_resume_that_cannot_be_exact_is_an_error(client, stranded, interfere, cause):
    session_id, stream = stranded
    interfere(client, session_id)
    before = client.snapshot(session_id)
    wait_until(lambda: not client.session(session_id)["streaming"])
    with refused(409, f"cannot resume exactly: {cause}"):
        stream.collect(wait=True)
    assert client.snapshot(session_id) == before


def test_changes_between_a_crash_and_the_replay(tmp_path):
    """The replies that a client has were made with the old settings, so the replay must be too."""
    with Server(tmp_path, checkpoint_seconds=3600) as server, server.client() as client:
        early, late, settled = (client.create_session()["id"] for _ in range(3))
        twin = Filter()
        with client.stream(early) as spoilt, client.stream(settled) as fine:
            spoilt.process(*pair())
            assert_same(fine.process(*pair()), twin.process(*pair()))
            client.retune(settled, step_size=0.2)
            with PlainStream(server.url, late, client="me") as stream:
                stream.ask(records(*pair()))
                server.kill()
            server.start()

            client.retune(early, frozen=True)
            with refused(409, "cannot resume exactly"):
                spoilt.process(*pair())
            spoilt.close(wait=False)

            # This one's checkpoint has all that it sent.
            client.retune(settled, step_size=0.3)
            twin.retune(step_size=0.2)
            twin.retune(step_size=0.3)
            assert_same(fine.process(*pair()), twin.process(*pair()))

        with PlainStream(server.url, late, client="me", resume=1) as stream:
            with refused(503, "catching up"):
                client.retune(late, frozen=True)
            stream.ask(records(*pair()))
            assert client.retune(late, frozen=True)["status"] == "frozen"


def test_a_late_attempt_does_not_displace_its_own_client(hasty):
    with hasty.client() as client:
        session_id = client.create_session()["id"]
    with PlainStream(hasty.url, session_id, client="me") as stream:
        stream.ask(records(*pair()))
        stream.receive(["checkpoint"])
        stream.send({"type": "ack", "messages": 1})
        assert stream.receive(["acknowledged"])["messages"] == 1
        with PlainStream(hasty.url, session_id, client="me", resume=0) as late:
            assert late.first["status"] == 409
        assert len(stream.ask(records(*pair()))) == 20 * 4000
