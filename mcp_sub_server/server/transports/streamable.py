"""Streamable HTTP: parse the message, decide its era, and serve it.

The modern era is served here, and the legacy era in `streamable_legacy.py`.
"""

from mcp_sub_server.protocol import era
from mcp_sub_server.protocol.era import Era
from mcp_sub_server.protocol.errors import INVALID_PARAMS, ProtocolError, refusal
from mcp_sub_server.protocol.jsonrpc import Kind
from mcp_sub_server.protocol.methods import LISTEN
from mcp_sub_server.server.messages import dispatch, modern
from mcp_sub_server.server.messages.request import Request
from mcp_sub_server.server.transports import streamable_legacy
from mcp_sub_server.server.transports.exchange import Exchange


async def serve(exchange: Exchange) -> None:
    run = exchange.run
    if exchange.verb == "POST":
        try:
            exchange.parse()
        except ProtocolError as error:  # an error's form depends on the session's revision
            session = await streamable_legacy.find_session(exchange)
            exchange.refuse(streamable_legacy.sender_of(exchange, session), error)
            return

    if run.legacy and run.modern:  # it serves revisions of both eras
        request_era = era.of_http_request(exchange.message, exchange.header)
    else:
        request_era = Era.MODERN if run.modern else Era.LEGACY

    if request_era is None:
        message = "the request has neither a session nor _meta: add _meta, or initialize first"
        raise ProtocolError(INVALID_PARAMS, message, status=400, rule="meta.required")
    # The modern era has no GET stream, and no session to DELETE (http.modern-only).
    verbs = ("POST",) if request_era is Era.MODERN else ("GET", "POST", "DELETE")
    if exchange.verb not in verbs:
        exchange.more_headers = (("Allow", ", ".join(verbs)),)
        raise refusal(f"{exchange.verb} is not served here: POST a message", 405)
    await (_serve_modern if request_era is Era.MODERN else streamable_legacy.serve)(exchange)


async def _serve_modern(exchange: Exchange) -> None:
    """The request is served in this task, so a disconnect cancels it (http.drop-cancels)."""
    sender = modern.sender_of(exchange.run, exchange.wire_id, exchange.message)
    try:
        kind = await modern.admit(sender, exchange.message, exchange.header)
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
