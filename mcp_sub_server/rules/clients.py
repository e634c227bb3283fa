"""Telling apart the clients in one trace."""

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

    Bytes name no client, so they go with the events on their wire.
    """
    owners: dict[int, tuple[str, str]] = {}
    for record in records:
        if record.wire and (owner := _named_owner(record)):
            # A session says more than a name, and a name more than none.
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
