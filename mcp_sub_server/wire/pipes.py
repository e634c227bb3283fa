"""The process's own stdin and stdout.

Threads do the I/O, since Windows cannot poll a pipe. `StdoutWire` queues its output for one, and
counts the bytes that are still unsent to tell when the reader has fallen behind or stalled.
"""

import asyncio
import os
import threading
from collections.abc import AsyncIterator
from concurrent.futures import CancelledError
from contextlib import suppress
from queue import SimpleQueue

from mcp_sub_server.trace.recorder import Recorder
from mcp_sub_server.wire import steps as wire
from mcp_sub_server.wire.steps import Drop, End, Message, Raw, Step

_CHUNK_BYTES = 2**16


async def read_stdin() -> AsyncIterator[bytes]:
    loop = asyncio.get_running_loop()
    chunks: asyncio.Queue[bytes] = asyncio.Queue(1)

    def read() -> None:
        chunk = b"?"
        while chunk:
            try:
                chunk = os.read(0, _CHUNK_BYTES)
            except OSError:
                chunk = b""
            put = chunks.put(chunk)
            try:
                asyncio.run_coroutine_threadsafe(put, loop).result()
            except (RuntimeError, CancelledError):  # the server has stopped
                put.close()
                return

    threading.Thread(target=read, daemon=True).start()
    while chunk := await chunks.get():
        yield chunk


class LineWire:
    """The output of a server on stdio. A subclass says where the bytes go."""

    def __init__(self, recorder: Recorder, wire_id: int) -> None:
        self.id = wire_id
        self.open = True
        self.ended = asyncio.Event()
        self.ended_as = ""
        self._recorder = recorder

    def send(self, *steps: Step) -> None:
        for step in steps:
            if not self.open:
                return
            if isinstance(step, Message):
                self._put(step.encode(), step.frame.about)
            elif isinstance(step, Raw):
                self._put(step.data, {"step": step.purpose})
            elif isinstance(step, End | Drop):
                self.closed("end" if isinstance(step, End) else "drop", "server")

    def _put(self, data: bytes, about: dict[str, str]) -> None:
        self._recorder.record("out", self.id, about, data)
        self.write(data, about)

    def write(self, data: bytes, about: dict[str, str]) -> None:
        raise NotImplementedError

    def closed(self, how: str, by: str) -> None:
        if self.open:
            self.open = False
            self.ended_as = how
            self.ended.set()
            self._recorder.record("close", self.id, {"how": how, "by": by})


class StdoutWire(LineWire):
    def __init__(self, recorder: Recorder, wire_id: int, *, ends_on_stall: bool = True) -> None:
        """Without `ends_on_stall`, `drained` waits for as long as the reader takes."""
        super().__init__(recorder, wire_id)
        self._stall_seconds = wire.STALL_SECONDS if ends_on_stall else None
        self._loop = asyncio.get_running_loop()
        # Bounded by `_unsent`.
        self._queue: SimpleQueue[tuple[int, bytes]] = SimpleQueue()
        self._unsent = 0
        self._progress = asyncio.Event()
        threading.Thread(target=self._work, daemon=True).start()

    @property
    def congested(self) -> bool:
        return self._unsent > _CHUNK_BYTES

    def write(self, data: bytes, about: dict[str, str]) -> None:
        if self._unsent > wire.MAX_UNSENT_BYTES:
            self.closed("stall", "server")
        else:
            self._unsent += len(data)
            self._queue.put((2 if about["step"] == "stderr" else 1, data))

    async def drained(self) -> bool:
        await self._until_unsent(_CHUNK_BYTES)
        return self.open

    async def flush(self) -> None:
        await self._until_unsent(0)

    async def _until_unsent(self, most: int) -> None:
        while self.ended_as in ("", "end", "drop") and self._unsent > most:
            self._progress.clear()
            try:
                async with asyncio.timeout(self._stall_seconds):
                    await self._progress.wait()
            except TimeoutError:
                self.closed("stall", "server")
                return

    def _work(self) -> None:
        with suppress(RuntimeError):  # the server has stopped
            try:
                while True:
                    descriptor, whole = self._queue.get()
                    data = memoryview(whole)
                    while data:
                        written = os.write(descriptor, data[:_CHUNK_BYTES])
                        data = data[written:]
                        self._loop.call_soon_threadsafe(self._wrote, written)
            except OSError:
                self._loop.call_soon_threadsafe(self.closed, "disconnect", "client")
                self._loop.call_soon_threadsafe(self._progress.set)

    def _wrote(self, count: int) -> None:
        self._unsent -= count
        self._progress.set()
