"""Streamable HTTP: telling the eras apart, and the whole of the modern one."""

from mcp_sub_server.protocol import headers
from mcp_sub_server.protocol.errors import INVALID_PARAMS, ProtocolError, refusal
from mcp_sub_server.protocol.jsonrpc import Kind
from mcp_sub_server.protocol.methods import LISTEN, METHODS
from mcp_sub_server.protocol.revisions import LEGACY
from mcp_sub_server.server import dispatch, modern
from mcp_sub_server.server.transports import streamable_legacy
from mcp_sub_server.server.transports.exchange import Exchange

_LEGACY_NAMES = frozenset(revision.name for revision in LEGACY)


async def serve(exchange: Exchange) -> None:
    if exchange.verb == "POST":
        await _post(exchange)
        return
    is_legacy = exchange.run.legacy and not _has_modern_headers(exchange)
    if is_legacy and exchange.verb in ("GET", "DELETE"):
        await streamable_legacy.serve(exchange)
    else:  # http.modern-only
        exchange.more_headers = (("Allow", "GET, POST, DELETE" if is_legacy else "POST"),)
        raise refusal(f"{exchange.verb} is not served here: POST a message", 405)


async def _post(exchange: Exchange) -> None:
    run, call = exchange.run, exchange.call
    try:
        exchange.parse()
    except ProtocolError:
        await streamable_legacy.join_if_known(exchange)  # for the revision to word the error in
        raise
    if _is_modern(exchange):
        await _serve_modern(exchange)
    elif run.modern and _shows_no_era(exchange):
        message = "the request has neither a session nor _meta: initialize, or describe it in _meta"
        raise ProtocolError(INVALID_PARAMS, message, status=400, rule="meta.required")
    else:
        if call.revision.modern:
            call.revision = run.legacy[-1]
        await streamable_legacy.serve(exchange)


def _is_modern(exchange: Exchange) -> bool:
    run, call = exchange.run, exchange.call
    if not run.legacy or not run.modern:  # the run knows one era only
        return not run.legacy
    if modern.describes_itself(call.message):
        return True
    # Some legacy clients put the newest version that they know in the header of initialize.
    return call.method != "initialize" and _has_modern_headers(exchange)


def _has_modern_headers(exchange: Exchange) -> bool:
    """No session, and a version that is not a legacy one, even if we do not know it."""
    version = exchange.header(headers.PROTOCOL_VERSION)
    return bool(
        exchange.run.modern
        and version is not None
        and version not in _LEGACY_NAMES
        and exchange.header(headers.SESSION_ID) is None
    )


def _shows_no_era(exchange: Exchange) -> bool:
    """Each era owes such a request a 400, and the modern one names the code."""
    call = exchange.call
    return (
        call.method in METHODS[exchange.run.modern[-1]]
        and "id" in call.message
        and exchange.header(headers.SESSION_ID) is None
        and exchange.header(headers.PROTOCOL_VERSION) is None
    )


async def _serve_modern(exchange: Exchange) -> None:
    """The request is served in this task, so a disconnect cancels it (http.drop-cancels)."""
    call = exchange.call
    call.revision = exchange.run.modern[-1]
    call.header = exchange.header
    call.streamed = not exchange.prefers_json
    kind = await modern.admit(call)
    exchange.check_manners()
    if kind is Kind.NOTIFICATION:
        exchange.accept()
        return
    if call.method == LISTEN:
        exchange.expect_long_stream()
    exchange.respond(await dispatch.answer(call))
