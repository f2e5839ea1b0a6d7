"""The stream as a stranger's program sees it, without our client."""

import json
import socket
from contextlib import contextmanager
from urllib.parse import urlencode, urlsplit

import pytest
from websockets.client import ClientProtocol
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect
from websockets.uri import parse_uri

from steadytap_client import SteadytapError
from tests.service.servers import PATIENCE


def stream_url(url, session_id, route="stream", **query):
    return f"{url.replace('http', 'ws', 1)}/v1/sessions/{session_id}/{route}?{urlencode(query)}"


class PlainStream:
    def __init__(self, url, session_id, *, options=None, **query):
        options = {"proxy": None, "max_size": None, "max_queue": None, "close_timeout": 1} | (options or {})
        self._opening = connect(stream_url(url, session_id, **query), **options)

    def __enter__(self):
        self.socket, self.notices = self._opening.__enter__(), []
        self.first = json.loads(self.socket.recv(PATIENCE))
        return self

    def __exit__(self, *exception):
        self._opening.__exit__(None, None, None)

    def send(self, message):
        self.socket.send(json.dumps(message) if isinstance(message, dict) else message)

    def receive(self, kinds=("output", "error")):
        """The next binary reply, or text message of these types. Others go to `notices`."""
        while isinstance(frame := self.socket.recv(PATIENCE), str):
            if (message := json.loads(frame))["type"] in kinds:
                return message
            self.notices.append(message)
        return frame

    def ask(self, message):
        self.send(message)
        return self.receive()

    def close_code(self):
        with pytest.raises(ConnectionClosed) as closed:
            self.receive()
        return closed.value.rcvd.code


def handshake_status(url, session_id, **options):
    try:
        with PlainStream(url, session_id, options=options):
            return 101
    except InvalidStatus as refused:
        return refused.response.status_code


@contextmanager
def refused(status, text=""):
    with pytest.raises(SteadytapError) as caught:
        yield
    assert (caught.value.status, text in str(caught.value)) == (status, True), caught.value


@contextmanager
def bare_stream(url, session_id, token=None, **query):
    """An open stream's TCP socket, of which nothing reads the replies, and the protocol that frames for it."""
    protocol = ClientProtocol(parse_uri(stream_url(url, session_id, **query)), max_size=None)
    with socket.create_connection((urlsplit(url).hostname, urlsplit(url).port), PATIENCE) as connection:
        request = protocol.connect()
        if token:
            request.headers["Authorization"] = f"Bearer {token}"
        protocol.send_request(request)
        connection.sendall(b"".join(protocol.data_to_send()))
        events = []
        while len(events) < 2:
            protocol.receive_data(connection.recv(4096))
            events += protocol.events_received()
        yield connection, protocol


def send_until_stuck(connection, protocol, message, most=2000):
    """Returns how many whole messages the other end, and the buffers on the way, took."""
    protocol.send_binary(message)
    frame = b"".join(protocol.data_to_send())
    connection.settimeout(0.5)
    for count in range(most):
        try:
            connection.sendall(frame)
        except TimeoutError:
            connection.settimeout(PATIENCE)
            return count
    pytest.fail("the server never pushed back")
