"""A follower: it subscribes, and reads each version as it hears of it."""

from mcp_sub_server.grading.endings import gave_up
from mcp_sub_server.grading.evidence import GREETINGS, OPENINGS, Evidence
from mcp_sub_server.grading.terms import FAULTED, FINAL
from mcp_sub_server.grading.verdict import Verdict, inconclusive, verdict
from mcp_sub_server.grading.wording import point_of
from mcp_sub_server.grading.workloads import common
from mcp_sub_server.trace.records import Record


def by_its_output(evidence: Evidence, ending: Record) -> Verdict:
    if final := evidence.shown("final"):
        return _finished(evidence, final[0])
    if ending.fields["code"] == 0 and (reads := evidence.reads(FINAL)):
        return inconclusive(
            "read the final text and exited, but did not print it", reads[0], ending
        )
    has_lost_session = evidence.events("session/end", after=evidence.faults[0].n) and any(
        it.fields["reason"] == "expired" for it in evidence.events("session/end")
    )
    return gave_up(evidence, ending, "session lost" if has_lost_session else "gave up")


def by_the_wire(evidence: Evidence) -> Verdict:
    fault = evidence.faults[-1]
    final = next((it for it in evidence.reads(FINAL) if it.n > evidence.faults[0].n), None)
    if final is None:
        waiting = "the final text" if evidence.reads(FAULTED) else "the updated text"
        return inconclusive(f"has not read {waiting} since {point_of(evidence)}", fault)
    found = _finished(evidence, final)
    only_reads = len(evidence.faults_at("first_read", "read")) == len(evidence.faults)
    if found.grade == "pass" and only_reads and found.outcome != "recovered":
        reason = "went on to the final text, but the wire cannot show what it made of the answer"
        return inconclusive(reason, fault, final)
    return found


def _finished(evidence: Evidence, final: Record) -> Verdict:
    terms, fault = evidence.terms, evidence.faults[0]
    if final.n < fault.n:
        return inconclusive("had the final text before the fault", final, fault)
    if terms.must_get_through and (dropped := _dropped_the_stream(evidence)):
        return dropped
    can_tell = evidence.watched or fault.fields["moment"] != "read"
    if can_tell and (acted := common.acted_on_it(evidence, final)):
        return acted
    if evidence.watched and (lost := _unprinted(evidence)):
        if terms.must_get_through:
            reason = "lost the answer to its read: the text was never printed"
            return verdict("fail", "lost a message", reason, lost, final)
        if not _read_has_ended(evidence):
            reason = "went on at the next update, but its read ended in neither a text nor an error"
            return inconclusive(reason, lost, final)
    if terms.must_get_through and _read_before_the_update(evidence):
        reason = "had the text without the update, so nothing shows that the update arrived"
        return inconclusive(reason, fault, final)
    if _only_the_acknowledgment_was_faulty(evidence) and not evidence.habits.waits_for_ack:
        reason = (
            "is not known to wait for the acknowledgment, so nothing shows that it read this one"
        )
        return inconclusive(reason, fault, final)
    return common.passed(evidence, final)


def _dropped_the_stream(evidence: Evidence) -> Verdict | None:
    """To close a healthy stream and get by with another is to refuse what it held."""
    if evidence.habits.reopens or "subscriptions/listen" in evidence.terms.demands.provoked:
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
            return verdict("fail", "lost a message", reason, faults[0], close, reopened[0])
    return None


def _has_message(evidence: Evidence, fault: Record) -> bool:
    sent = evidence.sent_after(fault)
    if any(it.data.startswith(b"HTTP/1.1 405 ") for it in sent):  # there was no stream
        return False
    return any(it.fields["step"] != "head" or fault.fields["moment"] == "open" for it in sent)


def _unprinted(evidence: Evidence) -> Record | None:
    """The last fault at a read, if the client never printed the text that it asked for."""
    faults = evidence.faults_at("read")
    printed = evidence.shown("faulted") or not evidence.terms.intact
    return faults[-1] if faults and not printed else None


def _read_has_ended(evidence: Evidence) -> bool:
    """Whether a read that gave no text is over. One that hangs does not stop other reads."""
    faults = evidence.faults_at("read")
    first, last = faults[0], faults[-1]
    # Since the first, because the next update can come in the middle of the last.
    if evidence.lines("warning") or evidence.events(*GREETINGS, *OPENINGS, after=first.n):
        return True
    # To have asked again shows that it sees such a read end. A redirect makes it ask, but then
    # with the same id.
    reads = evidence.requests("resources/read")
    ids = [
        [it.message.get("id") for it in reads if it.record.n < at.n][-1:] for at in (first, last)
    ]
    provoked = "resources/read" in evidence.terms.demands.provoked
    if ids[0] != ids[1] or (len(faults) > 1 and not provoked):
        return True
    # It was answered, and there was nothing to print.
    return any(b'"contents":[]' in it.data for it in evidence.sent_after(last))


def _read_before_the_update(evidence: Evidence) -> bool:
    updates, reads = evidence.faults_at("update"), evidence.reads(FAULTED)
    return bool(updates and reads) and reads[0].n < updates[0].n


def _only_the_acknowledgment_was_faulty(evidence: Evidence) -> bool:
    """A client can lose it and still follow, unless the case expects an action or it reconnects."""
    listens = {it.wire for it in evidence.events("subscriptions/listen")}
    at_the_ack = [
        it for it in evidence.faults_at("first_bytes", "subscribed") if it.wire in listens
    ]
    is_all = len(at_the_ack) == len(evidence.faults)
    return is_all and not evidence.terms.expects and not common.came_back(evidence)
