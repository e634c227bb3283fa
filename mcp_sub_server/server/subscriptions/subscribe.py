"""Legacy subscriptions. They belong to the session, and changes wait in the store for a stream."""

from mcp_sub_server.protocol import changes
from mcp_sub_server.protocol.changes import ResourceUpdated
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.server.messages.request import Request
from mcp_sub_server.server.run import Run
from mcp_sub_server.server.store.base import Session
from mcp_sub_server.server.subscriptions import filters


async def subscribe(request: Request) -> Json:
    run, session, uri = request.run, request.sender.session, request.params["uri"]
    assert session is not None
    # There is no acknowledgment to leave a URI out of, so a URI that is not honoured is refused.
    if run.settings.refuse_listen or not filters.honored(run, {"resourceSubscriptions": [uri]}):
        raise filters.refused()
    if not session.initialized:  # else notifications/initialized has done this
        await subscribe_to_lists(run, session)
    await run.store.subscribe(session.id, ResourceUpdated(uri))
    request.sender.record_event("resources/subscribe", uri=uri)
    await run.state.was_subscribed(request.scope, [uri])  # a scenario may react with an update
    return {}


async def unsubscribe(request: Request) -> Json:
    session, uri = request.sender.session, request.params["uri"]
    assert session is not None
    await request.run.store.unsubscribe(session.id, ResourceUpdated(uri))
    request.sender.record_event("resources/unsubscribe", uri=uri[: filters.MAX_URI_LENGTH])
    return {}


async def subscribe_to_lists(run: Run, session: Session) -> None:
    """A legacy client gets list changes without subscribing to them (list.changed)."""
    for interest in changes.interests(filters.honored(run, filters.EVERY_LIST)):
        await run.store.subscribe(session.id, interest)
