"""What the clients say when the other end is absent, overloaded, or some other program."""

import asyncio
import socket
import threading
from contextlib import contextmanager, suppress

import pytest
from websockets.sync.server import serve

from steadytap_client import AsyncClient, Client, SteadytapError
from tests.commands.running import LINK, RECEIVER, run
from tests.service.servers import free_port

FOREIGN = "does another program have that port"


def http(status, body):
    return b"HTTP/1.1 %d X\r\nContent-Length: %d\r\nConnection: close\r\n\r\n%s" % (status, len(body), body)


ANSWERS = {
    "page": http(200, b"<html></html>"),
    "json": http(200, b'{"ok": true}'),
    "other api": http(404, b'{"detail": "Not Found"}'),
    "binary": http(400, b"\xff\xfe\x00"),
    "ssh": b"SSH-2.0-OpenSSH_9.2\r\n\r\n",
}


@contextmanager
def answering(answer):
    def work():
        with suppress(OSError):
            while True:
                with listener.accept()[0] as connection, suppress(OSError):
                    connection.recv(1 << 16)
                    connection.sendall(answer)
                    connection.shutdown(socket.SHUT_WR)
                    while connection.recv(1 << 16):
                        pass

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=work, daemon=True).start()
        yield f"127.0.0.1:{listener.getsockname()[1]}"


def stream_calls(url, **options):
    async def open_async():
        async with AsyncClient(url) as client, client.stream("any", **options):
            pass

    return [lambda: Client(url).stream("any", **options), lambda: asyncio.run(open_async())]


def rest_calls(url):
    return [
        Client(url).create_session,
        lambda: asyncio.run(AsyncClient(url).sessions()),
        lambda: Client(url).identify_with_progress([1], [1], print),
    ]


def assert_all_say(calls, words):
    for call in calls:
        with pytest.raises(SteadytapError, match=words):
            call()


def test_nothing_listens():
    url = f"127.0.0.1:{free_port()}"
    assert_all_say(stream_calls(url) + rest_calls(url), "is `steadytap serve` running")


def test_a_server_that_is_too_busy_to_answer_is_not_called_dead():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"127.0.0.1:{listener.getsockname()[1]}"
        client = Client(url)
        client._http.timeout = (30, 0.1, 30, 30)
        assert_all_say([*stream_calls(url, silence_seconds=0.5, reconnect_seconds=0.1), client.sessions], "overloaded")


@pytest.mark.parametrize("name", ANSWERS)
def test_another_program_has_the_port(name, tmp_path):
    LINK.tofile(tmp_path / "a.cf32")
    with answering(ANSWERS[name]) as url:
        assert_all_say(stream_calls(url) + rest_calls(url), FOREIGN)
        result = run("stream", tmp_path / "a.cf32", *RECEIVER, "--server", url)
    assert (result.exit_code, FOREIGN in result.stderr) == (1, True)


@pytest.mark.parametrize("greeting", ["hello", "[1]", '{"type": "hello"}', '{"type": "error"}', b"\xff"])
def test_another_websocket_server_has_the_port(greeting):
    with serve(lambda connection: connection.send(greeting), "127.0.0.1", 0) as other:
        threading.Thread(target=other.serve_forever).start()
        assert_all_say(stream_calls(f"127.0.0.1:{other.socket.getsockname()[1]}"), FOREIGN)
