"""Tells the session in which a client works from those that it opens before, whatever happens.

Some clients first open a session only to try the transport, or to list. A fault that fired once
would be used up there. So the control run's sessions are noted, by their client names and up to the
one that did the work, and each session of a later run is matched with one of them. A session that
replaces a lost one has the same match as the lost one, where names or order can tell.
"""

from collections.abc import Sequence
from typing import NamedTuple

from mcp_sub_server.faults.points import FIRST_BYTES, HELLO, INITIALIZED, OPEN
from mcp_sub_server.rules.decoder import Recent
from mcp_sub_server.trace.records import Record

# The points that a session reaches before the client asks for anything in it.
SESSION_START = (HELLO, INITIALIZED, OPEN, FIRST_BYTES)
_MAX_REMEMBERED = 256


class _Session(NamedTuple):
    name: str
    # How many came before it: in all, and with this name.
    earlier: int
    earlier_of_name: int


class Sessions:
    def __init__(self, events: Sequence[Record] = ()) -> None:
        self._by_id: Recent[str, _Session] = Recent(_MAX_REMEMBERED)
        self._by_wire: Recent[int, _Session] = Recent(_MAX_REMEMBERED)
        for event in events:
            self.take(event)

    def take(self, event: Record) -> None:
        if not event.wire or not isinstance(session_id := event.fields.get("session"), str):
            return
        if session_id not in self._by_id:
            name, names = event.fields.get("client", ""), self._names()
            self._by_id[session_id] = _Session(name, len(names), names.count(name))
        self._by_wire[event.wire] = self._by_id[session_id]

    def names_up_to(self, wire: int) -> list[str]:
        """Those of this wire's session and all before it. Empty if it has no session."""
        session = self._by_wire.get(wire)
        return self._names()[: session.earlier + 1] if session else []

    def are_same(self, wire: int, other: int) -> bool:
        return self._by_wire.get(wire) is self._by_wire.get(other)

    def before_work(self, wire: int, usual: Sequence[str]) -> int:
        """How many places before the last of the `usual` sessions this wire's match is."""
        if not usual or (session := self._by_wire.get(wire)) is None:
            return 0
        last = len(usual) - 1
        if places := [place for place, name in enumerate(usual) if name == session.name]:
            return last - places[min(session.earlier_of_name, len(places) - 1)]
        return max(last - session.earlier, 0)

    def _names(self) -> list[str]:
        return [session.name for session in self._by_id.values()]
