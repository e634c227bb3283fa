"""Modern subscriptions: a request whose stream stays open, and carries what its filter names."""

from functools import lru_cache

from mcp_sub_server.protocol import changes, meta
from mcp_sub_server.protocol.changes import Change
from mcp_sub_server.protocol.errors import refusal
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.methods import ACKNOWLEDGED, CANCELLED
from mcp_sub_server.server.call import Call
from mcp_sub_server.server.frames import LastFrame
from mcp_sub_server.server.run import Ending
from mcp_sub_server.server.subscriptions import filters
from mcp_sub_server.server.wakeup import Wakeup
from mcp_sub_server.wire.steps import Frame

# Each message of a subscription repeats its id.
MAX_ID_LENGTH = 1024


async def listen(call: Call) -> Json | None:
    """Returns only when the subscription is over: its result is the last thing on the stream."""
    run = call.run
    if run.settings.refuse_listen:
        raise filters.refused()
    if len(str(call.message["id"])) > MAX_ID_LENGTH:
        raise refusal(f"the id of a listen is too long: the limit is {MAX_ID_LENGTH}")
    honored = filters.honored(run, call.params["notifications"])
    with run.environment.streams.one():
        return await Listen(call, honored).serve()


@lru_cache(maxsize=16)
def _about(method: str, uri: str | None) -> Json:
    """For the trace, where all the streams that hear of one change can share it."""
    return {"step": "frame", "method": method, **({} if uri is None else {"uri": uri})}


class Listen:
    """A change is written as it happens. Its task wakes only for a backlog, or to end."""

    __slots__ = ("_backlog", "_call", "_ending", "_honored", "_last", "_tag", "_wakeup", "outlet")
    session_id: str | None = None

    def __init__(self, call: Call, honored: Json) -> None:
        self.outlet = call.outlet
        self._call = call
        self._honored = honored
        self._tag = {meta.SUBSCRIPTION_ID: call.message["id"]}  # listen.tag
        # What a congested client has yet to hear: a set that keeps its order, so repeats merge.
        self._backlog: dict[Change, None] = {}
        self._ending: Ending | None = None
        self._wakeup = Wakeup()
        self._last = LastFrame()

    async def serve(self) -> Json | None:
        call, run = self._call, self._call.run
        listen_id, uris = call.message["id"], self._honored.get("resourceSubscriptions", [])
        kinds = list(self._honored)
        call.event("subscriptions/listen", id=listen_id, kinds=kinds, uris=uris)
        # Nothing can run between these two: no change is missed, and none precedes the
        # acknowledgment (listen.ack-first).
        self._register()
        self._write(ACKNOWLEDGED, {"notifications": self._honored})
        key = str(id(self))  # on stdio, one wire has many listens
        try:
            await run.store.open_listen(self.outlet.wire_id, key, uris)
            await run.state.was_subscribed(call.scope, uris)
            await self._until_ended()
        finally:
            self._unregister()
            run.store.close_listen(self.outlet.wire_id, key)
            call.event("subscriptions/end", id=listen_id, how=self._ending or "client")
            if run.state.starts_over:
                run.tasks.spawn(run.state.touch())
        return self._close()

    def end(self, how: Ending) -> None:
        self._ending = self._ending or how
        if how == "drop" and self.outlet.congested:
            self.outlet.drop()
        self._wakeup.set()

    def _hear(self, change: Change) -> None:
        if self._ending:
            return
        if not self._backlog and not self.outlet.congested:
            self._deliver(change)
            return
        self._backlog[change] = None
        if len(self._backlog) > self._call.run.environment.limits.max_backlog:
            # It has missed too much to be told. Ending makes it listen again and refetch.
            self._backlog.clear()
            self._ending = "result"
        self._wakeup.set()

    async def _until_ended(self) -> None:
        while not self._call.run.closed:
            if self._backlog:
                if not await self.outlet.drained():
                    self._ending = "drop"
                    return
                while self._backlog and not self.outlet.congested:
                    change = next(iter(self._backlog))
                    del self._backlog[change]
                    self._deliver(change)
            elif self._ending:
                return
            else:
                await self._wakeup.wait()
        self._ending = self._ending or "result"

    def _close(self) -> Json | None:
        """The result is the graceful end (listen.graceful). The others are there to test with."""
        if self._ending in ("cancelled", "both"):
            listen_id = self._tag[meta.SUBSCRIPTION_ID]
            self._write(CANCELLED, {"requestId": listen_id, "reason": "ended by the server"})
        elif self._ending == "drop":
            self.outlet.drop()
        return {"_meta": self._tag} if self._ending in ("result", "both") else None

    def _deliver(self, change: Change) -> None:
        if frame := self._last.of(change, self._frame_of):
            self.outlet.write(frame)

    def _write(self, method: str, params: Json) -> None:
        if frame := self._frame(method, params):
            self.outlet.write(frame)

    def _frame_of(self, change: Change) -> Frame | None:
        return self._frame(change.method, changes.params_of(change))

    def _frame(self, method: str, params: Json) -> Frame | None:
        call, about = self._call, _about(method, params.get("uri"))
        tagged = {"_meta": self._tag, **params}
        return call.run.frames.notification(call.revision, method, tagged, about)

    def _register(self) -> None:
        run = self._call.run
        run.streams[self] = None
        for interest in changes.interests(self._honored):
            run.listeners.setdefault(interest, {})[self._hear] = None

    def _unregister(self) -> None:
        run = self._call.run
        del run.streams[self]
        for interest in changes.interests(self._honored):
            del run.listeners[interest][self._hear]
            if not run.listeners[interest]:
                del run.listeners[interest]
