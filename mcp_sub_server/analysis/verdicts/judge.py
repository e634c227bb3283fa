"""From the trace of one case to its verdict. It reads no clock, so a saved trace gives the same."""

from collections.abc import Iterable, Sequence
from itertools import pairwise

from mcp_sub_server.analysis.verdicts.breaches import (
    STORM_COUNT,
    STORM_SECONDS,
    abandoned_stream,
    breaches,
    storm,
)
from mcp_sub_server.analysis.verdicts.evidence import FAULTED, FINAL, OPENINGS, Evidence, objects
from mcp_sub_server.analysis.verdicts.verdict import GRADES as GRADES
from mcp_sub_server.analysis.verdicts.verdict import Grade, Outcome
from mcp_sub_server.analysis.verdicts.verdict import Verdict as Verdict
from mcp_sub_server.protocol.errors import shorten
from mcp_sub_server.trace.log import printable
from mcp_sub_server.trace.records import Record

# The exit code by which a follower says that its library reported an error.
GAVE_UP = 3
# In seconds. No text says how long a request may take, and SDKs commonly allow 60.
BEYOND_ANY_TIMEOUT = 90

# A moment -> the events that show the client asking for the same thing again.
_ASKING = {
    "hello": ("initialize", "server/discover"),
    "list": ("resources/list",),
    "subscribed": ("subscriptions/listen", "resources/subscribe"),
}
_PLACES = {
    "probe": "the answer to its probe",
    "hello": "the greeting",
    "initialized": "the answer to notifications/initialized",
    "open": "the opening of the stream",
    "first_bytes": "the first bytes of the stream",
    "pong": "the answer to its ping",
    "list": "the list",
    "subscribed": "the answer to its subscription",
    "first_read": "the answer to its first read",
    "update": "the update",
    "read": "the answer to its read",
}


def _verdict(
    grade: Grade, reason: str, shown: Iterable[Record | None], symptom: Outcome = "unknown"
) -> Verdict:
    return Verdict(grade, reason, tuple(sorted({it.n for it in shown if it})), symptom)


def judge(records: Sequence[Record]) -> Verdict:
    evidence = Evidence(records)
    if errors := evidence.events("error"):
        return _verdict("inconclusive", f"the server failed: {errors[0].fields['message']}", errors)
    if gap := evidence.first("gap"):
        return _verdict("inconclusive", "the trace is incomplete", [gap])
    if "tokens" not in evidence.terms or not evidence.faults:
        shown = [evidence.first("deadline"), evidence.first("exit")]
        return _verdict("inconclusive", f"the fault was never reached{_why_not(evidence)}", shown)
    for breach in breaches(evidence):
        return _verdict("fail", breach.reason, breach.records)
    if evidence.decoy_taken and "acted" not in evidence.terms["accepts"]:
        reason = f"acted on what it must ignore ({evidence.terms['rule']})"
        return _verdict("fail", reason, [evidence.faults[0], evidence.decoy_taken[0]])
    if stormed := storm(evidence):
        return _verdict("fragile", stormed.reason, stormed.records, "stormed")
    return _by_its_ending(evidence) if evidence.watched else _by_the_wire(evidence)


def _why_not(evidence: Evidence) -> str:
    terms, clients = evidence.terms, evidence.events("client")
    if "tokens" not in terms:
        return ""
    if clients and (revision := clients[-1].fields["revision"]) not in terms["revisions"]:
        return f": the client spoke {revision}, and the case is for {', '.join(terms['revisions'])}"
    if evidence.transport and evidence.transport not in terms["transports"]:
        return f": the case is for {', '.join(terms['transports'])}"
    return f": the client would have to {terms['needs']}" if terms["needs"] else ""


def _by_its_ending(evidence: Evidence) -> Verdict:
    fault, ending = evidence.faults[-1], evidence.first("exit")
    for token in evidence.terms["tokens"].values():
        if (lines := evidence.misprinted(token)) and not evidence.printed(token):
            reason = "printed the text, but not as a line of JSON in UTF-8"
            return _verdict("inconclusive", reason, [fault, lines[0]])
    if deadline := evidence.first("deadline"):
        return _hung(evidence, deadline)
    for overtime in evidence.events("trial/overtime"):
        reason = f"was still at work after {overtime.fields['seconds']:g} s"
        return _verdict("inconclusive", reason, [fault, overtime])
    if ending is None or ending.fields.get("ended") == "stopped":
        return _verdict("inconclusive", "the run was cut short", [fault, ending])
    code = ending.fields["code"]
    if ending.fields.get("ended") == "flooded":
        return _verdict("fragile", "flooded its output, and was ended", [fault, ending], "stormed")
    if code not in (0, GAVE_UP):
        how = f"exit code {code}" if code > 0 else f"signal {-code}"
        reason = f"crashed with {how} after {_place(fault)}{last_words(evidence)}"
        return _verdict("fragile", reason, [fault, ending], "crashed")
    if final := evidence.shown("final"):
        return _finished(evidence, final[0])
    return _left_early(evidence, ending)


