"""What the server does with a parsed message, whichever transport it came by.

The transport decides the message's era, and then:

- In the modern era, `admit_modern` checks the message, and the transport awaits `answer`. There is
  no session, so each request carries its version and the client's capabilities in `_meta`.
- In the legacy era, `receive_legacy` checks the message against its session, and runs `answer` in
  a task of its own, which outlives the connection.

`answer` is the same in both eras. It looks the method up in `HANDLERS`, validates the params, calls
the handler, and turns the result or the error into a frame.
"""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

import orjson

from mcp_sub_server.protocol import era, errors, headers, jsonrpc, meta
from mcp_sub_server.protocol.errors import ProtocolError, limit_reached, refusal, shorten
from mcp_sub_server.protocol.jsonrpc import Json, Kind
from mcp_sub_server.protocol.methods import CANCELLED, INITIALIZED, METHODS
from mcp_sub_server.protocol.revisions import BY_NAME, Revision
from mcp_sub_server.protocol.schema import Violation, show
from mcp_sub_server.rules.checks.http import HeaderLookup, check_mirrored_headers
from mcp_sub_server.rules.checks.message import (
    check_request_meta,
    forbidden_message,
    schema_problem,
)
from mcp_sub_server.rules.checks.requests import reused_id
from mcp_sub_server.rules.checks.session import check_initialize_first
from mcp_sub_server.server import handshake, resources, subscriptions, tools
from mcp_sub_server.server.frames import Outlet
from mcp_sub_server.server.input_requests import InputRequired
from mcp_sub_server.server.request import Request, Sender, header_mismatch
from mcp_sub_server.server.run import Run
from mcp_sub_server.server.store.base import Session, StoreUnavailable
from mcp_sub_server.server.tasks import address
from mcp_sub_server.wire.steps import Frame


class MethodHandler(NamedTuple):
    # Returns the result, or None where the request is to have no response.
    handle: Callable[[Request], Awaitable[Json | None]]
    # The server capability without which the method is not found.
    capability: str = ""


# protocol/methods.py says which revisions have each method, and its schema definitions.
HANDLERS = {
    "initialize": MethodHandler(handshake.initialize),
    "server/discover": MethodHandler(handshake.discover),
    "ping": MethodHandler(handshake.ping),
    "resources/list": MethodHandler(resources.list_resources),
    "resources/templates/list": MethodHandler(resources.list_templates),
    "resources/read": MethodHandler(resources.read),
    "resources/subscribe": MethodHandler(subscriptions.subscribe),
    "resources/unsubscribe": MethodHandler(subscriptions.unsubscribe),
    "subscriptions/listen": MethodHandler(subscriptions.listen),
    "tools/list": MethodHandler(tools.list_tools, "tools"),
    "tools/call": MethodHandler(tools.call_tool, "tools"),
    "prompts/list": MethodHandler(tools.list_prompts, "prompts"),
    "prompts/get": MethodHandler(tools.get_prompt, "prompts"),
    "completion/complete": MethodHandler(tools.complete, "completions"),
    "logging/setLevel": MethodHandler(tools.set_log_level, "logging"),
}

MAX_BATCH = 100
_MAX_CLIENT_NAMES = 256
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
            raise _invalid(sender, kind, violation, errors.INVALID_PARAMS, 200)
        raise _invalid(sender, kind, violation, errors.INVALID_REQUEST, 400)
    if "id" in message and not jsonrpc.is_id(message["id"]):
        expected = "a string, or an integer that fits 64 bits"
        raise errors.refusal(f"$.id: expected {expected}, got {show(message['id'])}")
    return kind


def check_notification(sender: Sender, message: Json) -> None:
    """Check the params of a known notification. An unknown one is accepted, and ignored."""
    method = METHODS[sender.revision].get(message["method"])
    schema = sender.run.schemas[sender.revision]
    if method and (violation := schema.check_body(message, method.definition)):
        raise _invalid(sender, Kind.NOTIFICATION, violation, errors.INVALID_PARAMS, 400)


async def answer(request: Request) -> Frame | None:
    """Run the handler, and return its response. None for a listen that ends without one."""
    sender = request.sender
    try:
        handle = request.run.handlers.get(request.method) or _find_handler(request).handle
        result = await handle(request)
    except InputRequired as unfinished:  # the client is to retry with the input that this asks for
        result = unfinished.result
    except (ProtocolError, StoreUnavailable) as error:
        return sender.refuse(error, request.message)
    except Exception as error:  # our own bug: the client still gets an answer
        sender.record_event("error", message=f"internal error in {request.method}: {error!r}")
        return _internal_error(request)
    if result is None or isinstance(result, Frame):
        return result
    if request.revision.modern:
        result = handshake.with_modern_members(request.method, result)
    frame = request.run.frames.result(request.revision, request.id, request.method, result)
    return frame or _internal_error(request)  # no frame: our own result failed its schema


