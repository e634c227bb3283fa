"""The fuzzer's end of stdio: it serves a run to each shim that a client starts."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractContextManager, AsyncExitStack
from typing import Self

from mcp_sub_server.drivers import shim
from mcp_sub_server.drivers.shim_listener import listen_for_shims
from mcp_sub_server.server.run import Run
from mcp_sub_server.wire import steps as wire
from mcp_sub_server.wire.pipes import LineWire

ServeStdio = Callable[[Run, wire.Wire, AsyncIterator[bytes]], Awaitable[None]]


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
    def __init__(self, serve_stdio: ServeStdio) -> None:
        self._serve_stdio = serve_stdio
        self._stack = AsyncExitStack()

    async def __aenter__(self) -> Self:
        self._shims = await self._stack.enter_async_context(listen_for_shims())
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()

    def executable(self, run: Run) -> AbstractContextManager[str]:
        """The path of a program that is a stdio server for this run."""

        async def serve(chunks: AsyncIterator[bytes], writer: asyncio.StreamWriter) -> None:
            output = _ShimWire(run, writer)
            try:
                await self._serve_stdio(run, output, chunks)
            finally:
                output.closed("disconnect", "client")

        return self._shims.program(run.id, serve)
