"""Takes a change to the streams on this replica that have subscribed to it."""

from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Sequence

from mcp_sub_server.protocol.changes import Change, audience
from mcp_sub_server.server.frames import notification_of
from mcp_sub_server.server.subscriptions.relay import Relay
from mcp_sub_server.server.tasks import Tasks

SendWaiting = Callable[[], Awaitable[None]]

# In memory the first worker does everything. With Redis, this many wait for it at once.
_MAX_WORKERS = 64


class FanOut:
    def __init__(self, tasks: Tasks) -> None:
        self._tasks = tasks
        # What a filter names -> the listens with that filter, in the order in which they came.
        self._listens: dict[Change, dict[Relay, None]] = {}
        # A session's id -> its streams, newest first.
        self._sessions: dict[str, list[SendWaiting]] = {}
        # Sessions with changes waiting: those that the workers are going through, and the next.
        self._this_round: deque[str] = deque()
        self._next_round: dict[str, None] = {}
        self._workers = 0

    # Modern era: a subscription is a stream, so each change is handed straight to it.

    def add_listen(self, relay: Relay, interests: Iterable[Change]) -> None:
        for interest in interests:
            self._listens.setdefault(interest, {})[relay] = None

    def remove_listen(self, relay: Relay, interests: Iterable[Change]) -> None:
        for interest in interests:
            del self._listens[interest][relay]
            if not self._listens[interest]:
                del self._listens[interest]

    def notify_listens(self, changes: Sequence[Change]) -> None:
        for change in changes if self._listens else ():
            # A listen is told once, though its filter may name both a resource and one above it.
            relays: dict[Relay, None] = {}
            for interest in audience(change):
                relays.update(self._listens.get(interest, ()))
            notification = notification_of(change)
            for relay in relays:
                relay.send(notification)

    # Legacy era: changes wait in the store for the session, and a stream is told to take them.

    def add_session_stream(self, session_id: str, send_waiting: SendWaiting) -> None:
        self._sessions[session_id] = [send_waiting, *self._sessions.get(session_id, ())]

    def remove_session_stream(self, session_id: str, send_waiting: SendWaiting) -> None:
        # A new list, since a worker may be going through the old one.
        if others := [it for it in self._sessions.pop(session_id) if it != send_waiting]:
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
