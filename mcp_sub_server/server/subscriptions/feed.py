"""Sends the changes that wait for a legacy session down one of its long-lived streams."""

from mcp_sub_server.protocol.changes import Change
from mcp_sub_server.protocol.revisions import BY_NAME, Revision
from mcp_sub_server.server.frames import MAX_REUSED_BYTES, Notification, Outlet, notification_of
from mcp_sub_server.server.run import Run
from mcp_sub_server.server.signals import address
from mcp_sub_server.server.subscriptions.streams import Ending
from mcp_sub_server.server.wakeup import Wakeup
from mcp_sub_server.store.base import MAX_TAKEN_CHANGES
from mcp_sub_server.wire.steps import Frame


class Feed:
    def __init__(self, run: Run, session_id: str, outlet: Outlet) -> None:
        self.outlet = outlet
        self.session_id = session_id
        self._run = run
        self._wakeup = Wakeup()
        self._ending: Ending | None = None
        self._last: Notification | None = None
        self._last_frame: Frame | None = None

    def end(self, how: Ending) -> None:
        self._ending = self._ending or how
        if how == "drop" and self.outlet.congested:
            self.outlet.drop()
        self._wakeup.set()

    async def serve(self) -> None:
        """Returns when the stream should close."""
        run = self._run
        run.streams[self] = None
        run.fanout.add_session_stream(self.session_id, self._wakeup)
        try:
            with run.signals.open(address("ended", self.session_id), lambda _: self.end("result")):
                if revision := await self._agreed_revision():
                    await self._send_changes(revision)
        finally:
            run.fanout.remove_session_stream(self.session_id, self._wakeup)
            del run.streams[self]
        if self._ending == "drop":
            self.outlet.drop()

    async def _agreed_revision(self) -> Revision | None:
        """On HTTP+SSE the stream opens before initialize. None if it is to close before then."""
        while not self._run.closed and (session := await self._run.store.session(self.session_id)):
            if session.revision:
                return BY_NAME[session.revision]
            if self._ending:
                break
            await self._wakeup.wait()
        return None

    async def _send_changes(self, revision: Revision) -> None:
        run = self._run
        while not run.closed and self._ending != "silence" and await self.outlet.drained():
            taken = await run.store.take_pending(self.session_id)
            if taken and not await self._send(revision, taken):
                return
            if len(taken) < MAX_TAKEN_CHANGES:  # so no more are waiting
                if self._ending:
                    return
                await self._wakeup.wait()

    async def _send(self, revision: Revision, changes: list[Change]) -> bool:
        """False if the connection ended midway. The rest then wait for the session's next."""
        sent = 0
        try:
            for change in changes:
                if self._ending == "silence":
                    return False
                frame = self._frame_of(revision, notification_of(change))
                # Being kept for replay is not enough: the client may have resumed just before.
                if frame and not await self.outlet.send(frame):
                    return False
                sent += 1
                if self.outlet.congested and not await self.outlet.drained():
                    return False
            return True
        finally:
            self._run.store.settle_pending(self.session_id, changes[sent:])

    def _frame_of(self, revision: Revision, notification: Notification) -> Frame | None:
        if notification is self._last:
            return self._last_frame
        frame = self._run.frames.legacy_notification(revision, notification)
        if frame is None:
            return None
        # All sessions get the same bytes, but the trace says whose each copy was.
        frame = Frame(frame.message, frame.data, {**frame.about, "session": self.session_id})
        if len(frame.data) <= MAX_REUSED_BYTES:
            self._last, self._last_frame = notification, frame
        return frame
