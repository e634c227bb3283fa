"""From a message to its handler, and from what that returns to a frame."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

from mcp_sub_server.protocol import errors, jsonrpc
from mcp_sub_server.protocol.errors import ProtocolError, shorten
from mcp_sub_server.protocol.jsonrpc import Json, Kind
from mcp_sub_server.protocol.methods import METHODS
from mcp_sub_server.protocol.violation import Violation, show
from mcp_sub_server.server.call import Call
from mcp_sub_server.server.input.modern import InputRequired
from mcp_sub_server.server.methods import completion, handshake, logs, prompts, resources, tools
from mcp_sub_server.server.methods.results import finish_result
from mcp_sub_server.server.subscriptions import listen, subscribe
from mcp_sub_server.store.base import StoreUnavailable
from mcp_sub_server.wire.steps import Frame


class Handler(NamedTuple):
    # Returns the result, or None where the request is to have no response.
    handle: Callable[[Call], Awaitable[Json | None]]
    # The capability that the scenario must offer.
    needs: str = ""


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

_NO_TOOLS_HINT = "this server has no tools, and some clients drop such a server: try --tool"


def check_envelope(call: Call) -> Kind:
    """Say what kind of message this is, or refuse it as no JSON-RPC message at all."""
    message = jsonrpc.checkable(call.message, call.revision)
    violation = call.run.schemas[call.revision].check_envelope(message)
    if violation is None and "id" in message and not jsonrpc.is_id(message["id"]):
        expected = "a string, or an integer that fits 64 bits"
        raise errors.refusal(f"$.id: expected {expected}, got {show(message['id'])}")
    kind = jsonrpc.classify(message)
    if violation:
        # Older envelopes describe `params._meta` too, but a fault there is one of the params.
        if kind is Kind.REQUEST and violation.path.startswith("$.params."):
            raise invalid(call, violation, errors.INVALID_PARAMS, 200)
        raise invalid(call, violation, errors.INVALID_REQUEST, 400)
    assert kind is not None
    return kind


def check_notification(call: Call) -> None:
    """One that we do not know is no fault of the client's."""
    method = METHODS[call.revision].get(call.method)
    schema = call.run.schemas[call.revision]
    if method and (violation := schema.check_body(call.message, method.definition)):
        raise invalid(call, violation, errors.INVALID_PARAMS, 400)


def invalid(call: Call, violation: Violation, code: int, status: int) -> ProtocolError:
    call.finding("rpc.schema", str(violation))
    return ProtocolError(code, str(violation), violation.to_json(), status=status)


def unavailable(error: StoreUnavailable) -> ProtocolError:
    return ProtocolError(errors.INTERNAL_ERROR, f"try again later: {error}", status=503)


async def answer(call: Call) -> Frame | None:
    """The response to a request whose envelope is sound. None if it is to have none."""
    try:
        result = await _find_handler(call).handle(call)
    except InputRequired as unfinished:
        result = unfinished.result
    except ProtocolError as error:
        return call.refuse(error)
    except StoreUnavailable as error:
        return call.refuse(unavailable(error))
    except Exception as error:  # our own bug, which must not cost the client its answer
        call.event("error", message=f"internal error in {call.method}: {error!r}")
        return call.refuse(ProtocolError(errors.INTERNAL_ERROR, "internal error"))
    if result is None:
        return None
    message = jsonrpc.result(call.message["id"], finish_result(call, result))
    frame = call.run.frames.make(call.revision, message, {"step": "frame", "answers": call.method})
    return frame or call.refuse(ProtocolError(errors.INTERNAL_ERROR, "internal error"))


def _find_handler(call: Call) -> Handler:
    name = call.message["method"]
    method, handler = METHODS[call.revision].get(name), HANDLERS.get(name)
    if method is None or handler is None:
        raise _not_found(call, f"{call.revision} has no such request for a server")
    if handler.needs and handler.needs not in call.run.scenario.offers:
        # Before there was a capability for completion, a client could only try.
        if handler.needs != "completions" or call.revision.completions_capability:
            call.finding("c.caps", f"{name} was sent, but the server declares no {handler.needs}")
        if name == "tools/list" and call.run.settings.scenario == "review":
            call.event("hint", message=_NO_TOOLS_HINT)
        raise _not_found(call, f"this server declares no {handler.needs}")
    if violation := call.run.schemas[call.revision].check_body(call.message, method.definition):
        raise invalid(call, violation, errors.INVALID_PARAMS, 200)
    return handler


def _not_found(call: Call, why: str) -> ProtocolError:
    message = f"method not found: {shorten(call.method)}: {why}"
    status = 404 if call.revision.modern else 200  # http.method-404
    return ProtocolError(errors.METHOD_NOT_FOUND, message, status=status)
