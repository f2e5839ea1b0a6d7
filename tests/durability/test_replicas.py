"""Two replicas on PostgreSQL, behind HAProxy with the shipped configuration."""

import signal
from contextlib import ExitStack
from typing import NamedTuple

import httpx
import pytest

from steadytap import Filter
from steadytap_client import Client
from tests.durability.checked_stream import CheckedStream
from tests.durability.cutting import CuttingProxy
from tests.durability.system_services import Postgres, haproxy, program
from tests.service.plain import PlainStream, bare_stream, refused, send_until_stuck
from tests.service.servers import Server, free_port, metric, wait_until
from tests.service.signals import RECEIVER, assert_same, pair, records


class Cluster(NamedTuple):
    url: str
    replicas: list[Server]
    database: Postgres

    def owner_and_other(self, session_id):
        """Of a session whose stream has been opened once."""
        opened = f'"session": "{session_id}", "resumed": false'
        return sorted(self.replicas, key=lambda replica: opened not in replica.log)

    def wait_for_both(self):
        """Until the balancer uses both replicas again."""

        def reaches(replica):
            with Client(self.url) as client:
                return f'"session": "{client.create_session()["id"]}"' in replica.log

        for replica in self.replicas:
            wait_until(lambda replica=replica: reaches(replica))


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    program("haproxy")
    with Postgres() as database, ExitStack() as cleanup:
        replicas = [Server(tmp_path_factory.mktemp("replica"), database_url=database.url) for _ in range(2)]
        # Together, so that they race to create the tables.
        for replica in replicas:
            cleanup.push(replica.launch())
        with haproxy(*(replica.wait_ready().url for replica in replicas)) as port:
            yield Cluster(f"http://127.0.0.1:{port}", replicas, database)


def test_every_call_works_on_either_replica(cluster):
    with cluster.replicas[0].client() as first, cluster.replicas[1].client() as second:
        session_id, twin = first.create_session()["id"], Filter()
        second.session(session_id)
        for client in (first, second):
            with client.stream(session_id) as stream:
                assert_same(stream.process(*pair()), twin.process(*pair()))
                for other in (first, second):
                    assert other.session(session_id)["streaming"]
                    with refused(409, "already has a writer"):
                        other.stream(session_id)
            wait_until(lambda: not first.session(session_id)["streaming"])
            assert client.retune(session_id, step_size=0.1)["config"]["step_size"] == 0.1
            twin.retune(step_size=0.1)
            assert client.snapshot(session_id) == twin.snapshot()
            client.save_snapshot(session_id, "v1.0 of 2")
            (name,) = (entry["name"] for entry in client.snapshots(session_id))
            assert client.reset(session_id)["samples"] == 0
            assert client.restore(session_id, name)["samples"] == twin.samples
            assert client.restore(session_id, twin.snapshot())["samples"] == twin.samples
            assert client.sessions()[0]["samples"] == twin.samples
            client.delete_snapshot(session_id, name)
            with refused(422, "step_size"):
                client.retune(session_id, step_size=3)
            with PlainStream(client.url, session_id, route="watch") as watch:
                assert watch.first["samples"] == twin.samples
        first.delete(session_id)
        for client in (first, second):
            with refused(404):
                client.session(session_id)


def test_a_relay_holds_back_a_client_that_does_not_read(cluster):
    owner, other = cluster.replicas
    with owner.client() as client:
        client.session(session_id := client.create_session()["id"])
        with bare_stream(other.url, session_id) as stream:
            send_until_stuck(*stream, records(*pair(16384)))
            assert 0 < client.session(session_id)["samples"] * 20 < 128 << 20
        wait_until(lambda: not client.session(session_id)["streaming"])


@pytest.mark.slow
def test_a_forwarded_change_whose_answer_is_lost_is_not_called_a_refusal(cluster, tmp_path):
    port = free_port()
    proxy = CuttingProxy(f"http://127.0.0.1:{port}")
    with (
        Server(tmp_path, port=port, database_url=cluster.database.url, advertise_url=proxy.url) as owner,
        proxy,
        owner.client() as at_owner,
        cluster.replicas[0].client() as at_other,
    ):
        at_owner.session(session_id := at_owner.create_session()["id"])
        at_other.session(session_id)
        proxy.drop_replies()
        with refused(504, "may or may not have been made"):
            at_other.save_snapshot(session_id, "once")
        assert len(at_other.snapshots(session_id)) == 1


