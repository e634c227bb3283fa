"""How far a client follows the review's subscription: seven steps, each with its evidence.

All of it is read from the trace. Most steps are one record. The sixth, reading the new version, is
harder, since a client that polls reads it too. So a `Reaction` compares how soon the read followed
the update with how long the client had gone without reading. If that leaves a doubt, `trials.py`
sends the update at another time, which a timer would not follow.
"""

from bisect import bisect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from mcp_sub_server.protocol.changes import ResourceUpdated, matching_interests
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.rules.clients import by_client, events
from mcp_sub_server.rules.engine import Finding, findings
from mcp_sub_server.server.scenarios.review import URI
from mcp_sub_server.trace.log import printable
from mcp_sub_server.trace.records import Record

# Whether a client read because of an update, or only happened to read then

# A probe delays the update until the client has not read for at least this long.
MIN_WAIT_SECONDS = 1.5
# A read that comes later than this does not count as a reaction to the update.
SOON_SECONDS = 1.5
# A timer is unlikely to fire this soon after an update that comes at a random time.
AT_ONCE_SECONDS = 0.03
# The longest delay that counts as a reaction when there is no second trial.
PROMPT_SECONDS = 0.5

# A subscription to any of these gets the review's updates.
_COVERING_URIS = {
    change.uri
    for change in matching_interests(ResourceUpdated(URI))
    if type(change) is ResourceUpdated
}


def is_subscription(record: Record) -> bool:
    """Whether it subscribes to the review. A listen for list changes alone does not."""
    event = record.fields.get("event")
    if event == "subscriptions/listen":
        return not _COVERING_URIS.isdisjoint(record.fields.get("uris", ()))
    return event == "resources/subscribe" and record.fields.get("uri") in _COVERING_URIS


def is_read(record: Record) -> bool:
    return record.fields.get("event") == "resources/read" and record.fields.get("uri") == URI


def is_update(record: Record) -> bool:
    """Whether it is the review's update notification, as written to a client."""
    method, uri = record.fields.get("method"), record.fields.get("uri")
    return record.kind == "out" and method == ResourceUpdated.method and uri == URI


def before_scripted_read(records: Sequence[Record]) -> Sequence[Record]:
    """The records before the stand-in model asked for a read. That read proves nothing."""
    asked = events(records, "model/reread")
    return [record for record in records if record.n < asked[0].n] if asked else records


@dataclass(frozen=True, slots=True)
class Reaction:
    update: Record
    # The first read after it, if that found the new version.
    read: Record | None
    # How long the subscriber had gone without reading when the update was sent.
    quiet: float
    # The longest time between two reads that nothing prompted. 0 if there were no such two.
    poll_interval: float

    @property
    def delay(self) -> float:
        return self.read.time - self.update.time if self.read else float("inf")

    @property
    def polling(self) -> bool:
        return self.poll_interval > 0 and self.quiet <= 1.5 * self.poll_interval

    @property
    def convincing(self) -> bool:
        """Whether the read came too soon after the update to be a coincidence."""
        return not self.polling and self.delay <= min(self.quiet / 4, PROMPT_SECONDS)

    @property
    def needs_second_trial(self) -> bool:
        """A slow reaction looks like a timer, until the update is sent at another time."""
        possible = self.quiet >= MIN_WAIT_SECONDS and self.delay <= SOON_SECONDS
        return possible and (self.polling or self.delay > AT_ONCE_SECONDS)

    def repeated_by(self, second: "Reaction") -> bool:
        """Whether the second trial outlasted a timer, and the client still read about as soon."""
        waited_longer = second.quiet > 1.25 * (self.quiet + self.delay)
        return waited_longer and second.delay <= min(self.delay + PROMPT_SECONDS, SOON_SECONDS)


def reactions(records: Sequence[Record]) -> list[Reaction]:
    """One for each update that was sent after a subscription."""
    # The client's subscriptions and reads before the first update, and after each.
    periods: list[list[Record]] = [[]]
    updates: list[Record] = []
    for record in before_scripted_read(records):
        # Two streams that each carry the update are still one update.
        if is_update(record) and periods[-1]:
            updates.append(record)
            periods.append([])
        elif is_subscription(record) or (is_read(record) and (updates or periods[-1])):
            periods[-1].append(record)
    endings = _streams_ended_by_the_server(records)
    return [
        _reaction(update, before, [record for record in after if is_read(record)], endings)
        for update, (before, after) in zip(updates, pairwise(periods), strict=True)
    ]


def _streams_ended_by_the_server(records: Sequence[Record]) -> list[int]:
    """The numbers of the records that end a stream for updates, in order."""
    streams = {event.wire for event in events(records, "subscriptions/listen", "stream/open")}
    endings = []
    for record in records:
        fields = record.fields
        closed = record.kind == "close" and record.wire in streams and fields.get("by") == "server"
        ended = fields.get("event") == "subscriptions/end" and fields.get("how") != "client"
        if closed or ended:
            endings.append(record.n)
    return endings


