"""Hands what the store announces, from this replica or another, to the right part of a run."""

from collections.abc import Callable, Sequence

from mcp_sub_server.protocol.changes import Change
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.server.run import Run
from mcp_sub_server.server.signals import address
from mcp_sub_server.server.store.base import SHARED


class StoreListener:
    def __init__(self, run: Run, on_close: Callable[[], None]) -> None:
        self._run = run
        self._on_close = on_close

    def on_changes(self, scope: str, changes: Sequence[Change], sessions: Sequence[str]) -> None:
        self._run.state.record_updates(scope, changes)
        if scope == SHARED:  # modern clients see no other scope
            self._run.fanout.notify_listens(changes)
        self._run.fanout.notify_sessions(sessions)

    def on_signal(self, signal: Json) -> None:
        if signal["to"] == "streams":
            self._run.streams.end_all(signal["how"])
        elif signal["to"].startswith("cancel/"):
            self._run.cancellable.cancel(signal["to"])
        else:
            self._run.signals.deliver(signal)

    def on_session_end(self, session_id: str, reason: str) -> None:
        self._run.recorder.event("session/end", session=session_id, reason=reason)
        self._run.cancellable.cancel_session(session_id)
        self._run.signals.deliver({"to": address("ended", session_id)})

    def on_due(self, scope: str) -> None:
        self._run.tasks.spawn(self._run.state.advance(scope, only_if_due=True))

    def on_close(self) -> None:
        self._run.closed = self._run.recorder.closed = True
        while self._run.on_close:
            self._run.on_close.pop()()
        self._run.streams.end_all("result")
        self._run.cancellable.cancel_all()
        self._on_close()
