"""Several inputs and an automatic delay, through the wire, the server and both clients."""

import asyncio

import numpy as np
import pytest

from steadytap import Filter, Output
from steadytap.protocol import wire
from steadytap.protocol.formats import ENCODINGS
from steadytap.protocol.json_arrays import json_ready
from steadytap_client import AsyncClient, Client
from tests.durability.cutting import CuttingProxy
from tests.service.plain import PlainStream, refused
from tests.service.signals import antennas, assert_same, records

SETTINGS = {"inputs": 3, "taps": 8, "delay": "auto", "max_delay": 500}


def test_a_record_is_each_input_and_then_d():
    data = bytes([1, 0, 2, 0, 3, 0, 4, 0, 5, 0, 6, 0])
    block = wire.decode_block(data, "cs8", True, inputs=2)
    assert ((128 * block.x).tolist(), (128 * block.d).tolist()) == ([[1, 2], [4, 5]], [3, 6])
    assert wire.encode_block(block, "cs8") == data


@pytest.mark.parametrize("format", ["cf32", "cs16", "cs8", "cu8"])
def test_each_format_gives_the_bits_and_events_of_the_library(client, format):
    encoding, twin = ENCODINGS[format], Filter(**SETTINGS)
    x, d = (encoding.decode(encoding.encode(signal.ravel())).reshape(signal.shape) for signal in antennas(3, 300))
    session = client.create_session(**SETTINGS)["id"]
    with client.stream(session, format=format) as stream:
        assert_same(output := stream.process(x, d), twin.process(x, d))
        assert stream.conversation.sent_samples == len(d)
    assert "delay" in [event.type for event in output.events]
    detail = client.session(session)
    assert detail["impulse_response"] == json_ready(twin.impulse_response)
    assert detail["metrics"] == twin.metrics


def test_the_asyncio_client_with_and_without_a_reference(server):
    (x, d), twin = antennas(16), Filter(inputs=16, taps=2)

    async def run():
        async with AsyncClient(server.url) as client:
            session = await client.create_session(inputs=16, taps=2)
            async with client.stream(session["id"]) as stream:
                return await stream.process(np.asfortranarray(x), d), await stream.process(x[:9])

    learning, predicting = asyncio.run(run())
    assert_same(learning, twin.process(x, d))
    assert_same(predicting, twin.process(x[:9]))


def test_a_stream_resumes_across_the_finding_of_the_delay(server):
    x, d = antennas(3, -200)
    with CuttingProxy(server.url) as proxy, Client(proxy.url) as client:
        with client.stream(client.create_session(**SETTINGS)["id"]) as stream:
            first = stream.process(x[:1000], d[:1000])
            proxy.drop_replies()
            stream.send((x[1000:9000], d[1000:9000]))
            proxy.cut()
            rest = stream.process(x[9000:], d[9000:])
        assert stream.conversation.reconnections
    assert_same(Output.concatenate([first, rest]), Filter(**SETTINGS).process(x, d))


def test_a_plain_client_is_told_the_inputs_and_may_send_json(server, client):
    (x, d), twin = antennas(16), Filter(inputs=16, taps=2)
    with PlainStream(server.url, client.create_session(inputs=16, taps=2)["id"]) as stream:
        names = [f"x{number}" for number in range(1, 17)]
        assert (stream.first["inputs"], stream.first["input"]) == (16, [*names, "d"])
        assert stream.first["max_samples"] == (16 << 20) // (17 * 8)
        assert stream.ask(records(x, d)) == twin.process(x, d).records.tobytes()
        signals = dict(zip([*names, "d"], [*x[:50].T, d[:50]], strict=True))
        reply = stream.ask(json_ready(dict(reversed(signals.items()))))
    assert reply["error"] == json_ready(twin.process(x[:50], d[:50]).error)


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        (bytes(32), "whole 24-byte records (x1, x2, d in cf32)"),
        ({"x": [[1, 2]], "d": [1]}, "takes x1, x2, d, but the message has ['x', 'd']"),
        ({"x1": [1], "x2": [1], "x3": [1], "d": [1]}, "takes x1, x2, d, but"),
        ({"x1": [1], "x2": [1, 2], "d": [1]}, "x1 has 1 samples and x2 has 2"),
        ({"x1": [1], "x2": 1}, "x2: must be a list"),
    ],
)
def test_a_wrong_number_of_inputs_is_named(server, client, message, cause):
    with PlainStream(server.url, client.create_session(inputs=2)["id"]) as stream:
        error = stream.ask(message)
    assert (error["status"], error["samples"]) == (422, 0)
    assert cause in error["message"]


def test_the_client_names_a_wrong_shape_and_a_restore_cannot_change_it(client):
    (x, d), session = antennas(3), client.create_session(inputs=2)["id"]
    with client.stream(session) as stream:
        with pytest.raises(ValueError, match=r"\(samples, 2\) for inputs=2, but its shape is \(20000, 3\)"):
            stream.process(x, d)
        with refused(409, "records of the stream"):
            client.restore(session, Filter(inputs=3).snapshot())
