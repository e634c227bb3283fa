"""The modern era's checks on a message.

There is no session, so each request carries its version and the client's capabilities in `_meta`.
The specification gives no order for the checks. This is the order of the official servers.
"""

from typing import Any

from mcp_sub_server.protocol import era, errors, headers, meta
from mcp_sub_server.protocol.errors import ProtocolError, refusal, shorten
from mcp_sub_server.protocol.jsonrpc import Json, Kind
from mcp_sub_server.protocol.violation import show
from mcp_sub_server.rules.checks.http import Header, check_mirrored_headers
from mcp_sub_server.rules.checks.message import check_request_meta
from mcp_sub_server.server.messages import dispatch
from mcp_sub_server.server.messages.sender import Sender, header_mismatch
from mcp_sub_server.server.methods.identity import record_client
from mcp_sub_server.server.run import Run


def sender_of(run: Run, wire_id: int, message: Any) -> Sender:
    """The client, with the revision that `_meta` names. Failing that the newest, for the error."""
    named = meta.of(message).get(meta.PROTOCOL_VERSION)
    revision = run.modern[-1]
    for known in run.modern:
        if known.name == named:
            revision = known
    return Sender(run, revision, wire_id)


async def admit(sender: Sender, message: Any, header: Header | None = None) -> Kind:
    """Check a message, and return whether it is a request or a notification.

    Raises ProtocolError to refuse it. `header` looks up an HTTP header, and is None on stdio.
    """
    if type(message) is list:
        raise refusal(f"{sender.revision} has no batches")
    if type(message) is dict and "method" not in message and message.keys() & {"result", "error"}:
        raise refusal(
            f"in {sender.revision} the server sends no requests, so it takes no responses"
        )
    kind = dispatch.check_envelope(sender, message)
    if kind is Kind.REQUEST:
        _check_request(sender, message, header)
        _identify_client(sender, message)
        if sender.run.state.starts_over:  # not MCP: the review scenario restarts for a new client
            is_new_client = message["method"] == "server/discover"
            await sender.run.state.start_over_if_finished(is_new_client=is_new_client)
    else:
        # A notification has no version in `_meta`, so only the header can name one.
        version = header(headers.PROTOCOL_VERSION) if header else None
        if version and all(version != known.name for known in sender.run.modern):
            raise _unsupported(sender.run, version)
        dispatch.check_notification(sender, message)
    return kind


def _check_request(sender: Sender, message: Json, header: Header | None) -> None:
    if message["method"] == "initialize" and not era.has_modern_meta(message):
        # A legacy client. Name our versions, which it can show to its user (ver.name-versions).
        raise _unsupported(sender.run, str(message.get("params", {}).get("protocolVersion", "")))
    if problem := check_request_meta(message):
        raise ProtocolError(errors.INVALID_PARAMS, problem.detail, status=400, rule="meta.required")
    if header and (problem := check_mirrored_headers(message, header)):
        raise header_mismatch(problem)
    version = message["params"]["_meta"][meta.PROTOCOL_VERSION]
    if version != sender.revision.name:  # `sender_of` found no such revision
        raise _unsupported(sender.run, version)


def _unsupported(run: Run, requested: str) -> ProtocolError:
    supported = [revision.name for revision in run.modern]
    return ProtocolError(
        errors.UNSUPPORTED_VERSION,
        f"unsupported protocol version {show(requested)}: use {' or '.join(supported)}",
        {"supported": supported, "requested": requested},
        status=400,
        rule="ver.unsupported",
    )


def _identify_client(sender: Sender, message: Json) -> None:
    """Put the client's name in the trace. A request without one is still served."""
    info = message["params"]["_meta"].get(meta.CLIENT_INFO)
    if type(info) is dict and type(info.get("name")) is str and type(info.get("version")) is str:
        sender.name = shorten(info["name"])
        # server/discover records the client itself, but a client need not send that.
        if sender.run.clients.add(sender.name) and message["method"] != "server/discover":
            record_client(sender, info)
