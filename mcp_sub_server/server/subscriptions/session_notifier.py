"""Writes a legacy session's notifications to a GET stream, an HTTP+SSE stream or stdout.

The changes wait in the store, since a session keeps its subscriptions while it has no stream.
"""

from mcp_sub_server.protocol.revisions import BY_NAME, Revision
from mcp_sub_server.server.frames import MAX_REUSED_BYTES, Notification, Outlet, notification_of
from mcp_sub_server.server.run import Run
from mcp_sub_server.server.signals import address
from mcp_sub_server.server.store.base import MAX_TAKEN_CHANGES, StoreUnavailable
from mcp_sub_server.server.subscriptions.streams import Ending
from mcp_sub_server.server.wakeup import Wakeup
from mcp_sub_server.wire.steps import Frame


class SessionNotifier:
    """`FanOut` calls `send_waiting` after each change.

    The stream's own task sleeps in `serve`, and wakes only to wait for a slow client or to end.
    """

    __slots__ = (
        "_ending",
        "_is_sending",
        "_last_frame",
        "_last_notification",
        "_may_have_more",
        "_revision",
        "_run",
        "_wakeup",
        "outlet",
        "session_id",
    )

    def __init__(self, run: Run, session_id: str, outlet: Outlet) -> None:
        self.outlet = outlet
        self.session_id = session_id
        self._run = run
        # Looked up later, since on HTTP+SSE the stream opens before initialize.
        self._revision: Revision | None = None
        # "silence" stops all writing at once. After any other ending, what waits is still sent.
        self._ending: Ending | None = None
        self._is_sending = False
        # The store may hold changes that have not been taken yet.
        self._may_have_more = False
        self._wakeup = Wakeup()
        self._last_notification: Notification | None = None
        self._last_frame: Frame | None = None

    def end(self, how: Ending) -> None:
        self._ending = self._ending or how
        if how == "drop" and self.outlet.congested:
            self.outlet.drop()
        self._wakeup.set()

    async def serve(self) -> None:
        """Returns when the stream should close. What is waiting by then is sent first."""
        run = self._run
        run.streams[self] = None
        run.fanout.add_session_stream(self.session_id, self.send_waiting)
        try:
            with run.signals.handle(
                address("ended", self.session_id), lambda _: self.end("result")
            ):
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