def _find_handler(request: Request) -> MethodHandler:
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
        raise _invalid(request.sender, Kind.REQUEST, violation, errors.INVALID_PARAMS, 200)
    return handler


def _invalid(
    sender: Sender, kind: Kind | None, violation: Violation, code: int, status: int
) -> ProtocolError:
    """`status` is for HTTP."""
    broken = schema_problem(violation, kind, sender.revision).rule
    return ProtocolError(code, str(violation), violation.to_json(), status=status, broken=broken)


def _not_found(request: Request, why: str) -> ProtocolError:
    message = f"method not found: {shorten(request.method)}: {why}"
    status = 404 if request.revision.modern else 200  # http.method-404
    return ProtocolError(errors.METHOD_NOT_FOUND, message, status=status)


def _internal_error(request: Request) -> Frame:
    error = ProtocolError(errors.INTERNAL_ERROR, "internal error")
    return request.sender.refuse(error, request.message)


# The modern era


def modern_sender(run: Run, wire_id: int, message: Any) -> Sender:
    """The client, with the revision that `_meta` names, or else with our newest."""
    named = meta.of(message).get(meta.PROTOCOL_VERSION)
    revision = run.modern[-1]
    for known in run.modern:
        if known.name == named:
            revision = known
    return Sender(run, revision, wire_id)


async def admit_modern(sender: Sender, message: Any, header: HeaderLookup | None = None) -> Kind:
    """Check a message, and return whether it is a request or a notification.

    Raises ProtocolError to refuse it. `header` looks up an HTTP header, and is None on stdio.
    The specification gives no order for the checks. This is the order of the official servers.
    """
    if type(message) is list:
        raise _forbidden("a batch", f"{sender.revision} has no batches", header)
    if type(message) is dict and "method" not in message and message.keys() & {"result", "error"}:
        why = f"in {sender.revision} the server sends no requests, so it takes no responses"
        raise _forbidden("a response", why, header)
    kind = check_envelope(sender, message)
    if kind is Kind.REQUEST:
        _check_modern_request(sender, message, header)
        _identify_client(sender, message)
        if sender.run.state.starts_over:  # not MCP: the review scenario restarts for a new client
            is_new_client = message["method"] == "server/discover"
            await sender.run.state.start_over_if_finished(is_new_client=is_new_client)
    else:
        # A notification has no version in `_meta`, so only the header can name one.
        version = header(headers.PROTOCOL_VERSION) if header else None
        if version and all(version != known.name for known in sender.run.modern):
            raise _unsupported(sender.run, version)
        check_notification(sender, message)
    return kind


def _forbidden(what: str, why: str, header: HeaderLookup | None) -> ProtocolError:
    broken = forbidden_message(what, streamable_http=header is not None).rule
    return ProtocolError(errors.INVALID_REQUEST, why, status=400, broken=broken)


def _check_modern_request(sender: Sender, message: Json, header: HeaderLookup | None) -> None:
    if message["method"] == "initialize" and not era.has_modern_meta(message):
        # A legacy client. Name our versions, which it can show to its user (ver.name-versions).
        raise _unsupported(sender.run, str(message.get("params", {}).get("protocolVersion", "")))
    if problem := check_request_meta(message):
        raise ProtocolError(
            errors.INVALID_PARAMS,
            problem.detail,
            status=400,
            rule="meta.required",
            broken=problem.rule,
        )
    if header and (problem := check_mirrored_headers(message, header)):
        raise header_mismatch(problem)
    version = message["params"]["_meta"][meta.PROTOCOL_VERSION]
    if version != sender.revision.name:  # `modern_sender` found no such revision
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
        seen = sender.run.client_names
        if sender.name in seen:
            return
        if len(seen) >= _MAX_CLIENT_NAMES:
            seen.clear()
        seen.add(sender.name)
        if message["method"] != "server/discover":  # whose handler records the client itself
            handshake.record_client(sender, info)


# The legacy era


# Sends the response to a request. A cancelled request has None for one.
SendResponse = Callable[[Frame | None], Awaitable[None]]


def legacy_sender(
    run: Run, wire_id: int, message: Any, session: Session | None, default: Revision
) -> Sender:
    """The client, with its session's revision, or the one initialize will agree, or `default`."""
    if session and session.revision:
        name = session.client_info["name"]
        return Sender(run, BY_NAME[session.revision], wire_id, session, name)
    is_initialize = jsonrpc.method_of(message) == "initialize"
    revision = handshake.negotiate(run, message) if is_initialize else default
    return Sender(run, revision, wire_id, session)


