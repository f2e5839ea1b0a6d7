"""A blocking WebSocket on the `websockets` package's I/O-free protocol.

That package's own blocking client stops reading while a send waits, and has no limit on the wait. A pipelined
stream would deadlock against the server's back-pressure. This one reads while it sends, and needs no thread.
"""

import selectors
import socket
import ssl
from collections import deque
from contextlib import suppress

from websockets.client import ClientProtocol
from websockets.frames import Frame, Opcode
from websockets.protocol import State
from websockets.uri import parse_uri

from steadytap_client.flow import Silence

_NOT_NOW = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)
_READ_BYTES = 1 << 18


class Connection:
    def __init__(self, url: str, headers: dict[str, str], patience: float) -> None:
        """`patience` is how many seconds the other end may be silent while it is being waited for."""
        address, self._patience = parse_uri(url), patience
        self._protocol = ClientProtocol(address, max_size=None)
        self._messages: deque[bytes | str] = deque()
        self._fragments: list[Frame] = []
        self._buffer, self._ended = memoryview(bytearray(_READ_BYTES)), False
        self._socket = socket.create_connection((address.host, address.port), patience)
        self._selector = selectors.DefaultSelector()
        try:
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            if address.secure:
                self._socket = ssl.create_default_context().wrap_socket(self._socket, server_hostname=address.host)
            self._socket.setblocking(False)
            self._selector.register(self._socket, selectors.EVENT_READ)
            self._shake_hands(headers)
        except BaseException:
            self.abort()
            raise

    def _shake_hands(self, headers: dict[str, str]) -> None:
        request = self._protocol.connect()
        request.headers.update(headers)
        self._protocol.send_request(request)
        self._write()
        while self._protocol.state is State.CONNECTING and not self._protocol.handshake_exc:
            if not self._read(self._patience):
                raise Silence
        if self._protocol.handshake_exc:
            raise self._protocol.handshake_exc

    def send(self, message: bytes | str) -> None:
        """Does nothing once the server has closed: its reason is still waiting in `receive`."""
        if self._protocol.state is State.OPEN:
            if isinstance(message, str):
                self._protocol.send_text(message.encode())
            else:
                self._protocol.send_binary(message)
            self._write()

    def receive(self, seconds: float) -> bytes | str | None:
        """The next message, or `None` if nothing at all arrives for this long."""
        while not self._messages:
            if self._ended or self._protocol.state is not State.OPEN:
                raise ConnectionError("the server closed the connection")
            if not self._read(seconds):
                return None
            if not self._messages:
                self._write()
        return self._messages.popleft()

    def close(self) -> None:
        self._patience = 1.0
        with suppress(OSError):
            if self._protocol.state is State.OPEN:
                self._protocol.send_close(1000)
                self._write()
                while self._protocol.close_rcvd is None and not self._ended and self._read(self._patience):
                    pass
        self.abort()

    def abort(self) -> None:
        self._selector.close()
        self._socket.close()

    def _write(self) -> None:
        for data in self._protocol.data_to_send():
            rest = memoryview(data)
            while rest:
                try:
                    rest = rest[self._socket.send(rest) :]
                except _NOT_NOW:
                    self._wait_for_room()
                except ConnectionError:
                    # Reading finds the same end, after any last words of the server.
                    return

    def _wait_for_room(self) -> None:
        self._selector.modify(self._socket, selectors.EVENT_READ | selectors.EVENT_WRITE)
        ready = self._selector.select(self._patience)
        self._selector.modify(self._socket, selectors.EVENT_READ)
        if not ready:
            raise Silence
        self._read(0)
        if self._ended:
            raise ConnectionError("the server closed the connection")

    def _read(self, seconds: float) -> bool:
        """Take in what has arrived. Returns false if nothing does in time."""
        decrypted = isinstance(self._socket, ssl.SSLSocket) and self._socket.pending()
        if not decrypted and not self._selector.select(seconds):
            return False
        try:
            count = self._socket.recv_into(self._buffer)
        except _NOT_NOW:
            return True
        except ConnectionError:
            count = 0
        if count:
            self._protocol.receive_data(self._buffer[:count].tobytes())
        elif not self._ended:
            self._ended = True
            self._protocol.receive_eof()
        for event in self._protocol.events_received():
            if isinstance(event, Frame) and event.opcode in (Opcode.BINARY, Opcode.TEXT, Opcode.CONT):
                self._fragments.append(event)
                if event.fin:
                    data = b"".join(fragment.data for fragment in self._fragments)
                    self._messages.append(data.decode() if self._fragments[0].opcode is Opcode.TEXT else data)
                    self._fragments.clear()
        return True
