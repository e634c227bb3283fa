"""Runs a stdio-to-HTTP bridge, with our own client behind it.

    our client <-> shim <-> this driver <-> the bridge <-> HTTP server

The driver starts the bridge itself. So it sees how the bridge ends, and our client cannot hide a
crash by starting it again.
"""

import asyncio
import os
import shlex
import subprocess
import sys
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

from mcp_sub_server.drivers import browser, shim
from mcp_sub_server.drivers.driver import Driver, Target, Task
from mcp_sub_server.drivers.process import Exit, Limits, Line, Process, spawn, with_url
from mcp_sub_server.drivers.profiles import scratch_folder
from mcp_sub_server.drivers.stdio_relay import ShimListener
from mcp_sub_server.drivers.supervisor import Launch, OnLine, Watch, first_of, supervise
from mcp_sub_server.grading.verdict import GAVE_UP
from mcp_sub_server.protocol.revisions import LEGACY
from mcp_sub_server.protocol.transports import STDIO

# Longer than any case. A timeout of our client's would pass the bridge's hang off as an error.
_CLIENT_TIMEOUT_SECONDS = 86_400
# Once the bridge has exited or closed its stdout, how long it and our client have to finish.
_FINISH_SECONDS = 10


def _our_client(target: Target, address: str) -> Launch:
    # Most clients behind a bridge open with `initialize`. The `server/discover` of a client of
    # both eras leaves some bridges unusable, and then no case could be graded.
    revision = target.revision or LEGACY[-1].name
    options = [f"--revision={revision}", f"--timeout={_CLIENT_TIMEOUT_SECONDS}"]
    return Launch([sys.executable, "-m", target.task.reference_client, *options, address])


@dataclass(frozen=True, slots=True)
class WithoutBridge(Driver):
    """Our client as it runs behind a bridge, but connected to the server itself."""

    async def run(self, target: Target, on_line: OnLine, watch: Watch) -> Exit:
        return await supervise(_our_client(target, target.address), on_line, watch)


@dataclass(frozen=True, slots=True)
class BridgeDriver(Driver):
    command: Sequence[str]

    name: ClassVar[str] = "bridge"
    extra_start_seconds: ClassVar[float] = 10

    @property
    def words(self) -> list[str]:
        # The placeholder needs no quotes of its own, which the shell's would make hard to read.
        return ["--via", " ".join(w if w == "{url}" else shlex.quote(w) for w in self.command)]

    def problem(self, transport: str, task: Task) -> str | None:
        if transport == STDIO:
            return "a bridge connects to the server over HTTP, not over stdio"
        if not task.reference_client:
            return f"a bridge cannot run the {task.name} workload"
        return None

    async def run(self, target: Target, on_line: OnLine, watch: Watch) -> Exit:
        if not target.task.signs_in:
            return await self._run(target, on_line, watch, os.environ)
        with scratch_folder() as folder:
            # Tokens that it stores must reach neither another case nor the user's own files.
            stores = dict.fromkeys(("XDG_CONFIG_HOME", "MCP_REMOTE_CONFIG_DIR"), str(folder))
            env = browser.as_the_browser(folder, os.environ) | stores
            return await self._run(target, on_line, watch, env)

    async def _run(
        self, target: Target, on_line: OnLine, watch: Watch, env: Mapping[str, str]
    ) -> Exit:
        bridge = _Bridge(on_line)

        async def watch_bridge(_: Process) -> None:
            await watch(bridge)
            if not bridge.running:
                await bridge.wait()  # which ends any child that holds its pipes
                await asyncio.sleep(_FINISH_SECONDS)

        command = with_url(self.command, target.address)
        async with (
            spawn(bridge, command, env, stdin=subprocess.PIPE),
            ShimListener() as shims,
        ):
            with shims.program("bridge", bridge.serve) as program:
                client = _our_client(target, program)
                ending = await supervise(client, on_line, watch_bridge)
            if not bridge.left_early:
                return ending
            await first_of(bridge.wait(), asyncio.sleep(_FINISH_SECONDS))
            bridge_ending = await bridge.stop()
        if bridge_ending.code < 0 or bridge_ending.ended:
            return bridge_ending
        # Over stdio, an exit is the one way to tell a client that the connection is lost.
        on_line(Line("stderr", b"the bridge exited with status %d" % bridge_ending.code))
        return Exit(GAVE_UP) if ending.ended else ending


class _Bridge(Process):
    """Its stdin and stdout are joined to our client's first shim. Its stderr is reported."""

    def __init__(self, on_line: OnLine) -> None:
        super().__init__(on_line, Limits())
        # Whether it ended while our client still needed it.
        self.left_early = False
        self._client: asyncio.StreamWriter | None = None
        self._client_is_done = False
        # What it wrote before our client had started.
        self._unsent: list[bytes] = []

    async def serve(self, chunks: AsyncIterator[bytes], client: asyncio.StreamWriter) -> None:
        if self._client:
            return
        self._client = client
        self._send()
        try:
            async for chunk in chunks:
                self.write(chunk)
        finally:
            self._client_is_done = True
            self.stdin.close()
        await self.wait()  # it may yet end its session

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd != 1:
            super().pipe_data_received(fd, data)
            return
        self._bytes += len(data)
        if self._bytes > self._limits.total_bytes:
            self._ended = "flooded"
            self._group.kill()
        else:
            self._send(shim.HEADER.pack(1, len(data)) + data)

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        super().pipe_connection_lost(fd, exc)
        if fd == 1:
            self.left_early |= not self._client_is_done
            self._send(shim.HEADER.pack(0, 0))

    def process_exited(self) -> None:
        super().process_exited()
        self.left_early |= not self._client_is_done

    def _send(self, *records: bytes) -> None:
        self._unsent += records
        if self._client:
            if not self._client.is_closing():
                self._client.writelines(self._unsent)
            self._unsent.clear()
