"""The legacy era's handling of a message, within a session, on any transport."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

import orjson

from mcp_sub_server.protocol import jsonrpc
from mcp_sub_server.protocol.errors import ProtocolError, limit_reached, refusal, shorten
from mcp_sub_server.protocol.jsonrpc import Json, Kind
from mcp_sub_server.protocol.methods import CANCELLED, INITIALIZED
from mcp_sub_server.protocol.revisions import BY_NAME, Revision
from mcp_sub_server.rules.checks.requests import reused_id
from mcp_sub_server.rules.checks.session import check_initialize_first
from mcp_sub_server.server.frames import Outlet
from mcp_sub_server.server.messages import dispatch
from mcp_sub_server.server.messages.request import Request
from mcp_sub_server.server.messages.sender import Sender
from mcp_sub_server.server.methods import handshake
from mcp_sub_server.server.run import Run
from mcp_sub_server.server.signals import address
from mcp_sub_server.server.store.base import Session, StoreUnavailable
from mcp_sub_server.server.subscriptions import subscribe
from mcp_sub_server.wire.steps import Frame

MAX_BATCH = 100

# Sends the response to a request. A cancelled request has None for one.
Respond = Callable[[Frame | None], Awaitable[None]]


def sender_of(
    run: Run, wire_id: int, message: Any, session: Session | None, default: Revision
) -> Sender:
    """The client, with its session's revision, or the one initialize will agree, or `default`."""
    if session and session.revision:
        name = session.client_info["name"]
        return Sender(run, BY_NAME[session.revision], wire_id, session, name)
    is_initialize = jsonrpc.method_of(message) == "initialize"
    revision = handshake.negotiate(run, message) if is_initialize else default
    return Sender(run, revision, wire_id, session)


async def receive(
    sender: Sender, message: Any, outlet: Outlet, respond: Respond
) -> asyncio.Task[None] | None:
    """Act on a message or a batch, or raise ProtocolError to refuse it.

    Returns the task that will call `respond`, or None if no response is owed. A request gets a task
    of its own because a disconnect does not cancel it (http.drop-not-cancel).
    """
    if type(message) is list:
        return await _receive_batch(sender, message, outlet, respond)
    run, kind = sender.run, dispatch.check_envelope(sender, message)
    if kind is Kind.REQUEST:
        await _admit(sender, message)
        run.environment.requests.take()  # raises at the limit; `_serve` gives it back
        return run.tasks.spawn(_serve(Request(sender, message, outlet), respond))
    if kind is Kind.NOTIFICATION:
        dispatch.check_notification(sender, message)
        await _receive_notification(sender, message)
    elif sender.session and message.get("id") is not None:  # it answers a request of ours
        # The handler that waits for it may be on another replica.
        to = address("response", sender.session.id, message["id"])
        await run.store.signal({"to": to, "message": message})
    return None


async def _admit(sender: Sender, message: Json) -> None:
    """Outside a session, check that the request may come first. A strict run also checks ids."""
    if sender.session and sender.session.revision:
        run = sender.run
        if run.settings.strict and not await run.store.use_id(sender.session.id, message["id"]):
            sender.enforce(reused_id(message["id"]))
    elif problem := check_initialize_first(message["method"], sender.revision):
        raise refusal("send initialize first", rule=problem.rule)


async def _serve(request: Request, respond: Respond) -> None:
    run, session = request.run, request.sender.session
    # A client may not cancel initialize, so that is kept under no session.
    session_id = session.id if session and request.method != "initialize" else None
    task = run.cancellable.add_current_task(session_id, request.id)
    try:
        response = await dispatch.answer(request)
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
        await subscribe.subscribe_to_lists(sender.run, session)
        await store.update_session(session.id, initialized=True)
        sender.record_event("initialized")
    elif message["method"] == CANCELLED and "requestId" in message.get("params", {}):
        request_id = message["params"]["requestId"]
        sender.record_event("request/cancel", id=shorten(str(request_id)))
        await store.signal({"to": address("cancel", session.id, request_id)})


async def _receive_batch(
    sender: Sender, batch: list[Any], outlet: Outlet, respond: Respond
) -> asyncio.Task[None] | None:
    """Serve the requests concurrently, and respond with one array in the batch's order."""
    _check_batch(sender, batch)
    # By each message's index in the batch.
    responses: dict[int, Frame | None] = {}
    tasks: list[asyncio.Task[None]] = []
    notification_error: ProtocolError | None = None

    def keep_at(index: int) -> Respond:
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
            elif task := await receive(sender, message, outlet, keep_at(index)):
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
