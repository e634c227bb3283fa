"""Writes the notifications of one listen, and keeps a backlog while its client is not reading."""

import time
from collections import OrderedDict

from mcp_sub_server.protocol.changes import Change
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.revisions import Revision
from mcp_sub_server.server.frames import (
    MAX_REUSED_BYTES,
    FrameMaker,
    Notification,
    Outlet,
    notification_of,
)
from mcp_sub_server.server.store.base import Limits
from mcp_sub_server.server.subscriptions.streams import Ending
from mcp_sub_server.server.wakeup import Wakeup
from mcp_sub_server.wire.steps import Frame


class ListenNotifier:
    """`notify` writes a change at once, in the task that made the change.

    The listen's own task sleeps in `until_ended`, and wakes only to write a backlog or to end.
    """

    __slots__ = (
        "_backlog",
        "_frames",
        "_last_notification",
        "_limits",
        "_over_limit_since",
        "_repeated_frame",
        "_revision",
        "_tag",
        "_wakeup",
        "ending",
        "outlet",
    )
    # A `Stream` has one, but the modern era has no sessions.
    session_id: str | None = None

    def __init__(
        self, outlet: Outlet, frames: FrameMaker, revision: Revision, tag: Json, limits: Limits
    ) -> None:
        self.outlet = outlet
        self.ending: Ending | None = None
        self._frames = frames
        self._revision = revision
        self._tag = tag
        self._limits = limits
        # A set that keeps its order, so that repeats of a change merge. None while nothing waits.
        self._backlog: OrderedDict[Change, None] | None = None
        self._over_limit_since: float | None = None
        self._wakeup = Wakeup()
        self._last_notification: Notification | None = None
        self._repeated_frame: Frame | None = None

    def write_now(self, method: str, params: Json) -> None:
        """Write the acknowledgment or the cancellation, which never waits in the backlog."""
        tagged, about = {"_meta": self._tag, **params}, {"step": "frame", "method": method}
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
