"""The tap over stdio: the server is our child, and our three pipes stand for its own."""

import asyncio
import os
import subprocess
from collections.abc import Sequence
from typing import cast

from mcp_sub_server.drivers.process import Child, spawn
from mcp_sub_server.protocol.lines import LineSplitter
from mcp_sub_server.trace.recorder import Recorder
from mcp_sub_server.wire.pipes import StdoutWire, read_stdin
from mcp_sub_server.wire.steps import END, Raw

# A longer line from the client is passed on, but not recorded.
MAX_RECORDED_LINE_BYTES = 64 * 2**20
_STDIN, _STDOUT, _STDERR = 0, 1, 2
# After a signal, output that the client has not taken is not worth more than this.
_LAST_OUTPUT_SECONDS = 0.3


class _Server(Child):
    """Each pipe stands still while its other end is behind, so no buffer grows."""

    def __init__(self) -> None:
        super().__init__()
        self._output: dict[int, asyncio.Queue[bytes]] = {
            fd: asyncio.Queue() for fd in (_STDOUT, _STDERR)
        }
        self._writable = asyncio.Event()
        self._writable.set()

    async def write(self, data: bytes) -> None:
        stdin = cast(asyncio.WriteTransport, self._transport.get_pipe_transport(_STDIN))
        if not stdin.is_closing():
            stdin.write(data)
            await self._writable.wait()

    async def read(self, fd: int) -> bytes:
        """Nothing, once the pipe has ended."""
        if self._output[fd].empty():
            self._reader(fd).resume_reading()
        return await self._output[fd].get()

    def close(self, fd: int) -> None:
        if pipe := self._transport.get_pipe_transport(fd):
            pipe.close()

    def _reader(self, fd: int) -> asyncio.ReadTransport:
        return cast(asyncio.ReadTransport, self._transport.get_pipe_transport(fd))

    # What follows is called by the event loop.

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if self.running and not self._output[fd].empty():
            self._reader(fd).pause_reading()
        self._output[fd].put_nowait(data)

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        super().pipe_connection_lost(fd, exc)
        if fd == _STDIN:
            self._writable.set()
        else:
            self._output[fd].put_nowait(b"")

    def process_exited(self) -> None:
        super().process_exited()
        for fd in self._output:  # its last output is in the pipes, which are about to be closed
            self._reader(fd).resume_reading()

    def pause_writing(self) -> None:
        self._writable.clear()

    def resume_writing(self) -> None:
        self._writable.set()


async def relay(command: Sequence[str], recorder: Recorder, stop: asyncio.Event) -> int:
    """Run the server until it exits or `stop` is set. Returns its exit code, as a shell would."""
    server, wire_id = _Server(), recorder.next_wire()
    async with spawn(server, command, os.environ, stdin=subprocess.PIPE):
        stopping = asyncio.create_task(stop.wait())
        exiting = asyncio.create_task(server.wait())
        feeding = asyncio.create_task(_pass_input(server, recorder, wire_id))
        output = asyncio.create_task(_pass_outputs(server, recorder, wire_id))
        await asyncio.wait([exiting, stopping], return_when=asyncio.FIRST_COMPLETED)
        code = (await server.stop()).code
        feeding.cancel()
        await asyncio.wait([output, stopping], return_when=asyncio.FIRST_COMPLETED)
        await asyncio.wait([output], timeout=_LAST_OUTPUT_SECONDS)
    recorder.event("tap/exit", wire_id, code=code)
    return code if code >= 0 else 128 - code


async def _pass_input(server: _Server, recorder: Recorder, wire_id: int) -> None:
    splitter = LineSplitter(MAX_RECORDED_LINE_BYTES)

    def record(chunk: bytes, line_end: bytes) -> None:
        for line in splitter.feed(chunk):
            if line is None:
                recorder.record("in", wire_id, {"omitted": MAX_RECORDED_LINE_BYTES})
            elif line or line_end:
                recorder.record("in", wire_id, {}, line + line_end)

    async for chunk in read_stdin():
        record(chunk, b"\n")
        await server.write(chunk)
    record(b"\n", b"")  # a last line may lack its end
    server.close(_STDIN)


async def _pass_outputs(server: _Server, recorder: Recorder, wire_id: int) -> None:
    # A writer each, so that neither pipe waits for the other's reader.
    stdout, stderr = (StdoutWire(recorder, wire_id, ends_on_stall=False) for _ in range(2))
    await asyncio.gather(_pass_stdout(server, stdout), _pass_output(server, _STDERR, stderr))


async def _pass_output(server: _Server, fd: int, wire: StdoutWire) -> None:
    while data := await server.read(fd):
        wire.send(Raw(data, "stderr" if fd == _STDERR else "raw"))
        if not await wire.drained():
            break
    server.close(fd)  # if the client has closed its end, the server now finds the same
    await wire.flush()


async def _pass_stdout(server: _Server, wire: StdoutWire) -> None:
    await _pass_output(server, _STDOUT, wire)
    wire.send(END)
    # A server may close its stdout and go on running, and the client must see that end.
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), _STDOUT)
