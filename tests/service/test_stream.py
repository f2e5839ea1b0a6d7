import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from websockets.frames import Opcode

from steadytap import Filter
from steadytap.config.choices import ALGORITHMS
from steadytap.protocol.json_arrays import json_ready
from tests.service.plain import PlainStream, bare_stream, handshake_status, refused, send_until_stuck
from tests.service.servers import Server, wait_until
from tests.service.signals import HEAVY, RECEIVER, assert_same, pair, radio, records


def test_ready_describes_the_stream(server, session_id):
    with PlainStream(server.url, session_id) as stream:
        stream.ask(records(*pair()))
    with PlainStream(server.url, session_id, format="cs16") as stream:
        assert stream.first == {
            "type": "ready",
            "samples": 4000,
            "outputs": 4000,
            "epoch": 0,
            "messages": 1,
            "format": "cs16",
            "input": ["x", "d"],
            "inputs": 1,
            "record": [["prediction", "<c8"], ["error", "<c8"], ["kernel_width", "<f4"]],
            "max_samples": 2 << 20,
        }


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_every_algorithm_gives_the_bits_of_the_library(server, client, algorithm):
    (x, d), cuts = pair(), [0, 0, 1, 17, 1000, 4000]
    with PlainStream(server.url, client.create_session(algorithm=algorithm)["id"]) as stream:
        replies = [stream.ask(records(*part)) for part in zip(np.split(x, cuts), np.split(d, cuts), strict=True)]
    assert b"".join(replies) == Filter(algorithm=algorithm).process(x, d).records.tobytes()


@pytest.mark.parametrize(
    ("format", "kind", "zero", "scale"), [("cs16", "<i2", 0, 32768), ("cs8", "i1", 0, 128), ("cu8", "u1", 127.5, 128)]
)
def test_integer_formats(server, session_id, format, kind, zero, scale):
    data = np.random.default_rng(0).bytes(8000)
    samples = ((np.frombuffer(data, kind).astype(float) - zero) / scale).view(complex)
    with PlainStream(server.url, session_id, format=format) as stream:
        assert stream.ask(data) == Filter().process(samples[0::2], samples[1::2]).records.tobytes()


@pytest.mark.parametrize("fields", ["error", "kernel_width,prediction"])
def test_fewer_fields(server, session_id, fields):
    with PlainStream(server.url, session_id, fields=fields) as stream:
        reply = np.frombuffer(stream.ask(records(*pair())), [tuple(field) for field in stream.first["record"]])
    expected = Filter().process(*pair())
    assert reply.dtype.names == tuple(fields.split(","))
    assert all(reply[name].tobytes() == getattr(expected, name).tobytes() for name in reply.dtype.names)


def test_json_gives_the_same_bits(server, session_id):
    (x, d), twin = pair(500), Filter()
    with PlainStream(server.url, session_id) as stream:
        for message in ({"x": x, "d": d}, {"x": x}):
            reply, expected = stream.ask(json_ready(message)), twin.process(**message)
            for name in expected.records.dtype.names:
                np.testing.assert_array_equal(np.float32(reply[name]).ravel(), getattr(expected, name).view("f4"))
        assert stream.ask(records(x, d)) == twin.process(x, d).records.tobytes()


def test_a_receiver_with_gap_and_flush_sends_events_before_their_reply(server, client):
    twin, kinds = Filter(**RECEIVER), []
    with PlainStream(server.url, client.create_session(**RECEIVER)["id"]) as stream:
        for lost, x in ((0, radio()[:20_000]), (1001, radio()[21_001:]), (0, None)):
            stream.notices.clear()
            stream.send({"type": "gap", "samples": lost})
            twin.gap(lost)
            expected = twin.flush() if x is None else twin.process(x)
            assert stream.ask({"type": "flush"} if x is None else x.tobytes()) == expected.records.tobytes()
            events = [(note["type"], note["input_index"]) for note in stream.notices if "input_index" in note]
            assert events == [(event.type, event.input_index) for event in expected.events]
            kinds += [kind for kind, _ in events]
    assert len(expected) > 0
    assert {"lock", "gap"} <= set(kinds)


def test_a_last_gap_is_kept(server, client, session_id):
    with PlainStream(server.url, session_id) as stream:
        stream.send({"type": "gap", "samples": 9})
    wait_until(lambda: client.session(session_id)["metrics"]["lost"] == 9)


def test_a_save_is_answered_once_all_before_it_is_on_disk(tmp_path):
    with Server(tmp_path, checkpoint_seconds=3600) as server, server.client() as client:
        session_id = client.create_session()["id"]
        with PlainStream(server.url, session_id) as stream:
            for message in (records(*pair()), {"type": "gap", "samples": 9}, {"type": "save"}, {"type": "save"}):
                stream.send(message)
            stream.receive()
            for _ in range(2):
                assert stream.receive(["saved"]) == {"type": "saved", "samples": 4000, "messages": 1}
            server.kill()
        server.start()
        read = client.session(session_id)
    assert (read["samples"], read["metrics"]["lost"]) == (4000, 9)


