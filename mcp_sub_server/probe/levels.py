"""How far a client follows the review's subscription: seven steps, each with its evidence."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from mcp_sub_server.probe.reaction import (
    Reaction,
    before_scripted_read,
    is_read,
    is_subscription,
    reactions,
)
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.rules.clients import by_client_start, events
from mcp_sub_server.rules.engine import Finding, findings
from mcp_sub_server.server.scenarios.review import URI
from mcp_sub_server.trace.log import printable
from mcp_sub_server.trace.records import Record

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

# For one client, in the summary that `serve` prints as it stops, which has to be quick.
MAX_SUMMARY_RECORDS = 4000

# The evidence in words, and the records that show that the step was reached: none if it was not.
# A missed step names no method, since people grep the log of `serve` for those.
_Outcome = tuple[str, Sequence[Record]]


@dataclass(frozen=True, slots=True)
class Step:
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
    steps: tuple[Step, ...]
    findings: tuple[Finding, ...]
    # False if the trace's bound removed records, and so perhaps evidence.
    complete: bool
    # False if `findings` covers only the first MAX_SUMMARY_RECORDS.
    fully_checked: bool = True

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
            printable(it if it.startswith("  [") else it.replace("] ", "]\\x20")) for it in lines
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
    """Judge each start of each client of a review run that was served at all, newest first."""
    each = (assess(start, in_summary=True) for start in reversed(by_client_start(records)))
    return (assessment for assessment in each if assessment.level)


def steps_of(records: Sequence[Record]) -> tuple[Step, ...]:
    subscribed = _subscribed(records)
    seen = reactions(records)
    followed = _followed(records, seen)
    notified: _Outcome = ("resources/updated", [it.update for it in seen[:1]])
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
        Step(level, evidence, tuple(record.n for record in shown))
        for level, (evidence, shown) in enumerate(outcomes, 1)
    )


def level_of(steps: Sequence[Step]) -> int:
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


def _first(records: Sequence[Record], otherwise: str) -> _Outcome:
    return (records[0].fields["event"], records[:1]) if records else (otherwise, [])


def _connected(records: Sequence[Record]) -> _Outcome:
    otherwise = "no request arrived"
    if refused := events(records, "refused"):
        message = refused[-1].fields.get("message", "").replace("] ", "]\\x20")
        otherwise = f"its requests were refused: {message}"
    elif any(record.kind in ("request", "in") for record in records):
        otherwise = "it reached the server, but began no MCP exchange"
    return _first(events(records, *SERVED), otherwise)


def _read(records: Sequence[Record]) -> _Outcome:
    reads = [record for record in records if is_read(record)]
    otherwise = "its first read found version 2" if reads else f"it never read {URI}"
    if not reads and events(records, "tools/read"):
        otherwise += ", except through the tool"
    return _first([record for record in reads if record.fields.get("version") == 1], otherwise)


def _subscribed(records: Sequence[Record]) -> _Outcome:
    otherwise = "it never asked for updates"
    if others := events(records, "subscriptions/listen", "resources/subscribe"):
        named = any(it.fields.get("uri") or it.fields.get("uris") for it in others)
        otherwise = "it subscribed to other URIs" if named else "it listened for list changes only"
    return _first([record for record in records if is_subscription(record)], otherwise)


def _followed(records: Sequence[Record], seen: list[Reaction]) -> _Outcome:
    if not seen:
        return "needs step 5", []
    reaction = next((it for it in seen if it.convincing), seen[0])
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


def _showed(records: Sequence[Record], read: Record) -> _Outcome:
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
