"""A TCP proxy that breaks connections on request."""

import socket
import threading
from contextlib import suppress


class _Link:
    def __init__(self, client, server):
        self.client, self.server, self.drops_replies = client, server, False
        for end in (client, server):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        self.threads = [threading.Thread(target=self._pump, args=ends) for ends in ((client, server), (server, client))]
        self.half_open = False
        for thread in self.threads:
            thread.start()

    def _pump(self, source, sink):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                if source is self.client or not self.drops_replies:
                    sink.sendall(data)
        self.cut(self.half_open)

    def cut(self, half_open):
        self.half_open = half_open
        for end in (self.client,) if half_open else (self.client, self.server):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)


class CuttingProxy:
    def __init__(self, url):
        self._server_port = int(url.rpartition(":")[2])
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        self._links, self._open = [], True
        self._thread = threading.Thread(target=self._accept)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *exception):
        self._open = False
        socket.create_connection(self._listener.getsockname()).close()
        self._thread.join()
        self._listener.close()
        self.cut()
        for link in self._links:
            for thread in link.threads:
                thread.join()
            link.client.close()
            link.server.close()

    def _accept(self):
        while self._open:
            client, _ = self._listener.accept()
            self._links.append(_Link(client, socket.create_connection(("127.0.0.1", self._server_port))))

    def drop_replies(self):
        """From now on, the present connections carry nothing back."""
        for link in list(self._links):
            link.drops_replies = True

    def cut(self, half_open=False):
        """With `half_open`, the server is not told."""
        for link in list(self._links):
            link.cut(half_open)
