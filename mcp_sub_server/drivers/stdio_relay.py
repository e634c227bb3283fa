"""The fuzzer's end of stdio.

A `ShimListener` makes programs that a client can start as its server, and that connect back to us
(see `shim.py`). A `Relay` serves a run to each of them.
"""

import asyncio
import os
import secrets
import shlex
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import (
    AbstractContextManager,
    contextmanager,
    suppress,
)
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

from mcp_sub_server.drivers import shim
from mcp_sub_server.drivers.process import StartError
from mcp_sub_server.server.run import Run
from mcp_sub_server.wire import steps as wire
from mcp_sub_server.wire.pipes import LineWire

_KEY_SECONDS = 10

# Takes what the client writes to one shim, and where to write to that shim (see `shim.HEADER`).
ServeShim = Callable[[AsyncIterator[bytes], asyncio.StreamWriter], Awaitable[None]]
ServeStdio = Callable[[Run, wire.Wire, AsyncIterator[bytes]], Awaitable[None]]


def _write_script(path: Path, command: list[str]) -> Path:
    if sys.platform == "win32":
        path = path.with_name(f"{path.name}.cmd")
        line = " ".join(f'"{word}"' for word in command).replace("%", "%%")
        try:
            path.write_text(f"@{line}\n", "oem")  # cmd.exe reads the OEM code page, not UTF-8
        except UnicodeEncodeError:
            cause = "has characters that this system's OEM code page lacks"
            raise StartError(f"cannot write a batch file: the path in {line} {cause}") from None
    else:
        path.write_bytes(os.fsencode(f"#!/bin/sh\nexec {shlex.join(command)}\n"))
        path.chmod(0o700)
    return path


class ShimListener:
    def __init__(self) -> None:
        self._programs: dict[bytes, tuple[ServeShim, set[asyncio.StreamWriter]]] = {}

    async def __aenter__(self) -> Self:
        self._folder = TemporaryDirectory(prefix="mcp-fuzz-")
        self._server = await asyncio.start_server(self._accept, "127.0.0.1", 0)
        return self

    async def __aexit__(self, *_: object) -> None:
        self._server.close()
        self._folder.cleanup()

    @contextmanager
    def program(self, name: str, serve: ServeShim) -> Iterator[str]:
        """The path of a program that takes no arguments. `serve` runs each time it is started."""
        key, port = secrets.token_hex(16), self._server.sockets[0].getsockname()[1]
        command = [sys.executable, "-I", "-S", shim.__file__, str(port), key]
        path = _write_script(Path(self._folder.name, name), command)
        self._programs[key.encode()] = serve, set()
        try:
            yield str(path)
        finally:  # a shim may be in a process group of its own, but it ends with its connection
            for writer in self._programs.pop(key.encode())[1]:
                writer.transport.abort()

    async def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        async def chunks() -> AsyncIterator[bytes]:
            while chunk := await reader.read(2**16):
                yield chunk

        try:
            with suppress(OSError, ValueError, TimeoutError, asyncio.CancelledError):
                key = (await asyncio.wait_for(reader.readline(), _KEY_SECONDS)).strip()
                if key in self._programs:
                    serve, writers = self._programs[key]
                    writers.add(writer)
                    try:
                        await serve(chunks(), writer)
                    finally:
                        writers.discard(writer)
        finally:
            writer.close()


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


class Relay(ShimListener):
    def __init__(self, serve_stdio: ServeStdio) -> None:
        super().__init__()
        self._serve_stdio = serve_stdio

    def executable(self, run: Run) -> AbstractContextManager[str]:
        """The path of a program that is a stdio server for this run."""

        async def serve(chunks: AsyncIterator[bytes], writer: asyncio.StreamWriter) -> None:
            output = _ShimWire(run, writer)
            try:
                await self._serve_stdio(run, output, chunks)
            finally:
                output.closed("disconnect", "client")

        return self.program(run.id, serve)
