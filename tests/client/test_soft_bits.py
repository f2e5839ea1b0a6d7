import asyncio

import numpy as np
import pytest

from steadytap import Filter, simulation
from steadytap_client import AsyncClient
from tests.service.plain import PlainStream
from tests.service.signals import assert_same

WORD = "11100101101011100100011010010011"


def case(name):
    bits = np.random.default_rng(0).integers(2, size=(6, 600))
    bits[:, 300:332] = list(map(int, WORD))
    settings = {"constellation": name, "sample_rate": 4, "symbol_rate": 1, "soft_bits": True, "sync_word": WORD}
    x = simulation.link(simulation.symbols_of(bits, name), echoes=())
    expected = Filter(receiver=settings).process(x)
    assert [event.type for event in expected.events].count("sync") >= 4
    return settings, x, expected


@pytest.mark.parametrize("name", ["bpsk", "8psk"])
def test_soft_bits_and_sync_events_cross_the_wire(client, name):
    settings, x, expected = case(name)
    with client.stream(client.create_session(receiver=settings)["id"]) as stream:
        assert_same(stream.process(x), expected)
    with client.stream(client.create_session(receiver=settings)["id"], fields=["soft_bits"]) as stream:
        assert np.array_equal(stream.process(x).soft_bits, expected.soft_bits)


def test_the_asynchronous_client_and_json_give_them_too(client, server):
    settings, x, expected = case("qpsk")

    async def run(session):
        async with AsyncClient(server.url) as asynchronous, asynchronous.stream(session) as stream:
            return await stream.process(x)

    assert_same(asyncio.run(run(client.create_session(receiver=settings)["id"])), expected)
    with PlainStream(server.url, client.create_session(receiver=settings)["id"]) as stream:
        reply = stream.ask({"x": x.view(np.float32).reshape(-1, 2).tolist()})
    assert stream.first["record"][-1] == ["soft_bits", "<f4", [2]]
    assert np.array_equal(np.float32(reply["soft_bits"]), expected.soft_bits)
