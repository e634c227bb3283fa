"""A server in a process of its own on loopback, and what the system says that it uses."""

import asyncio
import os
import re
import subprocess
import sys
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

import psutil

ROOT = Path(__file__).resolve().parents[1]
BOARD_OPTIONS = ("--port", "0", "--scenario", "board", "--log-level", "silent")
OURS = (sys.executable, "-m", "mcp_sub_server", *BOARD_OPTIONS)
FLOOR = (sys.executable, "-m", "bench.servers.floor")
MIB = 2**20

_servers_core: list[int] = []


def set_a_core_aside() -> None:
    """For servers, where we may choose. Else the load may be woken on it, in each write."""
    load = psutil.Process()
    if hasattr(load, "cpu_affinity") and len(cores := load.cpu_affinity()) > 1:
        _servers_core.append(cores.pop())
        load.cpu_affinity(cores)


@contextmanager
def _on_the_servers_core() -> Iterator[None]:
    """A child inherits the core. If moved later, it would leave behind the threads it had made."""
    if not _servers_core:
        yield
        return
    load = psutil.Process()
    cores = load.cpu_affinity()
    load.cpu_affinity(_servers_core)
    try:
        yield
    finally:
        load.cpu_affinity(cores)


class Served:
    def __init__(self, process: subprocess.Popen[bytes], port: int) -> None:
        self.process = process
        self.port = port
        self._usage = psutil.Process(process.pid)

    def cpu_seconds(self) -> float:
        if (
            sys.platform == "linux"
        ):  # the process's own clock, since psutil counts in steps of 10 ms
            return time.clock_gettime(~self.process.pid << 3 | 2)  # as clock_getcpuclockid gives
        times = self._usage.cpu_times()
        return float(times.user + times.system)

    def resident_bytes(self) -> int:
        return int(self._usage.memory_info().rss)

    async def until_idle(self) -> None:
        while True:
            before = self.cpu_seconds()
            await asyncio.sleep(0.5)
            if self.cpu_seconds() - before < 0.01:
                return

    def pause(self) -> None:
        """Servers share a core, so one's timers must not run while another is measured."""
        self._usage.suspend()

    def resume(self) -> None:
        self._usage.resume()

    def descriptors(self) -> int:
        return int(self._usage.num_fds())


@asynccontextmanager
async def started(command: Sequence[str], stderr: int | None = None) -> AsyncIterator[Served]:
    """The command's first line must hold its URL. Nothing reads its output after that."""
    # A setting of ours that the user has exported would change what is measured.
    variables = {k: v for k, v in os.environ.items() if not k.startswith("MCP_TEST_")}
    pipe = subprocess.PIPE
    with _on_the_servers_core():
        process = subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=stderr, cwd=ROOT, env=variables
        )
    with process:
        try:
            assert process.stdout
            line = await asyncio.to_thread(process.stdout.readline)
            url = re.search(rb"http://127\.0\.0\.1:(\d+)", line)
            if url is None:
                raise RuntimeError(f"{' '.join(command)} did not start: it printed {line!r}")
            yield Served(process, int(url[1]))
        finally:
            process.kill()
