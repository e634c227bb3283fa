"""Streamable HTTP in the legacy era: sessions, the GET stream, and DELETE."""

import asyncio

from mcp_sub_server.protocol import headers
from mcp_sub_server.protocol.errors import refusal
from mcp_sub_server.protocol.methods import INITIALIZED
from mcp_sub_server.protocol.violation import show
from mcp_sub_server.server import dispatch, legacy
from mcp_sub_server.server.subscriptions.subscribe import Feed
from mcp_sub_server.server.transports.exchange import Exchange
from mcp_sub_server.server.transports.resumable import (
    POSTED,
    STANDALONE,
    ResumableStream,
    parse_event_id,
)
from mcp_sub_server.wire.steps import END, Head


async def serve(exchange: Exchange) -> None:
    await _join(exchange)
    if exchange.verb == "POST":
        await _post(exchange)
    elif exchange.verb == "GET":
        await _get(exchange)
    else:
        assert exchange.call.session is not None
        await exchange.run.store.end_session(exchange.call.session.id, "deleted")
        exchange.wire.send(Head(200), END)


async def join_if_known(exchange: Exchange) -> None:
    session_id = exchange.header(headers.SESSION_ID)
    session = await exchange.run.store.session(session_id) if session_id else None
    legacy.join(exchange.call, session if session and session.revision else None)


async def _join(exchange: Exchange) -> None:
    call = exchange.call
    await join_if_known(exchange)
    if call.session:
        _check_version_header(exchange)
    elif exchange.header(headers.SESSION_ID):
        message = "there is no such session: initialize again, without Mcp-Session-Id"
        raise refusal(message, 404, "session.gone-404")
    elif call.method != "initialize":
        if call.method == INITIALIZED:  # so the client has been given an id
            call.finding("c.session", "Mcp-Session-Id was not sent back")
        elif exchange.verb == "POST" and type(call.message) is not list:
            dispatch.check_envelope(call)
        raise refusal("Mcp-Session-Id is missing: initialize first", 400, "session.missing-400")


def _check_version_header(exchange: Exchange) -> None:
    call, known = exchange.call, exchange.run.revisions
    named = exchange.header(headers.PROTOCOL_VERSION)
    if named is None:
        call.tolerate("c.version-header", "MCP-Protocol-Version is missing")
    elif named != call.revision.name:
        call.finding("c.version-agreed", f"{call.revision} was agreed, but {show(named)} was sent")
        # A server from before the header was invented would not look at it.
        if known[-1].version_header and all(named != revision.name for revision in known):
            raise refusal(
                f"unsupported MCP-Protocol-Version {show(named)}", 400, "http.version-400"
            )


async def _post(exchange: Exchange) -> None:
    """The answer is carried by a task of its own, which a client may leave and come back to."""
    call = exchange.call
    exchange.check_manners()
    stream = call.outlet = ResumableStream(exchange, f"{POSTED}{exchange.wire_id}")
    call.streamed = not exchange.prefers_json
    # A tool may take its time, and a client can resume only a stream that has begun.
    if call.method == "tools/call" and call.streamed:
        stream.begin_early = True
    answer = await legacy.receive(call)
    if answer is None:
        call.outlet = exchange  # see `Exchange.finish`
        exchange.accept()
        return
    finished = exchange.run.tasks.spawn(stream.carry(answer))
    await asyncio.wait((finished, stream.interrupted), return_when=asyncio.FIRST_COMPLETED)
    if finished.done() and not finished.cancelled():
        call.outlet = exchange  # as above
        finished.result()


async def _get(exchange: Exchange) -> None:
    """Open the session's stream, or resume whichever stream Last-Event-ID belongs to."""
    run, call = exchange.run, exchange.call
    assert call.session is not None
    exchange.check_manners()
    last = exchange.header(headers.LAST_EVENT_ID) if call.revision.resumption else None
    name, number = parse_event_id(last or "")
    with run.environment.streams.one():
        exchange.expect_long_stream()
        kept = await run.store.replay(call.session.id, name, number) if name else []
        # A request's stream that has been heard to its end, or is forgotten, has no more to give.
        unheard = any(sent.data and sent.number > number for sent in kept)
        if name.startswith(POSTED) and kept and (unheard or not kept[-1].last):
            call.event("stream/open", resumed=True)
            await ResumableStream(exchange, name).follow_request(number)
            return
        resumed = name.startswith(STANDALONE)
        call.event("stream/open", resumed=resumed)
        stream = ResumableStream(exchange, name if resumed else f"{STANDALONE}{exchange.wire_id}")
        if resumed and not (kept and kept[0].number == number):
            # Some of what it missed is gone, so have it read everything again.
            await run.store.repeat_all(call.session.id)
        await stream.follow_session(Feed(run, call.session.id, stream), number if resumed else None)
