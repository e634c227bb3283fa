"""A storm is the same request again and again, with no pause."""

from collections import defaultdict

from mcp_sub_server.grading.evidence import Evidence
from mcp_sub_server.grading.verdict import Verdict, verdict
from mcp_sub_server.protocol.changes import ResourceUpdated
from mcp_sub_server.protocol.violation import show
from mcp_sub_server.trace.records import Record

STORM_COUNT, STORM_SECONDS = 10, 1.0
# Repeats that a case provokes have a limit too: more than the 2,000 updates of a flood.
_MAX_PROVOKED = 2200
# The workload itself asks for so many calls, with no pause between them.
_CALLS_ASKED_FOR = 6


def storm(evidence: Evidence) -> Verdict | None:
    # Each update that we sent is a reason to read.
    updates = sum(it.fields.get("method") == ResourceUpdated.method for it in evidence.records)
    excused = {"resources/read": updates, "tools/call": _CALLS_ASKED_FOR}
    for (method, _), records in _repeats(evidence).items():
        stormed = f"stormed: the same {show(method)[1:-1]} more than"
        if method in evidence.terms.demands.provoked:
            if len(records) > _MAX_PROVOKED:
                reason = f"{stormed} {_MAX_PROVOKED:,} times"
                return verdict("fragile", "stormed", reason, records[0], records[-1])
            continue
        allowed = STORM_COUNT + excused.get(method, 0)
        for first, last in zip(records, records[allowed:], strict=False):
            if last.time - first.time <= STORM_SECONDS and not _server_was_stalled(
                evidence, first, last
            ):
                reason = f"{stormed} {STORM_COUNT} times within a second"
                return verdict("fragile", "stormed", reason, first, last)
    return None


def _repeats(evidence: Evidence) -> dict[tuple[str, str], list[Record]]:
    """The client's requests, by their method and by what they ask for."""
    repeats: dict[tuple[str, str], list[Record]] = defaultdict(list)
    for request in evidence.of_kind("request"):
        if request.fields["verb"] == "GET":
            repeats["GET", ""].append(request)
    for record, message in evidence.messages:
        method, params = message.get("method"), message.get("params")
        if isinstance(method, str):
            given = params if isinstance(params, dict) else {}
            named = [given.get(key) for key in ("uri", "cursor", "requestId", "requestState")]
            repeats[method, str(named)].append(record)
    return repeats


def _server_was_stalled(evidence: Evidence, first: Record, last: Record) -> bool:
    """What came while the server had no core is recorded all at once, however it was spaced."""
    spare = STORM_SECONDS - (last.time - first.time)
    return any(
        abs(stall.time - first.time) < stall.fields["seconds"] > spare
        for stall in evidence.events("trial/stalled")
    )
