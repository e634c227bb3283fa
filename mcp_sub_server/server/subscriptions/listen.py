"""Modern subscriptions: a request whose stream stays open, and carries what its filter names."""

from mcp_sub_server.protocol import changes, meta
from mcp_sub_server.protocol.errors import refusal
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.methods import ACKNOWLEDGED, CANCELLED
from mcp_sub_server.server.messages.request import Request
from mcp_sub_server.server.subscriptions import filters
from mcp_sub_server.server.subscriptions.relay import Relay

# Each message of a subscription repeats its id.
MAX_ID_LENGTH = 1024


async def listen(request: Request) -> Json | None:
    """Returns only when the subscription is over: its result is the last thing on the stream."""
    run, honored = request.run, _honored_filter(request)
    tag = {meta.SUBSCRIPTION_ID: request.id}  # listen.tag
    relay = Relay(request.outlet, run.frames, request.revision, tag, run.environment.limits)

    # Nothing can run between registering and acknowledging. So no change is missed, and none
    # comes before the acknowledgment (listen.ack-first).
    _register(request, relay, honored)
    try:
        relay.write(ACKNOWLEDGED, {"notifications": honored})
        await _announce_subscriber(request, relay, honored)
        await relay.until_ended()
    finally:
        _unregister(request, relay, honored)

    # The result is the graceful end (listen.graceful). The other endings are there to test with.
    if relay.ending in ("cancelled", "both"):
        relay.write(CANCELLED, {"requestId": request.id, "reason": "ended by the server"})
    elif relay.ending == "drop":
        request.outlet.drop()
    return {"_meta": tag} if relay.ending in ("result", "both") else None


def _honored_filter(request: Request) -> Json:
    if request.run.settings.refuse_listen:
        raise filters.refused()
    if len(str(request.id)) > MAX_ID_LENGTH:
        raise refusal(f"the id of a listen is too long: the limit is {MAX_ID_LENGTH}")
    return filters.honored(request.run, request.params["notifications"])


def _register(request: Request, relay: Relay, honored: Json) -> None:
    run, uris = request.run, honored.get("resourceSubscriptions", [])
    run.environment.streams.take()
    run.streams[relay] = None
    run.fanout.add_listen(relay, changes.interests(honored))
    request.sender.record_event(
        "subscriptions/listen", id=request.id, kinds=list(honored), uris=uris
    )
    if run.closed:
        relay.end("result")


async def _announce_subscriber(request: Request, relay: Relay, honored: Json) -> None:
    """The store counts subscribers for the control API, and a scenario may react to one."""
    run, uris = request.run, honored.get("resourceSubscriptions", [])
    await run.store.open_listen(relay.outlet.wire_id, str(id(relay)), uris)
    await run.state.was_subscribed(request.scope, uris)


def _unregister(request: Request, relay: Relay, honored: Json) -> None:
    run = request.run
    run.environment.streams.give_back()
    del run.streams[relay]
    run.fanout.remove_listen(relay, changes.interests(honored))
    run.store.close_listen(relay.outlet.wire_id, str(id(relay)))
    request.sender.record_event("subscriptions/end", id=request.id, how=relay.ending or "client")
    if run.state.starts_over:
        run.tasks.spawn(run.state.touch())
