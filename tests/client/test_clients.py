import asyncio
import subprocess
import sys
from contextlib import suppress

import numpy as np
import pytest

from steadytap import Filter, Output
from steadytap.protocol.formats import ENCODINGS
from steadytap_cli.local import local_server
from steadytap_client import AsyncClient, Client, Gap
from tests.durability.system_services import HAPROXY_CONFIGURATION, haproxy, program
from tests.service.plain import refused
from tests.service.signals import RECEIVER, assert_same, pair, radio


def test_long_input_is_cut_and_pipelined_without_deadlock(client):
    x, d = (np.resize(signal, 3_000_000) for signal in pair())
    with client.stream(client.create_session()["id"], message_samples=1 << 20) as stream:
        assert_same(stream.process(x, d), Filter().process(x, d))


def test_real_input_lists_and_no_reference(client):
    twin = Filter()
    with client.stream(client.create_session()["id"]) as stream:
        for arguments in (([1, 2, 3], [2.0, 4.0, 6.0]), (np.arange(9.0)[::2],), ([], [])):
            assert_same(stream.process(*arguments), twin.process(*arguments))


def test_format_and_fields(client):
    x, d = (ENCODINGS["cs8"].decode(ENCODINGS["cs8"].encode(signal / 4)) for signal in pair())
    with client.stream(client.create_session()["id"], format="cs8", fields=["error"]) as stream:
        output = stream.process(x, d)
    assert output.records.tobytes() == Filter().process(x, d).error.tobytes()


def test_a_mistake_sends_nothing_and_leaves_the_stream_usable(client):
    with client.stream(client.create_session()["id"]) as stream:
        with pytest.raises(ValueError, match="x has 2 samples and d has 1"):
            stream.process([1, 2], [1])
        with pytest.raises(ValueError, match="samples"):
            stream.gap(-1)
        assert_same(stream.process(*pair()), Filter().process(*pair()))
    with pytest.raises(ValueError, match="closed"):
        stream.process(*pair())


def receiver_case():
    twin, chunks = Filter(**RECEIVER), [*np.split(radio()[:20_000], 10), Gap(1000), None, radio()[21_000:]]
    outputs = [twin.process(radio()[:20_000])]
    twin.gap(1000)
    return chunks, Output.concatenate([*outputs, twin.process(radio()[21_000:]), twin.flush()])


def test_a_pipeline_gives_outputs_and_events_in_order(client):
    chunks, expected = receiver_case()
    with client.stream(client.create_session(**RECEIVER)["id"]) as stream:
        assert_same(Output.concatenate([*stream.pipeline(chunks), stream.flush()]), expected)


def test_the_asyncio_client_does_the_same(server):
    chunks, expected = receiver_case()

    async def source():
        for chunk in chunks:
            yield chunk

    async def run(client):
        async with client.stream((await client.create_session(**RECEIVER))["id"]) as stream:
            return Output.concatenate([*[output async for output in stream.pipeline(source())], await stream.flush()])

    async def run_several():
        async with AsyncClient(server.url) as client:
            with refused(404):
                await client.session("nobody")
            with refused(404):
                await client.stream("nobody").__aenter__()
            return await asyncio.gather(*(run(client) for _ in range(3)))

    for output in asyncio.run(run_several()):
        assert_same(output, expected)


@pytest.mark.parametrize("with_asyncio", [False, True])
def test_closing_first_delivers_all_that_was_sent(server, client, with_asyncio):
    session_id, chunks = client.create_session(algorithm="rls")["id"], [pair(100)] * 60 + [Gap(5)]

    async def send_all():
        async with AsyncClient(server.url) as other, other.stream(session_id) as stream:
            for chunk in chunks:
                await stream.send(chunk)
        return await stream.collect()

    if with_asyncio:
        output = asyncio.run(send_all())
    else:
        with client.stream(session_id) as stream:
            for chunk in chunks:
                stream.send(chunk)
        output = stream.collect()
    read = client.session(session_id)
    assert (len(output), read["samples"], read["metrics"]["lost"]) == (6000, 6000, 5)


def test_cancelled_waits_lose_and_repeat_nothing(server, client):
    session_id, twin = client.create_session()["id"], Filter()

    async def run():
        async with AsyncClient(server.url) as other, other.stream(session_id) as stream:
            outputs = []
            for patience in np.linspace(0, 0.004, 30):
                await stream.send(pair())
                for _ in range(2):
                    with suppress(TimeoutError):
                        async with asyncio.timeout(patience):
                            outputs.append(await stream.collect(wait=True))
            return Output.concatenate([*outputs, await stream.collect(wait=True)])

    assert_same(asyncio.run(run()), Output.concatenate(twin.process(*pair()) for _ in range(30)))


def test_a_stream_goes_on_after_a_reset_and_ends_with_its_session(client):
    session_id = client.create_session()["id"]
    with client.stream(session_id) as stream:
        stream.process(*pair())
        client.reset(session_id)
        assert_same(stream.process(*pair()), Filter().process(*pair()))
        client.delete(session_id)
        with refused(404):
            stream.process(*pair())
        with refused(404, "samples sent are known to be saved"):
            stream.close()
        stream.close(wait=False)


def test_an_outage_ends_in_an_error_once_patience_runs_out():
    with local_server() as server, Client(server.url) as client:
        stream = client.stream(client.create_session()["id"], reconnect_seconds=0.2)
        server.process.kill()
        server.process.wait()
        for call in (lambda: stream.process(*pair()), client.sessions):
            with refused(None, "no answer from"):
                call()


def test_tls_through_haproxy(server, tmp_path, monkeypatch):
    site = tmp_path / "site.pem"
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -days 1 -addext"
    files = ["-out", site, "-keyout", f"{site}.key"]
    subprocess.run([program("openssl"), *request.split(), "subjectAltName=IP:127.0.0.1", *files], check=True)
    configuration, bind = tmp_path / "haproxy.cfg", 'bind "${STEADYTAP_BIND}"'
    configuration.write_text(HAPROXY_CONFIGURATION.read_text().replace(bind, f"{bind} ssl crt {site}"))
    (x, d), twin = (np.resize(signal, 1_000_000) for signal in pair()), Filter()

    async def process(url, session_id):
        async with AsyncClient(url) as client, client.stream(session_id) as stream:
            return await stream.process(x, d)

    with haproxy(server.url, server.url, configuration) as port:
        url = f"https://127.0.0.1:{port}"
        with Client(url) as client, refused(None, "certificate verify failed"):
            client.stream("any")
        monkeypatch.setenv("SSL_CERT_FILE", str(site))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        with Client(url) as client, client.stream(session_id := client.create_session()["id"]) as stream:
            assert_same(stream.process(x, d), twin.process(x, d))
            assert stream.conversation.reconnections == 0
        assert_same(asyncio.run(process(url, session_id)), twin.process(x, d))


def test_the_clients_load_neither_numba_nor_fastapi():
    code = (
        "from steadytap_client import AsyncClient, Client; import sys; print({'numba', 'fastapi'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
