"""Telling apart the clients in one trace, and the times that each was started.

A legacy client gets a new session each time that it starts. A modern one has only its name, so a
restart has to be inferred: see `_ClientStart.is_over`. Otherwise a client that has stopped working
would keep the credit for what it did before.
"""

from collections.abc import Sequence

from mcp_sub_server.trace.records import Record


def events(records: Sequence[Record], *names: str) -> list[Record]:
    return [
        record
        for record in records
        if record.kind == "event" and record.fields.get("event") in names
    ]


def by_client(records: Sequence[Record]) -> list[list[Record]]:
    """The records of each legacy session, and of each modern client's name, gaps included.

    A record of bytes names no client, so it goes with the events on its wire.
    """
    owners: dict[int, tuple[str, str]] = {}
    for record in records:
        if record.wire and (owner := _named_owner(record)):
            # A session identifies the client best, then a name, then an empty name.
            owners[record.wire] = max(owner, owners.get(record.wire, owner))
    groups: dict[tuple[str, str], list[Record]] = {}
    for record in records:
        if owner := owners.get(record.wire) or _named_owner(record):
            groups.setdefault(owner, []).append(record)
    gaps = [record for record in records if record.kind == "gap"]
    return [sorted(gaps + group, key=lambda record: record.n) for group in groups.values()]


def _named_owner(record: Record) -> tuple[str, str] | None:
    if session := record.fields.get("session"):
        return session, ""
    return ("", record.fields["client"]) if "client" in record.fields else None


# A client that closes its listen and sends nothing for this long has probably exited.
GONE_AFTER_SECONDS = 1.0


def by_client_start(records: Sequence[Record]) -> list[list[Record]]:
    """As `by_client`, with a group for each time that a client was started. Oldest first."""
    resets = _resets(records)
    groups = [part for group in by_client(records) for part in _split(group, resets)]
    return sorted(groups, key=first_number)


def first_number(group: Sequence[Record]) -> int:
    """The number of a client's first record. A gap is in every client's group."""
    return next(record.n for record in group if record.kind != "gap")


def _resets(records: Sequence[Record]) -> list[int]:
    """For each reset of the review, the number of the record from which it applies."""
    found, last_request = [], 0
    for record in records:
        if record.kind == "request":
            last_request = record.n
        elif record.fields.get("event") == "run/reset":
            found.append(record.n)
        elif record.fields.get("event") == "review/restart":  # done for the request that came last
            found.append(last_request)
    return found


def _split(group: list[Record], resets: list[int]) -> list[list[Record]]:
    if any(record.fields.get("session") for record in group):
        return [group]
    discovering = {record.wire for record in events(group, "server/discover")}
    gaps = [record for record in group if record.kind == "gap"]
    starts = [_ClientStart()]
    start_of_wire: dict[int, _ClientStart] = {}
    for record in group:
        if record.kind == "gap":
            continue
        if record.kind == "request" and starts[-1].is_over(record, discovering, resets):
            starts.append(_ClientStart())
        # A response belongs with its request, even if the client has started again since.
        start_of_wire.setdefault(record.wire, starts[-1]).add(record)
    return [sorted(gaps + start.records, key=lambda record: record.n) for start in starts]


class _ClientStart:
    """What a client did from one start to the next."""

    def __init__(self) -> None:
        self.records: list[Record] = []
        self._last_request = 0
        self._open_listens: set[int] = set()
        self._read_new_version = False
        # When it closed its last listen, if it has sent nothing since.
        self._closed_at: float | None = None

    def add(self, record: Record) -> None:
        self.records.append(record)
        event = record.fields.get("event")
        if record.kind == "request":
            self._last_request, self._closed_at = record.n, None
        elif event == "subscriptions/listen":
            self._open_listens.add(record.wire)
        elif event == "resources/read" and (record.fields.get("version") or 1) > 1:
            self._read_new_version = True
        elif record.kind == "close" and record.wire in self._open_listens:
            self._open_listens.remove(record.wire)
            self._closed_at = record.time if record.fields.get("by") == "client" else None

    def is_over(self, request: Record, discovering: set[int], resets: list[int]) -> bool:
        """Whether `request` is the first of a new start."""
        if not self.records or self._open_listens:
            return False
        if request.wire in discovering or any(self._last_request < n <= request.n for n in resets):
            return True
        if self._closed_at is None:
            return False
        return self._read_new_version or request.time - self._closed_at >= GONE_AFTER_SECONDS
