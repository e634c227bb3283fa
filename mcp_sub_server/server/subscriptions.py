"""Subscribing and notifying.

A change is committed to the store (`ScenarioState.edit`), which announces it on every replica
(`Run.on_changes`). There `fanout.py` finds the subscribers, and a notifier writes to each.

In the modern era a subscription is one `subscriptions/listen` request, or "a listen". Its response
stream stays open and carries the notifications that its filter asks for, each with the request's id
in `_meta`. The subscription ends with the stream. A `ListenNotifier` writes each change at once.

In the legacy era `resources/subscribe` adds a URI to the session, which keeps it even while no
stream is open. So changes wait in the store, and a `SessionNotifier` takes them from there whenever
the session has a GET stream, an HTTP+SSE stream or stdout to write to.

In both eras the changes for a client that is not reading wait in a set, where repeats merge.
"""

import time
from collections import OrderedDict
from dataclasses import dataclass, field

from mcp_sub_server.protocol import changes, meta
from mcp_sub_server.protocol.changes import LIST_CHANGES, Change, ResourceUpdated
from mcp_sub_server.protocol.errors import (
    SUBSCRIPTION_REFUSED,
    ProtocolError,
    limit_reached,
    refusal,
)
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.methods import ACKNOWLEDGED, CANCELLED
from mcp_sub_server.protocol.revisions import BY_NAME, Revision
from mcp_sub_server.server.fanout import Ending
from mcp_sub_server.server.frames import (
    MAX_REUSED_BYTES,
    FrameMaker,
    Notification,
    Outlet,
    about_a_message,
    notification_of,
)
from mcp_sub_server.server.request import Request
from mcp_sub_server.server.run import Run
from mcp_sub_server.server.store.base import (
    MAX_TAKEN_CHANGES,
    Session,
    StoreLimits,
    StoreUnavailable,
)
from mcp_sub_server.server.tasks import Wakeup, address
from mcp_sub_server.wire.steps import Frame

MAX_URI_LENGTH = 8192
# Each message of a subscription repeats the request's id, so its length is bounded.
MAX_ID_LENGTH = 1024


# Filters


def _subscription_refused() -> ProtocolError:
    # It names no URI, or a client could learn from refusals which ones exist.
    return ProtocolError(SUBSCRIPTION_REFUSED, "the server refuses this subscription")


def can_deliver(run: Run, kind: str) -> bool:
    """Whether the run's capabilities declare this member of a filter."""
    offer = kind.removesuffix("ListChanged")
    return offer.startswith("resource") or run.scenario.offers.get(offer, False)


def _honored_part(run: Run, wanted: Json) -> Json:
    """The part of `wanted` that is granted. A URI need not exist, since it may be created later."""
    kinds = [kind for kind in run.settings.honor_kinds if can_deliver(run, kind)]
    kept: Json = {kind: True for kind in LIST_CHANGES if kind in kinds and wanted.get(kind)}
    uris = dict.fromkeys(wanted.get("resourceSubscriptions", ()))
    if len(uris) > (limit := run.environment.limits.max_subscriptions):
        raise limit_reached("URIs in a filter", limit)
    if any(len(uri) > MAX_URI_LENGTH for uri in uris):
        raise refusal(f"a URI to subscribe to is too long: the limit is {MAX_URI_LENGTH}")
    allowed = run.settings.honor_uris
    granted = [uri for uri in uris if allowed is None or uri in allowed]
    if granted and "resourceSubscriptions" in kinds:
        kept["resourceSubscriptions"] = granted
    return kept


# The modern era