def test_checkpoints_are_announced(server, session_id):
    with PlainStream(server.url, session_id) as stream:
        stream.ask(records(*pair()))
        assert stream.receive(["checkpoint"]) == {"type": "checkpoint", "samples": 4000, "messages": 1}


@pytest.mark.parametrize(
    ("message", "status", "text"),
    [
        (bytes(17), 422, "whole 16-byte records"),
        ("{", 422, "JSON"),
        ("[1]", 422, "an object with x"),
        ({"type": "hello"}, 422, "gap, flush or ack"),
        ({"x": [1, 2], "d": [1]}, 422, "x has 2 samples and d has 1"),
        ({"x": [1, True]}, 422, "x.1"),
        ({"x": ["1"]}, 422, "x: must be a list of samples"),
        ({"x": [1], "y": [1]}, 422, "takes x, d, but the message has"),
        ({"type": "gap", "samples": -1}, 422, "samples"),
        pytest.param(bytes((16 << 20) + 16), 413, "the limit is 16777216", id="large binary"),
        pytest.param(" " * ((4 << 20) + 1), 413, "the limit is 4194304", id="large text"),
    ],
)
def test_a_refused_message_ends_the_stream_and_changes_nothing(server, client, session_id, message, status, text):
    twin = Filter()
    twin.process(*pair())
    with bare_stream(server.url, session_id) as (connection, protocol):
        for sent in (records(*pair()), json.dumps(message) if isinstance(message, dict) else message, bytes(160)):
            protocol.send_binary(sent) if isinstance(sent, bytes) else protocol.send_text(sent.encode())
        connection.sendall(b"".join(protocol.data_to_send()))
        while protocol.close_rcvd is None:
            protocol.receive_data(connection.recv(1 << 16))
    texts = [json.loads(frame.data) for frame in protocol.events_received() if frame.opcode is Opcode.TEXT]
    (error,) = (message for message in texts if message["type"] == "error")
    assert (error["status"], error["samples"]) == (status, 4000)
    assert text in error["message"]
    assert protocol.close_rcvd.code == {422: 1008, 413: 1009}[status]
    assert client.snapshot(session_id) == twin.snapshot()


def test_a_receiver_takes_no_reference(server, client):
    with PlainStream(server.url, client.create_session(**RECEIVER)["id"]) as stream:
        assert "x alone" in stream.ask({"x": [1], "d": [1]})["message"]


def test_a_costly_filter_takes_shorter_messages(server, client):
    with PlainStream(server.url, client.create_session(**HEAVY)["id"]) as stream:
        error = stream.ask(bytes(16 * (stream.first["max_samples"] + 1)))
    assert (error["status"], error["samples"]) == (413, 0)


@pytest.mark.parametrize(
    "query", [{"format": "cf64"}, {"fields": "decision"}, {"fields": "error,error"}, {"fields": ""}, {"colour": "red"}]
)
def test_a_wrong_option_is_named(server, session_id, query):
    with PlainStream(server.url, session_id, **query) as stream:
        assert (stream.first["status"], stream.close_code()) == (422, 1008)
        assert next(iter(query)) in stream.first["message"]


def test_an_unknown_session_has_no_stream(server):
    assert handshake_status(server.url, "nobody") == 404


def test_a_second_writer_is_refused_and_the_first_goes_on(server, client, session_id):
    with client.stream(session_id) as first:
        with refused(409, "already has a writer"):
            client.stream(session_id)
        with PlainStream(server.url, session_id) as second:
            assert second.first["status"] == 409
        assert_same(first.process(*pair()), Filter().process(*pair()))
        assert first.conversation.reconnections == 0


def test_a_slow_reader_is_held_back_and_loses_nothing(server, client, session_id):
    (x, d), twin = pair(16384), Filter()
    with bare_stream(server.url, session_id) as (connection, protocol):
        taken = send_until_stuck(connection, protocol, records(x, d))
        # No more than the buffers of TCP hold, of the 500 MB on offer.
        assert 0 < client.session(session_id)["samples"] * 20 < 64 << 20
        replies = []
        while len(replies) < taken:
            protocol.receive_data(connection.recv(1 << 20))
            replies += [frame.data for frame in protocol.events_received() if frame.opcode is Opcode.BINARY]
    assert all(reply == twin.process(x, d).records.tobytes() for reply in replies)


def test_a_busy_stream_does_not_stall_others(server, client, session_id):
    """The other work is all done while the busy session is still inside its one message."""
    busy_id, twin = client.create_session(**HEAVY)["id"], Filter()
    with PlainStream(server.url, busy_id) as busy, client.stream(session_id) as light, ThreadPoolExecutor() as pool:
        busy.send(records(*pair(busy.first["max_samples"])))
        reply = pool.submit(busy.receive)
        rounds = 0
        while not reply.done():
            assert_same(light.process(*pair(16)), twin.process(*pair(16)))
            assert client.session(session_id)["samples"] == twin.samples
            rounds += 1
        assert len(reply.result()) == 20 * busy.first["max_samples"]
    assert rounds >= 10
    client.delete(busy_id)
