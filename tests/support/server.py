"""The server as a process of its own, for tests of the command and of real peers."""

import os
import queue
import subprocess
import sys
import threading
from contextlib import contextmanager

from mcp_sub_server.testing import Control

COMMAND = [sys.executable, "-m", "mcp_sub_server"]


def environment(**variables):
    """Ours, without any setting of the server's that the developer has exported."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("MCP_TEST_")}
    return kept | variables


class ServerProcess:
    def __init__(self, process):
        self.process = process
        self.lines = []
        self._unread = queue.SimpleQueue()
        threading.Thread(target=self._read, daemon=True).start()
        self.url = self.wait_for_line("listening on").split()[-1]
        self.origin = self.url.removesuffix("/mcp")
        self.control = Control(self.origin)

    def _read(self):
        for line in self.process.stdout:
            self._unread.put(line.removesuffix("\n"))
        self._unread.put(None)

    def wait_for_line(self, part, timeout=30):
        """The next line that holds `part`. `lines` has all that were read on the way."""
        while (line := self._unread.get(timeout=timeout)) is not None:
            self.lines.append(line)
            if part in line:
                return line
        raise AssertionError(f"the server ended without printing {part!r}: {self.lines}")


@contextmanager
def server_process(*arguments, command=COMMAND, **variables):
    process = subprocess.Popen(
        [*command, "--port", "0", *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        env=environment(**variables),
    )
    try:
        yield ServerProcess(process)
    finally:
        process.terminate()
        try:
            process.wait(10)
        finally:
            process.kill()