async def listen(request: Request) -> Json | None:
    """Returns only when the subscription is over: its result is the last thing on the stream."""
    run, sender = request.run, request.sender
    if run.settings.refuse_listen:
        raise _subscription_refused()
    if len(str(request.id)) > MAX_ID_LENGTH:
        raise refusal(f"the id of a listen is too long: the limit is {MAX_ID_LENGTH}")
    honored = _honored_part(run, request.params["notifications"])
    uris = honored.get("resourceSubscriptions", [])
    tag = {meta.SUBSCRIPTION_ID: request.id}
    notifier = ListenNotifier(
        request.outlet, run.frames, request.revision, tag, run.environment.limits
    )

    # There is no `await` between registering and acknowledging. So no change is missed, and none
    # comes before the acknowledgment (listen.ack-first).
    run.environment.streams.take()  # raises at the limit on open streams
    run.streams[notifier] = None
    run.fanout.add_listen(notifier, changes.interests(honored))
    try:
        sender.record_event("subscriptions/listen", id=request.id, kinds=list(honored), uris=uris)
        if run.closed:  # it ended its streams before this one was among them
            notifier.end("result")
        notifier.write_now(ACKNOWLEDGED, {"notifications": honored})
        # The store counts subscribers for the control API, and a scenario may react to one.
        await run.store.open_listen(sender.wire_id, str(id(notifier)), uris)
        await run.state.was_subscribed(request.scope, uris)
        await notifier.until_ended()  # meanwhile `FanOut` hands each change to the notifier
    finally:  # also when the client cancels, which cancels this task
        run.environment.streams.give_back()
        del run.streams[notifier]
        run.fanout.remove_listen(notifier, changes.interests(honored))
        run.store.close_listen(sender.wire_id, str(id(notifier)))
        sender.record_event("subscriptions/end", id=request.id, how=notifier.ending or "client")
        if run.state.starts_over:  # the idle time before the scenario restarts counts from now
            run.tasks.spawn(run.state.touch())

    # The specification asks for a result (listen.graceful) on one page, and for
    # notifications/cancelled (cancel.listen-only) on another. We send the result, as the official
    # servers do. The control API can choose another ending, to test a client.
    if notifier.ending in ("cancelled", "both"):
        notifier.write_now(CANCELLED, {"requestId": request.id, "reason": "ended by the server"})
    elif notifier.ending == "drop":
        request.outlet.drop()
    return {"_meta": tag} if notifier.ending in ("result", "both") else None


@dataclass(slots=True, eq=False)
class ListenNotifier:
    """`notify` writes a change at once, in the task that made the change.

    The listen's own task sleeps in `until_ended`, and wakes only to write a backlog or to end.
    """

    outlet: Outlet
    _frames: FrameMaker
    _revision: Revision
    # The `_meta` of each message, which holds the subscription id (listen.tag).
    _tag: Json
    _limits: StoreLimits
    ending: Ending | None = None
    # A set that keeps its order, so that repeats of a change merge. None while nothing waits.
    _backlog: OrderedDict[Change, None] | None = None
    _over_limit_since: float | None = None
    _wakeup: Wakeup = field(default_factory=Wakeup)
    _last_notification: Notification | None = None
    _repeated_frame: Frame | None = None

    @property
    def session_id(self) -> None:
        """A `Stream` has one, but the modern era has no sessions."""

    def write_now(self, method: str, params: Json) -> None:
        """Write the acknowledgment or the cancellation, which never waits in the backlog."""
        tagged, about = {"_meta": self._tag, **params}, about_a_message(method)
        if frame := self._frames.notification(self._revision, method, tagged, about):
            self.outlet.write(frame)

    def notify(self, notification: Notification) -> None:
        if self.ending:
            return
        if self._backlog or self.outlet.congested:
            self._add_to_backlog(notification.change)
        else:
            self._write_change(notification)

    def end(self, how: Ending) -> None:
        """Make `until_ended` return. If it is ended twice, the first ending holds."""
        self.ending = self.ending or how
        if how == "drop" and self.outlet.congested:  # or it would wait for the client to read
            self.outlet.drop()
        self._wakeup.set()

    async def until_ended(self) -> None:
        """Write out the backlog whenever there is one, also before a graceful end."""
        while self._backlog or not self.ending:
            if not self._backlog:
                self._backlog = None
                await self._wakeup.wait()
            elif await self.outlet.drained():
                self._over_limit_since = None  # the client is reading
                while self._backlog and not self.outlet.congested:
                    change, _ = self._backlog.popitem(last=False)
                    self._write_change(notification_of(change))
            else:  # the connection is gone
                self._backlog, self.ending = None, "drop"

    def _write_change(self, notification: Notification) -> None:
        # Each update of one resource has the same bytes. From the second in a row the frame is
        # kept, so that later ones need not be validated and encoded again.
        is_repeat, self._last_notification = notification is self._last_notification, notification
        frame = self._repeated_frame if is_repeat else None
        if frame is None:
            params = {"_meta": self._tag, **notification.params}
            frame = self._frames.notification(
                self._revision, notification.method, params, notification.about
            )
            worth_keeping = is_repeat and frame and len(frame.data) <= MAX_REUSED_BYTES
            self._repeated_frame = frame if worth_keeping else None
        if frame:
            self.outlet.write(frame)

    def _add_to_backlog(self, change: Change) -> None:
        backlog = self._backlog = self._backlog or OrderedDict()
        backlog[change] = None
        if len(backlog) > self._limits.max_backlog:
            now = time.monotonic()
            self._over_limit_since = self._over_limit_since or now
            if self._limits.ends_subscriber(len(backlog), now - self._over_limit_since):
                # The end of the stream makes the client listen again, and read everything anew.
                self._backlog, self.ending = None, "result"
        self._wakeup.set()


# The legacy era


