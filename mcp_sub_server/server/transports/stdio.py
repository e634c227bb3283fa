"""The stdio transport: one message a line, and both eras on the one pair of pipes.

With no headers to go by, each line's era is decided by its content. With no connection to close,
a modern request is cancelled by `notifications/cancelled`, so running requests are kept by id.
A legacy session begins with `initialize` and ends with the input.
"""

import asyncio
import codecs
from collections.abc import AsyncIterator
from typing import Any

from mcp_sub_server.protocol import era, jsonrpc
from mcp_sub_server.protocol.era import Era
from mcp_sub_server.protocol.errors import INVALID_PARAMS, ProtocolError, refusal, shorten
from mcp_sub_server.protocol.jsonrpc import Kind, RequestId
from mcp_sub_server.protocol.methods import CANCELLED
from mcp_sub_server.protocol.transports import STDIO, LineSplitter
from mcp_sub_server.rules.checks.message import BYTE_ORDER_MARK
from mcp_sub_server.rules.checks.requests import id_in_flight
from mcp_sub_server.server import dispatch
from mcp_sub_server.server.request import Request, Sender
from mcp_sub_server.server.run import Run, Tamper
from mcp_sub_server.server.store.base import Session, StoreUnavailable
from mcp_sub_server.server.subscriptions import SessionNotifier
from mcp_sub_server.wire.listener import too_large
from mcp_sub_server.wire.steps import END, Drop, Frame, Message, Wire

# How long running requests may take to finish once the input has ended.
_FINISH_SECONDS = 1.0