def _reaction(
    update: Record, before: list[Record], reads: list[Record], endings: list[int]
) -> Reaction:
    # A client that is run again starts afresh, at its new subscription.
    start = next((record for record in before if is_subscription(record)), before[0])
    earlier = [record for record in before if record.n >= start.n and is_read(record)]
    last = earlier[-1] if earlier else start
    intervals = _unprompted_intervals(earlier, endings)
    if reads:
        # Later reads have many causes. They suggest a timer only if they keep the same interval.
        interval = reads[0].time - last.time
        later = _unprompted_intervals(reads, endings)
        intervals += [pause for pause in later if abs(pause - interval) <= interval / 10]
    read = reads[0] if reads and reads[0].fields.get("version", 1) > 1 else None
    return Reaction(update, read, update.time - last.time, max(intervals, default=0))


def _unprompted_intervals(reads: list[Record], endings: list[int]) -> list[float]:
    """A client that has lost its stream is right to read again, as it may have missed an update."""
    return [
        later.time - earlier.time
        for earlier, later in pairwise(reads)
        if bisect(endings, earlier.n) == bisect(endings, later.n)
    ]


# The seven steps

# Level -> its key in JSON, and its name.
STEPS = {
    1: ("connected", "connected"),
    2: ("listed", "listed resources"),
    3: ("read", "read version 1"),
    4: ("subscribed", "subscribed to the URI"),
    5: ("notified", "was sent the update"),
    6: ("reread", "read version 2 after it"),
    7: ("showed", "showed the new text"),
}
# The events of requests that our server has served.
SERVED = (
    *("initialize", "server/discover", "subscriptions/listen", "tools/list", "tools/call"),
    *("resources/list", "resources/templates/list", "resources/read", "resources/subscribe"),
)

# How many of one client's records are checked as `serve` stops, which has to be quick.
MAX_SUMMARY_RECORDS = 4000

# The evidence in words, and the records that show that the step was reached: none if it was not.
# A missed step names no method, since people grep the log of `serve` for those.
_StepEvidence = tuple[str, Sequence[Record]]


@dataclass(frozen=True, slots=True)
class ChecklistStep:
    level: int
    evidence: str
    records: tuple[int, ...]

    @property
    def reached(self) -> bool:
        return bool(self.records)

    def line(self) -> str:
        cited = f" (#{', #'.join(map(str, self.records))})" if self.records else ""
        tick = "x" if self.reached else " "
        return printable(f"[{tick}] {self.level} {STEPS[self.level][1]:<24} {self.evidence}{cited}")

    def to_json(self) -> Json:
        return {
            "level": self.level,
            "step": STEPS[self.level][0],
            "reached": self.reached,
            "evidence": self.evidence,
            "records": list(self.records),
        }


@dataclass(frozen=True, slots=True)
class Assessment:
    # Its name, version and revision. None if no client introduced itself.
    client: dict[str, str] | None
    steps: tuple[ChecklistStep, ...]
    findings: tuple[Finding, ...]
    # False if the trace's bound removed records, and so perhaps evidence.
    complete: bool
    # False if `findings` covers only the first MAX_SUMMARY_RECORDS.
    fully_checked: bool = True
    # The number of a request that may be another client's. The steps then prove nothing.
    ambiguous_at: int = 0

    @property
    def level(self) -> int:
        return level_of(self.steps)

    def reached(self, level: int) -> bool:
        return self.steps[level - 1].reached

    def lines(self) -> list[str]:
        who = "unknown" if self.level else "none"
        if self.client:
            name = f"{self.client['name']} {self.client['version']}".strip() or "unnamed"
            who = f"{name}, revision {self.client['revision']}"
        if self.ambiguous_at:
            why = f"#{self.ambiguous_at} may be from another client of this name"
            return [printable(f"client: {who}".replace("] ", "]\\x20")), f"no level: {why}"]
        lines = [f"client: {who}", *(f"  {step.line()}" for step in self.steps)]
        for finding in self.findings:
            times = f" ({finding.count} times)" if finding.count > 1 else ""
            lines.append(f"finding: {finding.rule} ({finding.level}): {finding.detail}{times}")
        if not self.findings:
            lines.append("findings: none")
        if not self.fully_checked:
            lines.append(f"note: findings cover only its first {MAX_SUMMARY_RECORDS:,} records")
        if not self.complete:
            lines.append("note: the oldest records were dropped, so steps may be missing")
        meaning = STEPS[self.level][1] if self.level else "no connection"
        lines.append(f"level {self.level} of 7: {meaning}")
        # With no "] " in it, a client's text can pass for neither a step nor a line of the log.
        return [
            printable(line if line.startswith("  [") else line.replace("] ", "]\\x20"))
            for line in lines
        ]

    def to_json(self) -> Json:
        return {
            "level": self.level,
            "client": self.client,
            "steps": [step.to_json() for step in self.steps],
            "findings": [finding.to_json() for finding in self.findings],
            "complete": self.complete,
        }