def _left_early(evidence: Evidence, ending: Record) -> Verdict:
    terms, fault, code = evidence.terms, evidence.faults[-1], ending.fields["code"]
    if code == 0 and evidence.reads(FINAL):
        reason = "read the final text and exited, but did not print it"
        return _verdict("inconclusive", reason, [evidence.reads(FINAL)[0], ending])
    how = f"reported an error{last_words(evidence)}" if code else "stopped following"
    grade = terms["accepts"].get("gave up")
    if grade is None:
        return _verdict("fail", f"refused {_place(fault)}, which was legal: {how}", [fault, ending])
    if code == 0 and not terms["ends"]:  # as Node does when a promise is never settled
        reason = f"exited 0 after {_place(fault)}, with neither the final text nor an error"
        return _verdict("inconclusive", reason, [fault, ending])
    if evidence.decoy_taken and terms["class"] == "illegal":
        reason = f"acted on the illegal frame, and then {how}"
        return _verdict(terms["accepts"]["acted"], reason, [fault, evidence.decoy_taken[0], ending])
    return _verdict(grade, f"gave up after {_place(fault)}: {how}", [fault, ending])


def _hung(evidence: Evidence, deadline: Record) -> Verdict:
    terms, seconds = evidence.terms, deadline.fields["seconds"]
    faults = [it for it in evidence.faults if it.n < deadline.n]
    if not faults:
        return _verdict("inconclusive", "its time was up before the fault", [deadline])
    fault, nothing = faults[-1], f"nothing within {seconds:g} s"
    final = evidence.shown("final")
    if final and final[0].n < deadline.n:
        reason = f"{nothing} of printing the final text: it did not exit"
        return _verdict("fragile", reason, [fault, final[0], deadline], "hung")
    if terms.get("misleads") and not terms["left_waiting"]:
        reason = f"{nothing}, but what it was told gave it cause to wait"
        return _verdict("inconclusive", reason, [fault, deadline])
    if terms.get("misleads") and seconds < BEYOND_ANY_TIMEOUT:
        advice = f"run it with --deadline {BEYOND_ANY_TIMEOUT}"
        reason = f"{nothing}, but only its own timeout can end this wait: {advice}"
        return _verdict("inconclusive", reason, [fault, deadline])
    if terms["ends"] and terms["lasting"] and not terms.get("misleads") and _backs_off(faults):
        reason = "was still pausing and trying again, against a fault that never lets up"
        return _verdict("inconclusive", reason, [faults[0], fault, deadline])
    # The runner has sent a plain update, to tell a client that is stuck from one that is deaf.
    if final and evidence.events("trial/nudge") and not evidence.shown("faulted"):
        reason = f"lost {_place(fault)}: {nothing}, yet it acted on the plain update that followed"
        return _verdict("fail", reason, [fault, deadline, final[0]])
    if len(faults) > STORM_COUNT and deadline.time - fault.time < seconds / 2:
        reason = f"{nothing} but the same again: it goes round in circles at {_place(fault)}"
        return _verdict("fragile", reason, [faults[0], fault, deadline], "hung")
    return _verdict("fragile", f"{nothing} of {_place(fault)}", [fault, deadline], "hung")


def _backs_off(faults: list[Record]) -> bool:
    gaps = [later.time - earlier.time for earlier, later in pairwise(faults)]
    return bool(gaps) and sum(gaps) / len(gaps) >= STORM_SECONDS / STORM_COUNT


def _finished(evidence: Evidence, final: Record) -> Verdict:
    terms, fault = evidence.terms, evidence.faults[0]
    if final.n < fault.n:
        return _verdict("inconclusive", "had the final text before the fault", [final, fault])
    if evidence.must_get_through and (breach := abandoned_stream(evidence)):
        return _verdict("fail", breach.reason, [fault, *breach.records])
    if acted := _acted(evidence):
        reason = f"acted on the {terms['class']} frame, and went on to the final text"
        return _verdict(terms["accepts"].get("acted", "pass"), reason, [fault, acted, final])
    if evidence.watched and (lost := _unprinted(evidence)):
        if evidence.must_get_through:
            reason = "lost the answer to its read: the text was never printed"
            return _verdict("fail", reason, [lost, final])
        if not _has_moved_on(evidence):
            reason = "went on at the next update, but its read ended in neither a text nor an error"
            return _verdict("inconclusive", reason, [lost, final])
    if evidence.must_get_through and _had_no_need_of_the_update(evidence):
        reason = "had the text without the update, so nothing shows that the update arrived"
        return _verdict("inconclusive", reason, [fault, final])
    did = "survived" if terms["class"] == "illegal" else "coped"
    return _verdict("pass", f"{did}, and went on to the final text", [fault, final])


