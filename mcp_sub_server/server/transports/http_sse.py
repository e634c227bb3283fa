"""The HTTP+SSE transport of 2024-11-05: one stream for all output, and POSTs for all input.

A GET opens the stream and a session. The first event, `endpoint`, gives the URL to POST to. Each
POST gets an empty 202, and the response to its message comes on the stream.
"""

from urllib.parse import urlencode

import orjson

from mcp_sub_server.protocol import sse
from mcp_sub_server.protocol.errors import ProtocolError, refusal
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.server import dispatch, handshake
from mcp_sub_server.server.request import Sender
from mcp_sub_server.server.run import Run
from mcp_sub_server.server.store.base import Session
from mcp_sub_server.server.subscriptions import SessionNotifier
from mcp_sub_server.server.tasks import address
from mcp_sub_server.server.transports.exchange import Exchange
from mcp_sub_server.wire.steps import END, Frame, Raw


async def serve_stream(exchange: Exchange) -> None:
    run = exchange.run
    _require(exchange, "GET")

    def write_output(signal: Json) -> None:
        exchange.write(Frame(signal["message"], orjson.dumps(signal["message"]), signal["about"]))

    with run.environment.streams.hold_one():
        session = await handshake.open_session(run)
        query = {"session": session.id}
        if "token" in exchange.request.query:  # the client will need it in its POSTs' URL too
            query["token"] = exchange.request.query["token"]
        base = exchange.request.path.rstrip("/").removesuffix("/sse")
        endpoint = f"{base}/messages?{urlencode(query, errors='replace')}".encode()
        try:
            with run.signals.handle(address("output", session.id), write_output):
                exchange.expect_long_stream()
                _sender_of(exchange, session).record_event("stream/open", resumed=False)
                exchange.stream(Raw(sse.encode(endpoint, event="endpoint"), "endpoint"))
                await SessionNotifier(run, session.id, exchange).serve()
            exchange.stream(END)
        finally:  # the session ends with its stream
            run.tasks.spawn(run.store.end_session(session.id, "disconnected"))


async def serve_post(exchange: Exchange) -> None:
    run = exchange.run
    _require(exchange, "POST")
    session = await run.store.session(exchange.request.query.get("session", ""))
    if session is None:
        raise refusal("there is no such session: open the event stream again", 404)
    try:
        exchange.parse()
    except ProtocolError as error:
        exchange.refuse(_sender_of(exchange, session), error)
        return
    sender, outlet = _sender_of(exchange, session), _ToStream(run, session.id, exchange.wire_id)
    try:
        exchange.refuse_if_strict(sender)
        await dispatch.receive_legacy(sender, exchange.message, outlet, outlet.respond)
    except Exception as error:
        exchange.refuse(sender, error)
    else:
        exchange.respond_accepted()


def _sender_of(exchange: Exchange, session: Session) -> Sender:
    run = exchange.run
    return dispatch.legacy_sender(run, exchange.wire_id, exchange.message, session, run.legacy[0])


def _require(exchange: Exchange, verb: str) -> None:
    if exchange.verb != verb:
        exchange.more_headers = (("Allow", verb),)
        raise refusal(f"{exchange.verb} is not served here: Streamable HTTP is at /mcp", 405)


class _ToStream:
    """A POST's `Outlet`: the session's stream, which may be open on another replica."""

    may_stream = True
    congested = False

    def __init__(self, run: Run, session_id: str, wire_id: int) -> None:
        self.wire_id = wire_id
        self._run = run
        self._session_id = session_id

    async def respond(self, frame: Frame | None) -> None:
        if frame:
            await self.send(frame)

    async def send(self, frame: Frame) -> bool:
        to = address("output", self._session_id)
        await self._run.store.signal({"to": to, "message": frame.message, "about": frame.about})
        return True

    def write(self, frame: Frame) -> None:
        self._run.tasks.spawn(self.send(frame))

    async def drained(self) -> bool:
        return True

    async def interrupt(self) -> None:
        """This transport has no resumption."""

    def drop(self) -> None:
        self._run.tasks.spawn(self._run.store.end_session(self._session_id, "dropped"))
