"""The modern era's checks on a request, which must describe itself in full.

The specification gives no order for them. This one is the order of the official servers.
"""

from typing import Any

from mcp_sub_server.protocol import errors, headers, meta
from mcp_sub_server.protocol.errors import ProtocolError, refusal, shorten
from mcp_sub_server.protocol.jsonrpc import Json, Kind
from mcp_sub_server.protocol.violation import json_path, show
from mcp_sub_server.server import dispatch
from mcp_sub_server.server.call import Call
from mcp_sub_server.server.methods.identity import introduce
from mcp_sub_server.server.mirrored import check_mirrored
from mcp_sub_server.server.run import Run


def describes_itself(message: Any) -> bool:
    """Whether a message bears the mark of the modern era."""
    fields = meta.of(message)
    return meta.PROTOCOL_VERSION in fields or meta.CLIENT_CAPABILITIES in fields


async def admit(call: Call) -> Kind:
    """Raises ProtocolError for what may not go on to `dispatch.answer`."""
    if type(call.message) is list:
        call.misplaced("a batch")
        raise refusal(f"{call.revision} has no batches")
    kind = dispatch.check_envelope(call)
    if kind is Kind.NOTIFICATION:
        if call.header and (version := call.header(headers.PROTOCOL_VERSION)):
            _check_version(call, version)
        dispatch.check_notification(call)
        return kind
    if kind is not Kind.REQUEST:
        call.misplaced("a response")
        raise refusal(f"in {call.revision} the server asks nothing, so it takes no responses")
    fields = _check_meta(call)
    if call.header:
        _check_headers(call, fields[meta.PROTOCOL_VERSION])
    _check_version(call, fields[meta.PROTOCOL_VERSION])
    _note_client(call, fields.get(meta.CLIENT_INFO))
    if call.run.state.starts_over:
        await call.run.state.start_over_if_finished(newcomer=call.method == "server/discover")
    return kind


def _check_meta(call: Call) -> Json:
    fields = meta.of(call.message)
    if call.method == "initialize" and not describes_itself(call.message):
        # A legacy client can do nothing but show this to its user (ver.name-versions).
        raise unsupported(call.run, str(call.params.get("protocolVersion", "")))
    for key, wanted in ((meta.PROTOCOL_VERSION, str), (meta.CLIENT_CAPABILITIES, dict)):
        if type(fields.get(key)) is not wanted:
            path = json_path(["params", "_meta", key])
            got = show(fields[key]) if key in fields else "nothing"
            detail = f"{path}: expected {'string' if wanted is str else 'object'}, got {got}"
            call.finding("c.meta", detail)
            raise ProtocolError(errors.INVALID_PARAMS, detail, status=400, rule="meta.required")
    return fields


def _check_headers(call: Call, version: str) -> None:
    """Over HTTP, headers repeat the version, the method and what it acts on, for gateways."""
    method = call.method
    check_mirrored(call, headers.PROTOCOL_VERSION, version)
    check_mirrored(call, headers.METHOD, method)
    name = call.params.get(headers.NAMED_BY[method]) if method in headers.NAMED_BY else None
    if type(name) is str:  # else the schema says what is wrong
        check_mirrored(call, headers.NAME, name, encoded=True)


def _check_version(call: Call, version: str) -> None:
    for revision in call.run.modern:
        if revision.name == version:
            call.revision = revision
            return
    raise unsupported(call.run, version)


def unsupported(run: Run, requested: str) -> ProtocolError:
    supported = [revision.name for revision in run.modern]
    return ProtocolError(
        errors.UNSUPPORTED_VERSION,
        f"unsupported protocol version {show(requested)}: use {' or '.join(supported)}",
        {"supported": supported, "requested": requested},
        status=400,
        rule="ver.unsupported",
    )


def _note_client(call: Call, info: Any) -> None:
    if info is None:
        call.finding("c.client-info", f"{shorten(call.method)} does not name the client")
        return
    if type(info) is dict and type(info.get("name")) is str and type(info.get("version")) is str:
        call.client = shorten(info["name"])
        # Discover introduces the client itself, but a client need not send one.
        if call.run.first_sight(call.client) and call.method != "server/discover":
            introduce(call, info)
