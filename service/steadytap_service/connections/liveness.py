"""Noticing a peer whose host has vanished.

Pings cannot tell: while a slow reader holds a stream back its pongs go unread, and an idle blocking client answers
none. The peer's TCP stack does answer, as long as it is there. Keepalive asks it on a quiet connection, but stops
while anything that we sent is unacknowledged, so for that case the kernel's own record is read. TCP_USER_TIMEOUT
would cover it too, but also drops a live client that merely pauses its reading.
"""

import socket
import struct
import sys
from contextlib import suppress

_SILENT_SECONDS = 20
_KEEPALIVE = {"TCP_KEEPIDLE": 8, "TCP_KEEPINTVL": 3, "TCP_KEEPCNT": 4}
# Of Linux's struct tcp_info: retransmits, probes, and the milliseconds since the last acknowledgement.
_TCP_INFO = struct.Struct("2xBB52xI")
# From Linux 6.15. Without it, probes of a peer that has stopped reading come up to two minutes apart.
_TCP_RTO_MAX_MS = 44


def keep_alive(end: socket.socket) -> None:
    """The connections that a listener accepts inherit this."""
    end.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, True)
    for name, value in _KEEPALIVE.items():
        if hasattr(socket, name):
            end.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    if sys.platform == "linux":
        with suppress(OSError):
            end.setsockopt(socket.IPPROTO_TCP, _TCP_RTO_MAX_MS, 5000)


def has_vanished(connection: socket.socket) -> bool:
    if sys.platform != "linux":
        return False
    info = connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO.size)
    retransmits, probes, milliseconds = _TCP_INFO.unpack(info)
    # A single probe may simply be on its way.
    return bool((retransmits or probes > 1) and milliseconds > 1000 * _SILENT_SECONDS)
