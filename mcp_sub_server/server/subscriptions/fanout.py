"""Takes a change to the streams on this replica that have subscribed to it."""

from collections.abc import Iterable, Sequence

from mcp_sub_server.protocol.changes import Change, audience
from mcp_sub_server.server.frames import notification_of
from mcp_sub_server.server.subscriptions.relay import Relay
from mcp_sub_server.server.wakeup import Wakeup


class FanOut:
    def __init__(self) -> None:
        # What a filter names -> the listens with that filter, in the order in which they came.
        self._listens: dict[Change, dict[Relay, None]] = {}
        # A session's id -> how to wake each of its streams, newest first.
        self._sessions: dict[str, list[Wakeup]] = {}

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

    # Legacy era: changes wait in the store for the session, and a stream is woken to take them.

    def add_session_stream(self, session_id: str, wakeup: Wakeup) -> None:
        self._sessions.setdefault(session_id, []).insert(0, wakeup)

    def remove_session_stream(self, session_id: str, wakeup: Wakeup) -> None:
        self._sessions[session_id].remove(wakeup)
        if not self._sessions[session_id]:
            del self._sessions[session_id]

    def wake_sessions(self, session_ids: Sequence[str]) -> None:
        for session_id in session_ids:
            for wakeup in self._sessions.get(session_id, ()):
                wakeup.set()
