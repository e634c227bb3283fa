"""Modern subscriptions: `subscriptions/listen`, or "a listen" for short.

The request's response stream stays open, and carries the notifications that its filter asks for.
"""

from mcp_sub_server.protocol import changes, meta
from mcp_sub_server.protocol.errors import refusal
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.methods import ACKNOWLEDGED, CANCELLED
from mcp_sub_server.server.messages.request import Request
from mcp_sub_server.server.subscriptions import filters
from mcp_sub_server.server.subscriptions.listen_notifier import ListenNotifier

# Each message of a subscription repeats the request's id, so its length is bounded.
MAX_ID_LENGTH = 1024


async def listen(request: Request) -> Json | None:
    """Returns only when the subscription is over: its result is the last thing on the stream."""
    run, honored = request.run, _honored_filter(request)
    tag = {meta.SUBSCRIPTION_ID: request.id}  # the `_meta` of each of its messages (listen.tag)
    notifier = ListenNotifier(
        request.outlet, run.frames, request.revision, tag, run.environment.limits
    )

    # There is no `await` between registering and acknowledging. So no change is missed, and none
    # comes before the acknowledgment (listen.ack-first).
    _register(request, notifier, honored)
    try:
        notifier.write_now(ACKNOWLEDGED, {"notifications": honored})
        await _announce_subscriber(request, notifier, honored)
        await notifier.until_ended()  # meanwhile `FanOut` hands each change to the notifier
    finally:  # also when the client cancels, which cancels this task
        _unregister(request, notifier, honored)

    # The specification asks for a result (listen.graceful) on one page, and for
    # notifications/cancelled (cancel.listen-only) on another. We send the result, as the official
    # servers do. The control API can choose another ending, to test a client.
    if notifier.ending in ("cancelled", "both"):
        notifier.write_now(CANCELLED, {"requestId": request.id, "reason": "ended by the server"})
    elif notifier.ending == "drop":
        request.outlet.drop()
    return {"_meta": tag} if notifier.ending in ("result", "both") else None


def _honored_filter(request: Request) -> Json:
    """The part of the requested filter that the server agrees to."""
    if request.run.settings.refuse_listen:
        raise filters.refused()
    if len(str(request.id)) > MAX_ID_LENGTH:
        raise refusal(f"the id of a listen is too long: the limit is {MAX_ID_LENGTH}")
    return filters.honored(request.run, request.params["notifications"])


def _register(request: Request, notifier: ListenNotifier, honored: Json) -> None:
    run, uris = request.run, honored.get("resourceSubscriptions", [])
    run.environment.streams.take()  # raises at the limit on open streams
    run.streams[notifier] = None  # an ordered set
    run.fanout.add_listen(notifier, changes.interests(honored))
    request.sender.record_event(
        "subscriptions/listen", id=request.id, kinds=list(honored), uris=uris
    )
    if run.closed:  # it ended its streams before this one was among them
        notifier.end("result")


async def _announce_subscriber(request: Request, notifier: ListenNotifier, honored: Json) -> None:
    """The store counts subscribers for the control API, and a scenario may react to one."""
    run, uris = request.run, honored.get("resourceSubscriptions", [])
    await run.store.open_listen(notifier.outlet.wire_id, str(id(notifier)), uris)
    await run.state.was_subscribed(request.scope, uris)


def _unregister(request: Request, notifier: ListenNotifier, honored: Json) -> None:
    run = request.run
    run.environment.streams.give_back()
    del run.streams[notifier]
    run.fanout.remove_listen(notifier, changes.interests(honored))
    run.store.close_listen(notifier.outlet.wire_id, str(id(notifier)))
    request.sender.record_event("subscriptions/end", id=request.id, how=notifier.ending or "client")
    if run.state.starts_over:  # the idle time before the scenario restarts counts from now
        run.tasks.spawn(run.state.touch())
