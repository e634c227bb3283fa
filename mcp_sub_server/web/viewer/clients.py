"""The clients in a trace, for the page's client menu, each with its subscription checklist."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from mcp_sub_server.probe import levels
from mcp_sub_server.protocol import meta
from mcp_sub_server.protocol.errors import shorten
from mcp_sub_server.protocol.jsonrpc import Json, member
from mcp_sub_server.rules.clients import by_client_start, events, first_number
from mcp_sub_server.rules.messages import CheckedMessage
from mcp_sub_server.trace.records import Record

_TOOL_EVENTS = ("tools/call",)
_RESOURCE_EVENTS = ("resources/read", "resources/miss", "resources/subscribe")


@dataclass(slots=True)
class Client:
    # Its session, or else its name. A modern client that is started again has the same.
    id: str
    name: str
    revision: str | None
    records: list[Record]
    # Its requests have numbers in this range, and those of its other starts do not.
    since: int = 0
    until: int | None = None

    def to_json(self) -> Json:
        return {
            "id": self.id,
            "name": self.name,
            "revision": self.revision,
            "first": first_number(self.records),
            "since": self.since,
            "until": self.until,
        }


def as_the_server_saw_them(records: Sequence[Record]) -> list[Client]:
    """From our own server's events. Oldest first."""
    clients: list[Client] = []
    latest: dict[str, Client] = {}
    for group in by_client_start(records):
        session = next(
            (record.fields["session"] for record in group if record.fields.get("session")), None
        )
        name = next(
            (record.fields["client"] for record in group if record.fields.get("client")), ""
        )
        revision = (levels.client_of(group) or {}).get("revision")
        client = Client(f"session {session}" if session else f"name {name}", name, revision, group)
        if earlier := latest.get(client.id):
            earlier.until = client.since = first_number(group)
        latest[client.id] = client
        clients.append(client)
    return clients


def one_for_each_trial(records: Sequence[Record]) -> list[Client]:
    """A run with a case has one client from a reset to the next, however many sessions it opens."""
    trials: list[list[Record]] = [[]]
    for record in records:
        if record.fields.get("event") == "run/reset":
            trials.append([])
        elif record.wire:
            trials[-1].append(record)
    clients = []
    for group in filter(None, trials):
        name = next(filter(None, (record.fields.get("client") for record in group)), "")
        revision = (levels.client_of(group) or {}).get("revision")
        clients.append(Client(f"trial {group[0].n}", name, revision, group))
    return clients


def as_their_messages_show(
    records: Sequence[Record], checks: Sequence[CheckedMessage]
) -> list[Client]:
    """For the tap's trace or a log, which has no such events. Oldest first."""
    by_id: dict[str, Client] = {}
    by_conversation: dict[Hashable, Client] = {}
    for checked in checks:
        message = checked.message
        info = member(message.value, "params", "clientInfo") or meta.of(message.value).get(
            meta.CLIENT_INFO
        )
        if isinstance(name := member(info, "name"), str) and message.is_request:
            # Each modern HTTP exchange is a conversation of its own, so only the name joins them.
            by_name = message.exchange and message.method != "initialize"
            key = f"name {shorten(name)}" if by_name else f"conversation {message.conversation}"
            client = Client(
                key, shorten(name), checked.revision.name if checked.revision else None, []
            )
            by_conversation.setdefault(message.conversation, by_id.setdefault(key, client))
    by_wire = {
        checked.message.wire: by_conversation[checked.message.conversation]
        for checked in checks
        if checked.message.conversation in by_conversation
    }
    for record in records:
        if record.wire in by_wire:
            by_wire[record.wire].records.append(record)
    return [client for client in by_id.values() if client.records]


def checklist(records: Sequence[Record], shown_as: dict[int, int]) -> Json:
    """`shown_as` gives the request for each event, since the page hides routine events."""
    steps = levels.steps_of(records)
    # The last step needs the client's output, which only `probe` sees.
    measured = steps if levels.marker_of(records) else steps[:-1]
    uses_resources = steps[3].reached or events(records, *_RESOURCE_EVENTS)
    return {
        "level": levels.level_of(steps),
        "unmeasured": len(measured) < len(steps),
        "only_tools": bool(events(records, *_TOOL_EVENTS) and not uses_resources),
        "steps": [
            {
                **step.to_json(),
                "name": levels.STEPS[step.level][1],
                "records": [shown_as.get(n, n) for n in step.records],
            }
            for step in measured
        ],
    }


def requests_of_events(
    records: Sequence[Record], checks: Sequence[CheckedMessage]
) -> dict[int, int]:
    """The number of each event that is named after a request -> the number of that request."""
    methods: dict[int, list[str | None]] = {}
    for checked in checks:
        if checked.message.is_request:
            methods.setdefault(checked.message.record, []).append(checked.message.method)
    latest: dict[tuple[int, str | None], int] = {}
    found = {}
    for record in records:
        for method in methods.get(record.n, ()):
            latest[record.wire, method] = record.n
        if record.kind == "event" and (n := latest.get((record.wire, record.fields["event"]))):
            found[record.n] = n
    return found