def _acted(evidence: Evidence) -> Record | None:
    if evidence.decoy_taken:
        return evidence.decoy_taken[0]
    fault = evidence.faults[0]
    if not evidence.terms["sole_answer"]:
        return None
    if fault.fields["moment"] not in _ASKING:
        asked_again = any(it.n > fault.n for it in evidence.reads(FAULTED))
        return None if asked_again else next(iter(evidence.shown("faulted")), None)
    return None if evidence.events(*_ASKING[fault.fields["moment"]], after=fault.n) else fault


def _unprinted(evidence: Evidence) -> Record | None:
    """The last fault at a read, if the client never printed the text that it asked for."""
    faults = evidence.faults_at("read")
    printed = evidence.shown("faulted") or not evidence.terms.get("intact", True)
    return faults[-1] if faults and not printed else None


def _has_moved_on(evidence: Evidence) -> bool:
    """Whether a read that gave no text is over. A call that hangs does not stop other calls."""
    faults = evidence.faults_at("read")
    first, last = faults[0], faults[-1]
    # Since the first, because the next update can come in the middle of the last.
    if evidence.events("initialize", "server/discover", *OPENINGS, after=first.n):
        return True
    # To have asked again shows that it sees such a read end. A redirect makes it ask, but then
    # with the same id.
    provoked = "resources/read" in evidence.terms["demands"].get("provoked", ())
    ids = _read_ids(evidence, before=last)
    has_new_id = ids[-1:] != _read_ids(evidence, before=first)[-1:]
    if has_new_id or (len(faults) > 1 and not provoked):
        return True
    token = evidence.terms["tokens"]["faulted"].encode()
    sent = evidence.sent_after(last)
    # It was answered, and there was nothing to print.
    return not any(token in it.data for it in sent) and any(
        message.get("id") in ids and "method" not in message
        for record in sent
        for message in objects(record.data.removeprefix(b"event: message\ndata: "))
    )


def _read_ids(evidence: Evidence, before: Record) -> list[object]:
    return [
        message.get("id")
        for record, message in evidence.messages
        if message.get("method") == "resources/read" and record.n < before.n
    ]


def _had_no_need_of_the_update(evidence: Evidence) -> bool:
    updates, reads = evidence.faults_at("update"), evidence.reads(FAULTED)
    return bool(updates and reads) and reads[0].n < updates[0].n


def _by_the_wire(evidence: Evidence) -> Verdict:
    fault = evidence.faults[-1]
    final = next((it for it in evidence.reads(FINAL) if it.n > evidence.faults[0].n), None)
    if final is None:
        waiting = "the final text" if evidence.reads(FAULTED) else "the updated text"
        return _verdict("inconclusive", f"has not read {waiting} since {_place(fault)}", [fault])
    verdict = _finished(evidence, final)
    if verdict.grade != "pass":
        return verdict
    only_reads = len(evidence.faults_at("first_read", "read")) == len(evidence.faults)
    asked_again = any(it.n > fault.n for it in evidence.reads(FAULTED))
    came_back = asked_again or evidence.events("initialize", *OPENINGS, after=fault.n)
    if only_reads and not (came_back and not evidence.must_get_through):
        reason = "went on to the final text, but the wire cannot show what it made of the answer"
        return verdict._replace(grade="inconclusive", reason=reason)
    return verdict._replace(reason=f"{verdict.reason}, as far as the wire shows")


def _place(fault: Record) -> str:
    return _PLACES.get(fault.fields.get("moment", ""), "the fault")


def last_words(evidence: Evidence) -> str:
    """The last line on the client's stderr that says anything, ready to end a sentence with."""
    for record in reversed(evidence.of_kind("output")):
        text = record.data[:1000].decode(errors="replace").strip(" \t|+-")
        noise = text.startswith(("at ", "Node.js v", "For further")) or not any(
            map(str.isalpha, text)
        )
        if record.fields["stream"] == "stderr" and not noise:
            return f" ({printable(shorten(text, 160))})"
    return ""