async def receive_legacy(
    sender: Sender, message: Any, outlet: Outlet, respond: SendResponse
) -> asyncio.Task[None] | None:
    """Act on a message or a batch, or raise ProtocolError to refuse it.

    Returns the task that will call `respond`, or None if no response is owed. A request gets a task
    of its own because a disconnect does not cancel it (http.drop-not-cancel).
    """
    if type(message) is list:
        return await _receive_batch(sender, message, outlet, respond)
    run, kind = sender.run, check_envelope(sender, message)
    if kind is Kind.REQUEST:
        await _check_legacy_request(sender, message)
        run.environment.requests.take()  # raises at the limit; `_serve_legacy` gives it back
        return run.tasks.spawn(_serve_legacy(Request(sender, message, outlet), respond))
    if kind is Kind.NOTIFICATION:
        check_notification(sender, message)
        await _receive_notification(sender, message)
    elif sender.session and message.get("id") is not None:  # it answers a request of ours
        # The handler that waits for it may be on another replica.
        to = address("response", sender.session.id, message["id"])
        await run.store.signal({"to": to, "message": message})
    return None


async def _check_legacy_request(sender: Sender, message: Json) -> None:
    """Outside a session, check that the request may come first. A strict run also checks ids."""
    if sender.session and sender.session.revision:
        run = sender.run
        if run.settings.strict and not await run.store.use_id(sender.session.id, message["id"]):
            sender.enforce(reused_id(message["id"]))
    elif problem := check_initialize_first(message["method"], sender.revision):
        raise refusal("send initialize first", rule=problem.rule)


async def _serve_legacy(request: Request, respond: SendResponse) -> None:
    run, session = request.run, request.sender.session
    # A client may not cancel initialize, so that is kept under no session.
    session_id = session.id if session and request.method != "initialize" else None
    task = run.cancellable.add_current_task(session_id, request.id)
    try:
        response = await answer(request)
    except asyncio.CancelledError:
        task.uncancel()
        # A request that its client or its session's end cancels has no response (cancel.stop).
        closed = StoreUnavailable("the run was closed")
        response = request.sender.refuse(closed, request.message) if run.closed else None
    finally:
        run.cancellable.remove(session_id, task)
        run.environment.requests.give_back()
    await respond(response)


async def _receive_notification(sender: Sender, message: Json) -> None:
    session, store = sender.session, sender.run.store
    if session is None or not session.revision:
        return
    if message["method"] == INITIALIZED:
        await subscriptions.subscribe_to_lists(sender.run, session)
        await store.update_session(session.id, initialized=True)
        sender.record_event("initialized")
    elif message["method"] == CANCELLED and "requestId" in message.get("params", {}):
        request_id = message["params"]["requestId"]
        sender.record_event("request/cancel", id=shorten(str(request_id)))
        await store.signal({"to": address("cancel", session.id, request_id)})


async def _receive_batch(
    sender: Sender, batch: list[Any], outlet: Outlet, respond: SendResponse
) -> asyncio.Task[None] | None:
    """Serve the requests concurrently, and respond with one array in the batch's order."""
    _check_batch(sender, batch)
    # By each message's index in the batch.
    responses: dict[int, Frame | None] = {}
    tasks: list[asyncio.Task[None]] = []
    notification_error: ProtocolError | None = None

    def keep_at(index: int) -> SendResponse:
        async def keep(response: Frame | None) -> None:
            responses[index] = response

        return keep

    async def respond_to_all() -> None:
        await asyncio.gather(*tasks)
        messages = [frame.message for _, frame in sorted(responses.items()) if frame]
        about = {"step": "frame", "answers": "batch"}
        await respond(Frame(messages, orjson.dumps(messages), about) if messages else None)

    for index, message in enumerate(batch):
        try:
            if type(message) is list:
                nested = refusal("a batch cannot hold a batch", rule="rpc.batch")
                responses[index] = sender.refuse(nested, None)
            elif task := await receive_legacy(sender, message, outlet, keep_at(index)):
                tasks.append(task)
        except ProtocolError as error:
            if jsonrpc.expects_reply(message, sender.revision):
                responses[index] = sender.refuse(error, message)
            else:
                notification_error = error
    if tasks or responses:
        return sender.run.tasks.spawn(respond_to_all())
    if notification_error:
        raise notification_error
    return None


def _check_batch(sender: Sender, batch: list[Any]) -> None:
    if sender.session is None or not sender.session.revision:
        raise refusal("send initialize first, and not in a batch", rule="c.init-first")
    if not sender.revision.batches:
        raise refusal(f"{sender.revision} has no batches")
    if not batch:
        raise refusal("a batch cannot be empty", rule="rpc.batch")
    if len(batch) > MAX_BATCH:
        raise limit_reached("messages in a batch", MAX_BATCH)
