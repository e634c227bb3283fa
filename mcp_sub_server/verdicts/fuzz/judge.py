"""From the trace of one case to its verdict. It reads no clock, so a saved trace gives the same."""

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from mcp_sub_server.protocol.errors import shorten
from mcp_sub_server.trace.log import printable
from mcp_sub_server.trace.records import Record
from mcp_sub_server.verdicts.fuzz.breaches import abandoned_stream, breaches, storm
from mcp_sub_server.verdicts.fuzz.evidence import FAULTED, FINAL, Evidence

Grade = Literal["pass", "tolerated", "fragile", "fail", "inconclusive"]
GRADES: tuple[Grade, ...] = ("pass", "tolerated", "fragile", "fail", "inconclusive")

# The exit code by which a follower says that its library reported an error.
GAVE_UP = 3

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
    "list": "the list",
    "subscribed": "the answer to its subscription",
    "first_read": "the answer to its first read",
    "update": "the update",
    "read": "the answer to its read",
}


class Verdict(NamedTuple):
    grade: Grade
    reason: str
    # The numbers of the records that show it.
    records: tuple[int, ...] = ()
    # For a fragile one: "hang", "crash" or "storm".
    symptom: str = ""


def _verdict(
    grade: Grade, reason: str, shown: Iterable[Record | None], symptom: str = ""
) -> Verdict:
    return Verdict(grade, reason, tuple(sorted({it.n for it in shown if it})), symptom)


def judge(records: Sequence[Record]) -> Verdict:
    evidence = Evidence(records)
    if errors := evidence.events("error"):
        return _verdict("inconclusive", f"the server failed: {errors[0].fields['message']}", errors)
    if "tokens" not in evidence.terms and evidence.first("gap"):
        return _verdict("inconclusive", "the trace has lost its beginning", [evidence.first("gap")])
    if "tokens" not in evidence.terms or not evidence.faults:
        needs = evidence.terms.get("needs")
        reason = "the fault was never reached" + (
            f": the client would have to {needs}" if needs else ""
        )
        return _verdict(
            "inconclusive", reason, [evidence.first("deadline"), evidence.first("exit")]
        )
    for breach in breaches(evidence):
        return _verdict("fail", breach.reason, breach.records)
    if evidence.decoy_taken and "acted" not in evidence.terms["accepts"]:
        reason = f"acted on what it must ignore ({evidence.terms['rule']})"
        return _verdict("fail", reason, [evidence.faults[0], evidence.decoy_taken[0]])
    if stormed := storm(evidence):
        return _verdict("fragile", stormed.reason, stormed.records, "storm")
    if gap := evidence.first("gap"):
        return _verdict("inconclusive", "the trace is incomplete", [gap])
    return _by_its_ending(evidence) if evidence.watched else _by_the_wire(evidence)


def _by_its_ending(evidence: Evidence) -> Verdict:
    fault, ending = evidence.faults[-1], evidence.first("exit")
    if deadline := evidence.first("deadline"):
        return _hung(evidence, deadline)
    if ending is None or ending.fields.get("ended") == "stopped":
        return _verdict("inconclusive", "the run was cut short", [fault, ending])
    code = ending.fields["code"]
    if ending.fields.get("ended") == "flooded":
        return _verdict("fragile", "flooded its output, and was ended", [fault, ending], "storm")
    if code not in (0, GAVE_UP):
        how = f"exit code {code}" if code > 0 else f"signal {-code}"
        reason = f"crashed with {how} after {_place(fault)}{last_words(evidence)}"
        return _verdict("fragile", reason, [fault, ending], "crash")
    if final := evidence.shown("final"):
        return _finished(evidence, final[0])
    if code == 0 and evidence.reads(FINAL):
        return _verdict(
            "inconclusive", "read the final text and exited, but did not print it", [ending]
        )
    how = f"reported an error{last_words(evidence)}" if code else "stopped following"
    if grade := evidence.terms["accepts"].get("gave up"):
        return _verdict(grade, f"gave up after {_place(fault)}: {how}", [fault, ending])
    return _verdict("fail", f"refused {_place(fault)}, which was legal: {how}", [fault, ending])


