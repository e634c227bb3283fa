"""The "server" that a client starts on stdio: python shim.py PORT KEY.

It joins its pipes to a run in the fuzzer's own process, where the trace is. It imports nothing of
ours, so that it starts at once.
"""

import os
import socket
import struct
import sys
import threading
from contextlib import suppress

# What comes from the fuzzer: a descriptor and a length, then the bytes. Descriptor 0 is an exit.
HEADER = struct.Struct("!BI")


def _forward_input(connection: socket.socket) -> None:
    with suppress(OSError):
        while chunk := os.read(0, 2**16):
            connection.sendall(chunk)
        connection.shutdown(socket.SHUT_WR)


def main(port: int, key: str) -> int:
    connection = socket.create_connection(("127.0.0.1", port))
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    connection.sendall(key.encode() + b"\n")
    threading.Thread(target=_forward_input, args=[connection], daemon=True).start()
    incoming = connection.makefile("rb")
    while len(header := incoming.read(HEADER.size)) == HEADER.size:
        descriptor, length = HEADER.unpack(header)
        if descriptor == 0:
            return int(length)
        output = sys.stdout.buffer if descriptor == 1 else sys.stderr.buffer
        output.write(incoming.read(length))
        output.flush()
    return 0


if __name__ == "__main__":
    try:
        os._exit(main(int(sys.argv[1]), sys.argv[2]))
    except OSError:  # the client or the fuzzer has gone
        os._exit(1)
