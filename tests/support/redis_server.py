"""A Redis of a test's own, on a free loopback port, which the test can stop, freeze and restart."""

import os
import signal
import socket
import subprocess
import time

import pytest

from tests.support import outside


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for_port(port, process):
    deadline = time.monotonic() + 30
    while process.poll() is None and time.monotonic() < deadline:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.01)
    pytest.fail(f"{process.args[0]} did not come to listen on port {port}")


class RedisServer:
    """MCP_TEST_REDIS_SERVER names another program to run, such as valkey-server."""

    def __init__(self, folder, *options, password=None):
        redis = pytest.importorskip("redis")
        named = os.environ.get("MCP_TEST_REDIS_SERVER")
        program = outside.program(*([named] if named else ["redis-server", "valkey-server"]))
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        self.client = redis.Redis("127.0.0.1", self.port, password=password)
        self._command = [program, "--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]
        self._command += ["--dir", str(folder), *options]
        self._command += ["--requirepass", password] if password else []

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.client.close()
        self.kill()

    def start(self):
        self._process = subprocess.Popen(self._command, stdout=subprocess.DEVNULL)
        wait_for_port(self.port, self._process)

    def kill(self):
        self._process.kill()
        self._process.wait()

    def freeze(self):
        if not hasattr(signal, "SIGSTOP"):
            pytest.skip("needs SIGSTOP")
        self._process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self._process.send_signal(signal.SIGCONT)
