"""The headers of WebSocket frames (RFC 6455, section 5.2), which say how long a message is before it has come."""

import struct

CONTINUATION, TEXT, BINARY = 0, 1, 2


def read_header(data: bytes, start: int) -> tuple[int, bool, int, int] | None:
    """Opcode, whether it ends its message, and the lengths of header and payload; or `None` if it is incomplete."""
    if len(data) - start < 2:
        return None
    first, second = data[start], data[start + 1]
    length = second & 0x7F
    extra = 0 if length < 126 else 2 if length == 126 else 8
    if len(data) - start < 2 + extra:
        return None
    if extra:
        length = int.from_bytes(data[start + 2 : start + 2 + extra])
    return first & 0x0F, first > 0x7F, 2 + extra + 4 * (second > 0x7F), length


def server_header(opcode: int, length: int) -> bytes:
    if length < 126:
        return struct.pack("!BB", 0x80 | opcode, length)
    if length < 1 << 16:
        return struct.pack("!BBH", 0x80 | opcode, 126, length)
    return struct.pack("!BBQ", 0x80 | opcode, 127, length)
