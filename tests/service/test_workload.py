"""What large and costly filters take of the server's time and memory."""

import tracemalloc

import pytest

from steadytap import Filter
from steadytap_cli.local import local_server
from steadytap_client import Client
from steadytap_service.sessions.filtering import Filtering
from steadytap_service.sessions.workload import delay_memory_bytes, memory_bytes
from steadytap_service.storage.checkpoint import Checkpoint
from tests.service.plain import refused
from tests.service.signals import antennas, assert_same


@pytest.mark.parametrize(
    ("settings", "samples", "is_quick"),
    [
        ({}, 16384, True),
        ({"taps": 128}, 1024, False),
        ({"taps": 128, "step_size": 0.1}, 1024, True),
        ({"taps": 128, "inputs": 4}, 1, False),
        ({"taps": 16384}, 1024, True),
        ({"taps": 16384, "step_size": 0.1}, 1024, False),
    ],
)
def test_only_work_that_is_short_at_worst_runs_on_the_event_loop(settings, samples, is_quick):
    assert Filtering(Filter(**settings)).is_quick(samples) == is_quick


def test_a_search_for_the_delay_never_runs_on_the_event_loop():
    (x, d), adaptive = antennas(1, 300), Filter(delay="auto")
    filtering = Filtering(adaptive)
    steps = [(filtering.is_quick(10), adaptive.process(x[n : n + 10], d[n : n + 10])) for n in range(0, 5000, 10)]
    assert {is_quick for is_quick, output in steps if output.events} == {False}
    assert sum(is_quick for is_quick, _ in steps) > 490


@pytest.mark.parametrize(
    "settings", [{"taps": 16384}, {"taps": 4096, "inputs": 16}, {"delay": "auto", "inputs": 4}, {"delay": 1 << 18}]
)
def test_a_new_large_session_is_counted_with_all_that_it_will_take(settings):
    fresh = Filter(**settings)
    counted, (x, d) = memory_bytes(fresh.config, Checkpoint.of(fresh)), antennas(fresh.config.inputs, 5000)
    fresh.process(x, d)
    tracemalloc.start()
    try:
        adaptive = Filter(**settings)
        adaptive.process(x, d)
        kept = [Checkpoint.of(adaptive) for _ in range(4)]
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert sum(len(checkpoint.data) for checkpoint in kept) < held
    # The rest is for the copies that making a checkpoint takes.
    assert 1.5 * held < counted < 3 * held
    assert delay_memory_bytes(fresh.config) < counted


@pytest.mark.parametrize("inputs", [1, 4])
def test_the_longest_filter_is_saved_downloaded_and_restored_within_the_default_limits(client, inputs):
    (x, d), twin = antennas(inputs, 5000), Filter(taps=16384, inputs=inputs)
    session = client.create_session(taps=16384, inputs=inputs)["id"]
    with client.stream(session) as stream:
        assert_same(stream.process(x, d), twin.process(x, d))
    snapshot = client.snapshot(session)
    client.reset(session)
    client.restore(session, snapshot)
    with client.stream(session) as stream:
        assert_same(stream.process(x, d), twin.process(x, d))
    client.delete(session)


def test_a_delay_too_long_for_memory_is_refused_before_it_is_made(client, session_id):
    settings, snapshot = {"delay": "auto", "max_delay": 1 << 20, "inputs": 16}, Filter().snapshot()
    with refused(429, "lower delay or max_delay"):
        client.create_session(**settings)
    snapshot["config"] |= settings
    with refused(429, "lower delay or max_delay"):
        client.restore(session_id, snapshot)


def test_making_the_step_automatic_needs_room():
    with local_server(max_memory_bytes=32 << 20) as server, Client(server.url) as client:
        session = client.create_session(taps=16384, step_size=0.1)["id"]
        with refused(429, "bytes of memory"):
            client.retune(session, step_size=None)
        assert client.retune(session, frozen=True)["config"]["step_size"] == 0.1


def test_a_stream_goes_on_when_its_step_becomes_automatic(client):
    (x, d), settings = antennas(4), {"taps": 64, "inputs": 4, "step_size": 0.1}
    session = client.create_session(**settings)["id"]
    with client.stream(session, message_samples=len(d)) as stream:
        stream.process(x, d)
        client.retune(session, step_size=None)
        assert len(stream.process(x, d)) == len(d)
    client.delete(session)
