"""The legacy era's handling of a message, within a session, on any transport."""

import asyncio
from dataclasses import replace

import orjson

from mcp_sub_server.protocol import errors
from mcp_sub_server.protocol.errors import ProtocolError, limit_reached, refusal
from mcp_sub_server.protocol.jsonrpc import Kind
from mcp_sub_server.protocol.methods import CANCELLED, INITIALIZED, METHODS
from mcp_sub_server.protocol.revisions import BY_NAME
from mcp_sub_server.protocol.violation import show
from mcp_sub_server.server import dispatch
from mcp_sub_server.server.call import Call
from mcp_sub_server.server.methods import handshake
from mcp_sub_server.server.signals import address
from mcp_sub_server.server.subscriptions import subscribe
from mcp_sub_server.store.base import Session
from mcp_sub_server.wire.steps import Frame

MAX_BATCH = 100

# The answer to come: None if the request was cancelled.
Answer = asyncio.Future[Frame | None]


def join(call: Call, session: Session | None) -> None:
    """Put a call in its session, and so in its revision."""
    call.session = session
    if session and session.revision:
        call.revision = BY_NAME[session.revision]
        call.client = session.client_info["name"]
    elif call.method == "initialize":
        call.revision = handshake.negotiate(call.run, call.message)


async def receive(call: Call) -> Answer | None:
    """Act on a message or a batch. None if it holds no request. Raises ProtocolError to refuse it.

    A request gets a task of its own, since a disconnect does not cancel it (http.drop-not-cancel).
    """
    if type(call.message) is list:
        return await _receive_batch(call)
    kind = dispatch.check_envelope(call)
    if kind is Kind.REQUEST:
        await _admit(call)
        quota = call.run.environment.requests
        quota.take()
        task = call.run.tasks.spawn(_answer_unless_cancelled(call))
        task.add_done_callback(lambda _: quota.give_back())
        return task
    if kind is Kind.NOTIFICATION:
        dispatch.check_notification(call)
        await _take_notification(call)
    elif call.session and call.message.get("id") is not None:
        to = address("response", call.session.id, call.message["id"])
        await call.run.store.signal({"to": to, "message": call.message})
    return None


async def _admit(call: Call) -> None:
    if call.session and call.session.revision:
        if not await call.run.store.use_id(call.session.id, call.message["id"]):
            detail = f"the id {show(call.message['id'])} was used before in this session"
            call.tolerate("c.id", detail)
    # An unknown method, such as a modern client's probe, goes on to get its -32601.
    elif call.method in METHODS[call.revision] and call.method not in ("initialize", "ping"):
        call.finding("c.init-first", f"{call.method} was sent before initialize")
        raise refusal("send initialize first", rule="c.init-first")


async def _answer_unless_cancelled(call: Call) -> Frame | None:
    task = asyncio.current_task()
    if call.session is None or task is None or call.method == "initialize":
        return await dispatch.answer(call)
    signals, session_id = call.run.signals, call.session.id
    try:
        with (
            signals.open(
                address("cancel", session_id, call.message["id"]), lambda _: task.cancel()
            ),
            signals.open(address("ended", session_id), lambda _: task.cancel()),
            signals.open("closed", lambda _: task.cancel()),
        ):
            return await dispatch.answer(call)
    except asyncio.CancelledError:
        return None  # cancel.stop


async def _take_notification(call: Call) -> None:
    session, store = call.session, call.run.store
    if session is None or not session.revision:
        return
    if call.method == INITIALIZED:
        await subscribe.subscribe_to_lists(call)
        await store.update_session(session.id, initialized=True)
        call.event("initialized")
    elif call.method == CANCELLED and "requestId" in call.params:
        request_id = call.params["requestId"]
        call.event("request/cancel", id=errors.shorten(str(request_id)))
        if call.may_have_sent and not call.may_have_sent(request_id):
            call.finding("c.cancel", f"{show(request_id)} is the id of no request")
        await store.signal({"to": address("cancel", session.id, request_id)})


async def _receive_batch(call: Call) -> Answer | None:
    if call.session is None or not call.session.revision:
        raise refusal("send initialize first, and not in a batch", rule="c.init-first")
    if not call.revision.batches:
        call.misplaced("a batch")
        raise refusal(f"{call.revision} has no batches")
    if not call.message:
        raise refusal("a batch cannot be empty", rule="rpc.batch")
    if len(call.message) > MAX_BATCH:
        raise limit_reached("messages in a batch", MAX_BATCH)
    answers: list[Answer | Frame] = []
    unanswerable: ProtocolError | None = None
    for message in call.message:
        member = replace(call, message=message)
        try:
            if type(message) is list:
                inner = refusal("a batch cannot hold a batch", rule="rpc.batch")
                answers.append(replace(call, message=None).refuse(inner))
            elif answer := await receive(member):
                answers.append(answer)
        except ProtocolError as error:
            if member.expects_reply:
                answers.append(member.refuse(error))
            else:
                unanswerable = error
    if answers:
        return call.run.tasks.spawn(_gather(answers))
    if unanswerable:
        raise unanswerable
    return None


async def _gather(answers: list[Answer | Frame]) -> Frame | None:
    settled = [it if isinstance(it, Frame) else await it for it in answers]
    messages = [frame.message for frame in settled if frame]
    about = {"step": "frame", "answers": "batch"}
    return Frame(messages, orjson.dumps(messages), about) if messages else None
