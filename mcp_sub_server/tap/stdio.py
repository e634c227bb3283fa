"""The tap over stdio: the server is our child, and our three pipes stand for its own.

The host decides when the server ends. The tap passes its signals on, and sets no deadline itself.
A child of the server may inherit stdout and outlive it, so the tap stays until stdout has ended.
"""

import asyncio
import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from typing import cast

from mcp_sub_server.drivers.process import Child, spawn
from mcp_sub_server.protocol.transports import STDIO, LineSplitter
from mcp_sub_server.tap.injection import AnswerFinder, TapInjector, TappedRequest
from mcp_sub_server.trace.recorder import Recorder
from mcp_sub_server.wire.pipes import StdoutWire, read_stdin
from mcp_sub_server.wire.steps import END, Raw, Wire

# A longer line from the client is passed on, but not recorded.
MAX_RECORDED_LINE_BYTES = 64 * 2**20
_STDIN, _STDOUT, _STDERR = 0, 1, 2
# After a signal, the client has this long to read the last output.
_LAST_OUTPUT_SECONDS = 0.3
_POLL_SECONDS = 0.1


class _ServerProcess(Child):
    """The server process. A pipe is paused while its reader is behind, so no buffer grows."""

    def __init__(self) -> None:
        super().__init__()
        self._output: dict[int, asyncio.Queue[bytes]] = {
            fd: asyncio.Queue() for fd in (_STDOUT, _STDERR)
        }
        self._writable = asyncio.Event()
        self._writable.set()
        self._may_pause = True
        self.signals_received = 0

    async def forward_signals(self, stop: asyncio.Event) -> None:
        if sys.platform != "win32":
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT):
                if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                    asyncio.get_running_loop().add_signal_handler(number, self._forward, number)
        await stop.wait()  # on Windows, or for a signal that came while the server was starting
        self.signals_received += 1
        self._group.terminate()

    def _forward(self, number: int) -> None:
        self.signals_received += 1
        self._group.send_signal(number)

    async def wait_with_children(self, stdout: asyncio.Task[None]) -> int:
        """Wait for the server's exit, then for `stdout` to be passed on. Returns the exit code."""
        await self._exited.wait()
        signals_at_exit = self.signals_received
        while not stdout.done() and self.signals_received == signals_at_exit:
            if signals_at_exit and not self._group.send_signal(0):
                break  # every process that got the signal has exited
            await asyncio.wait([stdout], timeout=_POLL_SECONDS)
        self._group.release()  # without the tap, nothing would kill the remaining children
        self._may_pause = False
        for fd in self._output:  # the last output is in the pipes, which are about to be closed
            self._reader(fd).resume_reading()
        return (await self.wait()).code

    async def write(self, data: bytes) -> None:
        stdin = cast(asyncio.WriteTransport, self._transport.get_pipe_transport(_STDIN))
        if not stdin.is_closing():
            stdin.write(data)
            await self._writable.wait()

    async def read(self, fd: int) -> bytes:
        """The next bytes from the pipe, or b"" once it has ended."""
        if self._output[fd].empty():
            self._reader(fd).resume_reading()
        return await self._output[fd].get()

    def close(self, fd: int) -> None:
        if pipe := self._transport.get_pipe_transport(fd):
            pipe.close()

    def _reader(self, fd: int) -> asyncio.ReadTransport:
        return cast(asyncio.ReadTransport, self._transport.get_pipe_transport(fd))

    # The event loop calls the methods below.

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if self._may_pause and not self._output[fd].empty():
            self._reader(fd).pause_reading()
        self._output[fd].put_nowait(bytes(data))  # after a pause, Windows gives a bytearray

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        super().pipe_connection_lost(fd, exc)
        if fd == _STDIN:
            self._writable.set()
        else:
            self._output[fd].put_nowait(b"")

    def pause_writing(self) -> None:
        self._writable.clear()

    def resume_writing(self) -> None:
        self._writable.set()


async def relay(
    command: Sequence[str], recorder: Recorder, injection: TapInjector | None, stop: asyncio.Event
) -> int:
    """Run the server to its end, which `stop` asks for. Returns its exit code, as a shell would."""
    server = _ServerProcess()
    pipes = _Pipes(server, recorder, injection)
    async with spawn(server, command, os.environ, stdin=subprocess.PIPE):
        stopping = asyncio.create_task(server.forward_signals(stop))
        feeding = asyncio.create_task(pipes.pass_input())
        stdout = asyncio.create_task(pipes.pass_stdout())
        output = asyncio.gather(stdout, pipes.pass_stderr())
        code = await server.wait_with_children(stdout)
        stopping.cancel()
        feeding.cancel()
        while not (output.done() or server.signals_received):
            await asyncio.wait([output], timeout=_POLL_SECONDS)
        await asyncio.wait([output], timeout=_LAST_OUTPUT_SECONDS)
    recorder.event("tap/exit", pipes.wire_id, code=code)
    return code if code >= 0 else 128 - code


class _Pipes:
    def __init__(
        self, server: _ServerProcess, recorder: Recorder, injection: TapInjector | None
    ) -> None:
        self.wire_id = recorder.next_wire()
        self._server = server
        self._recorder = recorder
        self._injection = injection
        self._lines = LineSplitter(MAX_RECORDED_LINE_BYTES)
        # Each pipe has its own writer, so that neither pipe waits for the other's reader.
        self._stdout = StdoutWire(recorder, self.wire_id, ends_on_stall=False)
        self._stderr = StdoutWire(recorder, self.wire_id, ends_on_stall=False)
        self._finder = injection and AnswerFinder(injection, self._stdout, TappedRequest(STDIO))

    async def pass_input(self) -> None:
        try:
            async for chunk in read_stdin():
                self._record_lines(chunk, b"\n")
                await self._server.write(chunk)
        finally:
            self._record_lines(b"\n", b"")  # the last line may lack its newline
        self._server.close(_STDIN)

    def _record_lines(self, chunk: bytes, line_end: bytes) -> None:
        for line in self._lines.feed(chunk):
            if line is None:
                self._recorder.record("in", self.wire_id, {"omitted": MAX_RECORDED_LINE_BYTES})
            elif line or line_end:
                self._recorder.record("in", self.wire_id, {}, line + line_end)
                if self._injection and self._finder:
                    self._finder.expect(self._injection.request_in(line))

    async def pass_stderr(self) -> None:
        await self._copy(_STDERR, self._stderr)
        await self._stderr.flush()

    async def pass_stdout(self) -> None:
        wire = self._finder or self._stdout
        watching = asyncio.create_task(self._exit_if_a_fault_says_so())
        await self._copy(_STDOUT, wire)
        watching.cancel()
        wire.send(END)
        await wire.drained()
        await self._stdout.flush()
        # A server may close its stdout and go on running, and the client must see that end.
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), _STDOUT)

    async def _exit_if_a_fault_says_so(self) -> None:
        await self._stdout.ended.wait()
        if self._stdout.ended_as != "disconnect":
            await self._server.stop()

    async def _copy(self, fd: int, wire: Wire) -> None:
        while data := await self._server.read(fd):
            wire.send(Raw(data, "stderr" if fd == _STDERR else "raw"))
            if not await wire.drained():
                break
        self._server.close(fd)  # if the client has closed its end, the server now finds the same