def test_the_balancer_spreads_sessions_over_the_replicas(cluster):
    def samples():
        return [metric(replica.url, "steadytap_samples_total") for replica in cluster.replicas]

    before = samples()
    with Client(cluster.url) as client:
        for number in range(12):
            with client.stream(client.create_session(id=f"spread-{number}")["id"]) as stream:
                stream.process(*pair())
    assert all(now > then for now, then in zip(samples(), before, strict=True))


@pytest.mark.parametrize(
    "how", [signal.SIGKILL, pytest.param(signal.SIGTERM, marks=pytest.mark.slow)], ids=["kill", "term"]
)
def test_a_stream_outlives_its_owner(cluster, how):
    cluster.wait_for_both()
    with CheckedStream(cluster.url, RECEIVER) as stream:
        owner, other = cluster.owner_and_other(stream.id)
        saved = metric(owner.url, 'steadytap_checkpoints_total{result="saved"}')
        wait_until(lambda: metric(owner.url, 'steadytap_checkpoints_total{result="saved"}') > saved)
        owner.kill(how)
        stream.wait_for_progress()
    owner.start()
    print(f"the stream paused for {stream.longest_pause:.1f} s")
    assert f'"session": "{stream.id}", "resumed": true' in other.log


@pytest.mark.slow
def test_a_stream_outlives_a_paused_owner(cluster):
    cluster.wait_for_both()
    with CheckedStream(cluster.url, {}) as stream:
        owner, _ = cluster.owner_and_other(stream.id)
        owner.process.send_signal(signal.SIGSTOP)
        try:
            stream.wait_for_progress()
        finally:
            owner.process.send_signal(signal.SIGCONT)
        cluster.wait_for_both()
        stream.wait_for_progress()
    print(f"the stream paused for {stream.longest_pause:.1f} s")


@pytest.mark.slow
def test_a_paused_owner_that_wakes_cannot_overwrite_newer_state(cluster):
    owner, other = cluster.replicas
    newer = Filter(taps=3).snapshot()
    with owner.client() as at_owner, other.client() as at_other:
        session_id = at_owner.create_session()["id"]
        with PlainStream(owner.url, session_id) as stream:
            # Unsaved when the pause begins, and more is waiting when it ends.
            stream.ask(records(*pair()))
            owner.process.send_signal(signal.SIGSTOP)
            try:
                stream.send(records(*pair(100)))
                at_other.restore(session_id, newer)
            finally:
                owner.process.send_signal(signal.SIGCONT)
            while isinstance(error := stream.receive(), bytes):
                pass
        assert (error["status"], "taken over" in error["message"]) == (503, True)
        assert at_owner.snapshot(session_id) == newer
        # What follows comes from the database, and from no replica's memory.
        other.kill(signal.SIGTERM)
        assert at_owner.snapshot(session_id) == newer
    other.start()


@pytest.mark.slow
def test_a_database_crash_loses_nothing_acknowledged(cluster):
    with Client(cluster.url) as client, CheckedStream(cluster.url, {}) as stream:
        session_id = client.create_session()["id"]
        client.retune(session_id, step_size=0.1)
        client.save_snapshot(session_id, "kept")
        cluster.database.crash()
        try:
            with refused(503, "not available"):
                client.create_session()
            with refused(503):
                client.retune(session_id, step_size=0.2)
            assert [httpx.get(f"{replica.url}/readyz").status_code for replica in cluster.replicas] == [503, 503]
            owner, _ = cluster.owner_and_other(stream.id)
            wait_until(lambda: metric(owner.url, 'steadytap_checkpoints_total{result="failed"}'))
            stream.wait_for_progress()
        finally:
            cluster.database.start()
        for replica in cluster.replicas:
            wait_until(lambda replica=replica: httpx.get(f"{replica.url}/readyz").is_success)
        stream.wait_for_progress()
    for replica in cluster.replicas:
        replica.kill(signal.SIGTERM)
    with cluster.replicas[0].start().client() as client:
        assert client.session(session_id)["config"]["step_size"] == 0.1
        assert client.snapshots(session_id)[0]["name"] == "kept"
        assert client.snapshot(stream.id) == stream.twin.snapshot()
    cluster.replicas[1].start()
