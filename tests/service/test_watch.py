"""The watch stream, which feeds the live page."""

import asyncio
import json
import socket
import warnings
from urllib.parse import urlsplit

import numpy as np
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

import steadytap
from steadytap import simulation
from steadytap.analysis import views
from steadytap_service.sessions import watching
from steadytap_service.sessions.session import Session
from steadytap_service.settings import Settings
from steadytap_service.storage.checkpoint import Checkpoint
from steadytap_service.storage.store import Row
from tests.service.servers import wait_until
from tests.service.signals import antennas

SYSTEM = simulation.system(8192, noise="impulses", snr_db=40)


@pytest.fixture
def open_socket(server):
    return lambda path, **options: connect(server.url.replace("http", "ws") + path, proxy=None, **options)


@pytest.fixture
def watch(open_socket):
    return lambda session, **options: open_socket(f"/v1/sessions/{session}/watch", **options)


def receive(watcher, wanted=lambda message: True):
    for _ in range(300):
        message = json.loads(watcher.recv(30), parse_constant=lambda name: pytest.fail(f"{name} is not JSON"))
        if wanted(message):
            return message
    pytest.fail(f"the last message was {message}")


def as_complex(pairs):
    return np.array(pairs, np.float32).view(np.complex64).ravel()


def test_a_frame_shows_the_latest_of_the_stream(client, watch):
    session = client.create_session(taps=4)["id"]
    with watch(session) as watcher, client.stream(session) as stream:
        idle = receive(watcher)
        assert (idle["status"], idle["before"], idle["after"], "error_db" in idle) == ("idle", [], [], False)
        output = stream.process(SYSTEM.x, SYSTEM.d)
        frame = receive(watcher, lambda frame: frame["samples"] == 8192)
        following = receive(watcher)
    np.testing.assert_array_equal(as_complex(frame["before"]), SYSTEM.x[-400:])
    np.testing.assert_array_equal(as_complex(frame["after"]), output.prediction[-400:])
    np.testing.assert_allclose(frame["taps"], [1, 0.5, 0.2, 0], atol=0.01)
    assert frame["response"]["db"][128] == pytest.approx(20 * np.log10(abs(sum(simulation.CHANNEL))), abs=0.1)
    assert np.median(frame["spectrum"]["db"]) == pytest.approx(0, abs=0.5)
    assert frame["error_db"] == pytest.approx(-39, abs=1)
    assert frame["error_db"] < frame["width_db"] < 20 < min(frame["rejected_db"])
    assert "error_db" not in following
    assert following["rate"] > 0


