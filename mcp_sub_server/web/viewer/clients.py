"""What the page says of one client: its name, its subscriptions, and its level in the review."""

from mcp_sub_server.probe import levels
from mcp_sub_server.probe.levels import ChecklistStep
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.rules.clients import TracedClient
from mcp_sub_server.trace.records import Record
from mcp_sub_server.web.viewer.subscriptions import Subscriptions

# A checklist looks at no more records than this, and remembers what the earlier ones showed.
WINDOW = 400

_RESOURCE_EVENTS = {"resources/read", "resources/miss", "resources/subscribe"}
_WITH_NO_RECORDS = levels.steps_of(())


class Checklist:
    """The levels of `probe`, from our own server's events."""

    def __init__(self, since: int, window: float = WINDOW) -> None:
        self.since = since
        self._window = window
        self._records: list[Record] = []
        self._earlier = _WITH_NO_RECORDS
        self._events: set[str] = set()
        # The page hides routine events, so a step cites the request that caused its event.
        self._requests: dict[int, int] = {}

    def add(self, record: Record, request: int | None) -> None:
        is_routine = record.kind in ("request", "in", "out") and not levels.is_update(record)
        if is_routine and self._records:
            return
        self._records.append(record)
        if record.kind == "event":
            self._events.add(record.fields["event"])
            self._requests[record.n] = request or record.n
        if len(self._records) >= self._window:
            self._forget_the_older_half()

    def _forget_the_older_half(self) -> None:
        self._earlier = self._steps()
        half = len(self._records) // 2
        subscriptions = [
            record for record in self._records[:half] if levels.is_subscription(record)
        ]
        self._records[:half] = subscriptions[-1:]
        needed = {n for step in self._earlier for n in step.records}
        needed |= {record.n for record in self._records}
        self._requests = {n: request for n, request in self._requests.items() if n in needed}

    def _steps(self) -> tuple[ChecklistStep, ...]:
        now = levels.steps_of(self._records)
        return tuple(
            earlier if earlier.reached or step == blank else step
            for earlier, step, blank in zip(self._earlier, now, _WITH_NO_RECORDS, strict=True)
        )

    def to_json(self) -> Json:
        steps = self._steps()
        # The last step needs the client's output, which only `probe` sees.
        measured = steps if levels.marker_of(self._records) else steps[:-1]
        uses_resources = steps[3].reached or self._events & _RESOURCE_EVENTS
        return {
            "since": self.since,
            "level": levels.level_of(steps),
            "unmeasured": len(measured) < len(steps),
            "only_tools": "tools/call" in self._events and not uses_resources,
            "steps": [
                {
                    **step.to_json(),
                    "name": levels.STEPS[step.level][1],
                    "records": [self._requests.get(n, n) for n in step.records],
                }
                for step in measured
            ],
        }


class ClientSummary:
    def __init__(self, client: TracedClient) -> None:
        self.client = client
        self.revision: str | None = None
        self.subscriptions = Subscriptions(client)
        self.checklist = Checklist(client.first)
        # Some of its records may have been dropped, so a step that is missing may have happened.
        self.is_incomplete = False
        # The number of the record that last changed any of this.
        self.changed_at = client.first

    def to_json(self) -> Json:
        client = self.client
        is_ambiguous = client.ambiguous_at >= self.checklist.since
        return {
            "id": client.first,
            "same_as": client.same_as and client.same_as.first,
            "name": client.name,
            "revision": self.revision,
            "is_legacy": client.is_legacy,
            "ambiguous_at": client.ambiguous_at if is_ambiguous else None,
            "is_incomplete": self.is_incomplete,
            "checklist": self.checklist.to_json(),
            **self.subscriptions.to_json(),
        }
