"""What a client can be shown to have done wrong. Where a race could explain it, nothing is said."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import orjson

from mcp_sub_server.analysis.verdicts.evidence import FAULTED, FINAL, OPENINGS, Evidence, header
from mcp_sub_server.protocol import headers
from mcp_sub_server.protocol.changes import ResourceUpdated
from mcp_sub_server.protocol.violation import show
from mcp_sub_server.trace.records import Record

STORM_COUNT, STORM_SECONDS = 10, 1.0
# Repeats that a case provokes have a limit too: over any flood, and under what a trace holds.
_MAX_PROVOKED = 2200
# Timers are coarse, on Windows above all.
_RETRY_SLACK_SECONDS = 0.05


class Breach(NamedTuple):
    reason: str
    records: list[Record]


def breaches(evidence: Evidence) -> Iterator[Breach]:
    """Each is a fail, whatever else happened."""
    for check in (_garbled, _pings, _answered_notification, _early_retry, _dead_session, _cursor):
        yield from check(evidence)


def _garbled(evidence: Evidence) -> Iterator[Breach]:
    for name in ("faulted", "final") if evidence.terms.get("intact", True) else ("final",):
        lines = evidence.shown(name)
        if lines and all(it.fields["digest"] != evidence.terms["digests"][name] for it in lines):
            reason = "printed a text that differs from the one that was sent"
            yield Breach(reason, [evidence.faults[0], lines[0]])


def _pings(evidence: Evidence) -> Iterator[Breach]:
    for ping in evidence.events("fault/ping"):
        wanted = orjson.dumps(ping.fields["id"])
        answers = [
            (record, message)
            for record, message in evidence.messages
            if "method" not in message and orjson.dumps(message.get("id")) == wanted
        ]
        which = f"the ping with id {show(ping.fields['id'])}"
        if answers and "error" in answers[0][1]:
            yield Breach(f"answered {which} with an error (c.ping)", [ping, answers[0][0]])
        for wait in evidence.events("fault/unanswered") if not answers else ():
            if wait.fields["id"] == ping.fields["id"]:
                reason = f"did not answer {which} within {wait.fields['seconds']:g} s (c.ping)"
                yield Breach(reason, [ping, wait])


def _answered_notification(evidence: Evidence) -> Iterator[Breach]:
    for record, message in evidence.messages if evidence.terms["demands"].get("no_reply") else ():
        if "method" not in message and ("result" in message or "error" in message):
            yield Breach("replied to a notification (rpc.reply)", [record])


def _early_retry(evidence: Evidence) -> Iterator[Breach]:
    wanted = evidence.terms["demands"].get("retry_ms", 0) / 1000
    fault = evidence.faults[0]
    # One that replaces its streams unasked may have done so before it heard.
    requests = evidence.of_kind("request") if wanted and not evidence.terms.get("reopens") else []
    closed = next((it for it in requests if it.wire == fault.wire), None)
    for request in requests:
        # One that starts a new session has not reconnected, but begun again.
        if closed and request.n > fault.n and request.fields["verb"] == "GET":
            same = header(request, headers.SESSION_ID) == header(closed, headers.SESSION_ID)
            of_a_post = (header(request, headers.LAST_EVENT_ID) or "").startswith("p")
            waited = request.time - fault.time
            if same and not of_a_post and waited < wanted - _RETRY_SLACK_SECONDS:
                reason = f"reconnected after {waited:.2f} s, but retry said {wanted:g} s (c.retry)"
                yield Breach(reason, [fault, request])


def _dead_session(evidence: Evidence) -> Iterator[Breach]:
    """The rule binds a client only once it has had the 404."""
    requests = {it.wire: it for it in evidence.of_kind("request")}
    told = {
        header(requests[it.wire], headers.SESSION_ID): it
        for it in reversed(evidence.of_kind("out"))
        if it.data.startswith(b"HTTP/1.1 404 ") and it.wire in requests
    }
    ended = {it.fields["session"] for it in evidence.events("session/end")}
    for record, message in evidence.messages if ended else ():
        if message.get("method") == "initialize" and record.kind == "request":
            session = header(record, headers.SESSION_ID)
            if session in ended and (end := told.get(session)) and end.n < record.n:
                reason = "sent initialize with the id of the session that had ended (c.reinit-404)"
                yield Breach(reason, [end, record])


def _cursor(evidence: Evidence) -> Iterator[Breach]:
    given = evidence.terms["demands"].get("cursors")
    for record, message in evidence.messages if given else ():
        params = message.get("params") if message.get("method") == "resources/list" else None
        cursor = params.get("cursor") if isinstance(params, dict) else None
        if cursor is not None and cursor not in given and record.n > evidence.faults[0].n:
            yield Breach(
                f"sent the cursor {show(cursor)}, which it was never given (c.cursor)", [record]
            )


def abandoned_stream(evidence: Evidence) -> Breach | None:
    """To close a healthy stream and get by with another is to refuse what it held."""
    terms = evidence.terms
    if terms.get("reopens") or "subscriptions/listen" in terms["demands"].get("provoked", ()):
        return None
    streams = {it.wire for it in evidence.events(*OPENINGS)}
    faults = evidence.faults_at("open", "first_bytes", "subscribed", "update")
    # To leave a stream that has been silent since the fault is to refuse nothing.
    wires = {it.wire for it in faults if it.wire in streams and _has_message(evidence, it)}
    reads = evidence.reads(FAULTED) + evidence.reads(FINAL)
    for close in evidence.of_kind("close"):
        if close.wire not in wires or close.fields["by"] != "client":
            continue
        reopened = evidence.events(*OPENINGS, after=close.n)
        if reopened and all(close.n < read.n for read in reads):
            reason = "dropped the stream that carried a legal message, and opened another"
            return Breach(reason, [close, reopened[0]])
    return None


def _has_message(evidence: Evidence, fault: Record) -> bool:
    sent = evidence.sent_after(fault)
    return any(it.fields["step"] != "head" or fault.fields["moment"] == "open" for it in sent)


def storm(evidence: Evidence) -> Breach | None:
    provoked = evidence.terms["demands"].get("provoked", ())
    repeats: dict[tuple[str, str], list[Record]] = defaultdict(list)
    for request in evidence.of_kind("request"):
        if request.fields["verb"] == "GET":
            repeats["GET", ""].append(request)
    for record, message in evidence.messages:
        method, params = message.get("method"), message.get("params")
        if isinstance(method, str):
            named = (
                [params.get(key) for key in ("uri", "cursor", "requestId")]
                if type(params) is dict
                else []
            )
            repeats[method, str(named)].append(record)
    # Each update that we sent is a reason to read.
    updates = sum(it.fields.get("method") == ResourceUpdated.method for it in evidence.records)
    for (method, _), records in repeats.items():
        stormed = f"stormed: the same {show(method)[1:-1]} more than"
        if method in provoked:
            if len(records) > _MAX_PROVOKED:
                return Breach(f"{stormed} {_MAX_PROVOKED:,} times", [records[0], records[-1]])
            continue
        allowed = STORM_COUNT + (updates if method == "resources/read" else 0)
        for first, last in zip(records, records[allowed:], strict=False):
            if last.time - first.time <= STORM_SECONDS and not _piled_up(evidence, first, last):
                return Breach(f"{stormed} {STORM_COUNT} times within a second", [first, last])
    return None


def _piled_up(evidence: Evidence, first: Record, last: Record) -> bool:
    """What came while the server stood still is recorded in a bunch, however it was spaced."""
    spare = STORM_SECONDS - (last.time - first.time)
    return any(
        abs(stall.time - first.time) < stall.fields["seconds"] > spare
        for stall in evidence.events("trial/stalled")
    )
