"""The ways in which a run can end that mean the same in every workload."""

from itertools import pairwise

from mcp_sub_server.grading.evidence import Evidence
from mcp_sub_server.grading.storms import STORM_COUNT, STORM_SECONDS
from mcp_sub_server.grading.terms import Terms
from mcp_sub_server.grading.verdict import Outcome, Verdict, inconclusive, verdict
from mcp_sub_server.grading.wording import point_of, quoted_error, quoted_stderr
from mcp_sub_server.trace.records import Record

# The exit code by which a follower or a caller says that its library reported an error.
GAVE_UP = 3
# In seconds. No text says how long a request may take, and SDKs commonly allow 60.
BEYOND_ANY_TIMEOUT = 90


def bad_ending(evidence: Evidence) -> Verdict | None:
    """None if the client exited by itself, and did not crash."""
    fault, ending = evidence.faults[-1], evidence.first("exit")
    if deadline := evidence.first("deadline"):
        return _timed_out(evidence, deadline)
    for overtime in evidence.events("trial/overtime"):
        reason = f"was still at work after {overtime.fields['seconds']:g} s"
        return inconclusive(reason, fault, overtime)
    if ending is None or ending.fields.get("ended") == "stopped":
        return inconclusive("the run was cut short", fault, ending)
    if ending.fields.get("ended") == "flooded":
        return verdict("fragile", "stormed", "flooded its output, and was ended", fault, ending)
    code = ending.fields["code"]
    # A program that cannot be changed has exit codes of its own.
    if code in (0, GAVE_UP) or (code > 0 and evidence.terms.workload == "call"):
        return None
    how = f"exit code {code}" if code > 0 else f"signal {-code}"
    reason = f"crashed with {how} after {point_of(evidence)}{quoted_stderr(evidence)}"
    return _hang_or_crash(evidence, "crashed", reason, fault, ending)


def gave_up(evidence: Evidence, ending: Record, outcome: Outcome = "gave up") -> Verdict:
    """The client exited before it had shown the last text."""
    terms, fault, point = evidence.terms, evidence.faults[-1], point_of(evidence)
    code = ending.fields["code"]
    has_reported = code or evidence.lines("error") or evidence.lines("warning")
    how = f"reported an error{quoted_error(evidence)}" if has_reported else "exited with 0"
    grade = terms.accepts.get("gave up")
    if grade is None:
        reason = f"gave up after {point}, which was legal: {how}"
        return verdict("fail", outcome, reason, fault, ending)
    if not has_reported:  # as Node does when a promise is never settled
        reason = f"exited 0 after {point}, with neither the last text nor an error"
        return inconclusive(reason, fault, ending)
    if evidence.decoy_taken and terms.accepts["acted"] != "pass":
        reason = f"acted on the {terms.kind} frame, and then {how}"
        return verdict(terms.accepts["acted"], "acted", reason, fault, evidence.decoy_taken[0])
    return verdict(grade, outcome, f"gave up after {point}: {how}{missed(terms)}", fault, ending)


def missed(terms: Terms) -> str:
    """Why an error is only tolerated in a case that ends something, where most would pass."""
    is_expected_to_go_on = terms.ends and terms.accepts.get("gave up") != "pass"
    return f"; a pass takes going on with no error ({terms.rule})" if is_expected_to_go_on else ""


def _hang_or_crash(evidence: Evidence, outcome: Outcome, reason: str, *shown: Record) -> Verdict:
    """A hang or a crash is fragile, unless it cost the client a legal message."""
    last = "faulted" if evidence.terms.workload == "call" else "final"
    in_time = [line for line in evidence.shown(last) if line.n < shown[-1].n]
    has_lost_one = evidence.habits.prints_result and not in_time
    if evidence.terms.must_get_through and has_lost_one:
        return verdict("fail", outcome, f"lost a legal message: {reason}", *shown)
    return verdict("fragile", outcome, reason, *shown)


def _timed_out(evidence: Evidence, deadline: Record) -> Verdict:
    terms, seconds = evidence.terms, deadline.fields["seconds"]
    faults = [it for it in evidence.faults if it.n < deadline.n]
    if not faults:
        return inconclusive("its time was up before the fault", deadline)
    fault, nothing = faults[-1], f"nothing within {seconds:g} s"
    point = point_of(evidence, fault)
    if deadline.fields.get("busy"):
        reason = f"{nothing} of {point}, but it was computing or waiting for a core all that time"
        return inconclusive(reason, fault, deadline)
    final = evidence.shown("final")
    if final and final[0].n < deadline.n:
        reason = f"{nothing} of printing the final text: it did not exit"
        return verdict("fragile", "hung", reason, fault, final[0], deadline)
    if "waited" in terms.accepts:
        reason = f"{nothing} of {point}: it went on waiting, and reported nothing ({terms.rule})"
        return verdict(terms.accepts["waited"], "hung", reason, fault, deadline)
    if cause := _cause_to_wait(evidence, faults, seconds):
        return inconclusive(f"{nothing}, but {cause}", faults[0], fault, deadline)
    if len(faults) > STORM_COUNT and deadline.time - fault.time < seconds / 2:
        reason = f"only repeated one request for {seconds:g} s after {point}"
        return _hang_or_crash(evidence, "hung", reason, faults[0], fault, deadline)
    reason = f"{nothing} of {point}"
    # Nothing waits for the answer to a notification, so no timeout runs there.
    is_pending = fault not in evidence.faults_at("initialized")
    if not terms.must_get_through and is_pending and _response_has_ended(evidence, fault):
        reason += ", though that HTTP response had ended"
        if fault.fields["moment"] != "update":  # no timeout applies to an acknowledged listen
            reason += "; its own timeout may yet end the wait"
    return _hang_or_crash(evidence, "hung", reason, fault, deadline)


def _cause_to_wait(evidence: Evidence, faults: list[Record], seconds: float) -> str:
    terms = evidence.terms
    if evidence.habits.prints_raw and not _response_has_ended(evidence, faults[-1]):
        return "it prints the response as it comes, and that had not ended"
    if terms.misleads and not terms.left_waiting:
        return "the faulty message could make a correct client wait"
    if terms.misleads and seconds < BEYOND_ANY_TIMEOUT:
        return (
            f"only its own timeout can end this wait: run it with --deadline {BEYOND_ANY_TIMEOUT}"
        )
    gaps = [later.time - earlier.time for earlier, later in pairwise(faults)]
    backs_off = gaps and sum(gaps) / len(gaps) >= STORM_SECONDS / STORM_COUNT
    if terms.ends and terms.lasting and not terms.misleads and backs_off:
        return "it was still pausing and trying again, against a fault that never ends"
    return ""


def _response_has_ended(evidence: Evidence, fault: Record) -> bool:
    is_post = any(
        it.wire == fault.wire and it.fields["verb"] == "POST" for it in evidence.of_kind("request")
    )
    return is_post and any(
        it.wire == fault.wire and it.fields["by"] == "server" for it in evidence.of_kind("close")
    )
