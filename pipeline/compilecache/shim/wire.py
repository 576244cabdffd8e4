"""How the shim and the server exchange lists of byte strings: a line of their lengths, and then each in turn."""

import socket
import sys
from collections.abc import Sequence
from io import BufferedIOBase

SOCKET = "socket"
GET, PUT = b"get", b"put"
_LONGEST_LINE = 4096


def unix_socket() -> socket.socket:
    if sys.platform == "win32":
        raise OSError("the compile cache needs Linux")
    return socket.socket(socket.AF_UNIX)


def send(stream: BufferedIOBase, parts: Sequence[bytes]) -> None:
    stream.write(b" ".join(b"%d" % len(part) for part in parts) + b"\n")
    stream.writelines(parts)
    stream.flush()


def receive(stream: BufferedIOBase) -> list[bytes]:
    """Raises ValueError unless all of it arrives."""
    line = stream.readline(_LONGEST_LINE)
    lengths = list(map(int, line.split()))
    parts = list(map(stream.read, lengths))
    if not line.endswith(b"\n") or list(map(len, parts)) != lengths:
        raise ValueError("the message was cut short")
    return parts
