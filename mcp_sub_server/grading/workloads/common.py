"""What a client that got to the last text made of the fault."""

from mcp_sub_server.grading.evidence import GREETINGS, OPENINGS, Evidence
from mcp_sub_server.grading.terms import FAULTED
from mcp_sub_server.grading.verdict import Verdict, verdict
from mcp_sub_server.trace.records import Record

# An injection point -> the events that show the client asking for the same thing again.
_REPEATED_BY = {
    "hello": GREETINGS,
    "list": ("resources/list", "tools/list"),
    "subscribed": ("subscriptions/listen", "resources/subscribe"),
}


def acted_on_it(evidence: Evidence, last: Record) -> Verdict | None:
    """The verdict on a client that used the faulty frame as if it were right."""
    if (acted := _sign_of_acting(evidence)) is None:
        return None
    terms = evidence.terms
    reason = f"acted on the {terms.kind} frame, and went on"
    grade = terms.accepts.get("acted", "pass")
    return verdict(grade, "acted", reason, evidence.faults[0], acted, last)


def _sign_of_acting(evidence: Evidence) -> Record | None:
    if evidence.decoy_taken:
        return evidence.decoy_taken[0]
    fault = evidence.faults[0]
    if not evidence.terms.sole_answer or evidence.lines("error") or evidence.lines("warning"):
        return None
    # With no right frame to go by, a client that neither asks again nor objects has used this one.
    if repeats := _REPEATED_BY.get(fault.fields["moment"]):
        return None if evidence.events(*repeats, after=fault.n) else fault
    return None if asked_again(evidence, fault) else fault


def asked_again(evidence: Evidence, fault: Record) -> bool:
    return any(read.n > fault.n for read in evidence.reads(FAULTED))


def came_back(evidence: Evidence) -> bool:
    """After the fault, it asked for the same text again, or greeted or opened a stream anew."""
    fault = evidence.faults[0]
    was_following = fault.fields["moment"] in ("subscribed", "update", "first_read", "read")
    anew = was_following and evidence.events(*GREETINGS, *OPENINGS, after=fault.n)
    return bool(anew) or (fault.fields["moment"] == "read" and asked_again(evidence, fault))


def passed(evidence: Evidence, last: Record, how_far: str = "went on to the final text") -> Verdict:
    fault = evidence.faults[0]
    if not evidence.terms.must_get_through and came_back(evidence):
        return verdict("pass", "recovered", f"recovered, and {how_far}", fault, last)
    did = "survived" if evidence.terms.kind == "illegal" else "coped"
    return verdict("pass", "coped", f"{did}, and {how_far}", fault, last)
