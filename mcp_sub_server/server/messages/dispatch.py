"""Checks a message against its schema, calls its handler, and makes the response. Both eras."""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from mcp_sub_server.protocol import errors, jsonrpc
from mcp_sub_server.protocol.errors import ProtocolError, shorten
from mcp_sub_server.protocol.jsonrpc import Json, Kind
from mcp_sub_server.protocol.methods import METHODS
from mcp_sub_server.protocol.violation import Violation, show
from mcp_sub_server.server.input.modern import InputRequired
from mcp_sub_server.server.messages.request import Request
from mcp_sub_server.server.messages.sender import Sender
from mcp_sub_server.server.methods import (
    completion,
    handshake,
    logs,
    prompts,
    resources,
    tools,
)
from mcp_sub_server.server.methods.results import with_modern_members
from mcp_sub_server.server.store.base import StoreUnavailable
from mcp_sub_server.server.subscriptions import listen, subscribe
from mcp_sub_server.wire.steps import Frame


class Handler(NamedTuple):
    # Returns the result, or None where the request is to have no response.
    handle: Callable[[Request], Awaitable[Json | None]]
    # The server capability without which the method is not found.
    capability: str = ""


# protocol/methods.py says which revisions have each method, and its schema definitions.
HANDLERS = {
    "initialize": Handler(handshake.initialize),
    "server/discover": Handler(handshake.discover),
    "ping": Handler(handshake.ping),
    "resources/list": Handler(resources.list_resources),
    "resources/templates/list": Handler(resources.list_templates),
    "resources/read": Handler(resources.read),
    "resources/subscribe": Handler(subscribe.subscribe),
    "resources/unsubscribe": Handler(subscribe.unsubscribe),
    "subscriptions/listen": Handler(listen.listen),
    "tools/list": Handler(tools.list_tools, "tools"),
    "tools/call": Handler(tools.call_tool, "tools"),
    "prompts/list": Handler(prompts.list_prompts, "prompts"),
    "prompts/get": Handler(prompts.get_prompt, "prompts"),
    "completion/complete": Handler(completion.complete, "completions"),
    "logging/setLevel": Handler(logs.set_level, "logging"),
}

_NO_TOOLS_HINT = "this server has no tools, and some clients drop such a server: try {}"


def check_envelope(sender: Sender, message: Any) -> Kind:
    """Return the kind of JSON-RPC message. Raises ProtocolError if its envelope is invalid."""
    schema, kind = sender.run.schemas[sender.revision], jsonrpc.classify(message)
    if kind is Kind.ERROR:
        message = jsonrpc.checkable(message, sender.revision)
    if kind is None or not schema.envelope_checker(kind).is_valid(message):
        violation = schema.check_envelope(message)
        assert violation is not None
        # Older schemas put `params._meta` in the envelope, but an error there is Invalid params.
        if kind is Kind.REQUEST and violation.path.startswith("$.params."):
            raise _invalid(violation, errors.INVALID_PARAMS, 200)
        raise _invalid(violation, errors.INVALID_REQUEST, 400)
    if "id" in message and not jsonrpc.is_id(message["id"]):
        expected = "a string, or an integer that fits 64 bits"
        raise errors.refusal(f"$.id: expected {expected}, got {show(message['id'])}")
    return kind


def check_notification(sender: Sender, message: Json) -> None:
    """Check the params of a known notification. An unknown one is accepted, and ignored."""
    method = METHODS[sender.revision].get(message["method"])
    schema = sender.run.schemas[sender.revision]
    if method and (violation := schema.check_body(message, method.definition)):
        raise _invalid(violation, errors.INVALID_PARAMS, 400)


async def answer(request: Request) -> Frame | None:
    """Run the handler, and return its response. None for a listen that ends without one."""
    sender = request.sender
    try:
        result = await _find_handler(request).handle(request)
    except InputRequired as unfinished:  # the client is to retry with the input that this asks for
        result = unfinished.result
    except (ProtocolError, StoreUnavailable) as error:
        return sender.refuse(error, request.message)
    except Exception as error:  # our own bug: the client still gets an answer
        sender.record_event("error", message=f"internal error in {request.method}: {error!r}")
        return _internal_error(request)
    if result is None:
        return None
    if request.revision.modern:
        result = with_modern_members(request.method, result)
    frame = request.run.frames.result(request.revision, request.id, request.method, result)
    return frame or _internal_error(request)  # no frame: our own result failed its schema


def _find_handler(request: Request) -> Handler:
    """Raises ProtocolError for a method that is not served, or params that fail its schema."""
    run, revision = request.run, request.revision
    method, handler = METHODS[revision].get(request.method), HANDLERS.get(request.method)
    if method is None or handler is None:
        raise _not_found(request, f"{revision} has no such request for a server")
    if handler.capability and handler.capability not in run.scenario.offers:
        # Not MCP: a hint in the log, for someone who tries an agent on the default scenario.
        if request.method == "tools/list" and run.settings.scenario == "review":
            remedy = "--tool" if run.settings.case is None else "--workload tools"
            request.sender.record_event("hint", message=_NO_TOOLS_HINT.format(remedy))
        raise _not_found(request, f"this server declares no {handler.capability}")
    if violation := run.schemas[revision].checker(method.definition).check(request.message):
        raise _invalid(violation, errors.INVALID_PARAMS, 200)
    return handler


def _invalid(violation: Violation, code: int, status: int) -> ProtocolError:
    """`status` is for HTTP."""
    return ProtocolError(code, str(violation), violation.to_json(), status=status)


def _not_found(request: Request, why: str) -> ProtocolError:
    message = f"method not found: {shorten(request.method)}: {why}"
    status = 404 if request.revision.modern else 200  # http.method-404
    return ProtocolError(errors.METHOD_NOT_FOUND, message, status=status)


def _internal_error(request: Request) -> Frame:
    error = ProtocolError(errors.INTERNAL_ERROR, "internal error")
    return request.sender.refuse(error, request.message)
