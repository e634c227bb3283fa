"""Streamable HTTP in the legacy era: sessions, the GET stream, and DELETE.

A subscriber POSTs `initialize` and `resources/subscribe`. Its updates come on a separate GET.
"""

from mcp_sub_server.protocol import headers, jsonrpc
from mcp_sub_server.protocol.errors import ProtocolError, refusal
from mcp_sub_server.protocol.methods import INITIALIZED
from mcp_sub_server.protocol.revisions import BY_NAME
from mcp_sub_server.protocol.violation import show
from mcp_sub_server.rules.checks.http import check_version_header
from mcp_sub_server.server.messages import dispatch, legacy
from mcp_sub_server.server.messages.sender import Sender
from mcp_sub_server.server.store.base import Session
from mcp_sub_server.server.transports.exchange import Exchange
from mcp_sub_server.server.transports.resumable import (
    GET_STREAM,
    POST_STREAM,
    ResumableStream,
    parse_event_id,
)
from mcp_sub_server.wire.steps import END, Head


async def serve(exchange: Exchange) -> None:
    session = await find_session(exchange)
    sender = sender_of(exchange, session)
    try:
        if session is None:
            _check_is_initialize(exchange, sender)
        else:
            _check_version_header(exchange, sender)
        if session is None or exchange.verb == "POST":
            await _post(exchange, sender)
        elif exchange.verb == "GET":
            await _get(exchange, sender, session)
        else:  # DELETE
            await exchange.run.store.end_session(session.id, "deleted")
            exchange.wire.send(Head(200), END)
    except Exception as error:
        exchange.refuse(sender, error)


async def find_session(exchange: Exchange) -> Session | None:
    """The session that Mcp-Session-Id names. One with no revision has not had its initialize."""
    session_id = exchange.header(headers.SESSION_ID)
    session = await exchange.run.store.session(session_id) if session_id else None
    return session if session and session.revision else None


def sender_of(exchange: Exchange, session: Session | None) -> Sender:
    default = BY_NAME[session.revision] if session else exchange.revision_in_header()
    if default.modern and exchange.message is not None:  # a legacy message, a modern header
        default = exchange.run.legacy[-1]
    return legacy.sender_of(exchange.run, exchange.wire_id, exchange.message, session, default)


def _check_is_initialize(exchange: Exchange, sender: Sender) -> None:
    """Without a session only initialize is served. Raises ProtocolError for anything else."""
    message, session_id = exchange.message, exchange.header(headers.SESSION_ID)
    if session_id:
        text = "there is no such session: initialize again, without Mcp-Session-Id"
        raise refusal(text, 404, "session.gone-404")
    method = jsonrpc.method_of(message)
    if method == "initialize":
        _check_version_header_of_initialize(exchange)
        return
    if exchange.verb == "POST" and type(message) is not list and method != INITIALIZED:
        dispatch.check_envelope(sender, message)  # an invalid message gets that error first
    raise refusal("Mcp-Session-Id is missing: initialize first", 400, "session.missing-400")


def _check_version_header_of_initialize(exchange: Exchange) -> None:
    """No version is agreed yet, so the header may name any revision, or the one that is asked for.

    A client that is newer than we are must get a counter-offer (init.version), and not a 400.
    """
    named, params = exchange.header(headers.PROTOCOL_VERSION), exchange.message.get("params")
    asked_for = params.get("protocolVersion") if type(params) is dict else None
    if named not in (None, asked_for, *BY_NAME) and exchange.run.revisions[-1].version_header:
        raise _unsupported_version(named)


def _check_version_header(exchange: Exchange, sender: Sender) -> None:
    named, known = exchange.header(headers.PROTOCOL_VERSION), exchange.run.revisions
    if problem := check_version_header(named, sender.revision):
        if exchange.run.settings.strict:
            sender.enforce(problem)
        # A run limited to revisions from before this header ignores it, as such a server would.
        is_known = named is None or any(named == revision.name for revision in known)
        if not is_known and known[-1].version_header:
            raise _unsupported_version(named)


def _unsupported_version(named: str | None) -> ProtocolError:
    return refusal(f"unsupported MCP-Protocol-Version {show(named)}", 400, "http.version-400")


async def _post(exchange: Exchange, sender: Sender) -> None:
    exchange.refuse_if_strict(sender)
    stream = ResumableStream(exchange, sender, f"{POST_STREAM}{exchange.wire_id}")
    task = await legacy.receive(sender, exchange.message, stream, stream.respond)
    if task is None:  # a notification or a response
        exchange.respond_accepted()
        return
    # A tool call may be slow, and a client can resume only a stream that has begun.
    if exchange.may_stream and jsonrpc.method_of(exchange.message) == "tools/call":
        await stream.begin()
    await stream.until_closed()


async def _get(exchange: Exchange, sender: Sender, session: Session) -> None:
    """Open the session's stream, or resume whichever stream Last-Event-ID belongs to."""
    exchange.refuse_if_strict(sender)
    last_id = exchange.header(headers.LAST_EVENT_ID) if sender.revision.resumption else None
    name, number = parse_event_id(last_id or "")
    with exchange.run.environment.streams.hold_one():
        exchange.expect_long_stream()
        sender.record_event("stream/open", resumed=bool(name))
        stream = ResumableStream(exchange, sender, name or f"{GET_STREAM}{exchange.wire_id}")
        if name.startswith(POST_STREAM):
            await stream.resume_post_stream(number)
        else:
            await stream.serve_get_stream(number if name else None)