class StdioServer:
    """Reads one client's lines, and writes all that is sent to that client."""

    may_stream = True
    # The members of `Arrival`. A pipe has no HTTP method, path or headers.
    transport = STDIO
    verb = path = ""
    message = None

    def __init__(self, run: Run, wire: Wire, tamper: Tamper, max_line_bytes: int) -> None:
        self.wire_id = wire.id
        self._run = run
        self._wire = tamper(run, wire, self)
        self._limit = max_line_bytes
        self._session_id: str | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        self._modern_requests: dict[RequestId, asyncio.Task[None]] = {}

    async def serve(self, chunks: AsyncIterator[bytes]) -> None:
        """Returns once the input has ended (stdio.eof), or nobody takes the output."""
        splitter = LineSplitter(self._limit)
        try:
            async for chunk in chunks:
                for line in splitter.feed(chunk):
                    await self._take_line(line)
                    if not await self.drained():
                        return
            for line in splitter.feed(b"\n"):  # a last line may lack its end
                await self._take_line(line)
        finally:
            await self._finish()

    async def _finish(self) -> None:
        streams = [stream for stream in self._run.streams if stream.outlet is self]
        for stream in streams:
            stream.end("result")
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=_FINISH_SECONDS)
        for task in self._tasks:
            task.cancel()
        if self._session_id:
            self._run.tasks.spawn(self._run.store.end_session(self._session_id, "disconnected"))

    async def _take_line(self, line: bytes | None) -> None:
        """`line` is None for one that is too long."""
        run = self._run
        if line is not None and not line.strip():
            return
        run.recorder.record("in", self.wire_id, {}, b"" if line is None else line + b"\n")
        if run.environment.sinks:
            run.live_check.check_soon(self.wire_id)
        message = session = None
        try:
            if self._session_id:
                session = await run.store.session(self._session_id)
            if line is None:
                raise too_large(self._limit)
            message = jsonrpc.parse(line.removeprefix(codecs.BOM_UTF8))
            message_era = self._era_of(message, session)
        except (ProtocolError, StoreUnavailable) as error:
            newest = run.revisions[-1]
            sender = dispatch.legacy_sender(run, self.wire_id, None, session, newest)
            self._refuse(sender, error, message)
        else:
            await self._serve(line, message, message_era, session)
        await asyncio.sleep(0)  # let the request begin before the next one is looked at

    def _era_of(self, message: Any, session: Session | None) -> Era:
        run = self._run
        if not run.legacy or not run.modern:
            return Era.MODERN if run.modern else Era.LEGACY
        if _cancelled_id(message) in self._modern_requests:
            return Era.MODERN
        message_era = era.of_stdio_message(message, in_session=session is not None)
        if message_era is None:
            text = "the request has no _meta: add it, or initialize first"
            raise ProtocolError(INVALID_PARAMS, text, rule="meta.required")
        return message_era

    async def _serve(
        self, line: bytes, message: Any, message_era: Era, session: Session | None
    ) -> None:
        run, wire_id = self._run, self.wire_id
        if message_era is Era.MODERN:
            serve, sender = self._modern, dispatch.modern_sender(run, wire_id, message)
        else:
            serve = self._legacy
            sender = dispatch.legacy_sender(run, wire_id, message, session, run.legacy[-1])
        try:
            if run.settings.strict and line.startswith(codecs.BOM_UTF8):
                sender.enforce(BYTE_ORDER_MARK)
            await serve(sender, message)
        except (ProtocolError, StoreUnavailable) as error:
            self._refuse(sender, error, message)

    def _refuse(self, sender: Sender, error: Exception, message: Any) -> None:
        frame = sender.refuse(error, message)
        if jsonrpc.expects_reply(message, sender.revision):
            self.write(frame)

    # The modern era

    async def _modern(self, sender: Sender, message: Any) -> None:
        if await dispatch.admit_modern(sender, message) is Kind.NOTIFICATION:
            cancelled = _cancelled_id(message)
            if cancelled is not None and cancelled in self._modern_requests:
                sender.record_event("request/cancel", id=shorten(str(cancelled)))
                self._modern_requests.pop(cancelled).cancel()
            return
        request = Request(sender, message, self)
        if request.id in self._modern_requests:
            # Two subscriptions with one id could be neither told apart nor cancelled.
            problem = id_in_flight(request.id)
            raise refusal(problem.detail, rule=problem.rule)
        quota = self._run.environment.requests
        quota.take()
        task = self._modern_requests[request.id] = self._run.tasks.spawn(self._answer(request))
        task.add_done_callback(lambda _: quota.give_back())
        self._track(task)

    async def _answer(self, request: Request) -> None:
        try:
            await self._respond(await dispatch.answer(request))
        finally:
            if self._modern_requests.get(request.id) is asyncio.current_task():
                del self._modern_requests[request.id]

    # The legacy era

    async def _legacy(self, sender: Sender, message: Any) -> None:
        task = await dispatch.receive_legacy(sender, message, self, self._respond)
        if task is None:
            return
        self._track(task)
        if jsonrpc.method_of(message) == "initialize":
            await task  # the next line may need the session, and may be here already
            if sender.session and sender.session.id != self._session_id:
                self._session_id = sender.session.id
                self._track(self._run.tasks.spawn(self._notify_session(sender.session.id)))

    async def _notify_session(self, session_id: str) -> None:
        await SessionNotifier(self._run, session_id, self).serve()
        if not self._run.closed and await self._run.store.session(session_id) is None:
            # With no 404 to say that the session is gone, the client would wait for ever.
            self._wire.send(END)

    async def _respond(self, frame: Frame | None) -> None:
        if frame:
            self.write(frame)

    def _track(self, task: asyncio.Task[None]) -> None:
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def header(self, name: str) -> str | None:
        return None

    # The `Outlet` protocol (server/frames.py), through which a handler writes

    @property
    def congested(self) -> bool:
        return self._wire.congested

    async def drained(self) -> bool:
        return await self._wire.drained()

    def write(self, frame: Frame) -> None:
        self._wire.send(Message(frame, "line"))

    async def send(self, frame: Frame) -> bool:
        was_open = self._wire.open
        self.write(frame)
        return was_open

    async def interrupt(self) -> None:
        """A pipe cannot be opened again."""

    def drop(self) -> None:
        self._wire.send(Drop())


def _cancelled_id(message: Any) -> RequestId | None:
    """The request that a message cancels, if it is a cancellation."""
    params = message.get("params") if jsonrpc.method_of(message) == CANCELLED else None
    request_id = params.get("requestId") if type(params) is dict else None
    return request_id if jsonrpc.is_id(request_id) else None
