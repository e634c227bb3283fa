import socket
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress

from mcp_sub_server.drivers import shim

LONG_LINE = b"x" * 2**22 + b"\n"


@contextmanager
def shim_that_is_sent(data, *, once_its_input_ends=False):
    def send(listener):
        with listener.accept()[0] as connection, suppress(OSError):
            while once_its_input_ends and connection.recv(100):
                pass
            connection.sendall(shim.HEADER.pack(1, len(data)) + data + shim.HEADER.pack(0, 0))
            while connection.recv(100):
                pass

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=send, args=[listener], daemon=True).start()
        command = [sys.executable, "-I", "-S", shim.__file__, str(listener.getsockname()[1]), "key"]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
            try:
                yield process
            finally:
                process.kill()


def test_it_exits_when_its_input_ends_though_nobody_reads_its_output():
    with shim_that_is_sent(LONG_LINE) as process:
        assert process.stdout.read(1) == b"x"
        process.stdin.close()
        assert process.wait(60) == 0


def test_an_answer_after_the_end_of_input_is_delivered():
    with shim_that_is_sent(b"late\n", once_its_input_ends=True) as process:
        assert process.communicate(b"request\n", timeout=60)[0] == b"late\n"


def test_a_long_line_arrives_whole():
    with shim_that_is_sent(LONG_LINE) as process:
        assert process.stdout.read() == LONG_LINE
