"""Delivers each change to its subscribers in this process, which may be one replica of several.

`Run.on_changes` calls `notify_listens` and `notify_sessions` after each commit to the store. What
they call in turn is in `subscriptions.py`.
"""

from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Literal, Protocol

from mcp_sub_server.protocol.changes import Change, matching_interests
from mcp_sub_server.server.frames import Notification, Outlet, notification_of
from mcp_sub_server.server.tasks import Tasks

# How the server ends a stream.
# A listen's proper end is its "result". "cancelled" sends that notification instead, and "both"
# sends the two. "drop" breaks the connection. "silence" sends nothing more, since the wire has
# ended already.
Ending = Literal["result", "cancelled", "both", "drop", "silence"]


class Stream(Protocol):
    """A listen, or a legacy session's long-lived stream."""

    outlet: Outlet

    @property
    def session_id(self) -> str | None: ...

    def end(self, how: Ending) -> None: ...


class ListenStream(Protocol):
    def notify(self, notification: Notification) -> None: ...


# `SessionNotifier.send_waiting`, of one open stream.
SendWaiting = Callable[[], Awaitable[None]]

# The memory store never suspends, so one worker does everything. With Redis, this many workers
# can each wait for a reply.
_MAX_WORKERS = 64


class FanOut:
    def __init__(self, tasks: Tasks) -> None:
        self._tasks = tasks
        # A list or a URI -> the listens whose filter names it, as an ordered set.
        self._listens: dict[Change, dict[ListenStream, None]] = {}
        # A session's id -> its streams, newest first.
        self._sessions: dict[str, list[SendWaiting]] = {}
        # Sessions with changes waiting. One that gets more during a round joins the next, once.
        self._this_round: deque[str] = deque()
        self._next_round: dict[str, None] = {}
        self._workers = 0

    # Modern era: a subscription is a stream, so each change is handed straight to it.

    def add_listen(self, notifier: ListenStream, interests: Iterable[Change]) -> None:
        for interest in interests:
            self._listens.setdefault(interest, {})[notifier] = None

    def remove_listen(self, notifier: ListenStream, interests: Iterable[Change]) -> None:
        for interest in interests:
            del self._listens[interest][notifier]
            if not self._listens[interest]:
                del self._listens[interest]

    def notify_listens(self, changes: Sequence[Change]) -> None:
        if not self._listens:
            return
        for change in changes:
            # One notification for each listen, even if it names both a resource and its parent.
            notifiers: dict[ListenStream, None] = {}
            for interest in matching_interests(change):
                notifiers.update(self._listens.get(interest, ()))
            notification = notification_of(change)
            for notifier in notifiers:
                notifier.notify(notification)

    # Legacy era: changes wait in the store for the session, and a stream is told to take them.

    def add_session_stream(self, session_id: str, send_waiting: SendWaiting) -> None:
        self._sessions[session_id] = [send_waiting, *self._sessions.get(session_id, ())]

    def remove_session_stream(self, session_id: str, send_waiting: SendWaiting) -> None:
        # A new list, since a worker may be going through the old one.
        others = [other for other in self._sessions.pop(session_id) if other != send_waiting]
        if others:
            self._sessions[session_id] = others

    def notify_sessions(self, session_ids: Sequence[str]) -> None:
        """A few workers serve all the streams, which costs less than waking a task for each."""
        self._next_round.update(dict.fromkeys(session_ids))
        while self._workers < min(len(self._next_round), _MAX_WORKERS):
            self._workers += 1
            self._tasks.spawn(self._work())

    async def _work(self) -> None:
        try:
            while self._this_round or self._next_round:
                if not self._this_round:
                    self._this_round, self._next_round = deque(self._next_round), {}
                for send_waiting in self._sessions.get(self._this_round.popleft(), ()):
                    await send_waiting()
        finally:
            self._workers -= 1
