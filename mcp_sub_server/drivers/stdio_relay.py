"""The fuzzer's end of stdio: it serves a run to each shim that a client starts."""

import asyncio
import secrets
import shlex
import subprocess
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

from mcp_sub_server.app import Server
from mcp_sub_server.drivers import shim
from mcp_sub_server.server.run import Run
from mcp_sub_server.wire import base as wire
from mcp_sub_server.wire.pipes import LineWire

_KEY_SECONDS = 10


class _ShimWire(LineWire):
    def __init__(self, run: Run, writer: asyncio.StreamWriter) -> None:
        super().__init__(run.recorder, run.environment.store.next_wire())
        self._writer = writer

    @property
    def congested(self) -> bool:
        return self._writer.transport.get_write_buffer_size() > 2**16

    def write(self, data: bytes, about: dict[str, str]) -> None:
        if self._writer.transport.get_write_buffer_size() > wire.MAX_UNSENT_BYTES:
            self.closed("stall", "server")
        elif not self._writer.is_closing():
            descriptor = 2 if about["step"] == "stderr" else 1
            self._writer.write(shim.HEADER.pack(descriptor, len(data)) + data)

    async def drained(self) -> bool:
        try:
            async with asyncio.timeout(wire.STALL_SECONDS):
                await self._writer.drain()
        except TimeoutError:
            self.closed("stall", "server")
        except OSError:
            self.closed("disconnect", "client")
        return self.open

    def closed(self, how: str, by: str) -> None:
        if self.open and not self._writer.is_closing():
            self._writer.write(shim.HEADER.pack(0, 1 if how == "drop" else 0))
        super().closed(how, by)


class Relay:
    def __init__(self, server: Server) -> None:
        self._server = server
        self._stack = AsyncExitStack()
        self._runs: dict[bytes, tuple[Run, set[asyncio.StreamWriter]]] = {}

    async def __aenter__(self) -> Self:
        self._folder = Path(self._stack.enter_context(TemporaryDirectory(prefix="mcp-fuzz-")))
        listener = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        self._stack.callback(listener.close)
        self._port = listener.sockets[0].getsockname()[1]
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()

    @contextmanager
    def executable(self, run: Run) -> Iterator[str]:
        """The path of a program that is a stdio server for this run."""
        key = secrets.token_hex(16)
        command = [sys.executable, "-I", "-S", shim.__file__, str(self._port), key]
        if sys.platform == "win32":
            path, text = self._folder / f"{run.id}.cmd", f"@{subprocess.list2cmdline(command)}\n"
        else:
            path, text = self._folder / run.id, f"#!/bin/sh\nexec {shlex.join(command)}\n"
        path.write_text(text, "utf-8")
        path.chmod(0o700)
        self._runs[key.encode()] = run, set()
        try:
            yield str(path)
        finally:  # a shim may be in a process group of its own, but it ends with its connection
            for writer in self._runs.pop(key.encode())[1]:
                writer.transport.abort()

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        async def chunks() -> AsyncIterator[bytes]:
            while chunk := await reader.read(2**16):
                yield chunk

        try:
            with suppress(OSError, ValueError, TimeoutError, asyncio.CancelledError):
                key = (await asyncio.wait_for(reader.readline(), _KEY_SECONDS)).strip()
                if key in self._runs:
                    run, writers = self._runs[key]
                    writers.add(writer)
                    output = _ShimWire(run, writer)
                    try:
                        await self._server.serve_stdio(run, output, chunks())
                    finally:
                        writers.discard(writer)
                        output.closed("disconnect", "client")
        finally:
            writer.close()
