"""The stdio transport: one message a line, both eras on the one pair of pipes."""

import asyncio
import codecs
from collections.abc import AsyncIterator, Awaitable, Coroutine
from typing import Any

from mcp_sub_server.protocol import jsonrpc
from mcp_sub_server.protocol.errors import INVALID_PARAMS, ProtocolError, refusal, shorten
from mcp_sub_server.protocol.jsonrpc import Kind, RequestId
from mcp_sub_server.protocol.lines import LineSplitter
from mcp_sub_server.protocol.methods import CANCELLED, METHODS
from mcp_sub_server.protocol.violation import show
from mcp_sub_server.server import dispatch, legacy, modern
from mcp_sub_server.server.call import Call
from mcp_sub_server.server.run import Run, Stream, Tamper
from mcp_sub_server.server.subscriptions.subscribe import Feed
from mcp_sub_server.store.base import MAX_REMEMBERED_IDS, StoreUnavailable
from mcp_sub_server.store.buffers import id_text
from mcp_sub_server.wire.base import Wire
from mcp_sub_server.wire.body import too_large
from mcp_sub_server.wire.steps import END, Drop, Frame, Message

# How long requests that are under way get, once the input has ended.
_FINISH_SECONDS = 1.0


class Stdio:
    """It is the outlet of every request that it reads."""

    ordered = True
    # As an `Arrival`, it has none of what HTTP has.
    transport = "stdio"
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
        # Of every request on the pipe, in either era, served or not, up to a bound.
        self._id_hashes: set[int] = set()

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
        streams: list[Stream] = [it for it in self._run.streams if it.outlet is self]
        for stream in streams:
            stream.end("result")
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=_FINISH_SECONDS)
        for task in self._tasks:
            task.cancel()
        if self._session_id:
            self._run.tasks.spawn(self._run.store.end_session(self._session_id, "disconnected"))

    async def _take_line(self, line: bytes | None) -> None:
        run = self._run
        if line is not None and not line.strip():
            return
        run.recorder.record("in", self.wire_id, {}, b"" if line is None else line + b"\n")
        call = Call(run, run.revisions[-1], None, self, may_have_sent=self._may_have_sent)
        try:
            if self._session_id:
                legacy.join(call, await run.store.session(self._session_id))
            if line is None:
                raise too_large(self._limit)
            call.message = jsonrpc.parse(line.removeprefix(codecs.BOM_UTF8))
            self._note_ids(call.message)
            serve = self._serve_modern if self._settle_era(call) else self._serve_legacy
            if line.startswith(codecs.BOM_UTF8):
                call.tolerate("json.syntax", "the line begins with a byte order mark")
            await serve(call)
        except (ProtocolError, StoreUnavailable) as error:
            known = error if isinstance(error, ProtocolError) else dispatch.unavailable(error)
            frame = call.refuse(known)
            if call.expects_reply:
                self.write(frame)
        await asyncio.sleep(0)  # let the request begin before the next one is looked at

    def _note_ids(self, line: Any) -> None:
        for request_id in map(jsonrpc.readable_id, line if type(line) is list else [line]):
            if request_id is not None and len(self._id_hashes) < MAX_REMEMBERED_IDS:
                self._id_hashes.add(hash(id_text(request_id)))

    def _may_have_sent(self, request_id: RequestId) -> bool:
        has_lost_count = len(self._id_hashes) >= MAX_REMEMBERED_IDS
        return has_lost_count or hash(id_text(request_id)) in self._id_hashes

    def _settle_era(self, call: Call) -> bool:
        """Give the call its revision. True if that is a modern one."""
        run = self._run
        if not run.legacy or not run.modern:
            is_modern = not run.legacy
        elif modern.describes_itself(call.message) or self._cancels_modern_request(call):
            is_modern = True
        elif call.session or call.method in ("initialize", "ping"):
            is_modern = False
        elif call.method in METHODS[run.modern[-1]] and "id" in call.message:
            message = "the request has no _meta: describe it there, or initialize first"
            raise ProtocolError(INVALID_PARAMS, message, rule="meta.required")
        else:
            is_modern = call.method not in METHODS[run.legacy[-1]]
        if is_modern:
            call.revision, call.session = run.modern[-1], None
        else:
            call.revision = run.legacy[-1]
            legacy.join(call, call.session)
        return is_modern

    def _cancels_modern_request(self, call: Call) -> bool:
        params = call.message.get("params") if call.method == CANCELLED else None
        request_id: Any = params.get("requestId") if type(params) is dict else None
        return jsonrpc.is_id(request_id) and request_id in self._modern_requests

    async def _serve_modern(self, call: Call) -> None:
        if await modern.admit(call) is Kind.NOTIFICATION:
            if self._cancels_modern_request(call):
                call.event("request/cancel", id=shorten(str(call.params["requestId"])))
                self._modern_requests.pop(call.params["requestId"]).cancel()
            return
        request_id = call.message["id"]
        if request_id in self._modern_requests:
            # Two subscriptions with one id could be neither told apart nor cancelled.
            detail = f"the id {show(request_id)} belongs to a request that is under way"
            call.finding("c.id", detail)
            raise refusal(detail, rule="c.id")
        quota = self._run.environment.requests
        quota.take()
        task = self._modern_requests[request_id] = self._start(self._answer_modern(call))
        task.add_done_callback(lambda _: quota.give_back())

    async def _answer_modern(self, call: Call) -> None:
        try:
            await self._carry(dispatch.answer(call))
        finally:
            if self._modern_requests.get(call.message["id"]) is asyncio.current_task():
                del self._modern_requests[call.message["id"]]

    async def _serve_legacy(self, call: Call) -> None:
        answer = await legacy.receive(call)
        if answer is None:
            return
        if call.method != "initialize":
            self._start(self._carry(answer))
            return
        await self._carry(answer)  # what follows may need the session, and may be here already
        if call.session and call.session.id != self._session_id:
            self._session_id = call.session.id
            self._start(self._feed(call.session.id))

    async def _feed(self, session_id: str) -> None:
        await Feed(self._run, session_id, self).serve()
        if not self._run.closed and await self._run.store.session(session_id) is None:
            # With no 404 to say that the session is gone, the client would wait for ever.
            self._wire.send(END)

    async def _carry(self, answer: Awaitable[Frame | None]) -> None:
        if frame := await answer:
            self.write(frame)

    def _start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = self._run.tasks.spawn(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def header(self, name: str) -> str | None:
        return None

    # As an outlet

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