@pytest.mark.parametrize("oversampling", [4, 40])
def test_a_receivers_frame_has_a_full_constellation_and_its_lock(client, watch, oversampling):
    symbols = simulation.random_symbols(np.random.default_rng(0), 8000, "qpsk")
    x = simulation.link(symbols, samples_per_symbol=oversampling)
    receiver = {"constellation": "qpsk", "sample_rate": oversampling * 1e3, "symbol_rate": 1e3}
    session, events = client.create_session(receiver=receiver)["id"], []
    with watch(session) as watcher, client.stream(session) as stream:
        receive(watcher)
        list(stream.pipeline(np.array_split(x, len(x) // 1000)))
        frame = receive(watcher, lambda frame: events.extend(frame["events"]) or frame["samples"] == len(x))
    assert [event["type"] for event in events] == ["lock"]
    assert (frame["status"], len(frame["before"]), len(frame["after"])) == ("locked", 400, 400)
    np.testing.assert_allclose(np.abs(frame["after"]), np.sqrt(0.5), atol=0.25)
    assert (frame["spectrum"]["span"], frame["spectrum"]["unit"]) == (oversampling * 1e3, "Hz")


@pytest.mark.parametrize("other", [None, {"receiver": {"decisions": True}}], ids=["reset", "restored as a receiver"])
def test_a_new_epoch_shows_nothing_of_the_old(client, watch, other):
    session = client.create_session()["id"]
    with watch(session) as watcher:
        receive(watcher)
        with client.stream(session) as stream:
            stream.process(SYSTEM.x, SYSTEM.d)
        receive(watcher, lambda frame: frame["after"])
        client.restore(session, steadytap.Filter(**other).snapshot()) if other else client.reset(session)
        frame = receive(watcher, lambda frame: frame["epoch"] == 1)
        assert (frame["before"], frame["after"], frame["receiver"]) == ([], [], bool(other))
        with client.stream(session) as stream:
            stream.process(SYSTEM.x[:100])
        assert len(receive(watcher, lambda frame: frame["samples"])["before"]) == 100


def test_the_pictures_of_a_stream_that_nobody_watched_last_until_a_reset(client, watch):
    session = client.create_session(taps=4)["id"]
    with client.stream(session) as stream:
        output = stream.process(SYSTEM.x, SYSTEM.d)
    wait_until(lambda: not client.session(session)["streaming"])
    client.retune(session, step_size=0.5, name="kept")
    with watch(session) as watcher:
        frame = receive(watcher)
        client.reset(session)
        assert "last_errors" not in receive(watcher, lambda frame: frame["epoch"])
    np.testing.assert_array_equal(as_complex(frame["after"]), output.prediction[-400:])
    assert (frame["name"], frame["step_size"], "error_db" in frame) == ("kept", 0.5, False)
    assert [point["at"] for point in frame["last_errors"]] == list(range(64 - 1024, 1, 64))
    assert np.median([point["error_db"] for point in frame["last_errors"]]) == pytest.approx(-39, abs=1.5)


def test_symbols_that_only_a_flush_gives_are_in_the_pictures(client, watch):
    session = client.create_session(receiver={"lookback": 4096})["id"]
    with client.stream(session) as stream:
        assert not len(stream.process(simulation.gaussian(np.random.default_rng(0), 500, 1)).records)
        flushed = stream.flush()
    with watch(session) as watcher:
        frame = receive(watcher, lambda frame: "last_errors" in frame)
    assert len(frame["after"]) == 400
    np.testing.assert_array_equal(as_complex(frame["after"]), flushed.prediction[-400:])


def test_a_deleted_session_ends_its_watch(client, watch):
    session = client.create_session()["id"]
    with watch(session) as watcher:
        watcher.send("ignored")
        client.delete(session)
        error = receive(watcher, lambda message: message["type"] == "error")
        with pytest.raises(ConnectionClosed) as closed:
            watcher.recv(30)
    assert (error["status"], "was deleted" in error["message"], closed.value.rcvd.code) == (404, True, 1008)
    with pytest.raises(InvalidStatus, match="404"), watch(session):
        pass


EXTREMES = [np.nan, np.inf, 3e38 + 3e38j, 9e14, 1e-44, 0]


@pytest.mark.parametrize("settings", [{}, {"receiver": {}}, {"algorithm": "clms", "step_size": 1.9}])
def test_frames_go_on_through_invalid_and_huge_samples(client, watch, settings):
    session = client.create_session(**settings)["id"]
    x = np.concatenate([SYSTEM.x[:1000], np.tile(np.array(EXTREMES, np.complex64), 20)])
    with watch(session) as watcher, client.stream(session) as stream:
        receive(watcher)
        stream.process(x, None if "receiver" in settings else x[::-1])
        frame = receive(watcher, lambda frame: frame["samples"] == len(x))
    assert np.isfinite(as_complex(frame["before"])).all()
    assert None not in frame["spectrum"]["db"]


@pytest.mark.parametrize("value", EXTREMES)
@pytest.mark.parametrize("settings", [{}, {"receiver": {}}])
def test_views_of_extreme_samples_raise_no_warning(settings, value):
    adaptive, x = steadytap.Filter(**settings), np.array([value] * 500 + [9e14], np.complex64)
    output = adaptive.process(x, None if settings else x)
    with warnings.catch_warnings(action="error"):
        shown = views.signal_views(adaptive.config, x, output, adaptive.impulse_response, adaptive.metrics)
        views.error_view(output, correntropy=True)
    assert np.isfinite(shown["before"]).all()


def test_a_stalled_watcher_holds_up_neither_the_writer_nor_another_watcher(server, client, watch):
    session, address = client.create_session()["id"], urlsplit(server.url)
    narrow = socket.socket()
    narrow.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
    narrow.connect((address.hostname, address.port))
    local = steadytap.Filter()
    with (
        watch(session, sock=narrow, max_queue=1, close_timeout=0),
        watch(session) as watcher,
        client.stream(session) as stream,
    ):
        for _ in range(8):
            expected = local.process(SYSTEM.x, SYSTEM.d)
            assert stream.process(SYSTEM.x, SYSTEM.d).records.tobytes() == expected.records.tobytes()
            receive(watcher, lambda frame: frame["samples"] == local.samples)


def test_an_unread_mailbox_holds_only_the_newest_frame_and_nothing_stays_behind(monkeypatch):
    monkeypatch.setattr(watching, "FRAME_SECONDS", 0.001)

    async def scenario():
        row = Row("id", 1, "", b"{}", None, Checkpoint.of(steadytap.Filter(), 0, 0).data, None)
        session = Session(row, 0, saver=None, settings=Settings())
        with watching.subscription(session) as stalled, watching.subscription(session) as reader:
            for count in range(1, 6):
                session.filter.process(SYSTEM.x[:1])
                while json.loads(await reader.get())["samples"] < count:
                    pass
            assert (stalled.qsize(), json.loads(stalled.get_nowait())["samples"]) == (1, 5)
            assert session.in_use
        await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()})
        assert (session.tap, session.in_use, watching._publishers) == (None, False, {})

    asyncio.run(scenario())


@pytest.mark.parametrize("conditions", ['{"snr_db": 1000}', '{"snr_db": NaN}', "[", b"\0"])
def test_a_simulation_refuses_bad_conditions_and_removes_its_sessions(client, open_socket, conditions):
    with open_socket("/v1/simulation?signal=channel") as simulated:
        made = {session["id"] for session in receive(simulated)["sessions"]}
        assert len(made & {session["id"] for session in client.sessions()}) == 2
        simulated.send(conditions)
        assert receive(simulated)["status"] == 422
    assert not made & {session["id"] for session in client.sessions()}


def test_deleting_one_simulated_session_ends_the_simulation(client, open_socket):
    with open_socket("/v1/simulation") as simulated:
        first, second = (session["id"] for session in receive(simulated)["sessions"])
        client.delete(first)
        assert receive(simulated)["status"] == 404
    assert second not in {session["id"] for session in client.sessions()}


def test_the_taps_of_several_inputs_are_drawn_from_the_delay_that_was_found(client, watch):
    (x, d), session = antennas(3, 300), client.create_session(inputs=3, delay="auto")["id"]
    with watch(session) as watcher, client.stream(session) as stream:
        assert receive(watcher)["delay"] == 0
        stream.process(x, d)
        stream.process(x[:0], d[:0])
        frame = receive(watcher, lambda frame: frame["samples"] == len(d))
    assert frame["delay"] + np.argmax(frame["taps"]) == 300
    assert max(frame["taps"]) == pytest.approx(np.sqrt(3), rel=0.01)
    assert frame["response"]["db"] == pytest.approx([10 * np.log10(3)] * 256, abs=0.3)
    np.testing.assert_array_equal(as_complex(frame["before"]), x[-400:, 0])
