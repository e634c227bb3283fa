"""stdio: the server is our child process, and each line on its pipes is a message."""

import asyncio
import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import cast

import orjson

from mcp_sub_server.client.errors import ConnectionLost, InvalidMessage, quote
from mcp_sub_server.client.transports.base import (
    MAX_MESSAGE_BYTES,
    Receiver,
    Transport,
    WireRecording,
)
from mcp_sub_server.process_group import ProcessGroup
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.transports import LineSplitter
from mcp_sub_server.trace.recorder import Recorder

_log = logging.getLogger("mcp_sub_server.client")
_STDIN, _STDOUT = 0, 1
_EXIT_SECONDS = 1.0
# Pipes close and the process exits in any order, and the last output must still be read.
_LAST_OUTPUT_SECONDS = 0.25


class Stdio(Transport, asyncio.SubprocessProtocol):
    name = "stdio"

    def __init__(self, command: Sequence[str], recorder: Recorder | None) -> None:
        self._command = command
        self._recording = WireRecording(recorder)
        self._process: asyncio.SubprocessTransport | None = None
        self._lines = LineSplitter(MAX_MESSAGE_BYTES)
        self._stderr_tail = b""
        self._exited = asyncio.Event()
        self._is_closing = False
        self.ended_by_itself = False

    async def open(self, receiver: Receiver) -> None:
        self._receiver = receiver
        try:
            await asyncio.get_running_loop().subprocess_exec(
                lambda: self, *self._command, start_new_session=True
            )
        except OSError as error:
            program = quote(self._command[0])
            raise ConnectionLost(f"cannot start {program}: {error.strerror}") from error

    async def send(self, message: Json, headers: Mapping[str, str]) -> None:
        stdin = self._stdin()
        if stdin.is_closing():
            return  # the loss of the connection is about to be reported, with its cause
        if stdin.get_write_buffer_size() > MAX_MESSAGE_BYTES:
            self._receiver.lose(ConnectionLost("the server has stopped reading its input"))
        else:
            line = orjson.dumps(message, option=orjson.OPT_APPEND_NEWLINE)
            self._recording.input(line)
            stdin.write(line)

    async def close(self) -> None:
        """Close stdin, then terminate the server, then kill it. Its children end with it."""
        if self._process is None:
            return
        self._is_closing = True
        try:
            for step in (self._stdin().close, self._group.terminate, self._group.kill):
                with suppress(TimeoutError):
                    step()
                    await asyncio.wait_for(self._exited.wait(), _EXIT_SECONDS)
                    break
        finally:
            self._group.kill()
            self._process.close()
            self._recording.close("end", "server" if self.ended_by_itself else "client")

    def _stdin(self) -> asyncio.WriteTransport:
        assert self._process is not None
        return cast(asyncio.WriteTransport, self._process.get_pipe_transport(_STDIN))

    # The event loop calls the methods below.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._process = cast(asyncio.SubprocessTransport, transport)
        self._group = ProcessGroup(self._process)

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self._recording.output(data, "raw" if fd == _STDOUT else "stderr")
        if fd != _STDOUT:
            # Left unread, stderr would fill up and block the server (stdio.stderr).
            self._stderr_tail = (self._stderr_tail + data)[-300:]
            _log.debug("the server's stderr: %r", data)
            return
        for line in self._lines.feed(data):
            if line is None:
                # The request that it answers is unknown, so every pending request fails.
                limit = f"the limit of {MAX_MESSAGE_BYTES} bytes"
                self._receiver.lose(InvalidMessage(f"a line is longer than {limit}"))
            elif line.strip():
                self._receiver.receive(line)

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd in (_STDIN, _STDOUT):
            asyncio.get_running_loop().call_later(_LAST_OUTPUT_SECONDS, self._report_end)

    def process_exited(self) -> None:
        self._exited.set()
        self._group.kill()  # the children that it has left behind
        asyncio.get_running_loop().call_later(_LAST_OUTPUT_SECONDS, self._report_end)

    def connection_lost(self, exc: Exception | None) -> None:
        self._report_end()

    def _report_end(self) -> None:
        self.ended_by_itself |= not self._is_closing
        code = self._process.get_returncode() if self._process else None
        reason = "closed its pipe" if code is None else f"exited with status {code}"
        if tail := self._stderr_tail.decode(errors="replace").strip():
            reason += f", and its stderr ends {quote(tail)}"
        self._receiver.lose(ConnectionLost(f"the server {reason}"))
