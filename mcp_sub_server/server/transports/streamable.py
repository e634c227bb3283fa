"""Streamable HTTP: parse the message, decide its era, and serve it.

In the modern era each message is a POST that stands alone. Its response is one JSON body or an SSE
stream, and closing the connection cancels the request.

In the legacy era a POST of `initialize` opens a session, which later requests name in the
Mcp-Session-Id header, and which DELETE ends. A subscriber POSTs `resources/subscribe`, and its
updates come on a separate GET stream. A broken stream can be resumed: see `resumable.py`.
"""

from mcp_sub_server.protocol import era, headers, jsonrpc
from mcp_sub_server.protocol.era import Era
from mcp_sub_server.protocol.errors import INVALID_PARAMS, ProtocolError, refusal
from mcp_sub_server.protocol.jsonrpc import Kind
from mcp_sub_server.protocol.methods import INITIALIZED, LISTEN
from mcp_sub_server.protocol.revisions import BY_NAME
from mcp_sub_server.protocol.schema import show
from mcp_sub_server.rules.checks.http import check_version_header
from mcp_sub_server.server import dispatch
from mcp_sub_server.server.request import Request, Sender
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
    run = exchange.run
    if exchange.verb == "POST":
        try:
            exchange.parse()
        except ProtocolError as error:  # an error's form depends on the session's revision
            session = await _find_session(exchange)
            exchange.refuse(_legacy_sender(exchange, session), error)
            return

    if run.legacy and run.modern:  # it serves revisions of both eras
        request_era = era.of_http_request(exchange.message, exchange.header)
    else:
        request_era = Era.MODERN if run.modern else Era.LEGACY

    if request_era is None:
        message = "the request has neither a session nor _meta: add _meta, or initialize first"
        raise ProtocolError(INVALID_PARAMS, message, status=400, rule="meta.required")
    is_modern = request_era is Era.MODERN
    # The modern era has no GET stream, and no session to DELETE (http.modern-only).
    verbs = ("POST",) if is_modern else ("GET", "POST", "DELETE")
    if exchange.verb not in verbs:
        exchange.more_headers = (("Allow", ", ".join(verbs)),)
        raise refusal(f"{exchange.verb} is not served here: POST a message", 405)
    await (_serve_modern if is_modern else _serve_legacy)(exchange)


async def _serve_modern(exchange: Exchange) -> None:
    """The request is served in this task, so a disconnect cancels it (http.drop-cancels)."""
    sender = dispatch.modern_sender(exchange.run, exchange.wire_id, exchange.message)
    try:
        kind = await dispatch.admit_modern(sender, exchange.message, exchange.header)
        exchange.refuse_if_strict(sender)
    except Exception as error:
        exchange.refuse(sender, error)
        return
    if kind is Kind.NOTIFICATION:
        exchange.respond_accepted()
        return
    request = Request(sender, exchange.message, exchange, exchange.header)
    if request.method == LISTEN:
        exchange.expect_long_stream()
    # For subscriptions/listen, `answer` returns only when the subscription ends.
    exchange.respond(await dispatch.answer(request))


# The legacy era


async def _serve_legacy(exchange: Exchange) -> None:
    session = await _find_session(exchange)
    sender = _legacy_sender(exchange, session)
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


async def _find_session(exchange: Exchange) -> Session | None:
    """The session that Mcp-Session-Id names. One with no revision has not had its initialize."""
    session_id = exchange.header(headers.SESSION_ID)
    session = await exchange.run.store.session(session_id) if session_id else None
    return session if session and session.revision else None


def _legacy_sender(exchange: Exchange, session: Session | None) -> Sender:
    default = BY_NAME[session.revision] if session else exchange.revision_in_header()
    if default.modern and exchange.message is not None:  # a legacy message, a modern header
        default = exchange.run.legacy[-1]
    return dispatch.legacy_sender(
        exchange.run, exchange.wire_id, exchange.message, session, default
    )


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
    named = exchange.header(headers.PROTOCOL_VERSION)
    asked_for = jsonrpc.member(exchange.message, "params", "protocolVersion")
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
    task = await dispatch.receive_legacy(sender, exchange.message, stream, stream.respond)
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
