"""Legacy subscriptions. They belong to the session, and changes wait in the store for a stream."""

from collections import deque

from mcp_sub_server.protocol import changes
from mcp_sub_server.protocol.changes import Change, ResourceUpdated
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.revisions import BY_NAME
from mcp_sub_server.server.call import Call
from mcp_sub_server.server.frames import LastFrame, Outlet
from mcp_sub_server.server.run import Ending, Run
from mcp_sub_server.server.signals import address
from mcp_sub_server.server.subscriptions import filters
from mcp_sub_server.server.wakeup import Wakeup
from mcp_sub_server.store.base import Session
from mcp_sub_server.wire.steps import Frame


async def subscribe(call: Call) -> Json:
    assert call.session is not None
    run, uri = call.run, call.params["uri"]
    # There is no acknowledgment to leave a URI out of, so not honouring one is a refusal.
    if run.settings.refuse_listen or not filters.honored(run, {"resourceSubscriptions": [uri]}):
        raise filters.refused()
    if not call.session.initialized:
        await subscribe_to_lists(call)
    await run.store.subscribe(call.session.id, ResourceUpdated(uri))
    call.event("resources/subscribe", uri=uri)
    await run.state.was_subscribed(call.scope, [uri])
    return {}


async def unsubscribe(call: Call) -> Json:
    assert call.session is not None
    await call.run.store.unsubscribe(call.session.id, ResourceUpdated(call.params["uri"]))
    call.event("resources/unsubscribe", uri=call.params["uri"][: filters.MAX_URI_LENGTH])
    return {}


async def subscribe_to_lists(call: Call) -> None:
    """A legacy client hears of list changes without asking (list.changed)."""
    assert call.session is not None
    for interest in changes.interests(filters.honored(call.run, filters.EVERY_LIST)):
        await call.run.store.subscribe(call.session.id, interest)


class Feed:
    """Sends a session's waiting changes down one long-lived stream."""

    def __init__(self, run: Run, session_id: str, outlet: Outlet) -> None:
        self.outlet = outlet
        self.session_id = session_id
        self._run = run
        self._wakeup = Wakeup()
        self._last = LastFrame()
        self._ending: Ending | None = None

    def end(self, how: Ending) -> None:
        self._ending = self._ending or how
        if how == "drop" and self.outlet.congested:
            self.outlet.drop()
        self._wakeup.set()

    async def serve(self) -> None:
        """Returns when the stream should close."""
        run, pending = self._run, address("pending", self.session_id)
        run.streams[self] = None
        try:
            with (
                run.signals.open(pending, lambda _: self._wakeup.set()),
                run.signals.open(address("ended", self.session_id), lambda _: self.end("result")),
            ):
                await self._pump()
        finally:
            del run.streams[self]
        if self._ending == "drop":
            self.outlet.drop()

    async def _pump(self) -> None:
        store = self._run.store
        while not self._run.closed and self._ending != "silence" and await self.outlet.drained():
            session = await store.session(self.session_id)
            if session is None:
                return
            if waiting := await store.take_pending(self.session_id):
                await self._send(session, deque(waiting))
            if self._ending:
                return
            await self._wakeup.wait()

    async def _send(self, session: Session, unsent: deque[Change]) -> None:
        """If this connection ends midway, the rest are left for the session's next."""

        def frame_of(change: Change) -> Frame | None:
            revision, params = BY_NAME[session.revision], changes.params_of(change)
            about = {"step": "frame", "method": change.method, **params, "session": session.id}
            return self._run.frames.notification(revision, change.method, params or None, about)

        try:
            while await self.outlet.drained() and unsent and self._ending != "silence":
                frame = self._last.of(unsent[0], frame_of)
                # Being kept for replay is not enough: the client may have resumed just before.
                if frame and not await self.outlet.send(frame):
                    return
                unsent.popleft()
        finally:
            self._run.store.settle_pending(session.id, unsent)
