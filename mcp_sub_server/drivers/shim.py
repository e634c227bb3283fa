"""The "server" that a client starts on stdio: python shim.py PORT KEY.

It joins its pipes to a run in the fuzzer's own process, where the trace is. It imports nothing of
ours, so that it starts at once. To import `socket` and `threading`, and not only the built-in
modules beneath them, would double that time.
"""

import _socket
import _thread
import os
import struct
import sys
import time

# What comes from the fuzzer: a descriptor and a length, then the bytes. Descriptor 0 is an exit.
HEADER = struct.Struct("!BI")
_CHUNK_BYTES = 2**16
# Once the input has ended, how long a write may wait for the client to read.
_UNREAD_SECONDS = 0.5


class _Output:
    def __init__(self) -> None:
        self._blocked_since: float | None = None

    def write(self, descriptor: int, data: bytes) -> None:
        """Blocks on a full pipe, as any server would. Some cases test just that."""
        rest = memoryview(data)
        while rest:
            self._blocked_since = time.monotonic()
            rest = rest[os.write(descriptor, rest[:_CHUNK_BYTES]) :]
        self._blocked_since = None

    def is_unread(self) -> bool:
        since = self._blocked_since
        return since is not None and time.monotonic() - since > _UNREAD_SECONDS


def _forward_input(connection: _socket.socket, output: _Output) -> None:
    try:
        while chunk := os.read(0, _CHUNK_BYTES):
            connection.sendall(chunk)
        connection.shutdown(_socket.SHUT_WR)
    except OSError:
        pass
    # The server now finishes its answers and ends us. But a client that is closing may have
    # stopped reading, and would wait for an exit that a blocked write holds up (stdio.eof).
    while not output.is_unread():
        time.sleep(_UNREAD_SECONDS / 5)
    os._exit(0)


def _receive(connection: _socket.socket, length: int) -> bytes:
    """Fewer bytes only if the connection has ended."""
    data = bytearray()
    while len(data) < length and (chunk := connection.recv(length - len(data))):
        data += chunk
    return bytes(data)


def main(port: int, key: str) -> int:
    connection = _socket.socket()
    connection.connect((b"127.0.0.1", port))  # a str would load the codec for host names
    connection.setsockopt(_socket.IPPROTO_TCP, _socket.TCP_NODELAY, 1)
    connection.sendall(key.encode() + b"\n")
    output = _Output()
    _thread.start_new_thread(_forward_input, (connection, output))
    while len(header := _receive(connection, HEADER.size)) == HEADER.size:
        descriptor, length = HEADER.unpack(header)
        if descriptor == 0:
            return int(length)
        output.write(descriptor, _receive(connection, length))
    return 0


if __name__ == "__main__":
    try:
        os._exit(main(int(sys.argv[1]), sys.argv[2]))
    except OSError:  # the client or the fuzzer has gone
        os._exit(1)