def assess(records: Sequence[Record], *, in_summary: bool = False) -> Assessment:
    """Judge the records of a review run as those of one client."""
    complete = all(record.kind != "gap" for record in records)
    checked = records[:MAX_SUMMARY_RECORDS] if in_summary else records
    found, fully_checked = tuple(findings(checked)), len(checked) == len(records)
    return Assessment(client_of(records), steps_of(records), found, complete, fully_checked)


def assess_each(records: Sequence[Record]) -> Iterator[Assessment]:
    """Judge each client of a review run that was served at all, newest first."""
    for client, own in by_client(records):
        if (assessment := assess(own, in_summary=True)).level:
            yield replace(assessment, ambiguous_at=client.ambiguous_at)


def steps_of(records: Sequence[Record]) -> tuple[ChecklistStep, ...]:
    subscribed = _subscribed(records)
    seen = reactions(records)
    followed = _followed(records, seen)
    notified: _StepEvidence = ("resources/updated", [reaction.update for reaction in seen[:1]])
    if not seen:
        why = "none came while it was subscribed and had a stream open"
        notified = (why if subscribed[1] else "needs step 4"), []
    outcomes = (
        _connected(records),
        _first(events(records, "resources/list"), "it never asked for the list"),
        _read(records),
        subscribed,
        notified,
        followed,
        _showed(records, followed[1][-1]) if followed[1] else ("needs step 6", []),
    )
    return tuple(
        ChecklistStep(level, evidence, tuple(record.n for record in shown))
        for level, (evidence, shown) in enumerate(outcomes, 1)
    )


def level_of(steps: Sequence[ChecklistStep]) -> int:
    return max((step.level for step in steps if step.reached), default=0)


def client_of(records: Sequence[Record]) -> dict[str, str] | None:
    """The client as it last named itself, since it may try one era before it uses the other."""
    for record in events(records, "client")[-1:]:
        return {key: record.fields[key] for key in ("name", "version", "revision")}
    return None


def marker_of(records: Sequence[Record]) -> str:
    """The text that step 7 looks for in the client's output. Only `probe -- COMMAND` has one."""
    starts = events(records, "probe/start")
    return starts[0].fields.get("marker", "") if starts else ""


def _first(records: Sequence[Record], otherwise: str) -> _StepEvidence:
    return (records[0].fields["event"], records[:1]) if records else (otherwise, [])


def _connected(records: Sequence[Record]) -> _StepEvidence:
    otherwise = "no request arrived"
    if refused := events(records, "refused"):
        message = refused[-1].fields.get("message", "").replace("] ", "]\\x20")
        otherwise = f"its requests were refused: {message}"
    elif any(record.kind in ("request", "in") for record in records):
        otherwise = "it reached the server, but began no MCP exchange"
    return _first(events(records, *SERVED), otherwise)


def _read(records: Sequence[Record]) -> _StepEvidence:
    reads = [record for record in records if is_read(record)]
    otherwise = "its first read found version 2" if reads else f"it never read {URI}"
    if not reads and events(records, "tools/read"):
        otherwise += ", except through the tool"
    return _first([record for record in reads if record.fields.get("version") == 1], otherwise)


def _subscribed(records: Sequence[Record]) -> _StepEvidence:
    otherwise = "it never asked for updates"
    if others := events(records, "subscriptions/listen", "resources/subscribe"):
        named = any(other.fields.get("uri") or other.fields.get("uris") for other in others)
        otherwise = "it subscribed to other URIs" if named else "it listened for list changes only"
    return _first([record for record in records if is_subscription(record)], otherwise)


def _followed(records: Sequence[Record], seen: list[Reaction]) -> _StepEvidence:
    if not seen:
        return "needs step 5", []
    reaction = next((reaction for reaction in seen if reaction.convincing), seen[0])
    followed, remark = reaction.convincing, ""
    if trials := events(records, "probe/second-trial"):
        reaction, followed = seen[0], trials[0].fields["followed"]
        remark = f", {'and again' if followed else 'but not'} in a second trial"
    elif reaction.polling:
        remark = ", but it polls"
    elif not followed:
        remark = ", which could be a coincidence"
    elif not events(records, "probe/start"):
        remark = "; `probe` also rules out a timer"
    if reaction.read is None:
        return "no read of version 2 followed the update", []
    evidence = f"{reaction.delay * 1000:.0f} ms later, after {reaction.quiet:.1f} s with no read"
    return evidence + remark, [reaction.update, reaction.read] if followed else []


def _showed(records: Sequence[Record], read: Record) -> _StepEvidence:
    if not (marker := marker_of(records)):
        return "not measured: that takes `probe -- COMMAND`", []
    for record in before_scripted_read(records):
        if record.n < read.n:
            continue
        if record.fields.get("stream") == "stdout" and marker.encode() in record.data:
            return "the marker is on its stdout", [record]
        if record.fields.get("event") == "model/request" and record.fields.get("has_marker"):
            return "the marker is in a request to its model", [record]
    asked = " or in a request to its model" if events(records, "model/request") else ""
    return f"the marker in version 2 is not on its stdout{asked}", []
