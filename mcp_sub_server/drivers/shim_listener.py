"""Makes programs that a client can start as its stdio server, and that connect back to us."""

import asyncio
import os
import secrets
import shlex
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from mcp_sub_server.drivers import shim
from mcp_sub_server.drivers.process import StartError

_KEY_SECONDS = 10

# Takes what the client writes to one shim, and where to write to that shim (see `shim.HEADER`).
ServeShim = Callable[[AsyncIterator[bytes], asyncio.StreamWriter], Awaitable[None]]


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
    def __init__(self, folder: Path) -> None:
        self.port = 0
        self._folder = folder
        self._programs: dict[bytes, tuple[ServeShim, set[asyncio.StreamWriter]]] = {}

    @contextmanager
    def program(self, name: str, serve: ServeShim) -> Iterator[str]:
        """The path of a program that takes no arguments. `serve` runs each time it is started."""
        key = secrets.token_hex(16)
        command = [sys.executable, "-I", "-S", shim.__file__, str(self.port), key]
        path = _write_script(self._folder / name, command)
        self._programs[key.encode()] = serve, set()
        try:
            yield str(path)
        finally:  # a shim may be in a process group of its own, but it ends with its connection
            for writer in self._programs.pop(key.encode())[1]:
                writer.transport.abort()

    async def accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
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


@asynccontextmanager
async def listen_for_shims() -> AsyncIterator[ShimListener]:
    with TemporaryDirectory(prefix="mcp-fuzz-") as folder:
        listener = ShimListener(Path(folder))
        server = await asyncio.start_server(listener.accept, "127.0.0.1", 0)
        listener.port = server.sockets[0].getsockname()[1]
        try:
            yield listener
        finally:
            server.close()