async def subscribe(request: Request) -> Json:
    run, session, uri = request.run, request.sender.session, request.params["uri"]
    assert session is not None
    # There is no acknowledgment to leave a URI out of, so a URI that is not honoured is refused.
    if run.settings.refuse_listen or not _honored_part(run, {"resourceSubscriptions": [uri]}):
        raise _subscription_refused()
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
    request.sender.record_event("resources/unsubscribe", uri=uri[:MAX_URI_LENGTH])
    return {}


async def subscribe_to_lists(run: Run, session: Session) -> None:
    """A legacy client gets list changes without subscribing to them (list.changed)."""
    for interest in changes.interests(_honored_part(run, dict.fromkeys(LIST_CHANGES, True))):
        await run.store.subscribe(session.id, interest)


@dataclass(slots=True, eq=False)
class SessionNotifier:
    """`FanOut` calls `send_waiting` after each change.

    The stream's own task sleeps in `serve`, and wakes only to wait for a slow client or to end.
    """

    _run: Run
    session_id: str
    outlet: Outlet
    # Looked up later, since on HTTP+SSE the stream opens before initialize.
    _revision: Revision | None = None
    # "silence" stops all writing at once. After any other ending, waiting changes are still sent.
    _ending: Ending | None = None
    _is_sending: bool = False
    # The store may hold changes that have not been taken yet.
    _may_have_more: bool = False
    _wakeup: Wakeup = field(default_factory=Wakeup)
    _last_notification: Notification | None = None
    _last_frame: Frame | None = None

    def end(self, how: Ending) -> None:
        self._ending = self._ending or how
        if how == "drop" and self.outlet.congested:
            self.outlet.drop()
        self._wakeup.set()

    async def serve(self) -> None:
        """Returns when the stream should close. What is waiting by then is sent first."""
        run, session_ended = self._run, address("ended", self.session_id)
        run.streams[self] = None
        run.fanout.add_session_stream(self.session_id, self.send_waiting)
        try:
            with run.signals.handle(session_ended, lambda _: self.end("result")):
                while not run.closed and self._ending != "silence" and await self.outlet.drained():
                    await self.send_waiting()
                    if self._ending and not self._may_have_more and not self._is_sending:
                        break
                    await self._wakeup.wait()
            if self._ending == "drop":
                self.outlet.drop()
        finally:
            self._ending = "silence"
            run.fanout.remove_session_stream(self.session_id, self.send_waiting)
            del run.streams[self]

    async def send_waiting(self) -> None:
        """Send the session's waiting changes. This waits for the store, never for the client."""
        self._may_have_more = True
        if self._is_sending:  # that call will look again, which keeps the changes in order
            return
        self._is_sending = True
        try:
            # While the client is not reading, changes stay in the store, where repeats merge.
            while self._may_have_more and self._ending != "silence" and not self.outlet.congested:
                self._may_have_more = False
                if revision := self._revision or await self._find_revision():
                    await self._send_oldest(revision)
        except StoreUnavailable:
            self._ending = "silence"
        finally:
            self._is_sending = False
            if self._may_have_more or self._ending:
                self._wakeup.set()

    async def _find_revision(self) -> Revision | None:
        session = await self._run.store.session(self.session_id)
        if session is None:
            self.end("result")
        elif session.revision:
            self._revision = BY_NAME[session.revision]
        return self._revision

    async def _send_oldest(self, revision: Revision) -> None:
        """Changes that are not sent go back to the store, for this stream or the session's next."""
        taken, sent = await self._run.store.take_pending(self.session_id), 0
        try:
            for change in taken:
                frame = self._frame_of(revision, notification_of(change))
                # If the connection has ended, the change counts as unsent although it was stored
                # for replay: the client may have resumed already, and would not see it.
                if self._ending == "silence" or (frame and not await self.outlet.send(frame)):
                    self._ending = "silence"
                    return
                sent += 1
                if sent < len(taken) and self.outlet.congested:
                    break
            if sent < len(taken) or sent == MAX_TAKEN_CHANGES:
                self._may_have_more = True
        finally:
            if taken:
                self._run.store.settle_pending(self.session_id, taken[sent:])

    def _frame_of(self, revision: Revision, notification: Notification) -> Frame | None:
        """The last frame is kept, since each update of one resource has the same bytes."""
        if notification is self._last_notification:
            return self._last_frame
        frame = self._run.frames.legacy_notification(revision, notification)
        if frame is None:
            return None
        # All sessions get the same bytes, but the trace says whose each copy was.
        frame = Frame(frame.message, frame.data, {**frame.about, "session": self.session_id})
        if len(frame.data) <= MAX_REUSED_BYTES:
            self._last_notification, self._last_frame = notification, frame
        return frame