def _hung(evidence: Evidence, deadline: Record) -> Verdict:
    fault = next((it for it in reversed(evidence.faults) if it.n < deadline.n), evidence.faults[0])
    nothing = f"nothing within {deadline.fields['seconds']:g} s"
    final = evidence.shown("final")
    if final and final[0].n < deadline.n:
        reason = f"{nothing} of printing the final text: it did not exit"
        return _verdict("fragile", reason, [fault, final[0], deadline], "hang")
    if evidence.terms.get("misleads"):
        reason = f"{nothing}, but what it was told gave it cause to wait"
        return _verdict("inconclusive", reason, [fault, deadline])
    # The runner has sent a plain update, to tell a client that is stuck from one that is deaf.
    if final and evidence.events("trial/nudge") and not evidence.shown("faulted"):
        reason = f"lost {_place(fault)}: {nothing}, yet it acted on the plain update that followed"
        return _verdict("fail", reason, [fault, deadline, final[0]])
    return _verdict("fragile", f"{nothing} of {_place(fault)}", [fault, deadline], "hang")


def _finished(evidence: Evidence, final: Record) -> Verdict:
    terms, fault = evidence.terms, evidence.faults[0]
    if terms["kind"] == "legal" and not terms["ends"] and (breach := abandoned_stream(evidence)):
        return _verdict("fail", breach.reason, [fault, *breach.records])
    if acted := _acted(evidence):
        reason = f"acted on the {terms['kind']} frame, and went on to the final text"
        return _verdict(terms["accepts"].get("acted", "pass"), reason, [fault, acted, final])
    if evidence.watched and (lost := _unprinted(evidence)):
        if any(terms["tokens"]["faulted"].encode() in it.data for it in evidence.of_kind("output")):
            return _verdict("inconclusive", "printed the text, but not as a line of JSON", [lost])
        grade: Grade = "fail" if terms["kind"] == "legal" else "tolerated"
        return _verdict(
            grade, "lost the answer to its read: the text was never printed", [lost, final]
        )
    did = "survived" if terms["kind"] == "illegal" else "coped"
    return _verdict("pass", f"{did}, and went on to the final text", [fault, final])


def _acted(evidence: Evidence) -> Record | None:
    if evidence.decoy_taken:
        return evidence.decoy_taken[0]
    fault = evidence.faults[0]
    if not evidence.terms["sole_answer"]:
        return None
    if fault.fields["moment"] not in _ASKING:
        return next(iter(evidence.shown("faulted")), None)
    return None if evidence.events(*_ASKING[fault.fields["moment"]], after=fault.n) else fault


def _unprinted(evidence: Evidence) -> Record | None:
    """The fault at a read whose text was there to be had, if the client never printed it."""
    terms = evidence.terms
    if terms["kind"] == "illegal" or terms["ends"] or not terms.get("intact", True):
        return None
    if evidence.shown("faulted"):
        return None
    token = terms["tokens"]["faulted"].encode()
    was_sent = terms["kind"] == "legal" or any(token in it.data for it in evidence.of_kind("out"))
    return next(iter(evidence.faults_at("read")), None) if was_sent else None


def _by_the_wire(evidence: Evidence) -> Verdict:
    fault = evidence.faults[-1]
    final = next((it for it in evidence.reads(FINAL) if it.n > evidence.faults[0].n), None)
    if final is None:
        waiting = "the final text" if evidence.reads(FAULTED) else "the updated text"
        return _verdict("inconclusive", f"has not read {waiting} since {_place(fault)}", [fault])
    verdict = _finished(evidence, final)
    if verdict.grade != "pass":
        return verdict
    if len(evidence.faults_at("read")) == len(evidence.faults) and not evidence.terms["ends"]:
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
